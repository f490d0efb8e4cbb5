"""The stages that put a job's rows in order: by key, by value, or at random."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, Order, concatenate, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.groups import Groups, by_key
from mpimr._engine.numbering import canonical
from mpimr._engine.partitioning import RangePartitioning
from mpimr._engine.ranges import HEAD
from mpimr._engine.sorting import SortStage
from mpimr._engine.splits import Split
from mpimr._engine.stage import Phases, Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.codec import pack, unpack
from mpimr._ext.records import hashes
from mpimr._ext.text import Text
from mpimr._kinds.tables.folds import Join
from mpimr._kinds.tables.schema import Schema
from mpimr._kinds.tables.spec import TableSpec
from mpimr._output.file import Output


class OrderedRows(Protocol):
    """What these stages need of the rows that they put in order."""

    spec: TableSpec
    output: Output
    schema: Schema

    def write(self, order: Order, schema: Schema, columns: list[Column]) -> None: ...
    def reached(self, order: Order) -> None: ...
    def complete(self) -> None: ...


class Ordering(SortStage):
    """A job's last stage. While the earlier ones run, it takes their rows into a dataset."""

    def __init__(self, name: str, intake: str, rows: OrderedRows, context: Context) -> None:
        super().__init__(name, intake, rows.output, context)
        self._rows = rows

    @abstractmethod
    def add(self, schema: Schema, columns: list[Column], origins: Column | None) -> None: ...

    def release(self) -> None:
        """Puts in the dataset any rows that `add` has kept back."""

    @property
    def intake(self) -> Dataset:
        return self.dataset

    def stages(self) -> list[Stage]:
        return [self]

    def finish(self) -> None:
        self._rows.complete()


class Sort(Ordering):
    """By key."""

    def __init__(self, rows: OrderedRows, context: Context) -> None:
        super().__init__("sort", "the rows", rows, context)
        self._added, self._descending = 0, rows.spec.descending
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
        super().finish()


class Top(Ordering):
    """Each rank keeps its best rows. Those are sorted, and only the first ranges are shuffled.

    A row's key has its values reversed and first, so that the best have the least bytes. There is
    one zero in it, so a row that has any -0.0 also has a value: a byte for each field's sign.
    """

    def __init__(self, rows: OrderedRows, context: Context) -> None:
        super().__init__("top", "the rows", rows, context)
        self._wanted = rows.spec.top or 0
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


class Shuffle(Ordering):
    """Sorts by a hash of each row, so the order depends only on the seed and on the rows."""

    def __init__(self, rows: OrderedRows, context: Context) -> None:
        super().__init__("shuffle", "the numbered rows", rows, context)
        self._copies = _Copies(self.dataset, rows.spec.shuffle or 0, context)

    @property
    def intake(self) -> Dataset:
        return self._copies.dataset

    def stages(self) -> list[Stage]:
        return [self._copies, self]

    def add(self, schema: Schema, columns: list[Column], origins: Column | None) -> None:
        rows = pack(columns, count := len(columns[0]))
        self.intake.add([_hashed(rows, hashes(rows, 0)), pack([], count)])

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        schema = self._rows.schema
        for part in groups:
            _, rows = unpack(part.each_key(), _HASHED)
            assert isinstance(rows, Text)
            self._rows.write((partition,), schema, unpack(rows, schema.fields))

    def reached(self, partition: int) -> None:
        self._rows.reached((partition,))


class _Copies(Stage):
    """Numbers the copies of each row, so that they get different hashes."""

    activity = "shuffle"
    resumes: Phases = ("reduce",)

    def __init__(self, output: Dataset, seed: int, context: Context) -> None:
        self.dataset, self._numbered, self._seed = Dataset("the rows"), output, seed
        super().__init__("copies", [self.dataset], output, context)

    def start(self) -> None:
        weight = self.dataset.size + RECORD_COST * self.dataset.count
        self.partitions = partitions_for(weight, self.context)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for _, batch in self.batches(splits):
            store.add(*batch.columns)  # type: ignore[arg-type]

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for large, parts in by_key(groups):
            before = 0  # the copies of a large key that its earlier parts had
            for part in parts:
                _, rows = unpack(part.each_key(), _HASHED)
                assert isinstance(rows, Text)
                copies = before + np.arange(len(rows)) - part.bounds[part.numbers()]
                places = hashes(pack([hashes(rows, self._seed), copies], len(rows)), self._seed)
                self._numbered.add([_hashed(rows, places), pack([], len(rows))])
                before += len(rows) * (large is not None)


_HASHED = Field("int"), Field("bytes")


def _hashed(rows: Text, hashes: Array) -> Text:
    return pack([hashes, rows], len(rows))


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
