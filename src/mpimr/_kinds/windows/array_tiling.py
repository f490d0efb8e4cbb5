"""The tiles of an array. They follow its chunks, so that each of those is decoded about once.

A tile is the windows whose cells a rank reads at once. It is computed in *parts*, to stay in
cache. The shapes of both affect only speed.
"""

import math
from collections.abc import Sequence

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Shape
from mpimr._kinds.windows.axis import Axis

WORTHWHILE = 0.05  # a tile grows while 1% more cells in it save so many percent of decoding
_MULTIPLES = sorted(step << power for step in (2, 3) for power in range(30))


@quick_dataclass
class Side:
    """One axis of an array. A size is a number of windows."""

    axis: Axis
    length: int
    chunk: int
    count: int  # the greatest size
    unit: int = 1  # of which a smaller size must be a multiple

    def cells(self, size: int) -> int:
        return (size - 1) * self.axis.stride + self.axis.window

    def costs(self) -> dict[int, float]:
        """For each size that is worth a thought, ascending, the cells decoded for each window."""
        stride, unit = self.axis.stride, self.unit
        aligned = math.lcm(math.lcm(self.chunk, stride) // stride, unit)
        sizes = {unit, self.count}
        for times in (1, *_MULTIPLES):
            if times * unit < self.count:
                sizes |= {
                    times * unit,
                    times * aligned,
                    times * self.chunk // stride // unit * unit,
                }
        return {size: self._cost(size) for size in sorted(sizes) if 0 < size <= self.count}

    def _cost(self, size: int) -> float:
        firsts = np.arange(0, min(self.count, 64 * size), size)
        sizes = np.minimum(size, self.count - firsts)
        starts = self.axis.start(firsts)
        stops = starts + (sizes - 1) * self.axis.stride + self.axis.window
        low = np.clip(starts, 0, self.length) // self.chunk * self.chunk
        high = np.clip(-(-stops // self.chunk) * self.chunk, 0, self.length)
        return max((high - low).sum(), 1) / sizes.sum()


def count_cells(sides: Sequence[Side], sizes: Sequence[int]) -> int:
    return math.prod(map(Side.cells, sides, sizes))


def choose_tile(sides: Sequence[Side], wanted: int, most: int) -> Shape:
    """One of at most `most` cells, if its units allow; and of `wanted`, unless more save work."""
    costs = [side.costs() for side in sides]
    sizes = [min(each) for each in costs]

    def larger(axis: int, limit: int) -> list[int]:
        others = count_cells(sides, sizes) // sides[axis].cells(sizes[axis])
        return [
            n for n in costs[axis] if n > sizes[axis] and others * sides[axis].cells(n) <= limit
        ]

    def gain(axis: int, size: int) -> float:
        now, cells = sizes[axis], sides[axis].cells
        return math.log(costs[axis][now] / costs[axis][size]) / math.log(cells(size) / cells(now))

    while True:
        # Equal gains go to the smaller step, so that no axis takes all the room.
        steps = [
            (round(gain(axis, n), 2), -n / sizes[axis], axis, n)
            for axis in range(len(sides))
            for n in larger(axis, most)
        ]
        if not steps or (best := max(steps))[0] <= WORTHWHILE:
            break
        sizes[best[2]] = best[3]

    # Long rows make for few and long reads and writes.
    for axis in reversed(range(len(sides))):
        limit = min(4 * wanted if axis == len(sides) - 1 else wanted, most)
        enough = 1.02 * costs[axis][sizes[axis]] if sides[axis].chunk > 1 else math.inf
        sizes[axis] = max(
            (n for n in larger(axis, limit) if costs[axis][n] <= enough), default=sizes[axis]
        )
    return tuple(sizes)


def choose_part(sides: Sequence[Side], tile: Shape, wanted: int, most: int) -> Shape:
    """Halves a tile down to `wanted` cells, or to `most` if its halos would be too much of it."""
    sizes = [*tile]
    weights = [64] * (len(sides) - 2) + [1, 1 / 64]  # whole planes and long rows are cheaper
    while (cells := count_cells(sides, sizes)) > wanted and max(sizes) > 1:
        halos = [max(side.axis.window - side.axis.stride, 0) for side in sides]
        room = [
            side.cells(n) / (halo + 1) for side, n, halo in zip(sides, sizes, halos, strict=True)
        ]
        choices = [axis for axis, n in enumerate(sizes) if n > 1]
        roomy = [axis for axis in choices if not halos[axis] or room[axis] >= 12]
        if not roomy and cells <= most:
            break
        axis = max(roomy or choices, key=lambda axis: room[axis] * (weights[axis] if roomy else 1))
        sizes[axis] = ceil_div(sizes[axis], 2)
    return tuple(sizes)
