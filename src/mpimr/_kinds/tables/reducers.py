"""The kinds of reducer, each with its combiner."""

import itertools
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, concatenate, mask_of
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.groups import Backlog, Groups, by_key
from mpimr._engine.journal import Progress
from mpimr._engine.numbering import pack_keys
from mpimr._engine.spool import Spool
from mpimr._engine.stage import Recombine
from mpimr._ext.codec import pack, unpack
from mpimr._ext.order import sort
from mpimr._ext.text import Text
from mpimr._kinds.tables import folds
from mpimr._kinds.tables.aggregates import Aggregate, States, make_aggregate
from mpimr._kinds.tables.calls import Caller
from mpimr._kinds.tables.combiners import Combiner, FoldingCombiner, GroupingCombiner, Send
from mpimr._kinds.tables.distinct import CountDistinct
from mpimr._kinds.tables.folds import Fold, Largest
from mpimr._kinds.tables.mappers import Mappers, by_side
from mpimr._kinds.tables.median import LargeMedian, Median
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema
from mpimr._kinds.tables.writes import Writes


class Reducer(ABC):
    """Reduces the records of one schema."""

    def __init__(self, schema: Schema, rows: Rows, context: Context) -> None:
        self.schema, self._rows, self._context = schema, rows, context

    def combiner(self, send: Send) -> Combiner:
        return Combiner(send)

    def recombiner(self) -> Recombine | None:
        return None

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        self._partition = partition
        progress = self._context.journal.progress
        for key, parts in by_key(takewhile(lambda _: not progress.stopped, groups)):
            if key is not None:
                self.reduce_large(Text.of([key]), parts)
                continue
            for whole in parts:
                self.reduce_whole(whole)

    @abstractmethod
    def reduce_whole(self, groups: Groups) -> None:
        """Adds the rows of keys whose values are all in memory."""

    @abstractmethod
    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        """Adds the rows of one key that has too many values for that."""


class FoldReducer(Reducer):
    """One compiled reducer or several. Mappers send states, unless one needs the values."""

    def __init__(
        self, reduce: Fold | tuple[Fold, ...], schema: Schema, rows: Rows, context: Context
    ) -> None:
        super().__init__(schema, rows, context)
        self._tasks = _assign_fields(reduce, schema.value)
        self._is_tuple = len(self._tasks) > 1 or (
            schema.value.is_tuple and reduce not in (folds.count, folds.count_distinct)
        )
        self._states = self._new_states()
        self._distinct = [
            (CountDistinct(part), which)
            for fold, part, which in self._tasks
            if fold == folds.count_distinct
        ]

    def _new_states(self, large: bool = False) -> States:
        def make(fold: Fold, value: Part) -> Aggregate:
            if fold.name not in ("median", "quantile"):
                return make_aggregate(fold, value)
            return LargeMedian(fold, value, Spool(self._context)) if large else Median(fold, value)

        tasks = (task for task in self._tasks if task[0] != folds.count_distinct)
        return States([(make(fold, value), which) for fold, value, which in tasks])

    def combiner(self, send: Send) -> Combiner:
        if self._distinct:
            return Combiner(send)
        return FoldingCombiner(send, self._new_states(), self._context)

    def recombiner(self) -> Recombine | None:
        return None if self._distinct or self._states.collect else self._merge_states

    def _merge_states(self, groups: Groups) -> Text:
        self._restart(len(groups.keys))
        self._take(groups)
        return pack(self._states.states(), len(groups.keys))

    def reduce_whole(self, groups: Groups) -> None:
        self._restart(len(groups.keys))
        values = self._take(groups)
        counts = [each.of_groups(values[which], groups.bounds) for each, which in self._distinct]
        self._add_rows(groups.keys, counts)

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        usual, self._states = self._states, self._new_states(large=True)
        self._restart(1)
        backlogs = [Backlog(self._context) for _ in self._distinct]
        for values in map(self._take, parts):
            for (each, which), backlog in zip(self._distinct, backlogs, strict=True):
                backlog.add(each.present(values[which]))
        self._add_rows(key, [each.of_backlog(backlogs.pop(0)) for each, _ in self._distinct])
        self._states = usual

    def of_values(self, groups: Groups) -> Text:
        """Each group's plain values folded into one, as the combiner of a Python reducer."""
        self._restart(len(groups.keys))
        self._states.add(groups.numbers(), unpack(groups.values, self.schema.value.fields))
        return pack(self._results([]), len(groups.keys))

    def _restart(self, keys: int) -> None:
        self._states.resize(0)
        self._states.resize(keys)

    def _take(self, groups: Groups) -> list[Column]:
        """Puts the records into the states, and returns their columns."""
        if self._distinct:
            columns = unpack(groups.values, self.schema.value.fields)
            self._states.add(groups.numbers(), columns)
        else:
            columns = unpack(groups.values, self._states.fields)
            self._states.merge(groups.numbers(), columns)
        return columns

    def _results(self, distinct: list[Column]) -> list[Column]:
        aggregates, rest = iter(self._states.aggregates), iter(distinct)
        each = (
            [next(rest)] if f == folds.count_distinct else next(aggregates)[0].finish()
            for f, _, _ in self._tasks
        )
        return [*chain.from_iterable(each)]

    def _add_rows(self, keys: Text, distinct: list[Column]) -> None:
        values, key = self._results(distinct), self.schema.key
        schema = Schema(key, Part(tuple(map(Field.of, values)), self._is_tuple))
        self._rows.add((self._partition, 0), schema, unpack(keys, key.fields) + values)


