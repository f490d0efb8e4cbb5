"""The rows of a result on their way to the sink: as they come, sorted, or only the top ones."""

from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.ranges import Sampler, splitters
from mpimr._engine.splits import Split
from mpimr._engine.spool import Blob
from mpimr._engine.stage import Stage, execute, partitions_for
from mpimr._engine.store import Store, read_records
from mpimr._ext.codec import pack, unpack
from mpimr._ext.order import range_partitions
from mpimr._ext.text import Text
from mpimr._io.output import Order
from mpimr._io.table_sink import TableSink
from mpimr._kinds.tables.combiners import concatenate
from mpimr._kinds.tables.schema import Schema, SchemaTracker


class Rows:
    """Passes rows on as they come. The file has them by `order`, and then in order of adding."""

    def __init__(self, sink: TableSink, types: SchemaTracker, context: Context) -> None:
        self.types, self._sink, self._context = types, sink, context

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        """`origins` decide the order of rows with equal keys; without them, keys are distinct."""
        self.types.admit(schema)
        self._context.counters["output_rows"] += len(columns[0])
        self._take(order, schema, columns, origins)

    def _take(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None
    ) -> None:
        self._sink.add(order, columns)

    def finish(self, schema: Schema) -> None:
        """Gives the sink whatever is still held. Collective."""


class SortedRows(Rows, Stage):
    """Holds the rows, and then is a stage of its own, which partitions them by ranges of keys."""

    name = "sort"
    resumes = ("reduce",)

    def __init__(
        self, repeats: bool, sink: TableSink, types: SchemaTracker, context: Context
    ) -> None:
        super().__init__(sink, types, context)
        self._repeats = repeats  # whether two rows may have one key
        self._held = Store(context, 1, saved=True)
        self._sampler = Sampler(max((1 << 14) // context.world.size, 128), context.budget.run)
        self._added = 0
        for run in self._held.runs:  # from a checkpoint
            for keys, values in read_records(run.blob, 0, run.blob.size, context):
                self._sampler.add(keys, values)

    def _take(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None
    ) -> None:
        width, count = len(schema.key.fields), len(columns[0])
        keys = columns[:width]
        if origins is not None and self._repeats and schema.value.fields:
            keys += [origins, np.arange(self._added, self._added + count)]
            self._added += count
        packed = pack(keys, count), pack(columns[width:], count)
        self._sampler.add(*packed)
        self._held.add(*packed, np.zeros(count, np.int32))

    def finish(self, schema: Schema) -> None:
        context, world = self._context, self._context.world
        self._held.seal()
        totals = np.array([self._sampler.weight, self._held.counts[0]])
        weight, self.size = world.allreduce(totals, "sum").tolist()
        most = min(partitions_for(2 * weight, context), 1 << 12)
        cuts = world.merge(self._sampler.sample(), lambda samples: splitters(samples, 1, most))
        self._cuts = Text.of(context.journal.remember(cuts.tolist))
        self._schema, self.partitions = schema, 2 * len(self._cuts) + 1
        execute(self, context)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for keys, values in self._held.consume():
            store.add(keys, values, range_partitions(keys, self._cuts))
            self._context.trace.advance(len(keys))

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        key, value = self._schema
        tied = self._repeats and value.fields
        for part in groups:
            keys = part.keys if len(part.keys) == len(part.values) else part.keys[part.numbers()]
            columns = unpack(keys, key.fields, not tied) + unpack(part.values, value.fields)
            self._sink.add((partition,), columns)


class TopRows(Rows):
    """Keeps the `count` rows with the greatest values; among equals, those with the least keys."""

    def __init__(self, count: int, sink: TableSink, types: SchemaTracker, context: Context) -> None:
        super().__init__(sink, types, context)
        self._count, self._held, self._rows = count, [Text.of([])], 0
        self._shelf = context.journal.shelf(self._shelve)
        self._shelved = Text.of([])
        for _, (data, sizes) in self._shelf.restored:
            rows = Text.packed(data.read(0, data.size), sizes.read(0, sizes.size).view(np.int64))
            self._shelved = self._best([self._shelved, rows])

    def _shelve(self) -> None:
        if self._rows:
            best, self._held, self._rows = self._best(self._held), [Text.of([])], 0
            self._shelf.put(None, [Blob(best.data), Blob(best.sizes().view(np.uint8))])
            self._shelved = self._best([self._shelved, best])

    def _take(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None
    ) -> None:
        width = len(schema.key.fields)
        if not schema.value.fields or any(f.is_string or f.shape for f in schema.value.fields):
            raise Error(f"`top` needs numbers as values, but the job's are {schema.value}")
        self._held.append(
            pack([*map(_reversed, columns[width:]), *columns[:width]], len(columns[0]))
        )
        self._rows += len(columns[0])
        if self._rows > 2 * self._count:
            self._held, self._rows = [self._best(self._held)], self._count

    def _best(self, parts: list[Text]) -> Text:
        rows = concatenate(parts)
        return Groups.of(rows, rows).values[: self._count].copy()

    def finish(self, schema: Schema) -> None:
        parts = self._context.world.gather(self._best([self._shelved, *self._held]))
        best = self._best(parts) if parts else Text.of([])
        self._context.counters["output_rows"] = len(best)
        if len(best):
            width = len(schema.value.fields)
            columns = unpack(best, schema.value.fields + schema.key.fields)
            self._sink.add((0,), [*columns[width:], *map(_reversed, columns[:width])])


def _reversed(column: Column) -> Column:
    """Numbers in the opposite order, exactly, and back again. NaN stays last."""
    if Field.of(column).kind != "float":
        return np.invert(column)
    return np.where(np.isnan(column), np.nan, np.negative(column))
