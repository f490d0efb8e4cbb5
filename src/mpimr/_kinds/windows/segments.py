"""Pooling over a long window, such as all of time, a *segment* of it at a time.

Segments bound the memory. Runs of them, or *groups*, are separate tasks, so that ranks can share
even one window. Both follow from the array's shape and chunks alone, and are always merged in
order, so that sums have the same bits at any rank count and budget.
"""

import copy
import io
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._base.boxes import Tiles, ceil_div
from mpimr._base.types import Shape
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.pool import Partial, Pool

MOST_CELLS = 1 << 16  # in a segment of one window, which so fits any budget
MOST_DECODED = 1 << 22  # cells in the chunks that hold such a segment
TASKS = 256  # with so many tasks, no window need be shared among ranks
LEAST_GROUP = 24  # cells of a window, which then outweigh the partial result that is shuffled


class Segments:
    def __init__(self, pool: Pool, shape: Shape, chunks: Shape) -> None:
        """`shape` and `chunks` are the array's, along all of its axes."""
        self._pool, kept = pool, len(shape) - len(pool.axes)
        lengths = [*pool.window]

        def covered(lengths: Sequence[int]) -> list[int]:
            """The sides of what must be decoded for a window of these lengths."""
            return [*map(max, [1] * kept + [*lengths], map(min, chunks, shape))]

        for number, axis in enumerate(pool.axes):
            # A window of given size on the last two axes is summed in PyTorch's order.
            if pool.whole[number] or (number < len(lengths) - 2 and axis.stride >= axis.window):
                chunk = chunks[kept + number]
                while lengths[number] > chunk and math.prod(covered(lengths)) > MOST_DECODED:
                    lengths[number] = ceil_div(lengths[number], 2 * chunk) * chunk
                while lengths[number] > 1 and math.prod(lengths) > MOST_CELLS:
                    lengths[number] = ceil_div(lengths[number], 2)
        self.lengths, self._segments = lengths, Tiles(pool.window, lengths)
        self.count = len(self._segments)
        apart = math.prod(map(ceil_div, shape, covered(pool.window)))  # tasks that need no merging
        self.groups = max(min(TASKS // apart, math.prod(pool.window) // LEAST_GROUP, self.count), 1)

    def of(self, group: int) -> Iterator[Pool]:
        """For each segment, a pool whose windows are that segment of the long ones."""
        first, stop = (self.count * n // self.groups for n in (group, group + 1))
        for number in range(first, stop):
            segment = copy.copy(self._pool)
            segment.axes = tuple(
                Axis(len(side), axis.stride, axis.before - side.start)
                for axis, side in zip(self._pool.axes, self._segments[number], strict=True)
            )
            yield segment


def encode(partial: Partial) -> bytes:
    np.save(stream := io.BytesIO(), partial.total)
    if partial.absent is not None:
        np.save(stream, partial.absent)
    return stream.getvalue()


def decode(record: bytes) -> Partial:
    total = np.load(stream := io.BytesIO(record))
    return Partial(total, np.load(stream) if stream.tell() < len(record) else None)
