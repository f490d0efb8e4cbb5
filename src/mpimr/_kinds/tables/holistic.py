"""The compiled reducers that need all of a key's values, in order: no smaller state will do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, mask_of, with_mask
from mpimr._engine.groups import Backlog, by_key
from mpimr._ext.order import sort
from mpimr._kinds.tables import folds
from mpimr._kinds.tables.combiners import pack_keys
from mpimr._kinds.tables.folds import Fold
from mpimr._kinds.tables.schema import Part


class Holistic(ABC):
    def __init__(self, value: Part) -> None:
        self.value = value

    def missing(self, columns: Sequence[Column]) -> Array:
        """Which values to pass over. A tuple is never one, whatever its fields."""
        mask = None if self.value.is_tuple else mask_of(columns[0])
        return np.zeros(len(columns[0]), bool) if mask is None else mask

    @abstractmethod
    def of_groups(self, columns: Sequence[Column], bounds: Array) -> Column:
        """The results for several keys, whose values lie between these bounds."""

    @abstractmethod
    def of_backlog(self, values: Backlog) -> Column:
        """The result for one key that has too many values for memory. None of them is missing."""


class CountDistinct(Holistic):
    def of_groups(self, columns: Sequence[Column], bounds: Array) -> Column:
        order, repeats = sort(pack_keys(columns, len(columns[0])), bounds)
        return np.add.reduceat(
            ~repeats & ~self.missing(columns)[order], bounds[:-1], dtype=np.int64
        )

    def of_backlog(self, values: Backlog) -> Column:
        counts = (
            sum(len(part.keys) for part in parts) if large is None else 1
            for large, parts in by_key(values.grouped())
        )
        return np.array([sum(counts)])


class Median(Holistic):
    """As NumPy's: a float, and NaN if any value is."""

    def __init__(self, value: Part) -> None:
        super().__init__(value)
        if not value.fields[0].is_number or value.fields[0].shape:
            raise Error(f"mr.median needs numbers, but the job's values are {value}")

    def of_groups(self, columns: Sequence[Column], bounds: Array) -> Column:
        order, _ = sort(pack_keys(columns, len(columns[0])), bounds)  # missing ones go last
        counts = np.add.reduceat(~self.missing(columns), bounds[:-1], dtype=np.int64)
        picked = np.asarray(columns[0])[order[bounds[:-1] + _places(np.maximum(counts, 1))]]
        return with_mask(_median(picked), counts == 0)

    def of_backlog(self, values: Backlog) -> Column:
        if not values.count:
            return Field("float").missing(1)
        places, picked = _places(np.array([values.count])).ravel(), []
        for part in values.grouped():
            here = places[(places >= 0) & (places < len(part.values))]
            picked += self.value.unpacked(part.keys[part.bounds.searchsorted(here, "right") - 1])
            places -= len(part.values)
        return _median(np.array(picked)[:, None])


def _places(counts: Array) -> Array:
    """Those of the two middle values and of the last, among so many in order."""
    return np.stack([(counts - 1) // 2, counts // 2, counts - 1])


def _median(picked: Array) -> Array:
    low, high, last = picked.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.where(np.isnan(last), np.nan, np.where(low == high, low, (low + high) / 2))


HOLISTIC: dict[Fold, Callable[[Part], Holistic]] = {
    folds.median: Median,
    folds.count_distinct: CountDistinct,
}
