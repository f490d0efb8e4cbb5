"""What a file says of an array's meaning: names, attributes, coordinates and scales."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array

Attributes = dict[str, Any]


@quick_dataclass
class Coordinate:
    axes: tuple[str, ...]
    load: Callable[[], Array]  # only rank 0 calls it, so no other rank holds the values
    attributes: Attributes


@quick_dataclass
class Labels:
    axes: tuple[str, ...]  # a name for each
    name: str = "result"
    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    bands: tuple[str, ...] = ()  # the names of a raster's
    # A raster's values mean value * scale + offset. There is one pair, or one for each band.
    scaling: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of_raster(cls, axes: int, bands: list[str], scaling: list[tuple[float, float]]) -> "Labels":
        pairs = scaling if len({*scaling}) > 1 else {*scaling} - {(1, 0)}
        names = tuple(bands) if any(bands) else ()
        return cls(("band", "y", "x")[-axes:], bands=names, scaling=tuple(pairs))

    def along(self, axis: int) -> Coordinate | None:
        """The coordinate that has the name of an axis."""
        found = self.coordinates.get(name := self.axes[axis])
        return found if found and found.axes == (name,) else None
