"""Arrays as several formats store them. Each rank reads only its own boxes."""

import itertools
import math
import os
from abc import abstractmethod
from collections.abc import Callable, Container, Iterator
from functools import cached_property, lru_cache
from io import DEFAULT_BUFFER_SIZE, FileIO

import numpy as np

from mpimr._arrays.course import Course
from mpimr._arrays.source import RUN, ArraySource, unmasked
from mpimr._base.boxes import (
    box_at,
    ceil_div,
    find_runs,
    grow,
    overlap,
    shape_of,
    slices,
)
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import MIB, show_shape, show_size
from mpimr._base.urls import is_url
from mpimr._ext.records import read_extents
from mpimr._ext.text import unshuffle
from mpimr._storage.access import expect, open_input
from mpimr._storage.stamps import Extent


class RawArray(ArraySource):
    """An array that is stored contiguously, starting at an offset in a file."""

    def __init__(
        self, path: str, offset: int, shape: Shape, dtype: DType, by_column: bool = False
    ) -> None:
        super().__init__(path, shape, dtype)
        with open_input(path) as file:
            size = file.seek(0, os.SEEK_END)
        if size < offset + math.prod(shape) * dtype.itemsize:
            raise Error(f"{path} is cut short: it cannot hold {show_shape(shape)} {dtype.name}")
        self._offset, self._stored, self._by_column = offset, dtype, by_column
        if by_column:
            self.grain = grow([1] * len(shape), shape[::-1], RUN)[::-1]

    def read_box(self, box: Box) -> Array:
        shape = self.shape
        values = self._box(shape[::-1], box[::-1]).T if self._by_column else self._box(shape, box)
        return np.ascontiguousarray(values, self.dtype)

    def _box(self, shape: Shape, box: Box) -> Array:
        values = np.empty(shape_of(box), self._stored)
        starts = self._offset + find_runs(box, shape) * self._stored.itemsize
        sizes = np.full(len(starts), values.nbytes // len(starts))
        out = values.reshape(-1).view(np.uint8)
        with open_input(self.path) as file:
            if isinstance(file, FileIO):
                read_extents(file.fileno(), starts, sizes, out, sizes.cumsum() - sizes)
                return values
            expect([(self.path, at, at + int(sizes[0])) for at in starts.tolist()])
            for start, extent in zip(starts.tolist(), out.reshape(len(starts), -1), strict=True):
                file.seek(start)
                if file.readinto(extent.data) != len(extent):
                    raise Error(f"{self.path} shrank while it was being read")
        return values


class HeldArray(ArraySource):
    """One that was given to `mr.run`. A masked cell has no data."""

    format = "NumPy"

    def __init__(self, name: str, values: Array) -> None:
        if np.ma.isMaskedArray(values):
            values = unmasked(values)
            self.nodata = math.nan
        super().__init__(name, values.shape, values.dtype)
        self._values = np.asarray(values)

    def read_box(self, box: Box) -> Array:
        return np.array(self._values[slices(box)], self.dtype, order="C")


class ChunkedArray(ArraySource):
    """An array whose chunks are each decoded whole. Its library keeps `cache` bytes of them."""

    def __init__(
        self,
        path: str,
        shape: Shape,
        dtype: DType,
        chunks: Shape,
        memory: int,
        noun: str = "chunks",
    ) -> None:
        super().__init__(path, shape, dtype)
        self.grain, self._chunk_size = chunks, math.prod(chunks) * dtype.itemsize
        if self._chunk_size > max(memory, 16 * MIB):
            raise Error(
                f"{path} has {noun} of {show_shape(chunks)}, {show_size(self._chunk_size)}, "
                "each decoded whole; save it with smaller ones, or raise --memory-per-rank"
            )
        self.cache = max(min(memory // 4, 256 * MIB), self._chunk_size)

    def chunks_in(self, box: Box) -> Iterator[Shape]:
        """The places in the grid of chunks that a box meets."""
        steps = zip(box, self.grain, strict=True)
        return itertools.product(*(range(r.start // n, ceil_div(r.stop, n)) for r, n in steps))

    def extent(self, index: Shape) -> Extent | None:
        """Where a chunk is stored, if that is known."""
        return None

    def expect(self, box: Box, held: Container[Shape] = ()) -> None:
        """Has a store send these chunks at once, and then those that the reader seems bound for."""
        if is_url(self.path):
            boxes = self._course.boxes_from(box, self.shape)
            indices = dict.fromkeys(index for each in boxes for index in self.chunks_in(each))
            extents = (self._known_extent(index) for index in indices if index not in held)
            # A library's buffer reads a little past the end of a chunk.
            expect([(p, a, b and b + DEFAULT_BUFFER_SIZE) for p, a, b in filter(None, extents)])

    @cached_property
    def _course(self) -> Course:
        return Course()

    @cached_property
    def _known_extent(self) -> Callable[[Shape], Extent | None]:
        return lru_cache(4 * Course.MOST)(self.extent)


class DecodedArray(ChunkedArray):
    """For a library with no cache. This class keeps the chunks that a box covers only in part."""

    @abstractmethod
    def decode(self, index: Shape) -> Array:
        """The chunk that has this place in the grid of chunks. It may pass the array's edge."""

    @cached_property
    def _kept(self) -> dict[Shape, Array]:
        return {}  # the least recently used first

    def read_box(self, box: Box) -> Array:
        out, steps = np.empty(shape_of(box), self.dtype), self.grain
        self.expect(box, self._kept)
        for index in self.chunks_in(box):
            chunk = box_at([i * n for i, n in zip(index, steps, strict=True)], steps)
            part = tuple(map(overlap, box, chunk))
            values = self._kept.pop(index) if index in self._kept else self.decode(index)
            out[slices(part, box)] = values[slices(part, chunk)]
            if part != tuple(map(overlap, map(range, self.shape), chunk)):
                self._kept[index] = values
                if len(self._kept) * self._chunk_size > self.cache:
                    del self._kept[next(iter(self._kept))]
        return out


def inflated(data: bytes, chunk: Shape, dtype: DType, is_shuffled: bool) -> Array | None:
    """A chunk in zlib's or gzip's format. None if it is damaged, which its library then reports."""
    from isal import isal_zlib

    size, bits = math.prod(chunk) * dtype.itemsize, 31 if data.startswith(b"\x1f\x8b") else 15
    try:
        inflater = isal_zlib.decompressobj(bits)
        values = np.frombuffer(inflater.decompress(data, size + 1), np.uint8)
    except isal_zlib.error:
        return None
    if len(values) != size or not inflater.eof:
        return None
    return (unshuffle(values, dtype.itemsize) if is_shuffled else values).view(dtype).reshape(chunk)
