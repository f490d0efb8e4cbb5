"""The two stages of `mr.join`. The smaller side is mapped first, and its size decides what moves.

broadcast: every rank gets all of the smaller side, and the larger is joined as it is mapped.
in place: the larger side is an earlier step's result that is partitioned by its key. The smaller
    is sent to those partitions, and each is mapped and joined where it lies.
shuffle: both sides are partitioned by the hash of the key.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import Replan
from mpimr._base.types import Array, Column
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.exchange import all_gather
from mpimr._engine.groups import Groups, enumerate_each
from mpimr._engine.numbering import canonical
from mpimr._engine.partitioning import Partitioning
from mpimr._engine.splits import Split, untag
from mpimr._engine.stage import partitions_for
from mpimr._engine.store import RECORD_COST, Store, read_records
from mpimr._ext.codec import pack, unpack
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
from mpimr._kinds.tables.stage import TableStage

SMALL = 16 * MIB  # a side of this weight is cheap to broadcast, whatever the other's size
_NOT_IN_PLACE, _NOT_BROADCAST = "the join's key is new", "the join has less memory"


def join_stages(
    mappers: Mappers, sources: Sources, rows: Rows, context: Context
) -> list[TableStage]:
    sizes = [0, 0]
    for side, source in sources:  # one that may stay in place counts double
        sizes[side] += source.size * (2 if source.partitioning else 1)
    built = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
    build = BuildStage(built, mappers, [s for s in sources if s[0] == built], rows, context)
    return [build, JoinStage(build, mappers, [s for s in sources if s[0] != built], rows, context)]


class BuildStage(TableStage):
    def __init__(
        self, side: int, mappers: Mappers, sources: Sources, rows: Rows, context: Context
    ) -> None:
        super().__init__("build", mappers, sources, rows, context)
        self.output = self.dataset = Dataset("the smaller side")
        self.side, self.partitions = side, 1

    def _send(self, keys: Text, values: Text) -> None:
        self.dataset.add(keys, values)

    def settle(self, store: Store) -> None:
        self._mappers.settle()

    def finish(self) -> None:
        pass


class JoinStage(TableStage):
    """Its inputs are the larger side."""

    sorts_keys = False

    def __init__(
        self, build: BuildStage, mappers: Mappers, sources: Sources, rows: Rows, context: Context
    ) -> None:
        super().__init__("join", mappers, sources, rows, context)
        assert isinstance(self._spec.reduce, Join)
        self._build, self._how = build, self._spec.reduce.how
        self._keeps = KEEPS[self._how]
        # No single rank can tell that a record of the smaller side has no match.
        self._keeps_built = self._keeps.unmatched and build.side == LEFT
        self._place: Partitioning | None = None
        self._unmapped: defaultdict[int, list[Split]] = defaultdict(list)  # by partition, in place

    def start(self) -> None:
        context, held = self.context, self._build.dataset
        count = context.total(int(held.store.counts[0]))
        weight = held.size + RECORD_COST * count
        fits = weight <= context.budget.table + context.budget.partition
        self._method = self.remember("method", lambda: self._choose_method(weight, fits))
        if self._method == "in place":
            self._start_in_place()
        elif self._method == "shuffle":
            estimate = weight + self.size * min(max(weight // (self._build.size + 1), 1), 16)
            cached = min(context.budget.partition * 2 // 3, 10 * MIB)  # more, as nothing is sorted
            self.partitions = self._spec.partitions or partitions_for(estimate, context, cached)
        elif not fits:
            raise Replan({_NOT_BROADCAST: True})
        else:
            self._built = all_gather(held.store, context)
            held.store.runs.clear()
            self._lookup = self._make_lookup(self._read_built(), count)
            self._matched = np.zeros(self._lookup.keys.count + 1, bool)
            self.partitions = partitions_for(weight, context)

    def _choose_method(self, weight: int, fits: bool) -> str:
        if self._spec.partition or self._spec.partitions:
            return "shuffle"
        if fits and weight <= SMALL:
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

    def _read_built(self) -> Records:
        return read_records(self._built, 0, self._built.size, self.context)

    def _make_lookup(self, records: Records, count: int) -> Lookup:
        side, key = self._build.side, self._mappers.common_key() if count else Part(())
        records = ((keys, without_side(values)) for keys, values in records)
        return Lookup(side, records, count, Schema(key, self._sides()[side]), self.context)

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

    # Map

    def map(self, splits: Iterator[Split], store: Store) -> None:
        self._store = store
        if self._method == "shuffle":
            super().map(splits, store)
        elif self._method == "broadcast":
            self._mappers.map(splits, self._sources, self._probe)
        else:
            for split in splits:
                self._unmapped[self._partition_of(untag(split)[1])].append(split)

    def _probe(self, side: int, schema: Schema, columns: list[Column]) -> None:
        width, key, lookup = len(schema.key.fields), self._mappers.common_key(), self._lookup
        keys = [*map(canonical, columns[:width])]
        if key.fields != schema.key.fields:  # only the other side has shown the type
            keys = unpack(pack(keys, len(keys[0])), key.fields)
        numbers, keeps, order = lookup.keys.find(keys), self._keeps, self._mappers.place
        if self._place:
            self._check_in_place(_pack_some(keys, np.flatnonzero(numbers < 0)))
            order = self._partition, 0
        if self._keeps_built:
            self._note_matches(keys, numbers)
            keeps = keeps._replace(unmatched=False)
        lookup.fields = self._sides()[lookup.side].fields
        schema = Schema(key, schema.value)
        join_rows(self._rows, order, schema, keys + columns[width:], lookup, numbers, keeps)

    def _note_matches(self, keys: list[Column], numbers: Array) -> None:
        """Shuffles each key that has matched, so that the reducers can keep the others."""
        fresh = np.flatnonzero(~self._matched[numbers] & (numbers >= 0))
        fresh = fresh[np.unique(numbers[fresh], return_index=True)[1]]
        self._matched[numbers[fresh]] = True
        self._send(_pack_some(keys, fresh), pack(with_side(RIGHT, [], len(fresh)), len(fresh)))

    def settle(self, store: Store) -> None:
        """The smaller side joins the store only now, since a checkpoint has it already."""
        self._store, world, held = store, self.context.world, self._build.dataset.store
        if self._method == "in place":
            self._send_to_place(held)
            return
        super().settle(store)
        if self._method == "shuffle":
            for keys, values in held.consume():
                self._send(keys, values)
        elif self._keeps_built:
            for keys, values in self._read_built():
                self._send(keys[world.rank :: world.size], values[world.rank :: world.size])

    def _partitioning(self, schema: Schema) -> Partitioning | None:
        return super()._partitioning(schema) if self._method == "shuffle" else None

    def _make_reducer(self, schema: Schema) -> Reducer:
        keeps = self._keeps if self._method == "shuffle" else Keeps(pairs=False, unmatched=True)
        return JoinReducer(keeps, schema.key, self._sides(), self._rows, self.context)

    # In place

    def _start_in_place(self) -> None:
        source, world = self.inputs[0], self.context.world
        self._place = source.partitioning
        assert self._place
        owners = np.full(self._place.count, -1)
        owners[[*map(self._partition_of, source.local_splits())]] = world.rank
        self.partitions, self.owners = self._place.count, world.allreduce(owners, "max")
        self._rows.partitioned(self._place)

    def _partition_of(self, split: Split) -> int:
        order = self.inputs[0].order_of(split)
        assert order
        return order[0]

    def _send_to_place(self, held: Store) -> None:
        assert self._place and self.owners is not None
        for keys, values in held.consume():
            first, last = self._place.find(keys)
            for records, nth in enumerate_each(last - first + 1, len(keys)):
                partitions = (first[records] + nth).astype(np.int32)
                is_held = self.owners[partitions] >= 0
                records = records[is_held]
                self._store.add(keys[records], values[records], partitions[is_held])

    def _check_in_place(self, unmatched: Text) -> None:
        """A key that belongs in another partition may have its match there."""
        assert self._place
        first, last = self._place.find(unmatched)
        if ((first > self._partition) | (last < self._partition)).any():
            raise Replan({_NOT_IN_PLACE: True})

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        if not self._place:
            super().reduce(partition, groups)
            return
        built = next(groups)
        if not built.whole or next(groups, None):  # it does not fit in memory
            raise Replan({_NOT_IN_PLACE: True})
        self._join_in_place(partition, built.each_key(), built.values)

    def _join_in_place(self, partition: int, keys: Text, values: Text) -> None:
        self._partition, self._lookup = partition, self._make_lookup([(keys, values)], len(keys))
        self._mappers.map(self._unmapped.pop(partition, []), self._sources, self._probe)

    def finish(self) -> None:
        if self._place:
            for partition in [*self._unmapped]:
                self._join_in_place(partition, NOTHING, NOTHING)
            self._mappers.settle()
        super().finish()


def _pack_some(columns: list[Column], rows: Array) -> Text:
    return pack([column[rows] for column in columns], len(rows))
