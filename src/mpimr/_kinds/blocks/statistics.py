"""What `aggregate` keeps of a group's cells, and the statistics that follow from that."""

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, DType
from mpimr._ext import totals as kernels

NAMES = "mean", "sum", "min", "max", "std", "count"
COUNT, SUM, WEIGHT, LEAST, GREATEST, SQUARES = range(6)  # the lanes, as in totals.pyx
EXACT = 2**53


class Statistics:
    """Totals are float64, shaped (groups, before, lanes, after)."""

    def __init__(
        self, names: tuple[str, ...], given: DType, is_weighted: bool, may_be_empty: bool
    ) -> None:
        self.names, self._is_whole, self._is_weighted = names, given.kind != "f", is_weighted
        # The extremes bound how far a sum of both signs can have strayed on its way.
        self._may_cancel = given.kind == "i" and "sum" in names and not is_weighted
        has_extremes = self._may_cancel or {"min", "max"} & {*names}
        self.lanes = 6 if "std" in names else 5 if has_extremes else 2 + is_weighted
        real = given if given.kind == "f" and not is_weighted else np.dtype(float)
        real, stays_whole = np.result_type(np.float32, real), self._is_whole and not may_be_empty
        dtypes = {"count": np.dtype(np.int64), "mean": real, "std": real}
        dtypes["sum"] = np.dtype(np.int64) if stays_whole and not is_weighted else real
        dtypes["min"] = dtypes["max"] = given if stays_whole or not self._is_whole else real
        self.dtype = dtypes[names[0]] if len(names) == 1 else np.dtype(float)

    def start(self, groups: int, before: int, after: int) -> Array:
        totals = np.zeros((groups, before, self.lanes, after))
        if self.lanes > LEAST:
            totals[:, :, LEAST], totals[:, :, GREATEST] = np.inf, -np.inf
        return totals

    def add(self, totals: Array, values: Array, groups: Array, weights: Array | None) -> None:
        if self._is_whole and values.itemsize == 8:
            self._check_exact(values)
        values = np.ascontiguousarray(values, values.dtype if values.dtype == np.float32 else float)
        if self.lanes <= SQUARES:
            kernels.add(totals, values, groups, weights)
            return
        present, own = np.unique(groups, return_inverse=True)
        first = int(present[0] < 0)  # the group -1 has the cells that are in no zone
        fresh = self.start(len(present) - first, len(values), values.shape[2])
        own = (own - first).astype(np.int32)
        kernels.add(fresh, values, own, weights)
        kernels.add_squares(fresh, values, own, weights)
        kernels.merge(totals, fresh, present[first:])

    def finish(self, totals: Array, is_absent: Array) -> Array:
        """Shaped (statistics, groups, before, after). A group `is_absent` if it has no steps."""
        lanes = np.moveaxis(totals, 2, 0)
        weight, results = lanes[WEIGHT if self.lanes > WEIGHT else COUNT], []
        for name in self.names:
            with np.errstate(invalid="ignore", divide="ignore"):
                if name == "count":
                    result = lanes[COUNT]
                elif name == "sum":
                    result = np.where(is_absent[:, None, None], np.nan, lanes[SUM])
                    if not self._is_weighted:
                        self._check_exact(np.abs(result) + self._cancelled(lanes))
                elif name in ("min", "max"):
                    extreme = lanes[LEAST if name == "min" else GREATEST]
                    result = np.where(lanes[COUNT], extreme, np.nan)
                elif name == "mean":
                    result = lanes[SUM] / weight
                else:
                    result = np.sqrt(lanes[SQUARES] / weight)
            results.append(result.astype(self.dtype))
        return np.stack(results)

    def _cancelled(self, lanes: Array) -> Array | int:
        """The most that the values of one sign can have taken from those of the other."""
        if not self._may_cancel:
            return 0
        return lanes[COUNT] * np.minimum(-lanes[LEAST], lanes[GREATEST]).clip(0)

    def _check_exact(self, values: Array) -> None:
        if self._is_whole and ((values >= EXACT) | (values <= -EXACT)).any():
            raise Error(
                "aggregate adds in float64, which cannot hold integers from 2**53 up, and these "
                "may reach that; convert them to floats if a rounded result will do"
            )
