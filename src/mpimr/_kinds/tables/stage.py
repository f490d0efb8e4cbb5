"""The stages that run a user's mappers and reducer."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpimr._base.errors import Error, blame
from mpimr._base.types import Column
from mpimr._base.units import KIB, MIB
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.partitioning import Partitioning, RangePartitioning
from mpimr._engine.sorting import SortStage
from mpimr._engine.splits import Split
from mpimr._engine.stage import Phases, Recombine, Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.text import Text
from mpimr._kinds.provided import name_of
from mpimr._kinds.tables.calls import FAULTS
from mpimr._kinds.tables.combiners import Combiner
from mpimr._kinds.tables.mappers import Mappers, Sources, with_side
from mpimr._kinds.tables.reducers import Reducer, make_reducer
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Schema


class MapStage(Stage):
    """Runs the mappers and the combiner. By default, their records go to its dataset."""

    resumes: Phases = ("map",)

    def __init__(
        self,
        name: str,
        mappers: Mappers,
        sources: Sources,
        rows: Rows,
        output: Any,
        context: Context,
    ) -> None:
        super().__init__(name, [source for _, source in sources], output, context)
        self._spec, self._mappers, self._sources, self._rows = mappers.spec, mappers, sources, rows
        self.counts_input = not context.engine.limit
        self._is_join = self._spec.is_join
        self._combiner: Combiner | None = None
        self._combined: Schema | None = None  # what the combiner was made for

    def start(self) -> None:
        self._rows.start(self)
        self._mappers.start(self, self._rows)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        self._store = store
        self._mappers.map(splits, self._sources, self._emit)
        if self._combiner:
            self._combiner.flush()

    def forget(self) -> None:
        self._combiner = None
        self._mappers.forget()

    def _emit(self, side: int, schema: Schema, columns: list[Column]) -> None:
        count, width = len(columns[0]), len(schema.key.fields)
        if self._spec.reduce is None:
            place = self._mappers.place
            self._rows.add(place, schema, columns, np.broadcast_to(place, (count, len(place))))
            return
        keys, values, is_join = columns[:width], columns[width:], self._is_join
        if self._combiner is None or schema != self._combined:  # a type has become known
            if self._combiner:
                self._combiner.flush()
            make = (
                Combiner
                if is_join
                else make_reducer(self._mappers, schema, self._rows, self.context).combiner
            )
            self._combiner, self._combined = make(self._send), schema
        self._combiner.add_columns(keys, with_side(side, values, count) if is_join else values)

    def _send(self, keys: Text, values: Text) -> None:
        self.output.add([keys, values])  # type: ignore[attr-defined]

    def settle(self, store: Store) -> None:
        self.schema = self._mappers.settle()

    def flush(self) -> None:
        self._rows.flush()
        self._mappers.save()

    def show_key(self, key: Text) -> str:
        return repr(self._mappers.common_key().unpacked(key)[0])


class TableStage(MapStage):
    """Maps, combines, shuffles by the hash of the key, and reduces."""

    resumes: Phases = ("map", "reduce")
    _reducer: Reducer | None = None

    def __init__(
        self, name: str, mappers: Mappers, sources: Sources, rows: Rows, context: Context
    ) -> None:
        super().__init__(name, mappers, sources, rows, rows.destination, context)
        # A record of two numbers takes a reducer nine times the bytes that it had in the input.
        share = min(context.budget.partition // 12, 4 * MIB)
        self.partitions = self._spec.partitions or partitions_for(
            self.size, context, max(share, 256 * KIB)
        )

    def _send(self, keys: Text, values: Text) -> None:
        if self._spec.partition is None:
            self._store.add(keys, values)
            return
        partition, chosen = self._mappers.bind(self._spec.partition), []
        for key in self._mappers.common_key().unpacked(keys):
            try:
                chosen.append(operator.index(partition(key, self.partitions)))
            except FAULTS as error:
                raise blame(error, f"{name_of(partition)} failed on the key {key!r}") from error
            if not 0 <= chosen[-1] < self.partitions:
                fault = f"gave {chosen[-1]} for the key {key!r}"
                raise Error(f"{name_of(partition)} {fault}, not one of 0 to {self.partitions - 1}")
        self._store.add(keys, values, np.array(chosen, np.int32))

    def settle(self, store: Store) -> None:
        super().settle(store)
        if self.schema and self._spec.reduce:
            self._reducer = self._make_reducer(self.schema)
            self._rows.partitioned(self._partitioning(self.schema))

    def _partitioning(self, schema: Schema) -> Partitioning | None:
        return None if self._spec.partition else Partitioning(schema.key.fields, self.partitions)

    def _make_reducer(self, schema: Schema) -> Reducer:
        return make_reducer(self._mappers, schema, self._rows, self.context)

    def recombiner(self) -> Recombine | None:
        return self._reducer.recombiner() if self._reducer else None

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        assert self._reducer
        self._reducer.reduce(partition, groups)

    def finish(self) -> None:
        self._rows.finish()


class SortedReduceStage(SortStage):
    """A reducer that keeps its keys gives a sorted result if it gets them by ranges."""

    def __init__(self, mappers: Mappers, sources: Sources, rows: Rows, context: Context) -> None:
        super().__init__("reduce", "the combined records", rows.output, context)
        self.first = MapStage("map", mappers, sources, rows, self.dataset, context)
        self._mappers, self._rows = mappers, rows

    def settle(self, store: Store) -> None:
        super().settle(store)
        schema = self.first.schema
        self._reducer = schema and make_reducer(self._mappers, schema, self._rows, self.context)
        self._rows.partitioned(schema and RangePartitioning(schema.key.fields, self.cuts))

    def recombiner(self) -> Recombine | None:
        return self._reducer.recombiner() if self._reducer else None

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        assert self._reducer
        self._reducer.reduce(partition, groups)

    def flush(self) -> None:
        self.first.flush()

    def finish(self) -> None:
        self._rows.finish()

    def show_key(self, key: Text) -> str:
        return self.first.show_key(key)
