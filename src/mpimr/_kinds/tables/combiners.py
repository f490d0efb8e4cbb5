"""Where a mapper's records go: to the store, perhaps through a combiner."""

from collections.abc import Callable, Sequence

import numpy as np

from mpimr._base.types import Array, Column, concatenate, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.store import RECORD_COST
from mpimr._ext.codec import pack
from mpimr._ext.combine import KeyTable
from mpimr._ext.text import Text
from mpimr._kinds.tables.aggregates import States

Send = Callable[[Text, Text], None]  # packed keys and values


def pack_keys(columns: Sequence[Column], count: int) -> Text:
    """Equal keys get equal bytes: there is one zero, and one NaN."""
    return pack([*map(_canonical, columns)], count)


def _canonical(column: Column) -> Column:
    if not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return column
    values = np.asarray(column)
    return with_mask(np.where(np.isnan(values), np.nan, values + 0.0), mask_of(column))


class Combiner:
    """Combines nothing."""

    def __init__(self, send: Send) -> None:
        self.send = send

    def add(self, keys: Text, values: list[Column]) -> None:
        self.send(keys, pack(values, len(keys)))

    def add_columns(self, keys: list[Column], values: list[Column]) -> None:
        self.add(pack_keys(keys, len([*keys, *values][0])), values)

    def flush(self) -> None:
        pass


class FoldingCombiner(Combiner):
    """Folds values into a hash table, and sends the states when it is full."""

    def __init__(self, send: Send, states: States, context: Context) -> None:
        super().__init__(send)
        self._states, self._context, self._table = states, context, KeyTable()

    def add(self, keys: Text, values: list[Column]) -> None:
        if self._context.engine.no_combine:
            self._states.resize(len(keys))
            self._states.add(np.arange(len(keys), dtype=np.int32), values)
            self._send_states(keys)
        else:
            self._fold(self._table.number(keys), values)

    def add_columns(self, keys: list[Column], values: list[Column]) -> None:
        """Ordered input has long runs of one key, which is then looked up once."""
        starts = None if self._context.engine.no_combine else _long_runs(keys)
        if starts is None:
            super().add_columns(keys, values)
        else:
            numbers = self._table.number(pack_keys([keys[0][starts]], len(starts)))
            self._fold(numbers.repeat(np.diff(starts, append=len(keys[0]))), values)

    def _fold(self, numbers: Array, values: list[Column]) -> None:
        self._states.resize(self._table.count)
        self._states.add(numbers, values)
        if self._table.nbytes + self._states.nbytes > self._context.budget.table:
            self.flush()

    def flush(self) -> None:
        if self._table.count:
            self._send_states(self._table.keys())
            self._table = KeyTable()

    def _send_states(self, keys: Text) -> None:
        states = self._states.states()
        for start in range(
            0, len(keys), step := self._context.budget.chunk * len(keys) // self._states.nbytes + 1
        ):
            super().add(keys[start : start + step], [s[start : start + step] for s in states])
        self._states.resize(0)


def _long_runs(keys: list[Column]) -> Array | None:
    """Where each run of equal keys starts, if they are single numbers and seldom change."""
    if len(keys) != 1 or type(key := keys[0]) is not np.ndarray:
        return None
    changes = np.append(True, key[1:] != key[:-1])
    return np.flatnonzero(changes) if np.count_nonzero(changes) <= len(key) // 4 else None


class GroupingCombiner(Combiner):
    """Collects records, and has `combine` send what it makes of their groups."""

    def __init__(self, combine: Callable[[Groups], None], context: Context) -> None:
        super().__init__(self._hold)
        self._combine, self._limit = combine, min(context.budget.table // 2, 1 << 27)
        self._held: list[tuple[Text, Text]] = []
        self._weight = 0

    def _hold(self, keys: Text, values: Text) -> None:
        self._held.append((keys := keys.copy(), values := values.copy()))
        self._weight += len(keys.data) + len(values.data) + RECORD_COST * len(keys)
        if self._weight > self._limit:
            self.flush()

    def flush(self) -> None:
        if self._held:
            groups = Groups.of(*map(concatenate, zip(*self._held, strict=True)))
            self._held, self._weight = [], 0
            self._combine(groups)
