"""`mr.count_distinct`, which needs all of a key's values: no smaller state will do."""

from collections.abc import Sequence

import numpy as np

from mpimr._base.types import Array, Column, mask_of
from mpimr._engine.groups import Backlog, by_key
from mpimr._engine.numbering import pack_keys
from mpimr._ext.order import sort
from mpimr._ext.text import Text
from mpimr._kinds.tables.schema import Part


class CountDistinct:
    def __init__(self, value: Part) -> None:
        self._value = value

    def present(self, columns: Sequence[Column]) -> Text:
        """The values that are not missing, packed so that equal ones have equal bytes."""
        return pack_keys(columns, len(columns[0]))[~self._missing(columns)]

    def of_groups(self, columns: Sequence[Column], bounds: Array) -> Column:
        """The results for several keys, whose values lie between these bounds."""
        order, repeats = sort(pack_keys(columns, len(columns[0])), bounds)
        counted = ~repeats & ~self._missing(columns)[order]
        return np.add.reduceat(counted, bounds[:-1], dtype=np.int64)

    def of_backlog(self, values: Backlog) -> Column:
        """The result for one key that has too many values for memory."""
        counts = (
            sum(len(part.keys) for part in parts) if large is None else 1
            for large, parts in by_key(values.grouped())
        )
        return np.array([sum(counts)])

    def _missing(self, columns: Sequence[Column]) -> Array:
        """A tuple is never missing, whatever its fields."""
        mask = None if self._value.is_tuple else mask_of(columns[0])
        return np.zeros(len(columns[0]), bool) if mask is None else mask
