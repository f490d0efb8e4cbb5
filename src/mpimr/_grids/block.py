"""A rectangle of a matrix that knows where it lies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpimr._grids.axis import overlap, within
from mpimr._types import Array, DType, Pair


@dataclass(frozen=True)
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
        """These cells, with `fill` outside the matrix and `blank` (or `fill`) for no data."""
        tile = self._cut(self.values, rows, cols, dtype, fill)
        if self.valid is None:
            return tile
        return np.where(
            self.mask(rows, cols, True), tile, dtype.type(fill if blank is None else blank)
        )

    def mask(self, rows: range, cols: range, outside: bool) -> Array:
        """Which of these cells have data."""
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


def has_data(values: Array, nodata: float | None) -> Array | None:
    if nodata is None:
        return None
    with np.errstate(over="ignore"):
        return ~np.isnan(values) if nodata != nodata else values != nodata
