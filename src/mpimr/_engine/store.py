"""The store: immutable runs of records, each grouped by partition."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import MIB
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.journal import Put
from mpimr._engine.runs import Run, merge, merge_behind
from mpimr._engine.scratch import DirectBlob
from mpimr._engine.spool import CACHED, Spool
from mpimr._ext.records import RunBuilder, hash_partitions, scan
from mpimr._ext.text import Text

RECORD_COST = 128  # bytes that a reducer needs to index and sort one record
MIN_RUNS_TO_MERGE = 16  # merging fewer runs than this would copy every record too often


class Store:
    def __init__(self, context: Context, partitions: int, state: str | None = None) -> None:
        """With the name of a `state`, its runs are part of any checkpoint."""
        self.partitions = partitions
        self.runs: list[Run] = []
        self.sizes = np.zeros(partitions, np.int64)
        self.counts = np.zeros(partitions, np.int64)
        self._context, self._spool = context, Spool(context)
        self._builder: RunBuilder | None = None
        self._spilling: DirectBlob | None = None  # the last merge of runs to disk
        self._made = self._index_size = 0
        self._capacity = min(context.budget.run, 4 * MIB)
        self._put: Put = context.journal.state(state, self._keep) if state else self._keep

    def add(self, keys: Text, values: Text, partitions: Array | None = None) -> None:
        """Copies records in. By default each goes to the partition that its key hashes to."""
        if partitions is None:
            partitions = hash_partitions(keys, self.partitions)
        done = 0
        while done < len(keys):
            self._builder = self._builder or RunBuilder(self._capacity)
            done = self._builder.add(keys, values, partitions, done)
            if done < len(keys):
                self._cut_run(self._builder)

    def add_one(self, key: bytes, value: bytes | Array, partition: int) -> None:
        """Adds one record. An array stands for its bytes, row by row."""
        if isinstance(value, np.ndarray):
            value = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        self.add(Text.of([key]), Text(value, [[0, len(value)]]), np.array([partition], np.int32))

    def seal(self) -> None:
        """Makes a run of the records that are not yet in one."""
        if self._builder and self._builder.count:
            self._cut_run(self._builder)
        self._builder = None

    def _cut_run(self, builder: RunBuilder) -> None:
        self._make_room(builder.size)
        blob = self._spool.reserve(builder.size)
        out = blob.read(0, blob.size) if blob else np.empty(builder.size, np.uint8)
        sizes, counts = builder.drain(self.partitions, out)
        blob = blob or self._spool.keep(out)
        present = np.flatnonzero(sizes)
        index = np.stack([present, sizes[present], counts[present]])
        self._put(None, [blob, Blob(index.reshape(-1).view(np.uint8))])
        # Runs start small to stay in cache, and grow so that their index stays small.
        self._made += 1
        if self._made % 64 == 0 and 2 * self._capacity <= self._context.budget.run:
            self._capacity, self._builder = 2 * self._capacity, None

    def _make_room(self, size: int) -> None:
        """Spills the runs in memory as one, whose partitions can then be read in long pieces.

        It starts once the memory is full. From then on, half is filled while half is written.
        """
        budget = self._context.budget
        if size > budget.free and self._spilling:
            self._spilling.wait()
        if size <= budget.free and not (self._spilling and self._spilling.is_written):
            return
        held = [*takewhile(lambda run: run.blob.memory is not None, reversed(self.runs))][::-1]
        if (total := sum(run.blob.size for run in held)) <= max(budget.free, CACHED):
            return
        first, self._made = len(self.runs) - len(held), 0
        count = len(held) if budget.free > total // 2 else max(len(held) // 2, 1)
        merged = merge_behind(held[:count], self.partitions, self._spool, self._context)
        self.runs[first : first + count] = [merged]
        self._index_size = sum(run.index_size for run in self.runs)
        assert isinstance(merged.blob, DirectBlob)
        self._spilling = merged.blob
        held.clear()
        if size > budget.free:
            self._spilling.wait()

    def _keep(self, label: None, blobs: Sequence[Blob]) -> None:
        blob, index = blobs
        present, sizes, counts = index.read(0, index.size).view(np.int64).reshape(3, -1)
        self.runs.append(Run(blob, present.astype(np.int32), np.append(0, sizes.cumsum())))
        self.sizes[present] += sizes
        self.counts[present] += counts
        self._index_size += self.runs[-1].index_size
        if self._index_size > self._context.budget.index and len(self.runs) >= MIN_RUNS_TO_MERGE:
            self._merge_newest()

    def _merge_newest(self) -> None:
        """Merges the runs that have been merged least, so that a record is seldom copied twice."""
        first = next(i for i, run in enumerate(self.runs) if run.merges <= self.runs[-2].merges)
        self.runs[first:] = [merge(self.runs[first:], self.partitions, self._context)]
        self._index_size = sum(run.index_size for run in self.runs)
        self._spool = Spool(self._context)  # the old scratch file is freed with its last run

    def records(self) -> Iterator[tuple[Text, Text]]:
        """Every key and value, in batches."""
        self.seal()
        for run in self.runs:
            yield from read_records(run.blob, 0, run.blob.size, self._context)

    def segments(self, partition: int) -> Iterator[tuple[Blob, int, int]]:
        """Where a partition's records are."""
        for run in self.runs:
            (start,), (size,) = run.extents(np.array([partition]))
            if size:
                yield run.blob, int(start), int(start + size)


def read_records(
    blob: Blob, start: int, stop: int, context: Context
) -> Iterator[tuple[Text, Text]]:
    """The keys and values in part of a blob, in batches of bounded size."""
    size = chunk = 4 * context.budget.chunk
    while start < stop:
        context.poll()
        data = blob.read(start, min(start + size, stop))
        keys, values, used = scan(data, np.array([0]), np.array([len(data)]), chunk // 32)
        if used:
            yield keys, values
        elif start + size >= stop:
            raise ValueError("a run of records is damaged")
        start, size = start + used, chunk if used else 2 * size
