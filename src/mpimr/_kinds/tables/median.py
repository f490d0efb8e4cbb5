"""`mr.median` and `mr.quantile`. The state is all of a key's values, which travel as one record.

As NumPy's, the result is a float, and NaN if any value is.
"""

from collections.abc import Sequence

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, with_mask
from mpimr._engine.blob import Blob
from mpimr._engine.spool import Spool
from mpimr._ext import combine
from mpimr._ext.order import neighbours
from mpimr._ext.text import Text
from mpimr._kinds.tables.aggregates import Aggregate, gather_groups
from mpimr._kinds.tables.folds import Fold, Quantile
from mpimr._kinds.tables.schema import Part

_SIGN = np.uint64(1 << 63)


class Median(Aggregate):
    collects = True

    def __init__(self, fold: Fold, value: Part) -> None:
        self._q = fold.q if isinstance(fold, Quantile) else None
        if not value.fields[0].is_number or value.fields[0].shape:
            raise Error(f"{fold} needs numbers, but the job's values are {value}")
        super().__init__(Field("float"), Field("bytes"))
        self._held: list[tuple[Array, Array]] = []  # numbers of keys, and values
        self._count = 0

    @property
    def nbytes(self) -> int:
        return 24 * self._keys + 20 * self._count  # with the copy that `states` makes

    def resize(self, keys: int) -> None:
        self._keys = keys
        if not keys:
            self._held, self._count = [], 0

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        numbers, (column,) = self._present(numbers, values)
        self.add_lanes(numbers, np.array(column, np.float64))

    def merge(self, numbers: Array, states: Sequence[Column]) -> None:
        (values,) = states
        assert isinstance(values, Text)
        self.add_lanes(numbers.repeat(values.sizes() // 8), values.joined().view(np.float64))

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        self._held.append((numbers, lanes))
        self._count += len(lanes)

    def states(self) -> list[Column]:
        values, bounds = gather_groups(self._held, self._keys)
        return [Text.packed(values, 8 * np.diff(bounds))]

    def finish(self) -> list[Column]:
        values, bounds = gather_groups(self._held, self._keys)
        places = self._places(counts := np.diff(bounds))
        low, high = neighbours(values.view(np.float64), bounds, places)
        return [with_mask(self._between(low, high, places % 1), counts == 0)]

    def _places(self, counts: Array) -> Array:
        """Where the result lies among so many values in their order."""
        return (counts - 1) * (0.5 if self._q is None else self._q)

    def _between(self, low: Array, high: Array, share: Array) -> Array:
        """NumPy rounds a median and a quantile in different ways."""
        with np.errstate(all="ignore"):
            if self._q is None:
                found = (low + high) / 2
            else:
                gap = high - low
                found = np.where(share < 0.5, low + gap * share, high - gap * (1 - share))
            return np.where(low == high, low, found) + 0.0  # so never -0.0


class LargeMedian(Median):
    """Of one key whose values may not fit in memory. They are kept as integers, in one order."""

    def __init__(self, fold: Fold, value: Part, spool: Spool) -> None:
        super().__init__(fold, value)
        self._spool, self._has_nan = spool, False
        self._blobs: list[Blob] = []

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        self._has_nan |= bool(np.isnan(lanes).any())
        self._count += len(lanes)
        flips = (lanes.view(np.int64) >> 63).view(np.uint64) | _SIGN
        self._blobs.append(self._spool.keep((lanes.view(np.uint64) ^ flips).view(np.uint8)))

    def finish(self) -> list[Column]:
        if not self._count or self._has_nan:
            return [np.array([np.nan]) if self._count else self.field.missing(1)]
        place = self._places(np.array([self._count]))
        low, high = (self._select(int(side(place)[0])) for side in (np.floor, np.ceil))
        return [self._between(low, high, place % 1)]

    def _select(self, place: int) -> Array:
        """The value at this place in their order. Each pass over them finds 16 more of its bits."""
        found = 0
        for shift in (48, 32, 16, 0):
            counts = np.zeros((1 << 16, 1), np.int64)
            for blob in self._blobs:
                heads = blob.read(0, blob.size).view(np.uint64) >> shift
                combine.count(counts, (heads[heads >> 16 == found] & 0xFFFF).astype(np.int32))
            digit = int(counts.cumsum().searchsorted(place, "right"))
            found, place = found << 16 | digit, place - int(counts[:digit].sum())
        bits = np.array([found], np.uint64)
        return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64)