def _assign_fields(reduce: Fold | tuple[Fold, ...], value: Part) -> list[tuple[Fold, Part, slice]]:
    """Each reducer, with the fields of a value that it takes and their places."""
    count = len(value.fields)
    if not value.is_tuple or reduce in (folds.count, folds.count_distinct, folds.min, folds.max):
        every = reduce if isinstance(reduce, tuple) else (reduce,)
        return [(fold, value, slice(None)) for fold in every]
    each = reduce if isinstance(reduce, tuple) else (reduce,) * count
    if len(each) != count:
        raise Error(
            f"the job has {show_count(len(each), 'reducer')}, but its values are {value}; yield "
            "one value for all of them, or a field for each"
        )
    return [(fold, Part(value.fields[i : i + 1]), slice(i, i + 1)) for i, fold in enumerate(each)]


class LargestReducer(Reducer):
    def __init__(self, count: int, schema: Schema, rows: Rows, context: Context) -> None:
        super().__init__(schema, rows, context)
        self._count = count
        if any(field.shape or field.kind in ("dict", "json") for field in schema.value.fields[:1]):
            raise Error(f"mr.largest cannot put values of {schema.value} in order")

    def combiner(self, send: Send) -> Combiner:
        return GroupingCombiner(lambda groups: send(*self._best(groups)), self._context)

    def _best(self, groups: Groups) -> tuple[Text, Text]:
        """Keys and values, with each key's greatest first."""
        value = self.schema.value
        (first,) = unpack(groups.values, value.fields[:1], len(value.fields) == 1)
        is_ranked = np.ones(len(first), bool) if (mask := mask_of(first)) is None else ~mask
        if value.fields[0].is_number:
            is_ranked &= ~np.isnan(np.asarray(first))
        order = sort(value.to_sortable(groups.values), groups.bounds)[0][::-1]
        order = order[is_ranked[order]]
        numbers = groups.numbers()[order]  # which descend
        places = np.arange(len(order)) - (-numbers).searchsorted(-numbers)
        kept = places < self._count
        return groups.keys[numbers[kept]], groups.values[order[kept]]

    def reduce_whole(self, groups: Groups) -> None:
        keys, values = self._best(groups)
        if len(keys):
            key, value = self.schema
            columns = unpack(keys, key.fields) + unpack(values, value.fields)
            self._rows.add((self._partition, 0), self.schema, columns, pack([], len(keys)))

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        best = Text.of([])
        for part in parts:
            values = concatenate([best, part.values])
            _, best = self._best(Groups(key, np.array([0, len(values)]), values))
        if len(best):
            self.reduce_whole(Groups(key, np.array([0, len(best)]), best))


