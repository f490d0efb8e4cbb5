"""The rows of a result on their way to the file: as they come, sorted, or only the top ones."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field, Order, concatenate, mask_of, with_mask
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.groups import Groups
from mpimr._engine.numbering import canonical
from mpimr._engine.partitioning import Partitioning, RangePartitioning
from mpimr._engine.ranges import HEAD
from mpimr._engine.sorting import SortStage
from mpimr._engine.stage import Stage
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.codec import pack, unpack
from mpimr._ext.text import Text
from mpimr._formats.registry import open_table_sink
from mpimr._kinds.tables.folds import Join
from mpimr._kinds.tables.schema import UNKNOWN, Part, Schema, SchemaTracker, retyped
from mpimr._kinds.tables.spec import TableSpec, name_of
from mpimr._output.file import Output

_PLACEHOLDERS = {"none": Field("text"), "list": Field("ints")}  # for a type that no row has shown


class Rows:
    """Writes rows as they come, or else leaves them to a later stage that puts them in order."""

    def __init__(self, spec: TableSpec, output: Output, context: Context, in_order: bool) -> None:
        """With `in_order`, the rows come sorted already."""
        self.spec, self.output, self._context = spec, output, context
        ordering = _Top if spec.top is not None else _Sort if spec.sort and not in_order else None
        self.later = ordering(self, context) if ordering else None
        self.destination = self.later.dataset if self.later else output

    def start(self, stage: Stage) -> None:
        function = self.spec.reduce or self.spec.mappers[0].function
        self.types = SchemaTracker(name_of(function), "row", stage)
        self._sink = open_table_sink(self.output, self._context)
        self._untyped = Dataset("rows with a column that has been only None")
        self._untyped.open(stage.state("untyped rows"), self._context)

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        """`origins` decide the order of rows with equal keys; without them, keys are distinct."""
        (schema, columns), count = self.types.admit(schema, columns), len(columns[0])
        self._context.counters["output_rows"] += count * (self.spec.top is None)
        if self.later:
            self.later.add(schema, columns, origins)
        elif any(field.kind in ("none", "list") for field in schema.fields):
            orders = np.broadcast_to(order, (count, len(order)))
            self._untyped.add([pack([orders], count), pack(columns, count)])
        else:  # after any untyped rows of this order, which came sooner
            self.write((*order, 1), schema, columns)

    def write(self, order: Order, schema: Schema, columns: list[Column]) -> None:
        names, fields, places = self._layout(schema)
        pairs = zip(places, fields, strict=True)
        typed = [retyped(columns[n], schema.fields[n], field) for n, field in pairs]
        self._sink.add(order, names, typed)

    def flush(self) -> None:
        self.types.save()
        if self.later:
            self.later.release()

    def partitioned(self, partitioning: Partitioning | None) -> None:
        """Says that the first item of each row's order is its key's partition under this."""
        if not self.later:
            self.output.partitioning = partitioning

    def finish(self) -> None:
        """Agrees on the columns, once every row has been added. Collective."""
        self.flush()
        self.schema = self.types.settle(self._context.world) or self._empty_schema()
        self.names, self._fields, _ = self._layout(self.schema)
        for keys, rows in self._untyped.consume():
            stop = 0
            for key, same in itertools.groupby(keys):
                start, stop = stop, stop + len([*same])
                (order,) = unpack(Text.of([key]), [Field("int", (len(key) // 8,))])
                columns = unpack(rows[start:stop], self.schema.fields)
                self.write(tuple(order[0].tolist()), self.schema, columns)
        if not self.later:
            self.complete()

    def reached(self, order: Order) -> None:
        """Says, after `finish`, that every row of a lower order has been written. Collective."""
        self._sink.reached(order, self.names, self._fields)

    def complete(self) -> None:
        """Collective."""
        self._sink.complete(self.names, self._fields)
        columns = dict(zip(self.names, self._fields, strict=True))
        self.output.written = replace(self.output.written, columns=columns)

    def _layout(self, schema: Schema) -> tuple[Sequence[str], list[Field], list[int]]:
        """The names and types of the file's columns, and their places among the schema's fields."""
        names = schema.key.names("key") + schema.value.names("value")
        places: list[int] = []
        for part, first in ((schema.key, 0), (schema.value, len(schema.key.fields))):
            if part != Part((UNKNOWN,)):  # which has only ever been None, and so has no column
                places += range(first, first + len(part.fields))
        if not places or len(self.spec.columns or ()) == len(names):
            places = [*range(len(names))]
        if self.spec.columns and len(self.spec.columns) != len(places):
            raise Error(f"`columns` names {len(self.spec.columns)}, but the job yields {schema}")
        fields = [_PLACEHOLDERS.get(schema.fields[n].kind, schema.fields[n]) for n in places]
        return self.spec.columns or [names[n] for n in places], fields, places

    def summarise(self) -> list[str]:
        count = self._context.total(self._context.counters["output_rows"])
        return [f"{show_count(count, 'row')} of {', '.join(self.names)}"]

    def _empty_schema(self) -> Schema:
        """With no row to tell the types, the commonest: text, and then numbers."""
        values = len(self.spec.columns) - 1 if self.spec.columns else 1
        key = Field("text" if values else "bytes")
        return Schema(Part((key,)), Part((Field("int"),) * values, values > 1))


class _Sort(SortStage):
    """The job's second stage. While the first runs, it takes the rows into its input dataset."""

    def __init__(self, rows: Rows, context: Context) -> None:
        super().__init__("sort", "the rows", rows.output, context)
        self._rows, self._added, self._descending = rows, 0, rows.spec.descending
        self._repeats = not rows.spec.folds  # whether rows may share a key
        self._by_values = isinstance(rows.spec.reduce, Join)  # which then decide their order

    def add(self, schema: Schema, columns: list[Column], origins: Column | None) -> None:
        width, count = len(schema.key.fields), len(columns[0])
        keys, values = [*map(canonical, columns[:width])], columns[width:]
        if self._by_values:
            ties, values = values, []
        elif origins is not None and self._repeats and values:
            ties = [origins, np.arange(self._added, self._added + count)]
            self._added += count
        else:
            ties = []
        if self._descending:
            keys, values = [*map(_descending, keys)], columns
        self.dataset.add([pack(keys + ties, count), pack(values, count)])

    def release(self) -> None:
        """Puts in the dataset any rows that `add` has kept back."""

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        key, value = schema = self._rows.schema
        tied = self._repeats and value.fields
        for part in groups:
            if self._descending:
                columns = unpack(part.values, schema.fields)
            elif self._by_values:
                columns = unpack(part.each_key(), schema.fields)
            else:
                columns = unpack(part.each_key(), key.fields, not tied)
                columns += unpack(part.values, value.fields)
            self._rows.write((partition,), schema, columns)

    def reached(self, partition: int) -> None:
        self._rows.reached((partition,))

    def finish(self) -> None:
        key, value = self._rows.schema
        is_whole = self.cuts.sizes().max(initial=0) < HEAD
        if key.fields and is_whole and not self._descending:
            keys = unpack(self.cuts, key.fields, not (self._repeats and value.fields))
            cuts = pack(keys, len(self.cuts))
            self._rows.output.partitioning = RangePartitioning(key.fields, cuts)
        self._rows.complete()


