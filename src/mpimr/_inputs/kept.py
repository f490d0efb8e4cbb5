"""A table that one job of a chain leaves in a dataset, for any number of later jobs to read."""

import os
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, Order, concatenate
from mpimr._base.units import MIB
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.partitioning import Partitioning
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._inputs.files import Input
from mpimr._tables.table import Table

IMBALANCE = 1.25  # a rank may hold this many times its share of the rows, and still map them all
SMALL = MIB  # a table of less is cheap to move, so its rows go to whichever rank is free

T = TypeVar("T")
Rows = tuple[int, list[Column]]  # the number of the first row, and the columns
_tables: "WeakValueDictionary[str, KeptTable]" = WeakValueDictionary()  # by token


class KeptTable(Input):
    """This rank's rows, and where all the others are. Making one is collective.

    Rows are numbered in the order of the result. A *block* is those that one rank added with one
    order. Sent to another rank, the table becomes that rank's own, which has the same `token`.
    """

    provenance = ""  # how it was made, as JSON. Only rank 0 has it

    def __init__(
        self,
        dataset: Dataset,
        fields: dict[str, Field],
        partitioning: Partitioning | None,
        world: World,
        token: str | None = None,
    ) -> None:
        """A table that a checkpoint restores has the `token` that it had. Others get a new one."""
        token = token or world.once(lambda: os.urandom(8).hex())
        self.name, self.fields, self.partitioning = dataset.path, fields, partitioning
        self.token, self.world, self._process = token, world, os.getpid()
        self.held = held = sorted(dataset.held, key=itemgetter(0))
        dataset.held.clear()
        self.in_memory = sum(b.size for _, it in held for b in it.blobs if b.memory is not None)
        self.is_claimed = False  # on rank 0: whether some rank is writing it to a file
        _tables[token] = self
        counts: Counter[Order] = Counter()
        for order, batch in held:
            counts[order] += batch.rows
        mine = counts, sum(batch.size for _, batch in held)
        self.bounds, self.holders, self.size = world.merge(mine, _index)
        own = np.flatnonzero(self.holders == world.rank)
        self.blocks = [range(*self.bounds[number : number + 2]) for number in own]
        self._starts = []
        ends = dict(zip(counts, (rows.start for rows in self.blocks), strict=True))
        for order, batch in held:
            self._starts.append(ends[order])
            ends[order] += batch.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.token, self.name)

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    def order_at(self, row: int) -> Order:
        """The order of a row that this rank holds."""
        return self.held[bisect_right(self._starts, row) - 1][0]

    def free(self) -> None:
        del _tables[self.token]
        self.held.clear()

    def ask(self, call: Callable[[], T], rank: int = 0) -> Callable[[], T]:
        """As `World.ask`, for as long as the ranks hold the table."""
        _find(self.token, self.name)
        if os.getpid() != self._process and self.world.size > 1:
            raise Error(
                f"a forked process cannot read {self.name}, which the ranks hold; ask for the "
                "result's `path` before forking"
            )
        return self.world.ask(call, rank)

    def read(self, rows: range, names: Sequence[str], size: int) -> Iterator[Rows]:
        """Copies of these rows, about `size` bytes at a time, from whichever ranks hold them."""
        step = max(size * self.rows // max(self.size, 1), 1)
        requests = (self._request(part, names) for part in self._cut(rows, step))
        ahead = next(requests, None)
        while ahead:
            request, ahead = ahead, next(requests, None)
            parts = sorted((part for reply in request for part in reply()), key=itemgetter(0))
            columns = zip(*(columns for _, columns in parts), strict=True)
            yield parts[0][0], [*map(concatenate, columns)]

    def _cut(self, rows: range, step: int) -> Iterator[range]:
        """Cuts between this rank's batches where it can, so that a spilled one is read once."""
        start = rows.start
        while start + step < rows.stop:
            before = bisect_right(self._starts, start + step)
            edge = self._starts[before - 1] if before else 0
            yield range(start, start := edge if edge > start else start + step)
        if rows:
            yield range(start, rows.stop)

    def _request(self, rows: range, names: Sequence[str]) -> list[Callable[[], list[Rows]]]:
        first, last = self.bounds.searchsorted([rows.start, rows.stop - 1], "right") - 1
        call = partial(_select, self, rows, names)
        return [self.ask(call, rank) for rank in {*self.holders[first : last + 1].tolist()}]

    def select(self, rows: range, names: Sequence[str]) -> Iterator[Rows]:
        """Those of the rows that this rank holds, not copied."""
        wanted = [([*self.fields].index(name), self.fields[name]) for name in names]
        first = max(bisect_right(self._starts, rows.start) - 1, 0)
        for number in range(first, bisect_left(self._starts, rows.stop)):
            start, batch = self._starts[number], self.held[number][1]
            if (skipped := max(rows.start - start, 0)) < batch.rows:
                part = slice(skipped, rows.stop - start)
                yield start + skipped, [batch.column(*column)[part] for column in wanted]


def _index(ranks: list[tuple[Counter[Order], int]]) -> tuple[Array, Array, int]:
    """The blocks' bounds and ranks, and the table's size."""
    counts, sizes = zip(*ranks, strict=True)
    blocks = sorted((order, rank) for rank, orders in enumerate(counts) for order in orders)
    bounds = np.cumsum([0, *(counts[rank][order] for order, rank in blocks)])
    return bounds, np.array([rank for _, rank in blocks], np.int64), sum(sizes)


def _find(token: str, name: str) -> KeptTable:
    if (table := _tables.get(token)) is None:
        raise Error(f"{name} was temporary, and its job has ended")
    return table


def _select(table: KeptTable, rows: range, names: Sequence[str]) -> list[Rows]:
    return [*table.select(rows, names)]


class KeptSource(Table):
    """Each rank maps its own blocks, if that shares the work well. If not, rows are dealt out."""

    format = "a table that the ranks hold"
    _is_local = False

    def __init__(self, table: KeptTable) -> None:
        self._table, self.path, self.names = table, table.name, [*table.fields]
        self.rows, self.size = table.rows, table.size
        self._row_size = max(self.size // max(self.rows, 1), 8)

    def plan_splits(self, tables: int, context: Context) -> None:
        table, mappers = self._table, len(context.mappers)
        shares = np.bincount(table.holders, np.diff(table.bounds), mappers)
        is_even = len(shares) == mappers and shares.max() <= IMBALANCE * shares.mean()
        self._is_local = is_even and (self.size >= SMALL or table.partitioning is not None)
        self.partitioning = table.partitioning if self._is_local else None

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([0 if self._is_local else self.rows], context, self._row_size)

    def local_splits(self) -> Iterable[Split]:
        blocks = self._table.blocks if self._is_local else []
        return [Split(0, rows.start, rows.stop, len(rows) * self._row_size) for rows in blocks]

    def order_of(self, split: Split) -> Order | None:
        return self._table.order_at(split.start) if self._is_local else None

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        size = min(12 * context.budget.chunk, context.engine.split_size or 1 << 62)
        parts = self._table.read(range(split.start, split.stop), self.names, size)
        while True:
            with context.trace.phase("read"):
                start, columns = next(parts, (0, []))
            if not columns:
                return
            yield self.batch(start, columns)
            context.trace.advance(len(columns[0]) * self._row_size)
            context.poll()

    def read_all(self, context: Context) -> Iterator[Batch]:
        return self.batches(Split(0, 0, self.rows, self.size), context)