class PythonReducer(Reducer):
    """A user's function. In a join it gets a list for each input."""

    def __init__(self, mappers: Mappers, schema: Schema, rows: Rows, context: Context) -> None:
        super().__init__(schema, rows, context)
        spec, bind, types = mappers.spec, mappers.bind, mappers.types[0]
        assert callable(spec.reduce)
        self._spec, self._sides = spec, mappers.values() if spec.is_join else None
        # After all that the mappers wrote.
        writes = Writes(
            rows, lambda: (1 << 62, self._partition, context.journal.progress.resumed), context
        )
        self._reduce = Caller(bind(spec.reduce), rows.types, self._add_rows, context, writes=writes)
        self._combines = spec.combine is not None and not context.engine.no_combine
        if isinstance(spec.combine, Fold):
            self._fold = FoldReducer(spec.combine, schema, rows, context)
        elif spec.combine:  # it yields what the mappers do
            self._combine = Caller(bind(spec.combine), types, self._send_combined, context)

    def combiner(self, send: Send) -> Combiner:
        if not self._combines:
            return Combiner(send)
        return GroupingCombiner(partial(self.combine, send=send), self._context)

    def recombiner(self) -> Recombine | None:
        """Not a Python combiner, which may yield other keys than it gets."""
        return self._fold.of_values if isinstance(self._spec.combine, Fold) else None

    def combine(self, groups: Groups, send: Send) -> None:
        if isinstance(self._spec.combine, Fold):
            send(groups.keys, self._fold.of_values(groups))
        else:
            self._send = send
            self._call(self._combine, groups, Progress())

    def _send_combined(self, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        width, count = len(schema.key.fields), len(columns[0])
        self._send(pack_keys(columns[:width], count), pack(columns[width:], count))

    def reduce_whole(self, groups: Groups) -> None:
        self._reduce_groups(groups, self._context.journal.progress)

    def _reduce_groups(self, groups: Groups, progress: Progress) -> None:
        self._keys, spec = groups.keys, self._spec
        self._call(self._reduce, groups, progress, spec.stream_values, spec.sort_values)

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        if (progress := self._context.journal.progress).skip(1):
            return
        if self._spec.stream_values:
            self._reduce_stream(key, parts)
        else:
            self._reduce_groups(self._condense(key, parts), Progress())
        progress.advance(1)

    def _reduce_stream(self, key: Text, parts: Iterator[Groups]) -> None:
        if self._sides or self._spec.sort_values:
            batches = self._backlogs(parts)
        else:
            batches = [(part.values for part in parts)]
        streams = [
            [chain.from_iterable(map(part.unpacked, each))]
            for part, each in zip(self._sides or [self.schema.value], batches, strict=True)
        ]
        self._keys = key
        self._call_each(self._reduce, key, streams, Progress())

    def _backlogs(self, groups: Iterator[Groups]) -> list[Iterator[Text]]:
        """A large key's values in batches: in a join, each input's apart."""
        parts, ordered = self._sides or [self.schema.value], self._spec.sort_values
        backlogs = [Backlog(self._context) for _ in parts]
        for some in groups:
            sides = by_side(some.values, len(parts)) if self._sides else [(None, some.values)]
            for part, backlog, (_, values) in zip(parts, backlogs, sides, strict=True):
                backlog.add(part.to_sortable(values) if ordered else values)
        return [
            map(part.from_sortable, backlog.batches(True)) if ordered else backlog.batches()
            for part, backlog in zip(parts, backlogs, strict=True)
        ]

    def _condense(self, key: Text, parts: Iterator[Groups]) -> Groups:
        """Combines the parts of a large key, until its values fit in memory."""
        kept = Text.of([]), Text.of([])

        def keep(keys: Text, values: Text) -> None:
            nonlocal kept
            kept = concatenate([kept[0], keys]), concatenate([kept[1], values])

        for part in parts:
            if (
                not self._combines
                or len(kept[1].data) + len(kept[1]) > self._context.budget.partition
            ):
                raise Error(
                    f"the key {reprlib.repr(self.schema.key.unpacked(key)[0])} has more values "
                    "than fit in memory. Give the job stream_values=True, a combiner or a "
                    "compiled reducer such as mr.sum, or raise --memory-per-rank"
                )
            keep(key[np.zeros(len(part.values), np.intp)], part.values)
            both, kept = Groups.of(*kept), (Text.of([]), Text.of([]))
            self.combine(both, keep)
        return Groups.of(*kept)

    def _add_rows(self, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        # Rows with equal keys follow the keys that they were made from, at any rank count.
        origins = pack([], len(columns[0])) if calls is None else self._keys[calls]
        order = self._partition, self._context.journal.progress.resumed
        self._rows.add(order, schema, columns, origins)

    def _call(
        self,
        caller: Caller,
        groups: Groups,
        progress: Progress,
        streamed: bool = False,
        ordered: bool = False,
    ) -> None:
        def arranged(values: Text, bounds: Array, part: Part) -> Text:
            return values[sort(part.to_sortable(values), bounds)[0]] if ordered else values

        def lists_of(values: Text, bounds: Array, part: Part) -> list[list[Any]]:
            objects = part.unpacked(arranged(values, bounds, part))
            return [objects[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]

        def call_once(some: Groups) -> None:
            keys = key.batch(some.keys)
            values = value.batch(arranged(some.values, some.bounds, value))
            first = partial(key.unpacked, some.keys[:1])
            caller.once([keys, values, some.bounds[:-1]], lambda: f"the keys from {first()[0]!r}")

        key, value = self.schema
        if self._spec.batch_reduce:
            for portion in progress.portions(len(groups.keys)):
                call_once(groups.part(portion.start, portion.stop))
            return
        if self._sides is None:
            lists = [lists_of(groups.values, groups.bounds, value)]
        else:
            lists = []
            sides = by_side(groups.values, len(self._sides))
            for part, (places, own) in zip(self._sides, sides, strict=True):
                lists.append(lists_of(own, places.searchsorted(groups.bounds), part))
        values = [[*map(iter, each)] for each in lists] if streamed else lists
        self._call_each(caller, groups.keys, values, progress)

    def _call_each(
        self, caller: Caller, packed: Text, values: Sequence[Sequence[Any]], progress: Progress
    ) -> None:
        keys = self.schema.key.unpacked(packed)
        caller.each([keys, *values], lambda i: f"the key {reprlib.repr(keys[i])}", progress)
        caller.flush()  # while the numbers of the calls are those of these keys


def make_reducer(mappers: Mappers, schema: Schema, rows: Rows, context: Context) -> Reducer:
    if isinstance(reduce := mappers.spec.reduce, Fold | tuple):
        return FoldReducer(reduce, schema, rows, context)
    if isinstance(reduce, Largest):
        return LargestReducer(reduce.count, schema, rows, context)
    return PythonReducer(mappers, schema, rows, context)
