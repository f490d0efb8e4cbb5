"""Arrays as several formats store them. Each rank reads only its own rectangles."""

import math
import os
from io import FileIO
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, DType
from mpimr._base.units import show_shape
from mpimr._ext.records import read_extents
from mpimr._io.access import open_input
from mpimr._io.source import ArraySource

PACKING = ("scale_factor", "add_offset")


class RawArray(ArraySource):
    """An array that is stored contiguously, starting at an offset in a file."""

    def __init__(
        self, path: str, offset: int, shape: tuple[int, ...], dtype: DType, by_column: bool = False
    ) -> None:
        super().__init__(path, shape, dtype)
        with open_input(path) as file:
            size = file.seek(0, os.SEEK_END)
        if size < offset + math.prod(shape) * dtype.itemsize:
            raise Error(f"{path} is cut short: it cannot hold {show_shape(shape)} {dtype.name}")
        self._offset, self._stored, self._by_column = offset, dtype, by_column
        if by_column:
            self.grain = self.grain[::-1]

    def read(self, rows: range, cols: range) -> Array:
        shape = (1, *self.shape)[-3:]
        box = (range(shape[0]), rows, cols)
        values = self._box(shape[::-1], box[::-1]).T if self._by_column else self._box(shape, box)
        return np.ascontiguousarray(values, self.dtype)

    def _box(self, shape: tuple[int, ...], box: tuple[range, ...]) -> Array:
        values = np.empty([*map(len, box)], self._stored)
        # Use as few reads as possible: trailing axes that are read in full are contiguous.
        axis = 2 if len(box[2]) < shape[2] else 1 if len(box[1]) < shape[1] else 0
        corners = np.ix_(*box[:axis], *([side.start] for side in box[axis:]))
        starts = np.ravel_multi_index(corners, shape).ravel() * self._stored.itemsize + self._offset
        sizes = np.full(len(starts), values.nbytes // len(starts))
        out = values.reshape(-1).view(np.uint8)
        with open_input(self.path) as file:
            if isinstance(file, FileIO):
                read_extents(file.fileno(), starts, sizes, out, sizes.cumsum() - sizes)
                return values
            for start, extent in zip(starts.tolist(), out.reshape(len(starts), -1), strict=True):
                file.seek(start)
                if file.readinto(extent.data) != len(extent):
                    raise Error(f"{self.path} shrank while it was being read")
        return values


class Unpacked(ArraySource):
    """netCDF's `stored * scale_factor + add_offset`, with NaN for each stored marker of no data."""

    def __init__(self, stored: ArraySource, attributes: Any, markers: list[float]) -> None:
        self._stored, self._markers = stored, markers
        factors = {name: np.ravel(attributes[name])[0] for name in PACKING if name in attributes}
        self._scale, self._offset = factors.get("scale_factor", 1), factors.get("add_offset", 0)
        self._unsigned = is_unsigned(attributes) and stored.dtype.kind == "i"
        dtype = np.result_type(np.float32, stored.dtype, *factors.values())
        super().__init__(stored.path, stored.shape, dtype)
        self.grain, self.nodata = stored.grain, math.nan if markers else None

    def mark(self, nodata: float) -> None:
        self._markers, self.nodata = [nodata], math.nan

    def read(self, rows: range, cols: range) -> Array:
        stored = self._stored.read(rows, cols)
        decoded = stored.view(f"u{stored.itemsize}") if self._unsigned else stored
        values = decoded.astype(self.dtype)
        if (self._scale, self._offset) != (1, 0):
            values *= self._scale
            values += self._offset
        for marker in self._markers:
            values[(stored if marker < 0 else decoded) == marker] = np.nan
        return values


def is_unsigned(attributes: Any) -> bool:
    return attributes.get("_Unsigned") in ("true", b"true")
