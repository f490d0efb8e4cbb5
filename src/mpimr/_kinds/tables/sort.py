"""Sorted results. The rows wait in a dataset, and a second stage shuffles them by key range."""

from collections.abc import Iterator

import numpy as np

from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.groups import Groups
from mpimr._engine.ranges import Sampler, splitters
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store, read_records
from mpimr._ext.codec import pack, unpack
from mpimr._ext.order import range_partitions
from mpimr._ext.text import Text
from mpimr._io.output import Order, Output
from mpimr._kinds.tables.folds import Fold
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Schema
from mpimr._kinds.tables.spec import TableSpec


class SortedRows(Rows):
    """Holds the rows for `SortStage`, and samples their keys."""

    dataset: Dataset

    def __init__(self, spec: TableSpec, output: Output, context: Context) -> None:
        super().__init__(spec, output, context)
        self.dataset = Dataset("the rows")
        self.sampler = Sampler(max((1 << 14) // context.world.size, 128), context.budget.run)
        self.repeats = not isinstance(spec.reduce, Fold)  # whether two rows may have one key
        self._added = 0

    def start(self, stage: Stage) -> None:
        super().start(stage)
        for run in self.dataset.store.runs:  # from a checkpoint
            for keys, values in read_records(run.blob, 0, run.blob.size, self._context):
                self.sampler.add(keys, values)

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        width, count = len(self.types.admit(schema).key.fields), len(columns[0])
        keys = columns[:width]
        if origins is not None and self.repeats and schema.value.fields:
            keys += [origins, np.arange(self._added, self._added + count)]
            self._added += count
        packed = pack(keys, count), pack(columns[width:], count)
        self.sampler.add(*packed)
        self.dataset.add(*packed)
        self._context.counters["output_rows"] += count


class SortStage(Stage):
    """Each partition is a range of keys, so the partitions in order are the sorted result."""

    activity = "sort"
    resumes = ("reduce",)

    def __init__(self, rows: SortedRows, context: Context) -> None:
        super().__init__("sort", [rows.dataset], rows.output, context)
        self._rows = rows

    def start(self) -> None:
        self._cuts = Text.of(self.remember("ranges", self._choose_cuts))
        self.partitions = 2 * len(self._cuts) + 1

    def _choose_cuts(self) -> list[bytes]:
        context, sampler = self.context, self._rows.sampler
        most = min(partitions_for(2 * context.total(sampler.weight), context), 1 << 12)
        return context.world.merge(sampler.sample(), lambda each: splitters(each, 1, most).tolist())

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for keys, values in self._rows.dataset.consume():
            store.add(keys, values, range_partitions(keys, self._cuts))

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        key, value = self._rows.schema
        tied = self._rows.repeats and value.fields
        for part in groups:
            keys = part.keys if len(part.keys) == len(part.values) else part.keys[part.numbers()]
            columns = unpack(keys, key.fields, not tied) + unpack(part.values, value.fields)
            self._rows.sink.add((partition,), columns)

    def finish(self) -> None:
        self._rows.complete()
