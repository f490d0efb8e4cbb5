"""Ranges of indices, and boxes, which have one for each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._base.types import Array, Box, Shape


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def overlap(a: range, b: range) -> range:
    start = max(a.start, b.start)
    return range(start, max(min(a.stop, b.stop), start))


def within(part: range, whole: range) -> slice:
    """Returns the slice that selects `part` from an array that covers the indices `whole`."""
    return slice(part.start - whole.start, part.stop - whole.start)


def box_at(corner: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(range(at, at + size) for at, size in zip(corner, shape, strict=True))


def corner_of(box: Box) -> Shape:
    return tuple(side.start for side in box)


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def slices(part: Box, whole: Box | None = None) -> tuple[slice, ...]:
    """Selects `part` from an array that covers `whole`, or that starts at 0."""
    return tuple(map(within, part, whole or [range(0)] * len(part)))


def grid(box: Box, steps: Sequence[int]) -> Iterator[Box]:
    """Cuts a box into boxes of this shape. The last along each axis may be smaller."""
    sides = zip(box, steps, strict=True)
    return itertools.product(*([r[at : at + n] for at in range(0, len(r), n)] for r, n in sides))


class Tiles:
    """A shape cut into boxes of one size, which are numbered row by row."""

    def __init__(self, shape: Shape, steps: Sequence[int]) -> None:
        self.shape, self.steps = shape, tuple(steps)
        self.counts = tuple(map(ceil_div, shape, steps))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __getitem__(self, number: int) -> Box:
        places = map(int, np.unravel_index(number, self.counts))
        sides = zip(places, self.steps, self.shape, strict=True)
        return tuple(range(at * step, min((at + 1) * step, n)) for at, step, n in sides)

    def meeting(self, box: Box) -> Iterator[int]:
        """The numbers of the tiles that overlap a box."""
        sides = zip(box, self.steps, strict=True)
        spans = (range(side.start // step, ceil_div(side.stop, step)) for side, step in sides)
        for places in itertools.product(*spans):
            yield int(np.ravel_multi_index(places, self.counts))


def grow(unit: Sequence[int], shape: Sequence[int], most: int) -> Shape:
    """Repeats `unit` within `shape`, along the last axes first, up to about `most` cells."""
    sizes = [*map(min, unit, shape)]
    for axis in reversed(range(len(shape))):
        sizes[axis] = min(sizes[axis] * max(most // math.prod(sizes), 1), shape[axis])
    return tuple(sizes)


def pieces(box: Box, most: int) -> Iterator[Box]:
    """Cuts a box into some of at most `most` cells: whole rows, or else parts of one."""
    return grid(box, grow([1] * len(box), shape_of(box), most)) if all(box) else iter(())


def find_runs(box: Box, shape: Shape) -> Array:
    """Where each contiguous run of a box's cells starts, in an array that is stored row by row."""
    axis = max((i for i, side in enumerate(box) if len(side) < shape[i]), default=0)
    corners = np.ix_(*box[:axis], *([side.start] for side in box[axis:]))
    return np.ravel_multi_index(corners, shape).ravel()
