"""The kinds of reducer, each with its combiner."""

import itertools
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups, by_key
from mpimr._ext.codec import pack, unpack
from mpimr._ext.text import Text
from mpimr._kinds.job import Function
from mpimr._kinds.tables import folds
from mpimr._kinds.tables.calls import Caller
from mpimr._kinds.tables.combiners import (
    Combiner,
    FoldingCombiner,
    GroupingCombiner,
    Send,
    concatenate,
    pack_keys,
)
from mpimr._kinds.tables.folds import Fold, States
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema, SchemaTracker
from mpimr._kinds.tables.spec import TableSpec, name_of, positional


def key_objects(keys: Text, part: Part) -> list[Any]:
    return part.objects(unpack(keys, part.fields), len(keys))


class Reducer(ABC):
    """Reduces the records of one schema. Each rank makes one, once it knows the schema."""

    def __init__(self, schema: Schema, rows: Rows, context: Context) -> None:
        self.schema, self._rows, self._context = schema, rows, context
        self.combines = not context.engine.no_combine

    def combiner(self, send: Send) -> Combiner:
        if not self.combines:
            return Combiner(send)
        return GroupingCombiner(partial(self.combine, send=send), self._context)

    @abstractmethod
    def combine(self, groups: Groups, send: Send) -> None:
        """Sends fewer records that will reduce to the same."""

    @abstractmethod
    def finish(self, partition: int, groups: Groups) -> None:
        """Adds the rows of whole groups."""

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for key, parts in by_key(groups):
            for whole in parts if key is None else [self._condense(parts)]:
                self.finish(partition, whole)

    def _condense(self, parts: Iterator[Groups]) -> Groups:
        """Combines the parts of a key that is too large for memory."""
        kept = Text.of([]), Text.of([])

        def keep(keys: Text, values: Text) -> None:
            nonlocal kept
            kept = concatenate([kept[0], keys]), concatenate([kept[1], values])

        for part in parts:
            if (
                not self._streams()
                or len(kept[1].data) + len(kept[1]) > self._context.budget.partition
            ):
                key = reprlib.repr(key_objects(part.keys, self.schema.key)[0])
                raise Error(
                    f"the key {key} has more values than fit in memory. Give the job a combiner "
                    "or a compiled reducer such as mr.sum, or raise --memory-per-rank"
                )
            keep(part.keys[np.zeros(len(part.values), np.intp)], part.values)
            both, kept = Groups.of(*kept), (Text.of([]), Text.of([]))
            self.combine(both, keep)
        return Groups.of(*kept)

    def _streams(self) -> bool:
        return True


class FoldReducer(Reducer):
    """Numbers and arrays, element by element. What is shuffled is always states."""

    def __init__(self, fold: Fold, schema: Schema, rows: Rows, context: Context) -> None:
        super().__init__(schema, rows, context)
        fields = schema.value.fields
        if fold != folds.count and (not fields or any(field.is_string for field in fields)):
            raise Error(f"{fold} needs numbers, but the job's values are {schema.value}")
        self._fold, self._states = fold, States(fold, fields)

    def combiner(self, send: Send) -> Combiner:
        return FoldingCombiner(send, States(self._fold, self.schema.value.fields), self._context)

    def _merge(self, groups: Groups) -> None:
        self._states.resize(0)
        self._states.resize(len(groups.keys))
        self._states.merge(groups.numbers(), unpack(groups.values, self._states.fields))

    def combine(self, groups: Groups, send: Send) -> None:
        self._merge(groups)
        send(groups.keys, pack(self._states.states(), len(groups.keys)))

    def of_values(self, groups: Groups) -> Text:
        """Each group's plain values folded into one, as the combiner of a Python reducer."""
        self._states.resize(0)
        self._states.resize(len(groups.keys))
        self._states.add(groups.numbers(), unpack(groups.values, self.schema.value.fields))
        return pack(self._states.results(), len(groups.keys))

    def finish(self, partition: int, groups: Groups) -> None:
        self._merge(groups)
        values = self._states.results()
        is_tuple = self.schema.value.is_tuple and self._fold != folds.count
        schema = Schema(self.schema.key, Part(tuple(map(Field.of, values)), is_tuple))
        self._rows.add((partition,), schema, unpack(groups.keys, schema.key.fields) + values)


