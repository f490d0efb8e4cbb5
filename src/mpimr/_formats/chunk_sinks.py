"""Results that are stored in chunks. The rank that computes a chunk also compresses it."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._base.boxes import box_at, ceil_div, corner_of, grid, slices
from mpimr._base.types import Array, Shape
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._formats.format import MatrixSink, RawSink
from mpimr._formats.npy import open_npy
from mpimr._formats.npy.header import write_header
from mpimr._output.file import Output, find_offsets
from mpimr._output.pieces import Pieces

CHUNK = 4 * MIB  # at most


class ChunkSink(MatrixSink):
    """Holds the encoded chunks, each under its number in row-major order, until `complete`."""

    def __init__(
        self, output: Output, form: ArrayForm, context: Context, encode: Callable[[Array], Any]
    ) -> None:
        super().__init__(form)
        assert form.chunks
        self._output, self._context, self._encode = output, context, encode
        self._pieces, self._chunks = Pieces(output, context), form.chunks
        self._counts = tuple(map(ceil_div, form.shape, form.chunks))

    def put(self, corner: Shape, block: Array) -> None:
        block, whole = fit(block, self.form.dtype), box_at(corner, block.shape)
        for box in grid(whole, self._chunks):
            values = block[slices(box, whole)]
            if values.shape != self._chunks:  # a chunk at an edge is stored at the full size too
                values = np.pad(values, [(0, n) for n in np.subtract(self._chunks, values.shape)])
            place = np.floor_divide(corner_of(box), self._chunks)
            number = np.ravel_multi_index(place, self._counts)
            with self._context.trace.phase("write"):
                data = np.frombuffer(self._encode(np.ascontiguousarray(values)), np.uint8)
            self._pieces.add((int(number),), data)

    def _write_end_to_end(self, lay_out: Callable[[Array, str], int]) -> int:
        """Writes all chunks into one file, and returns their size. Collective.

        On rank 0, `lay_out` gets the size of each, makes the file, and says where the first goes.
        """
        world, mine = self._context.world, self._pieces.sizes()
        offsets, total = find_offsets(mine, world)
        sizes = np.zeros(math.prod(self._counts) * (world.rank == 0), np.int64)
        for held in world.gather(np.array([(n, size) for (n,), size in mine]).reshape(-1, 2)):
            sizes[held[:, 0].astype(np.int64)] = held[:, 1]
        start = self._output.create(total, partial(lay_out, sizes))
        for offset, piece in zip(offsets, self._pieces.take(), strict=True):
            self._output.write(start + offset, piece)
        return total


class StagedSink(RawSink):
    """Takes blocks of any shape into a hidden array, and then gives its chunks to another sink."""

    def __init__(self, output: Output, sink: MatrixSink, context: Context) -> None:
        hidden = output.beside(".chunks.npy")
        super().__init__(hidden, sink.form, partial(write_header, sink.form))
        self._sink, self._context = sink, context

    def complete(self) -> None:
        super().complete()
        assert self.form.chunks
        world = self._context.world
        array = world.once(lambda: open_npy(self._output.partial))
        boxes = grid(tuple(map(range, array.shape)), self.form.chunks)
        for box in islice(boxes, world.rank, None, world.size):
            self._sink.put(corner_of(box), array.read_box(box))
            self._context.poll()
        self._sink.complete()


def chunks_within(tile: Shape, form: ArrayForm) -> Shape:
    """A shape of chunks that divides tiles of this shape: planes first, and then toward squares."""
    sizes = [*tile]
    while math.prod(sizes) * form.dtype.itemsize > CHUNK:
        leading = (axis for axis, size in enumerate(sizes[:-2]) if size > 1)
        axis = next(leading, -2 if sizes[-2:][0] > sizes[-1] else -1)
        size, is_whole = sizes[axis], tile[axis] >= form.shape[axis]
        parts = 2 if is_whole else next(n for n in range(2, size + 1) if size % n == 0)
        sizes[axis] = ceil_div(size, parts)
    return tuple(sizes)
