"""Where a mapper's records go: to the store, perhaps through a combiner."""

import math
from collections.abc import Callable

import numpy as np

from mpimr._base.types import Array, Column, concatenate
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.numbering import Numbering, pack_keys
from mpimr._engine.store import RECORD_COST
from mpimr._ext.codec import pack
from mpimr._ext.text import Text
from mpimr._kinds.tables.aggregates import States

Send = Callable[[Text, Text], None]  # packed keys and values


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
    """Folds values into a hash table, and sends the states when it is full.

    Where keys seldom repeat, the table only costs time, so records then bypass it for a while.
    """

    def __init__(self, send: Send, states: States, context: Context) -> None:
        super().__init__(send)
        self._states, self._budget = states, context.budget
        self._table, self._folded = Numbering(self._budget), 0
        self._room = self._budget.table
        self._bypass = math.inf if context.engine.no_combine else 0  # for so many more records

    def add_columns(self, keys: list[Column], values: list[Column]) -> None:
        count = len([*keys, *values][0])
        if self._bypass > 0:
            self._bypass -= count
            self._states.resize(count)
            self._states.add(np.arange(count, dtype=np.int32), values)
            packed = pack_keys(keys, count)
            self._send_states(count, lambda start, stop: packed[start:stop])
        elif not keys:
            self._fold(self._table.number([], 1).repeat(count), values)
        elif (starts := _long_runs(keys)) is None:
            self._fold(self._table.number(keys, count), values)
        else:  # ordered input has long runs of one key, which is then looked up once
            numbers = self._table.number([keys[0][starts]], len(starts))
            self._fold(numbers.repeat(np.diff(starts, append=count)), values)

    def _fold(self, numbers: Array, values: list[Column]) -> None:
        table, states = self._table, self._states
        states.resize(table.count)
        states.add(numbers, values)
        self._folded += len(numbers)
        size, distinct = table.nbytes + states.nbytes, table.count / self._folded
        # Among so many records, keys of which a table could hold all would have begun to repeat.
        is_futile = table.count > 1 << 18 and distinct > 0.99
        # If keys are drawn evenly, their repeats tell how many there are. A table of them all
        # may take the memory of the records that it saves.
        expected = size / max(2 * (1 - distinct), 1e-9)
        if size > self._room and distinct > 0.75 and expected < self._room + self._budget.free:
            self._room = self._budget.table + self._budget.free
        if is_futile or size > self._room:
            self._bypass = 16 * self._folded * (distinct > 0.75)
            self.flush()
        elif states.collect and size > 8 * MIB and distinct < 1 / 128:  # while it is in cache
            self.flush()

    def flush(self) -> None:
        if self._table.count:
            self._send_states(self._table.count, self._table.keys)
            self._table, self._folded, self._room = Numbering(self._budget), 0, self._budget.table

    def _send_states(self, count: int, keys: Callable[[int, int], Text]) -> None:
        states = self._states.states()
        step = self._budget.chunk * count // self._states.nbytes + 1
        for start in range(0, count, step):
            self.add(keys(start, start + step), [s[start : start + step] for s in states])
        self._states.resize(0)


def _long_runs(keys: list[Column]) -> Array | None:
    """Where each run of equal keys starts, if they are single numbers and seldom change."""
    if len(keys) != 1 or type(key := keys[0]) is not np.ndarray:
        return None
    if np.count_nonzero(key[1:256] != key[:255][: len(key) - 1]) > 128:
        return None
    changes = key[1:] != key[:-1]
    is_ordered = np.count_nonzero(changes) < len(key) // 4
    return np.flatnonzero(np.append(True, changes)) if is_ordered else None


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
