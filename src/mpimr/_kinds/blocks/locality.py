"""Finds a function that looks along an axis which is cut, as its result would depend on the cuts.

The function gets a small box inside a block that it has just had, and must give the same there.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpimr._base.boxes import overlap, shape_of, slices
from mpimr._base.types import Array, Box
from mpimr._kinds.blocks.cutting import Cutting

# Takes a box, the box that its arrays fill, and the arrays. Returns the result in the first.
Compute = Callable[[Box, Box, list[Array]], Any]
EVERY = 16  # blocks, once a trial has had values that could tell
MOST_FLIPS = 1e-4  # of the cells, which rounding may take across a threshold


class LocalityCheck:
    def __init__(self, cutting: Cutting, compute: Compute) -> None:
        self._cutting, self._compute, self._due = cutting, compute, 0

    def is_due(self) -> bool:
        """Call it once for each block."""
        self._due -= 1
        return self._due <= 0 and len(self._cutting.tiles) > 1

    def culprits(self, box: Box, arrays: list[Array], result: Any) -> list[str]:
        """The axes that the function has been found to look along. Mostly there are none."""
        free = [axis for axis in self._cutting.axes if axis not in self._cutting.whole]
        if not self._differs(free, box, arrays, result):
            return []
        return [axis for axis in free if self._differs([axis], box, arrays, result)] or free

    def _differs(self, axes: Sequence[str], box: Box, arrays: list[Array], result: Any) -> bool:
        cutting, outer = self._cutting, self._cutting.with_halo(box)
        sides = zip(cutting.axes, box, outer, cutting.shape, strict=True)
        ranges = [self._trial(*side) if side[0] in axes else side[1:3] for side in sides]
        inner, filled = zip(*ranges, strict=True)

        def attempt() -> Any:
            cut = (
                _refilled(array, cutting.of_input(n, outer), cutting.of_input(n, filled))
                for n, array in enumerate(arrays)
            )
            return self._compute(inner, filled, [*cut])

        places = dict(zip(cutting.axes, slices(inner, box), strict=True))
        expected = result.isel({axis: places[axis] for axis in axes}).values
        if (found := attempt()) is None:  # the function cannot work on so little
            self._due = EVERY
            return False
        if len(np.unique(expected.flat[:: expected.size // 4096 + 1])) > 1:
            self._due = EVERY
        error = max(map(_rounding, arrays))
        if _agree(found.values, expected, error):
            return False
        again = attempt()  # nothing can be said of a function that draws random numbers
        return again is not None and _agree(again.values, found.values, 0)

    def _trial(self, axis: str, own: range, outer: range, length: int) -> tuple[range, range]:
        """The cells to compare, and those to give: fewer than the block has, or else more."""
        unit, halo = self._cutting.align.get(axis, 1), self._cutting.halo.get(axis, 0)
        if (units := len(own) // unit) < 2:
            return own, overlap(range(outer.start - unit, outer.stop + unit), range(length))
        count = max(units // 4, min(units - 1, 2))
        inner = own[(units - count + 1) // 2 * unit :][: count * unit]
        return inner, overlap(range(inner.start - halo, inner.stop + halo), range(length))


def _refilled(array: Array, has: Box, wanted: Box) -> Array:
    """Cells that the array lacks get other values of its own, which should make no difference."""
    common = tuple(map(overlap, has, wanted))
    known = array[slices(common, has)]
    values = np.resize(np.flip(known), shape_of(wanted))
    values[slices(common, wanted)] = known
    return values


def _largest(values: Array) -> float:
    sample = np.abs(values.flat[:: values.size // 4096 + 1].astype(np.float64))
    return float(sample[sample < 1e30].max(initial=0))  # without markers of no data


def _rounding(array: Array) -> float:
    """How far a sum of its values may move if it is taken in another order."""
    return (
        100 * float(np.finfo(array.dtype).eps) * _largest(array) if array.dtype.kind == "f" else 0
    )


def _agree(found: Array, expected: Array, error: float) -> bool:
    if found.shape != expected.shape:
        return False
    error = error + 1e-5 * _largest(expected) if expected.dtype.kind == "f" else 0
    same = np.isclose(found, expected, 1e-5 if error else 0, error, equal_nan=True)
    return bool(np.count_nonzero(~same) <= math.floor(MOST_FLIPS * same.size))
