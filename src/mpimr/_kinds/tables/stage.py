"""The stage that runs a user's mappers and reducer."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import Error, blame
from mpimr._base.types import Array, Column, as_list
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.source import Source
from mpimr._engine.splits import Split, untag
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.text import Text
from mpimr._kinds.tables import folds, running
from mpimr._kinds.tables.calls import FAULTS, Caller
from mpimr._kinds.tables.combiners import Combiner
from mpimr._kinds.tables.folds import Fold, Join
from mpimr._kinds.tables.joins import JoinReducer
from mpimr._kinds.tables.reducers import FoldReducer, PythonReducer, Reducer
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import UNKNOWN, Part, Schema, SchemaTracker
from mpimr._kinds.tables.spec import Arguments, TableSpec, name_of


class TableStage(Stage):
    """`sources` pairs each source with the number of the mapper that reads it."""

    resumes = ("map", "reduce")

    def __init__(
        self,
        spec: TableSpec,
        options: dict[str, Any],
        sources: Sequence[tuple[int, Source]],
        rows: Rows,
        context: Context,
    ) -> None:
        inputs = [source for _, source in sources]
        super().__init__("map", inputs, rows.later.dataset if rows.later else rows.output, context)
        self._spec, self._options, self._sources, self._rows = spec, options, sources, rows
        self.partitions = spec.partitions or partitions_for(self.size, context)
        self._join = spec.is_join
        self._reducer: Reducer | None = None
        self._combiner: Combiner | None = None
        self._combined: Schema | None = None  # what the combiner was made for

    def start(self) -> None:
        spec = self._spec
        self._arguments = Arguments(spec, self._options, self.context)
        self._rows.start(self)
        self.context.counters["records"] += 0
        # A join matches keys, and a compiled reducer other than a count takes values.
        takes_values = {*spec.folds} - {folds.count} or isinstance(spec.combine, Fold)
        required = ["key"] * self._join + ["value"] * bool(takes_values)
        self._types = [
            SchemaTracker(name_of(mapper.function), f"mapper {number}", self, required)
            for number, mapper in enumerate(spec.mappers)
        ]
        if not self._join:  # only the sides of a join may differ in their values
            self._types = [self._types[0] if spec.reduce else self._rows.types] * len(spec.mappers)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        context, self._store = self.context, store
        callers = [
            Caller(
                self._arguments.bind(mapper.function),
                types,
                partial(self._emit, side),
                context,
                True,
            )
            for side, (mapper, types) in enumerate(
                zip(self._spec.mappers, self._types, strict=True)
            )
        ]
        for split in splits:
            self._place = split.input, split.start
            number, own = untag(split)
            side, source = self._sources[number]
            for batch in source.batches(own, context):
                running.now.path = batch.path
                if self._spec.mappers[side].batch:
                    callers[side].batch(batch.columns, batch.describe)
                else:
                    callers[side].each([*map(as_list, batch.columns)], batch.describe)
                context.counters["records"] += len(batch)
            callers[side].flush()
        running.now.path = None
        if self._combiner:
            self._combiner.flush()

    def _emit(self, side: int, schema: Schema, columns: list[Column], calls: Array | None) -> None:
        count, width = len(columns[0]), len(schema.key.fields)
        self.context.counters["mapped_records"] += count
        if self._spec.reduce is None:
            self._rows.add(self._place, schema, columns, np.broadcast_to(self._place, (count, 2)))
            return
        if self._combiner is None or schema != self._combined:  # a type has become known
            if self._combiner:
                self._combiner.flush()
            send, self._combined = partial(self._send, schema.key), schema
            self._combiner = (
                Combiner(send) if self._join else self._make_reducer(schema).combiner(send)
            )
        tag: list[Column] = [np.full(count, side)] if self._join else []
        self._combiner.add_columns(columns[:width], tag + columns[width:])

    def _send(self, part: Part, keys: Text, values: Text) -> None:
        if self._spec.partition is None:
            self._store.add(keys, values)
            return
        partition, chosen = self._arguments.bind(self._spec.partition), []
        self._common_key()
        for key in part.unpacked(keys):
            try:
                chosen.append(operator.index(partition(key, self.partitions)))
            except FAULTS as error:
                raise blame(error, f"{name_of(partition)} failed on the key {key!r}") from error
            if not 0 <= chosen[-1] < self.partitions:
                fault = f"gave {chosen[-1]} for the key {key!r}"
                raise Error(f"{name_of(partition)} {fault}, not one of 0 to {self.partitions - 1}")
        self._store.add(keys, values, np.array(chosen, np.int32))

    def _common_key(self) -> Part:
        keys = {types.schema.key: types.function for types in self._types if types.schema}
        common: Part | None = next(iter(keys))
        for key in keys:
            if not (common := common and common.merged(key)):
                found = ", but ".join(f"{function} yields {key}" for key, function in keys.items())
                raise Error(f"the inputs of a join must have keys of one type: {found}")
        assert common
        return common

    def settle(self, store: Store) -> None:
        schemas = [types.settle(self.context.world) for types in self._types]
        if self._spec.reduce and (schema := next(filter(None, schemas), None)):
            self._reducer = self._make_reducer(Schema(self._common_key(), schema.value))

    def _make_reducer(self, schema: Schema) -> Reducer:
        spec, rows, context = self._spec, self._rows, self.context
        if isinstance(spec.reduce, Fold | tuple):
            return FoldReducer(spec.reduce, schema, rows, context)
        sides = [types.schema.value if types.schema else Part(()) for types in self._types]
        if not isinstance(spec.reduce, Join):
            bind, types = self._arguments.bind, self._types[0]
            return PythonReducer(
                spec, bind, types, schema, sides if self._join else None, rows, context
            )
        if spec.columns and not self._types[1].schema:  # only the names tell of its fields
            unknown = len(spec.columns) - len(schema.key.fields + sides[0].fields)
            sides[1] = Part((UNKNOWN,) * unknown)
        return JoinReducer(spec.reduce.how, spec.sort, schema.key, sides, rows, context)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        assert self._reducer
        self._reducer.reduce(partition, groups)

    def flush(self) -> None:
        self._rows.flush()
        for types in self._types:
            types.save()

    def finish(self) -> None:
        self._rows.settle()
        if not self._rows.later:
            self._rows.complete()

    def show_key(self, key: Text) -> str:
        assert self._reducer
        return repr(self._reducer.schema.key.unpacked(key)[0])
