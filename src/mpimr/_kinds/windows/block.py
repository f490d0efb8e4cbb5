"""What a layer is given: a rectangle of a matrix, or the cells that are listed in some windows."""

from typing import Any

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array, DType, Pair
from mpimr._kinds.windows.axis import Axis, overlap, within


@quick_dataclass
class Block:
    values: Array  # (channels, rows, cols)
    row: int
    col: int
    shape: Pair  # of the whole matrix
    valid: Array | None = None  # which cells have data; None if no-data plays no part

    @property
    def rows(self) -> range:
        return range(self.row, self.row + self.values.shape[1])

    @property
    def cols(self) -> range:
        return range(self.col, self.col + self.values.shape[2])

    def tile(self, rows: range, cols: range, dtype: DType, fill: Any, blank: Any = None) -> Array:
        """Returns a rectangle, with `fill` as padding and `blank` (or `fill`) for no-data."""
        tile = self._cut(self.values, rows, cols, dtype, fill)
        if self.valid is None:
            return tile
        return np.where(
            self.mask(rows, cols, True), tile, dtype.type(fill if blank is None else blank)
        )

    def mask(self, rows: range, cols: range, outside: bool) -> Array:
        """Returns a mask of the cells that have data. Padding gets the value `outside`."""
        assert self.valid is not None
        return self._cut(self.valid, rows, cols, self.valid.dtype, outside)

    def _cut(self, planes: Array, rows: range, cols: range, dtype: DType, fill: Any) -> Array:
        here = overlap(rows, self.rows), overlap(cols, self.cols)
        known = planes[:, within(here[0], self.rows), within(here[1], self.cols)]
        if known.shape[1:] == (len(rows), len(cols)):
            return known.astype(dtype, copy=False)
        tile = np.full((len(planes), len(rows), len(cols)), fill, dtype)
        if known.size:
            tile[:, within(here[0], rows), within(here[1], cols)] = known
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

    def cell_counts(self, axes: tuple[Axis, Axis]) -> tuple[Array, Array, Array]:
        """Counts, per window, the cells in the matrix, the unlisted zeros and those with data."""
        inside = axes[0].held(self.rows, self.shape[0]) * axes[1].held(self.cols, self.shape[1])
        listed = np.diff(self.bounds)
        zeros = (inside - listed) * (not self.skip)
        if self.valid is not None:
            listed = np.add.reduceat(self.valid, self.bounds[:-1], dtype=np.int64)
        return inside, zeros, listed + zeros


def has_data(values: Array, nodata: float | None) -> Array | None:
    if nodata is None:
        return None
    with np.errstate(over="ignore"):
        return ~np.isnan(values) if nodata != nodata else values != nodata
