"""The stages of `mr.join`. The smaller side is mapped first, and its size decides what moves."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import Replan
from mpimr._base.types import Array, Column, Order, take
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.exchange import all_gather
from mpimr._engine.groups import Groups, enumerate_each
from mpimr._engine.numbering import canonical, pack_keys
from mpimr._engine.splits import Split, untag
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store, read_records
from mpimr._ext.codec import pack, unpack
from mpimr._ext.combine import filter_keys
from mpimr._ext.text import Text
from mpimr._kinds.tables.folds import Join
from mpimr._kinds.tables.joins import (
    KEEPS,
    LEFT,
    NOTHING,
    RIGHT,
    JoinReducer,
    Keeps,
    Lookup,
    Records,
    join_rows,
)
from mpimr._kinds.tables.mappers import Mappers, Sources, with_side, without_side
from mpimr._kinds.tables.reducers import Reducer
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import UNKNOWN, Part, Schema
from mpimr._kinds.tables.stage import MapStage, TableStage

SMALL = 16 * MIB  # a side of this weight is cheap to broadcast, whatever the other's size
_NOT_IN_PLACE, _NOT_BROADCAST = "the join's key is new", "the join has less memory"


def join_stages(mappers: Mappers, sources: Sources, rows: Rows, context: Context) -> list[Stage]:
    sizes = [0, 0]
    for side, source in sources:  # one that may stay in place counts double
        sizes[side] += source.size * (2 if source.partitioning else 1)
    built = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
    build = BuildStage(built, mappers, [s for s in sources if s[0] == built], rows, context)
    larger = [s for s in sources if s[0] != built]
    return [build, PlannedJoin(build, mappers, larger, rows, context)]


class BuildStage(MapStage):
    """Maps the smaller side into a dataset."""

    def __init__(
        self, side: int, mappers: Mappers, sources: Sources, rows: Rows, context: Context
    ) -> None:
        self.side, self.dataset = side, Dataset("the smaller side")
        super().__init__("build", mappers, sources, rows, self.dataset, context)

    @property
    def weight(self) -> int:
        """The memory that a lookup table of all its records would take."""
        return self.dataset.size + RECORD_COST * self.dataset.count


class JoinStage(TableStage):
    """What every method of joining shares. Its inputs are the larger side."""

    sorts_keys = False

    def __init__(
        self, build: BuildStage, mappers: Mappers, sources: Sources, rows: Rows, context: Context
    ) -> None:
        super().__init__("join", mappers, sources, rows, context)
        assert isinstance(self._spec.reduce, Join)
        self._build, self._how = build, self._spec.reduce.how
        self._keeps = KEEPS[self._how]
        # Whether records of the smaller side that have no match belong in the result.
        self._keeps_built = self._keeps.unmatched and build.side == LEFT

    def _sides(self) -> list[Part]:
        """The fields that each side adds to a row."""
        left, right = self._mappers.values()
        if self._how == "anti":
            return [left, Part(())]
        if self._spec.columns and not self._mappers.types[RIGHT].schema:  # only the names tell
            known = self._mappers.types[LEFT].schema
            right = Part(
                (UNKNOWN,) * (len(self._spec.columns) - len(known.fields)) if known else ()
            )
        return [left, right]


class PlannedJoin(JoinStage):
    """Holds the join's place in the plan until the smaller side has been measured."""

    def resolve(self) -> Stage:
        budget = self.context.budget
        fits = self._build.weight <= budget.table + budget.partition
        method = self.remember("method", lambda: self._choose_method(fits))
        if method == "broadcast" and not fits:  # it was chosen by a run that had more memory
            raise Replan({_NOT_BROADCAST: True})
        if method == "in place" and not self.inputs[0].partitioning:  # on other ranks than now
            raise Replan({_NOT_IN_PLACE: True})
        return _METHODS[method](self._build, self._mappers, self._sources, self._rows, self.context)

    def _choose_method(self, fits: bool) -> str:
        if self._spec.partition or self._spec.partitions:
            return "shuffle"
        if fits and self._build.weight <= SMALL:
            return "broadcast"
        if self._may_stay_in_place():
            return "in place"
        copies = self._build.dataset.size * self.context.world.size  # each is built into a table
        return "broadcast" if fits and copies <= self.size else "shuffle"

    def _may_stay_in_place(self) -> bool:
        """A guess that the mapper keeps the key by which its input is partitioned."""
        place = self.inputs[0].partitioning if len(self.inputs) == 1 else None
        if not place or self._keeps_built or _NOT_IN_PLACE in self.context.corrections:
            return False
        built = self._mappers.types[self._build.side].schema
        return bool(built and built.key.fields == place.key)