class _Top(SortStage):
    """Each rank keeps its best rows. Those are sorted, and only the first ranges are shuffled.

    A row's key has its values reversed and first, so that the best have the least bytes. There is
    one zero in it, so a row that has any -0.0 also has a value: a byte for each field's sign.
    """

    def __init__(self, rows: Rows, context: Context) -> None:
        super().__init__("top", "the rows", rows.output, context)
        self._rows, self._wanted = rows, rows.spec.top or 0
        self._held: list[tuple[Text, Text]] = []
        self._count = self._weight = 0

    def add(self, schema: Schema, columns: list[Column], origins: Column | None) -> None:
        width, count = len(schema.key.fields), len(columns[0])
        if not schema.value.fields or any(not f.is_number or f.shape for f in schema.value.fields):
            raise Error(f"`top` needs numbers as values, but the job's are {schema.value}")
        keys = pack([*map(_reversed, columns[width:]), *columns[:width]], count)
        self._hold(keys, _negative_zeros(columns[width:]))
        if self._count > 2 * self._wanted:
            self._hold(*self._take_best())
        if self._weight > self.context.budget.table:
            self.release()

    def _hold(self, keys: Text, signs: Text) -> None:
        self._held.append((keys, signs))
        self._count += len(keys)
        self._weight += len(keys.data) + RECORD_COST * len(keys)

    def _take_best(self) -> tuple[Text, Text]:
        groups = Groups.of(*map(concatenate, zip(*self._held, strict=True))).sorted()
        self._held, self._count, self._weight = [], 0, 0
        return groups.each_key()[: self._wanted].copy(), groups.values[: self._wanted].copy()

    def release(self) -> None:
        if self._held:
            self.dataset.add(self._take_best())

    def settle(self, store: Store) -> None:
        store.seal()
        counts = self.context.world.allreduce(store.counts, "sum")
        self._room = self._wanted - (counts.cumsum() - counts)  # for the rows of each partition
        store.sizes[self._room <= 0] = store.counts[self._room <= 0] = 0

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        (key, value), wanted = self._rows.schema, int(self._room[partition])
        for part in map(Groups.sorted, groups):
            best, width = part.keys[part.numbers()[:wanted]], len(value.fields)
            columns = unpack(best, value.fields + key.fields)
            self.context.counters["output_rows"] += len(best)
            values = [*map(_reversed, columns[:width])]
            _restore_zeros(values, part.values[:wanted])
            self._rows.write((partition,), self._rows.schema, columns[width:] + values)
            if not (wanted := wanted - len(best)):
                return

    def finish(self) -> None:
        self._rows.complete()


def _negative_zeros(columns: list[Column]) -> Text:
    signs = np.column_stack([(a == 0) & np.signbit(a) for a in map(np.asarray, columns)])
    has_any = signs.any(axis=1)
    return Text.packed(signs[has_any].reshape(-1).view(np.uint8), len(columns) * has_any)


def _restore_zeros(columns: list[Column], signs: Text) -> None:
    rows, flags = np.flatnonzero(signs.sizes()), signs.joined().view(bool)
    for column, is_negative in zip(columns, flags.reshape(-1, len(columns)).T, strict=True):
        np.asarray(column)[rows[is_negative]] = -0.0


def _reversed(column: Column) -> Column:
    """Numbers in the opposite order, and back again, with one zero. NaN and missing stay last."""
    values = np.asarray(column)
    if values.dtype.kind != "f":
        return with_mask(np.invert(values), mask_of(column))
    return with_mask(np.where(np.isnan(values), np.nan, 0.0 - values), mask_of(column))


def _descending(column: Column) -> Column:
    """Bytes that sort in the opposite order to a column of any type. Missing values stay last."""
    packed = pack([column, pack([], len(column))], len(column))  # the empty one ends any text
    return Text.packed(~packed.joined(), packed.sizes(), False, mask_of(column))
