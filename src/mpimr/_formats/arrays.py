"""Matrices in .npy and HDF5 files. Each rank reads only its own rectangles."""

import math
import os
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.splits import Split, cut
from mpimr._errors import Error
from mpimr._ext.records import read_extents
from mpimr._formats import hdf5
from mpimr._formats.source import ArraySource, Batch, Source
from mpimr._types import Array, DType
from mpimr._units import show_shape


def _check(name: str, shape: tuple[int, ...], dtype: DType) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Error(f"{name} holds {dtype.name} values; a matrix holds integers or floats")
    if len(shape) not in (2, 3) or 0 in shape:
        raise Error(f"{name} has the shape {shape}; a matrix has rows and columns")


class RawArray(ArraySource):
    """Values that lie end to end from an offset in a file."""

    def __init__(
        self, path: str, offset: int, shape: tuple[int, ...], dtype: DType, by_column: bool = False
    ) -> None:
        _check(path, shape, dtype)
        if os.path.getsize(path) < offset + math.prod(shape) * dtype.itemsize:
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
        with open(self.path, "rb") as file:
            out = values.reshape(-1).view(np.uint8)
            read_extents(file.fileno(), starts, sizes, out, sizes.cumsum() - sizes)
        return values


def open_npy(path: str) -> ArraySource:
    with open(path, "rb") as file:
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

    def __init__(self, path: str, dataset: Any) -> None:
        _check(f"{path}:{dataset.name}", dataset.shape, dataset.dtype)
        self.path, self._name = path, dataset.name
        self.shape, self.dtype = dataset.shape, dataset.dtype.newbyteorder("=")
        self.grain = dataset.chunks[-2:] if dataset.chunks else self.grain

    @cached_property
    def _dataset(self) -> Any:
        return hdf5.open_file(self.path, rdcc_nbytes=32 << 20)[self._name]

    def read(self, rows: range, cols: range) -> Array:
        with hdf5.reading(self.path):
            values = self._dataset[..., rows.start : rows.stop, cols.start : cols.stop]
        return np.ascontiguousarray(values, self.dtype).reshape(-1, len(rows), len(cols))


def open_hdf5(path: str, name: str | None) -> ArraySource:
    with hdf5.reading(path), hdf5.open_file(path) as file:
        dataset = hdf5.find_matrix(file, name)
        source: ArraySource = _Hdf5Array(path, dataset)
        if hdf5.is_plain(dataset):
            source = RawArray(
                dataset.file.filename, dataset.id.get_offset(), dataset.shape, dataset.dtype
            )
        if (marker := dataset.attrs.get("_FillValue")) is not None:
            source.nodata = np.ravel(marker)[0].item()
        return source


class ArrayRecords(Source):
    """An array's cells as the columns row, col and value, after a channel if it has several."""

    def __init__(self, array: ArraySource) -> None:
        self._array = array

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
                values = array.read(rows, range(left, min(left + most, width)))
                indices = np.indices(values.shape).reshape(3, -1) + np.array([[0], [top], [left]])
                columns = [*indices[-len(array.shape) :], values.reshape(-1)]
                yield Batch([*columns], array.path, partial(self._describe, indices))
                context.trace.advance(values.nbytes)
                context.poll()

    def _describe(self, indices: Array, record: int) -> str:
        return "{}, cell {},{}".format(self._array.path, *indices[1:, record])
