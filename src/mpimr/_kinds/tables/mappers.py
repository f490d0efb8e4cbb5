"""A job's mappers, with their inputs and the types that they have yielded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Column, Field, as_list
from mpimr._engine.context import Context
from mpimr._engine.journal import Progress
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split, untag
from mpimr._engine.stage import Stage
from mpimr._ext.codec import unpack
from mpimr._ext.text import Text, without_head
from mpimr._kinds.provided import Arguments, Provided, name_of
from mpimr._kinds.tables import folds, running
from mpimr._kinds.tables.calls import Caller
from mpimr._kinds.tables.folds import Fold, Join, Largest
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema, SchemaTracker
from mpimr._kinds.tables.spec import Mapper, TableSpec
from mpimr._kinds.tables.writes import Writes

Sources = Sequence[tuple[int, Source]]  # each with its side: the number of the mapper that reads it
Emit = Callable[[int, Schema, list[Column]], None]  # takes a side, and some of its records
INPUT = "mapped input "  # starts a tally that gives the file of a split's input number
_SIDE_SIZE = 8
_RESUMED = 1 << 62  # more than any count of rows


class Mappers:
    def __init__(
        self, spec: TableSpec, options: dict[str, Any], inputs: Sequence[str], context: Context
    ) -> None:
        self.spec, self._options, self._inputs, self._context = spec, options, inputs, context
        self._callers: dict[int, Caller] = {}

    def start(self, stage: Stage, rows: Rows) -> None:
        """Makes the side data. Collective."""
        spec, self._rows = self.spec, rows
        self.bind = Arguments(
            Provided(spec.side, spec.setup), self._options, self._context.world
        ).bind
        self._context.counters["records"] += 0
        # A join matches keys, and a compiled reducer other than a count takes values.
        takes_values = (
            {*spec.folds} - {folds.count}
            or isinstance(spec.combine, Fold)
            or isinstance(spec.reduce, Largest)
        )
        required = ["key"] * spec.is_join + ["value"] * bool(takes_values)
        self.types = [
            SchemaTracker(
                name_of(mapper.function), f"mapper {side}", stage, required, bool(spec.combine)
            )
            for side, mapper in enumerate(spec.mappers)
        ]
        if not spec.is_join:  # only the sides of a join may differ in their values
            self.types = [self.types[0] if spec.reduce else rows.types] * len(spec.mappers)

    def map(
        self, splits: Iterable[Split], sources: Sources, emit: Emit, may_stop: bool = True
    ) -> None:
        """While `emit` runs, `place` says which split its records are from.

        With `may_stop`, each split is a task that a checkpoint may stop in the middle.
        """
        context, self._emit = self._context, emit
        for split in splits:
            progress = context.journal.progress if may_stop else Progress()
            # The rest of a split that was stopped comes after all the rows of its first part.
            rest = [_RESUMED + progress.resumed] if progress.resumed else []
            self.place = (split.input, split.start, *rest)
            number, own = untag(split)
            side, source = sources[number]
            caller = self._callers[side] = self._callers.get(side) or self._make_caller(side)
            mapper = self.spec.mappers[side]
            for batch in progress.reading(_batches(mapper, source, own, context)):
                running.now.path, caller.ids = batch.path, cache(partial(self._ids_of, batch))
                if context.engine.incremental:
                    context.tallies[f"{INPUT}{split.input} {batch.path}"] = 1
                if mapper.batch:
                    count = caller.batches(
                        batch.columns, batch.describe, progress, bool(mapper.batch_size)
                    )
                else:
                    count = caller.each([*map(as_list, batch.columns)], batch.describe, progress)
                context.counters["records"] += count
            caller.flush()
        running.now.path = None

    def forget(self) -> None:
        self._callers.clear()

    def _make_caller(self, side: int) -> Caller:
        function, deliver = self.bind(self.spec.mappers[side].function), partial(self._take, side)
        # Each side of a join numbers its inputs from 0.
        first = (side << 60) * isinstance(self.spec.reduce, Join)
        writes = Writes(self._rows, lambda: (first + self.place[0], *self.place[1:]), self._context)
        return Caller(function, self.types[side], deliver, self._context, True, writes)

    def _ids_of(self, batch: Batch) -> Array:
        """The file's number, and then the record's place in it."""
        if self._context.engine.incremental:
            raise UsageError("mr.record_id() does not go with --incremental, as files come and go")
        if not batch.places or batch.path not in self._numbers:
            raise UsageError(
                f"mr.record_id() is for lines, tables and documents, unlike {batch.path}"
            )
        bits = 63 - max(len(self._inputs).bit_length(), 16)
        if (places := batch.places())[-1] >> bits:
            raise UsageError(f"{batch.path} is too long for mr.record_id(), among so many files")
        return places + (self._numbers[batch.path] << bits)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self._inputs)}

    def _take(self, side: int, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        self._context.counters["mapped_records"] += len(columns[0])
        self._emit(side, schema, columns)

    def save(self) -> None:
        for types in self.types:
            types.save()

    def settle(self) -> Schema | None:
        """Agrees on the types. Returns the key's, with the first side's value. Collective."""
        schemas = [types.settle(self._context.world) for types in self.types]
        first = next(filter(None, schemas), None)
        return first and Schema(self.common_key(), first.value)

    def values(self) -> list[Part]:
        """The type of each side's values, as far as it is known."""
        return [types.schema.value if types.schema else Part(()) for types in self.types]

    def common_key(self) -> Part:
        keys = {types.schema.key: types.function for types in self.types if types.schema}
        common: Part | None = next(iter(keys))
        for key in keys:
            common = common and common.merged(key)
        if not common or any(_mixes_floats(common, key) for key in keys):
            found = ", but ".join(f"{function} yields {key}" for key, function in keys.items())
            raise Error(f"the inputs of a join must have keys of one type: {found}")
        for types in self.types:  # which may find that it has stored narrower keys
            if types.schema and types.schema.key != common:
                types.learn(types.schema._replace(key=common))
        return common


def _batches(mapper: Mapper, source: Source, split: Split, context: Context) -> Iterator[Batch]:
    if not mapper.batch_size:
        return source.batches(split, context)
    from mpimr._kinds.tables.batching import batches_of

    return batches_of(mapper.batch_size, source, split, context)


def _mixes_floats(common: Part, key: Part) -> bool:
    """Whether a join would match one side's integers with the other's floats."""
    pairs = zip(common.fields, key.fields, strict=False)
    return any(a.kind == "float" and b.kind != "none" and b.dtype.kind != "f" for a, b in pairs)


def with_side(side: int, values: list[Column], count: int) -> list[Column]:
    """In a join, a value starts with its side."""
    return [np.full(count, side), *values]


def without_side(values: Text) -> Text:
    return without_head(values, _SIDE_SIZE)


def by_side(values: Text, count: int = 2) -> list[tuple[Array, Text]]:
    """For each side, the places of its values, and those values."""
    sides, bare = unpack(values, [Field("int")], False)[0], without_side(values)
    return [(places := np.flatnonzero(sides == side), bare[places]) for side in range(count)]
