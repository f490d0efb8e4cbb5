"""Matrices in .npy and HDF5 files. Each rank reads only its own rectangles."""

import math
import os
from collections.abc import Iterator
from functools import cached_property, partial
from io import FileIO
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, DType
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._engine.splits import Split, cut
from mpimr._ext.records import read_extents
from mpimr._io.access import open_input
from mpimr._io.formats import hdf5
from mpimr._io.source import ArraySource, Batch, Source

_PACKING = ("scale_factor", "add_offset")


def check_array(name: str, shape: tuple[int, ...], dtype: DType) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Error(f"{name} holds {dtype.name} values; a matrix holds integers or floats")
    if len(shape) not in (2, 3) or 0 in shape:
        raise Error(f"{name} has the shape {shape}; a matrix has rows and columns")


class RawArray(ArraySource):
    """Values that lie end to end from an offset in a file."""

    def __init__(
        self, path: str, offset: int, shape: tuple[int, ...], dtype: DType, by_column: bool = False
    ) -> None:
        check_array(path, shape, dtype)
        with open_input(path) as file:
            size = file.seek(0, os.SEEK_END)
        if size < offset + math.prod(shape) * dtype.itemsize:
            raise Error(f"{path} is cut short: it cannot hold {show_shape(shape)} {dtype.name}")
        self.path, self.shape, self.dtype = path, shape, dtype.newbyteorder("=")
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
        # As few reads as the layout allows: axes that are taken whole join the one before.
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


def open_npy(path: str) -> ArraySource:
    with open_input(path) as file:
        try:
            old = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, by_column, dtype = read(file)
        except ValueError as error:
            raise Error(f"{path} is not a sound .npy file: {error}") from error
        return RawArray(path, file.tell(), shape, dtype, by_column)


class _Hdf5Array(ArraySource):
    """A dataset that needs the library: chunked, compressed, or not yet allocated."""

    def __init__(self, path: str, name: str, dataset: Any) -> None:
        check_array(f"{path}:{name}", dataset.shape or (), dataset.dtype)
        self.path, self._name = path, name
        self.shape, self.dtype = dataset.shape, dataset.dtype.newbyteorder("=")
        self.grain = dataset.chunks[-2:] if dataset.chunks else self.grain

    @cached_property
    def _dataset(self) -> Any:
        self._opened = hdf5.open_stored(self.path, rdcc_nbytes=32 << 20)  # for as long as it lives
        return self._opened.__enter__()[self._name]

    def read(self, rows: range, cols: range) -> Array:
        with hdf5.reading(self.path):
            values = self._dataset[..., rows.start : rows.stop, cols.start : cols.stop]
        return np.ascontiguousarray(values, self.dtype).reshape(-1, len(rows), len(cols))


class Unpacked(ArraySource):
    """netCDF's `stored * scale_factor + add_offset`, with NaN for each stored marker of no data."""

    def __init__(self, stored: ArraySource, attributes: Any, markers: list[float]) -> None:
        self._stored, self._markers = stored, markers
        self.path, self.shape, self.grain = stored.path, stored.shape, stored.grain
        factors = {name: np.ravel(attributes[name])[0] for name in _PACKING if name in attributes}
        self._scale, self._offset = factors.get("scale_factor", 1), factors.get("add_offset", 0)
        self._unsigned = hdf5.is_unsigned(attributes) and stored.dtype.kind == "i"
        self.dtype = np.result_type(np.float32, stored.dtype, *factors.values())
        self.nodata = math.nan if markers else None

    def mark(self, nodata: float) -> None:
        self._markers, self.nodata = [nodata], math.nan

    def read(self, rows: range, cols: range) -> Array:
        stored = self._stored.read(rows, cols)
        meant = stored.view(f"u{stored.itemsize}") if self._unsigned else stored
        values = meant.astype(self.dtype)
        if (self._scale, self._offset) != (1, 0):
            values *= self._scale
            values += self._offset
        for marker in self._markers:
            values[(stored if marker < 0 else meant) == marker] = np.nan
        return values


def open_hdf5(path: str, name: str | None, notes: list[str]) -> ArraySource:
    with hdf5.open_stored(path) as file:
        dataset = hdf5.find_matrix(file, path, name, notes)
        source: ArraySource = _Hdf5Array(path, name or dataset.name, dataset)
        if hdf5.is_plain(dataset) and dataset.file == file:
            source = RawArray(path, dataset.id.get_offset(), dataset.shape, dataset.dtype)
        markers, attributes = hdf5.markers(dataset), dataset.attrs
        if len(markers) > 1 or {*_PACKING} & {*attributes} or hdf5.is_unsigned(attributes):
            return Unpacked(source, attributes, markers)
        source.nodata = next(iter(markers), None)
        return source


class ArrayRecords(Source):
    """An array's cells as the columns row, col and value, after a channel if it has several."""

    def __init__(self, array: ArraySource) -> None:
        self._array = array
        self.names = ("channel", "row", "col", "value")[-1 - len(array.shape) :]

    @property
    def size(self) -> int:
        return math.prod(self._array.shape) * self._array.dtype.itemsize

    def splits(self, context: Context) -> Iterator[Split]:
        rows = self._array.shape[-2]
        return cut([rows], context, self.size // rows)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        array, width = self._array, self._array.shape[-1]
        most = context.budget.chunk // 8
        for top in range(split.start, split.stop, step := max(most // width, 1)):
            for left in range(0, width, most):
                rows = range(top, min(top + step, split.stop))
                with context.trace.phase("read"):
                    values = array.read_with_nan(rows, range(left, min(left + most, width)))
                indices = np.indices(values.shape).reshape(3, -1) + np.array([[0], [top], [left]])
                columns = [*indices[-len(array.shape) :], values.reshape(-1)]
                yield Batch([*columns], array.path, partial(self._describe, indices))
                context.trace.advance(values.nbytes)
                context.poll()

    def _describe(self, indices: Array, record: int) -> str:
        return "{}, cell {},{}".format(self._array.path, *indices[1:, record])
