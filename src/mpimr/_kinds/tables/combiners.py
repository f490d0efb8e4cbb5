"""Where a mapper's records go: to the store, perhaps through a combiner."""

from collections.abc import Callable, Sequence

import numpy as np

from mpimr._base.types import Array, Column
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.store import RECORD_COST
from mpimr._ext.codec import pack
from mpimr._ext.combine import KeyTable
from mpimr._ext.text import Text
from mpimr._kinds.tables.folds import States

Send = Callable[[Text, Text], None]  # packed keys and values


def pack_keys(columns: Sequence[Column]) -> Text:
    """Equal keys get equal bytes: there is one zero, and one NaN."""
    plain = [
        np.where(np.isnan(c), np.nan, c + 0.0)
        if isinstance(c, np.ndarray) and c.dtype.kind == "f"
        else c
        for c in columns
    ]
    return pack(plain, len(columns[0]))


class Combiner:
    """Combines nothing."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def add(self, keys: Text, values: list[Column]) -> None:
        self._send(keys, pack(values, len(keys)))

    def add_columns(self, keys: list[Column], values: list[Column]) -> None:
        self.add(pack_keys(keys), values)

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
        """Ordered input has long stretches of one key, which is then looked up once."""
        starts = None if self._context.engine.no_combine else _long_stretches(keys)
        if starts is None:
            super().add_columns(keys, values)
        else:
            numbers = self._table.number(pack_keys([keys[0][starts]]))
            self._fold(numbers.repeat(np.diff(starts, append=len(keys[0]))), values)

    def _fold(self, numbers: Array, values: list[Column]) -> None:
        self._states.resize(self._table.count)
        self._states.add(numbers, values)
        if (
            self._table.nbytes + self._table.count * self._states.key_size
            > self._context.budget.table
        ):
            self.flush()

    def flush(self) -> None:
        if self._table.count:
            self._send_states(self._table.keys())
            self._table = KeyTable()

    def _send_states(self, keys: Text) -> None:
        states = self._states.states()
        for start in range(0, len(keys), step := self._context.budget.chunk // 8):
            super().add(keys[start : start + step], [s[start : start + step] for s in states])
        self._states.resize(0)


def _long_stretches(keys: list[Column]) -> Array | None:
    """Where each stretch of equal keys starts, if they are single numbers and seldom change."""
    key = keys[0]
    if len(keys) > 1 or isinstance(key, Text) or key.ndim > 1:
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


def concatenate(parts: Sequence[Text]) -> Text:
    data = np.concatenate([part.joined() for part in parts])
    return Text.packed(data, np.concatenate([part.sizes() for part in parts]), parts[0].utf8)