class ExtremeReducer(Reducer):
    """The least or greatest string or tuple, as Python orders them."""

    def __init__(self, fold: Fold, schema: Schema, rows: Rows, context: Context) -> None:
        super().__init__(schema, rows, context)
        self._greatest = fold == folds.max

    def of_values(self, groups: Groups) -> Text:
        return groups.sorted().values[
            groups.bounds[1:] - 1 if self._greatest else groups.bounds[:-1]
        ]

    def combine(self, groups: Groups, send: Send) -> None:
        send(groups.keys, self.of_values(groups))

    def finish(self, partition: int, groups: Groups) -> None:
        keys = unpack(groups.keys, self.schema.key.fields)
        values = unpack(self.of_values(groups), self.schema.value.fields)
        self._rows.add((partition,), self.schema, keys + values)


# The class of each compiled reducer.
COMPILED: dict[Fold, Callable[..., Reducer]] = dict.fromkeys(
    (folds.sum, folds.min, folds.max, folds.count, folds.mean), FoldReducer
)


def compiled_reducer(fold: Fold, schema: Schema, rows: Rows, context: Context) -> Reducer:
    ordered = schema.value.is_tuple or any(field.is_string for field in schema.value.fields)
    kind = ExtremeReducer if ordered and fold in (folds.min, folds.max) else COMPILED[fold]
    return kind(fold, schema, rows, context)


class PythonReducer(Reducer):
    """A user's function. In a join it gets a list for each input, whose values are `sides`."""

    def __init__(
        self,
        spec: TableSpec,
        bind: Callable[[Function], Function],
        schema: Schema,
        sides: Sequence[Part | None] | None,
        rows: Rows,
        context: Context,
    ) -> None:
        super().__init__(schema, rows, context)
        assert callable(spec.reduce)
        self._spec, self._sides = spec, sides
        self._reduce = Caller(bind(spec.reduce), rows.types, self._add_rows, context)
        self.combines &= spec.combine is not None
        if isinstance(spec.combine, Fold):
            self._fold = compiled_reducer(spec.combine, schema, rows, context)
        elif spec.combine:
            types = SchemaTracker(name_of(spec.combine))
            types.admit(schema)  # it yields what it is given
            self._combine = Caller(bind(spec.combine), types, self._send_combined, context)

    def _streams(self) -> bool:
        return self.combines

    def combine(self, groups: Groups, send: Send) -> None:
        if isinstance(self._spec.combine, Fold):
            assert isinstance(self._fold, FoldReducer | ExtremeReducer)
            send(groups.keys, self._fold.of_values(groups))
        else:
            self._send = send
            self._call(self._combine, groups)

    def _send_combined(self, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        width = len(schema.key.fields)
        self._send(pack_keys(columns[:width]), pack(columns[width:], len(columns[0])))

    def finish(self, partition: int, groups: Groups) -> None:
        self._partition, self._keys = partition, groups.keys
        self._call(self._reduce, groups.sorted() if self._spec.sort_values else groups)

    def _add_rows(self, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        # Rows with equal keys follow the keys that they were made from, at any rank count.
        origins = Text(b"", np.zeros((len(columns[0]), 2))) if calls is None else self._keys[calls]
        self._rows.add((self._partition,), schema, columns, origins)

    def _call(self, caller: Caller, groups: Groups) -> None:
        key, value = self.schema
        if self._spec.batch_reduce:
            keys = key.batch(unpack(groups.keys, key.fields))
            values = value.batch(unpack(groups.values, value.fields))
            first = partial(key_objects, groups.keys[:1], key)
            caller.once([keys, values, groups.bounds[:-1]], lambda: f"the keys from {first()[0]!r}")
            return
        keys = key_objects(groups.keys, key)
        if self._sides is None:
            lists = [_lists(groups.values, groups.bounds, value)]
        else:
            lists = [_side_lists(groups, *side) for side in enumerate(self._sides)]
        caller.each([keys, *lists], lambda i: f"the key {reprlib.repr(keys[i])}", numbered=True)


def _lists(values: Text, bounds: Array, part: Part) -> list[list[Any]]:
    objects = part.objects(unpack(values, part.fields), len(values))
    return [objects[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]


def _side_lists(groups: Groups, side: int, part: Part | None) -> list[list[Any]]:
    """In a join, each value starts with the number of its input."""
    values = groups.values
    chosen = unpack(values, [Field("int")], False)[0] == side
    bounds = np.append(0, np.cumsum(chosen))[groups.bounds]
    return _lists(Text(values.data, values.spans[chosen] + [8, 0]), bounds, part or Part(()))


def is_join(spec: TableSpec) -> bool:
    """Whether the reducer takes each input's values apart: `reduce(key, left, right)`."""
    if len(spec.mappers) == 1 or not callable(spec.reduce) or spec.batch_reduce:
        return False
    parameters = positional(spec.reduce)
    return len(parameters) != 2 or any(p.kind is p.VAR_POSITIONAL for p in parameters)
