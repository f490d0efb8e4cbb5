"""What pages say of an array: the variables of its file, and its axes with their coordinates."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpimr._arrays.axes import axes_of, coordinates_of, readable
from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Coordinate
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._formats.registry import open_binary
from mpimr._report.markup import show_value

reading = threading.Lock()  # the netCDF library must not be used by two threads at once


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    coordinate: Coordinate | None = None

    @property
    def units(self) -> str:
        """Dates need none."""
        return self.coordinate.units if self.coordinate and not self._is_dated else ""

    @property
    def title(self) -> str:
        is_counted = not self.coordinate and self.name not in ("row", "col")
        units = "index" if is_counted else self.units
        return f"{self.name} ({units})" if units else self.name

    @property
    def extent(self) -> str:
        ends = " to ".join(self.marks(sorted({0, self.size - 1})))
        return f"{self.name} {ends} {self.units}".strip()

    def marks(self, indices: Iterable[int]) -> list[str]:
        """The coordinate at each index, or else the index."""
        if not self.coordinate:
            return [*map(str, indices)]
        values = self._values[[*indices]]
        if self._is_dated:
            dates = readable(replace(self.coordinate, load=lambda: values)).astype(str)
            texts = [date.removesuffix(".000000").replace("T", " ") for date in dates]
            are_days = all(text.endswith(" 00:00:00") for text in texts)
            return [text.partition(" ")[0] if are_days else text for text in texts]
        if values.dtype.kind == "f":  # by way of text, so that a float32 of 0.1 gains no digits
            return [f"{float(str(value)):.10g}" for value in values]
        return [show_value(value, 40) for value in values.tolist()]

    @cached_property
    def _values(self) -> Array:
        assert self.coordinate
        return np.asarray(self.coordinate.load())

    @cached_property
    def _is_dated(self) -> bool:
        with suppress(Error):  # a time that cannot be decoded is shown as numbers, with its units
            if self.coordinate and " since " in self.coordinate.units:
                ends = np.array([self._values.min(), self._values.max()])
                return len(readable(replace(self.coordinate, load=lambda: ends))) > 0
        return False


def axes_in(array: ArraySource) -> list[Axis]:
    along = {}
    with suppress(Error):  # a raster's coordinates may need a library that is not installed
        along = {c.name: c for c in coordinates_of(array.form).values() if c.axes == (c.name,)}
    pairs = zip(axes_of(array.form), array.shape, strict=True)
    return [Axis(name, size, along.get(name)) for name, size in pairs]


def show_sizes(array: ArraySource) -> str:
    if not array.labels:
        return show_shape(array.shape)
    return ", ".join(map("{}={}".format, array.labels.axes, array.shape))


def show_meaning(array: ArraySource) -> str:
    """Its long name and its units, if it has them."""
    said = array.labels.attributes if array.labels else {}
    return ", ".join(show_value(said[key]) for key in ("long_name", "units") if said.get(key))


def open_variable(name: str, variable: str | None = None) -> ArraySource:
    """Opens `file` or `file:/path`. The variable "all" stands for the first, with its siblings."""
    hints = Hints.of(Context.alone())._replace(takes_vectors=True, variable=variable)
    if not isinstance(array := open_binary(name, hints), ArraySource):
        raise Error(f"{name} is a table")
    return array