class ShuffleJoin(JoinStage):
    """Both sides are partitioned by the hash of the key, and the reducers join them."""

    def start(self) -> None:
        context, weight = self.context, self._build.weight
        estimate = weight + self.size * min(max(weight // (self._build.size + 1), 1), 16)
        cached = min(context.budget.partition * 2 // 3, 10 * MIB)  # more, as nothing is sorted
        self.partitions = self._spec.partitions or partitions_for(estimate, context, cached)
        self._filter, self._tested, self._passed = self._make_filter(), 0, 0

    def _make_filter(self) -> Array | None:
        """Of the smaller side's keys, if the larger's records that match none are of no use."""
        built, budget = self._build.dataset, self.context.budget
        is_kept = self._keeps.unmatched and self._build.side == RIGHT
        if is_kept or self.size < 4 * built.size or 2 * built.count > min(budget.table, 32 * MIB):
            return None
        words = np.zeros(built.count // 4 + 1, np.uint64)  # 16 bits a key let 1% of others pass
        for _, batch in built.held:
            filter_keys(words, batch.column(0, built.fields[0]), True)  # type: ignore[arg-type]
        return self.context.world.allreduce(words, "or")

    def _emit(self, side: int, schema: Schema, columns: list[Column]) -> None:
        count, width = len(columns[0]), len(schema.key.fields)
        if self._filter is not None:
            places = filter_keys(self._filter, pack_keys(columns[:width], count), False)
            columns = [take(column, places) for column in columns]
            self._tested, self._passed = self._tested + count, self._passed + len(places)
            if self._tested > 1 << 20 and self._passed > 0.8 * self._tested:
                self._filter = None
        if len(columns[0]):
            super()._emit(side, schema, columns)

    def prime(self, store: Store) -> None:
        self._store = store
        for keys, values in self._build.dataset.consume():
            self._send(keys, values)

    def _make_reducer(self, schema: Schema) -> Reducer:
        return JoinReducer(self._keeps, schema.key, self._sides(), self._rows, self.context)


class LookupJoin(JoinStage):
    """Joins the larger side as it is mapped, by looking up its keys in the smaller."""

    def _build_lookup(self, records: Records, count: int) -> None:
        side, key = self._build.side, self._mappers.common_key() if count else Part(())
        records = ((keys, without_side(values)) for keys, values in records)
        self._lookup = Lookup(side, records, count, Schema(key, self._sides()[side]), self.context)

    def _probe(self, side: int, schema: Schema, columns: list[Column]) -> None:
        width, key, lookup = len(schema.key.fields), self._mappers.common_key(), self._lookup
        keys = [*map(canonical, columns[:width])]
        if key.fields != schema.key.fields:  # only the other side has shown the type
            keys = unpack(pack(keys, len(keys[0])), key.fields)
        numbers = lookup.keys.find(keys)
        self._looked_up(keys, numbers)
        keeps = self._keeps._replace(unmatched=False) if self._keeps_built else self._keeps
        lookup.fields = self._sides()[lookup.side].fields
        schema = Schema(key, schema.value)
        join_rows(self._rows, self._order(), schema, keys + columns[width:], lookup, numbers, keeps)

    @abstractmethod
    def _looked_up(self, keys: list[Column], numbers: Array) -> None:
        """Takes a batch's keys, and the number of each in the lookup table: -1 for no match."""

    @abstractmethod
    def _order(self) -> Order:
        """Where the rows of this batch go in the result."""


class BroadcastJoin(LookupJoin):
    """Every rank gets all of the smaller side.

    No rank can tell alone that a record of that side has no match. If such records are kept,
    they are shuffled along with the keys that did match, and the reducers keep the rest.
    """

    def start(self) -> None:
        self._built = all_gather(self._build.dataset.consume(), self.context)
        self._build_lookup(self._read_built(), self._build.dataset.count)
        self._matched = np.zeros(self._lookup.keys.count + 1, bool)
        self.partitions = partitions_for(self._build.weight, self.context)

    def _read_built(self) -> Records:
        return read_records(self._built, 0, self._built.size, self.context)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        self._store = store
        self._mappers.map(splits, self._sources, self._probe)

    def _looked_up(self, keys: list[Column], numbers: Array) -> None:
        if self._keeps_built:
            fresh = np.flatnonzero(~self._matched[numbers] & (numbers >= 0))
            fresh = fresh[np.unique(numbers[fresh], return_index=True)[1]]
            self._matched[numbers[fresh]] = True
            self._send(_pack_some(keys, fresh), pack(with_side(RIGHT, [], len(fresh)), len(fresh)))

    def _order(self) -> Order:
        return self._mappers.place

    def settle(self, store: Store) -> None:
        self._store, world = store, self.context.world
        super().settle(store)
        if self._keeps_built:
            for keys, values in self._read_built():
                self._send(keys[world.rank :: world.size], values[world.rank :: world.size])

    def _partitioning(self, schema: Schema) -> None:
        return None

    def _make_reducer(self, schema: Schema) -> Reducer:
        keeps = Keeps(pairs=False, unmatched=True)
        return JoinReducer(keeps, schema.key, self._sides(), self._rows, self.context)


class InPlaceJoin(LookupJoin):
    """The larger side is an earlier step's result that is partitioned by its key.

    The smaller is sent to those partitions, and each is mapped and joined where it lies.
    """

    resumes = ("reduce",)

    def start(self) -> None:
        source, world = self.inputs[0], self.context.world
        assert source.partitioning
        self._place = source.partitioning
        self._unmapped: defaultdict[int, list[Split]] = defaultdict(list)  # by partition
        owners = np.full(self._place.count, -1)
        owners[[*map(self._partition_of, source.local_splits())]] = world.rank
        self.partitions, self.owners = self._place.count, world.allreduce(owners, "max")
        self._rows.partitioned(self._place)

    def _partition_of(self, split: Split) -> int:
        order = self.inputs[0].order_of(split)
        assert order
        return order[0]

    def map(self, splits: Iterator[Split], store: Store) -> None:
        """Only notes the splits. Each is mapped once its part of the smaller side has come."""
        for split in splits:
            self._unmapped[self._partition_of(untag(split)[1])].append(split)

    def settle(self, store: Store) -> None:
        assert self.owners is not None
        for keys, values in self._build.dataset.consume():
            first, last = self._place.find(keys)
            for records, nth in enumerate_each(last - first + 1, len(keys)):
                partitions = (first[records] + nth).astype(np.int32)
                is_held = self.owners[partitions] >= 0
                records = records[is_held]
                store.add(keys[records], values[records], partitions[is_held])

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        built = next(groups)
        if not built.whole or next(groups, None):  # it does not fit in memory
            raise Replan({_NOT_IN_PLACE: True})
        self._join(partition, built.each_key(), built.values)

    def _join(self, partition: int, keys: Text, values: Text) -> None:
        self._partition = partition
        self._build_lookup([(keys, values)], len(keys))
        splits = self._unmapped.pop(partition, [])
        self._mappers.map(splits, self._sources, self._probe, may_stop=False)

    def _looked_up(self, keys: list[Column], numbers: Array) -> None:
        """A key that belongs in another partition may have its match there."""
        first, last = self._place.find(_pack_some(keys, np.flatnonzero(numbers < 0)))
        if ((first > self._partition) | (last < self._partition)).any():
            raise Replan({_NOT_IN_PLACE: True})

    def _order(self) -> Order:
        return self._partition, 0

    def finish(self) -> None:
        reduced = {n for ends in self.context.journal.reduced() for n in range(*ends)}
        for partition in [n for n in self._unmapped if n not in reduced]:
            self._join(partition, NOTHING, NOTHING)
        self._mappers.settle()
        super().finish()


# A checkpoint holds these names.
_METHODS: dict[str, type[JoinStage]] = {
    "shuffle": ShuffleJoin,
    "broadcast": BroadcastJoin,
    "in place": InPlaceJoin,
}


def _pack_some(columns: list[Column], rows: Array) -> Text:
    return pack([column[rows] for column in columns], len(rows))
