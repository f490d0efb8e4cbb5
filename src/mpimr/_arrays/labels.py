"""What a file says of an array's meaning: names, attributes, coordinates, scales and colours."""

import json
import re
from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array

Attributes = dict[str, Any]
Voxel = dict[str, tuple[float, str]]  # its size and the unit of that, by axis

# How CF tells a coordinate: by its units or its standard name. Failing those, its own name does.
_ROLES = {
    "longitude": (r"degrees?_?(east|e)", r"(nav_|x)?long?(itude)?"),
    "latitude": (r"degrees?_?(north|n)", r"(nav_|x)?lat(itude)?"),
    "time": (r".* since .*", r"(valid_)?time"),
}


@quick_dataclass
class Coordinate:
    name: str
    axes: tuple[str, ...]
    load: Callable[[], Array]  # only rank 0 calls it, so no other rank holds the values
    attributes: Attributes
    load_bounds: Callable[[], Array] | None = None  # the two edges of each cell, if they are known

    @classmethod
    def of(cls, axis: str, values: Any) -> "Coordinate":
        """The coordinate of an axis, with these values and no attributes."""
        return cls(axis, (axis,), partial(np.asarray, values), {})

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", "")).strip()

    @property
    def role(self) -> str | None:
        """One of longitude, latitude and time, if it is one."""
        for role, (units, names) in _ROLES.items():
            if (
                re.fullmatch(units, self.units, re.I)
                or self.attributes.get("standard_name") == role
            ):
                return role
            if re.fullmatch(names, self.name, re.I) and self.units.lower()[:3] in ("", "deg"):
                return role
        return None


class Gap(NamedTuple):
    """A place where steps are missing between two files that have been joined."""

    axis: str
    index: int  # type: ignore[assignment]  # of the first step after it
    files: str  # those on either side, in words


@quick_dataclass
class Picture:
    """How an image is shown, and how its file lays it out."""

    colours: tuple[str, ...] = ()  # of the bands, as GDAL names them: red, alpha, undefined...
    palette: Array | None = None  # rows of red, green and blue, in 16 bits
    is_inverted: bool = False  # whether 0 is white
    pages: Literal["", "plain", "imagej", "ome"] = ""  # if each plane is a page, not a band
    voxel: Voxel = field(default_factory=dict)

    def as_json(self) -> str:
        return json.dumps(vars(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str) -> "Picture":
        said = json.loads(text)
        palette = said["palette"] and np.array(said["palette"], np.uint16)
        voxel = {axis: tuple(size) for axis, size in said["voxel"].items()}
        return cls(**said | {"colours": tuple(said["colours"]), "palette": palette, "voxel": voxel})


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
    picture: Picture | None = None
    gaps: tuple[Gap, ...] = ()

    def along(self, axis: int) -> Coordinate | None:
        """The coordinate that has the name of an axis."""
        found = self.coordinates.get(name := self.axes[axis])
        return found if found and found.axes == (name,) else None

    @property
    def mappings(self) -> list[str]:
        """The names of its grid mappings, that of the last axis first. CF allows "crs: x y"."""
        text = str(self.attributes.get("grid_mapping", ""))
        found = re.findall(r"(\S+):((?:\s+[^\s:]+(?!\S))*)", text) or [(text.strip(), "")]
        found.sort(key=lambda mapping: self.axes[-1] not in mapping[1].split())
        return [name for name, _ in found if name]
