"""What a layer is given: a box of an array, or the cells that are listed in some windows."""

from typing import Any

import numpy as np

from mpimr._base.boxes import box_at, overlap, shape_of, slices
from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array, Box, DType, Pair, Shape
from mpimr._kinds.windows.axis import Axis


@quick_dataclass
class Block:
    values: Array  # an axis of channels, and then those of the windows
    corner: Shape
    shape: Shape  # of the whole array, along those axes
    valid: Array | None = None  # which cells have data; None if no-data plays no part
    others: tuple["Block", ...] = ()  # the same cells of a layer's other inputs

    def tile(self, box: Box, dtype: DType, fill: Any, blank: Any = None) -> Array:
        """Returns a box, with `fill` as padding and `blank` (or `fill`) for no-data."""
        tile = self._cut(self.values, box, dtype, fill)
        if self.valid is None:
            return tile
        return np.where(self.mask(box, True), tile, dtype.type(fill if blank is None else blank))

    def mask(self, box: Box, outside: bool) -> Array:
        """Returns a mask of the cells that have data. Padding gets the value `outside`."""
        assert self.valid is not None
        return self._cut(self.valid, box, self.valid.dtype, outside)

    def _cut(self, values: Array, box: Box, dtype: DType, fill: Any) -> Array:
        held = box_at(self.corner, values.shape[1:])
        here = tuple(map(overlap, box, held))
        known = values[:, *slices(here, held)]
        if known.shape[1:] == shape_of(box):
            return known.astype(dtype, copy=False)
        tile = np.full((len(values), *shape_of(box)), fill, dtype)
        if known.size:
            tile[:, *slices(here, box)] = known
        return tile


@quick_dataclass
class Listed:
    """Sparse windows. Window g is at (rows[g], cols[g]), and has values[bounds[g]:bounds[g + 1]].

    Each has at least one value, in row-major order. Unlisted cells are 0, or no-data if `skip`.
    """

    rows: Array
    cols: Array
    bounds: Array
    places: Array  # of each value in its window, as row * width + column
    values: Array
    shape: Pair  # of the whole matrix
    valid: Array | None = None
    skip: bool = False
    kernels: Array | None = None  # (windows, weights), if each window was sent its own

    def windows(self) -> Array:
        """Returns the index of the window that each value belongs to."""
        return np.repeat(np.arange(len(self.rows)), np.diff(self.bounds))

    def filled(self, dtype: DType, blank: Any) -> Array:
        values = self.values.astype(dtype, copy=False)
        return values if self.valid is None else np.where(self.valid, values, dtype.type(blank))

    def cell_counts(self, axes: tuple[Axis, ...]) -> tuple[Array, Array, Array]:
        """Counts, per window, the cells in the matrix, the unlisted zeros and those with data."""
        inside = axes[0].held(self.rows, self.shape[0]) * axes[1].held(self.cols, self.shape[1])
        listed = np.diff(self.bounds)
        zeros = (inside - listed) * (not self.skip)
        if self.valid is not None:
            listed = np.add.reduceat(self.valid, self.bounds[:-1], dtype=np.int64)
        return inside, zeros, listed + zeros
