"""A table that one job of a chain leaves in the ranks' memory, for later jobs to read.

Unlike a `Dataset`, it holds columns, and any number of jobs may read it. It reads just as the HDF5
file that it stands for, and becomes that file if something needs one.
"""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, concatenate, raw_of
from mpimr._base.units import MIB
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._engine.spool import Spool
from mpimr._engine.trace import Trace
from mpimr._formats.format import TableSink
from mpimr._formats.hdf5.files import brief
from mpimr._formats.hdf5.table_sink import Hdf5TableSink
from mpimr._output.file import Order, Output
from mpimr._output.held import HeldBatch, holder
from mpimr._output.written import Written
from mpimr._tables.table import Table

IMBALANCE = 1.25  # a rank may hold this many times its share of the rows, and still map them all
SMALL = MIB  # a table of less is cheap to move, so its rows go to whichever rank is free

Rows = tuple[int, list[Column]]  # the number of the first row, and the columns
_tables: "WeakValueDictionary[str, KeptTable]" = WeakValueDictionary()  # by path


class KeptTable:
    """One rank's rows, and where all the others are. Making one is collective.

    Rows are numbered as in the file. A *block* is those that one rank added with one order.
    """

    partitioning: Any = None
    provenance: dict[str, Any]  # on rank 0

    def __init__(
        self,
        path: str,
        fields: dict[str, Field],
        held: list[tuple[Order, HeldBatch]],
        context: Context,
    ) -> None:
        self.path, self.fields, self.world = path, fields, context.world
        self._engine = replace(context.engine, memory_per_rank=context.budget.total)
        held.sort(key=itemgetter(0))
        self._batches = batches = [batch for _, batch in held]
        self.in_memory = sum(b.size for it in batches for b in it.blobs if b.memory is not None)
        counts: Counter[Order] = Counter()
        for order, batch in held:
            counts[order] += batch.rows
        mine = counts, sum(batch.size for batch in batches)
        self.bounds, self.holders, self.size = self.world.merge(mine, _index)
        own = np.flatnonzero(self.holders == self.world.rank)
        self.blocks = [range(*self.bounds[number : number + 2]) for number in own]
        self.orders = {rows.start: order for rows, order in zip(self.blocks, counts, strict=True)}
        self._starts, ends = [], {order: start for start, order in self.orders.items()}
        for order, batch in held:
            self._starts.append(ends[order])
            ends[order] += batch.rows
        _tables[path] = self

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    def free(self) -> None:
        del _tables[self.path]
        self._batches.clear()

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
        _find(self.path)  # once it is freed, no rank would answer
        first, last = self.bounds.searchsorted([rows.start, rows.stop - 1], "right") - 1
        call = partial(_select, self.path, rows, names)
        return [self.world.ask(call, rank) for rank in {*self.holders[first : last + 1].tolist()}]

    def select(self, rows: range, names: Sequence[str]) -> Iterator[Rows]:
        """Those of the rows that this rank holds, not copied."""
        wanted = [([*self.fields].index(name), self.fields[name]) for name in names]
        first = max(bisect_right(self._starts, rows.start) - 1, 0)
        for number in range(first, bisect_left(self._starts, rows.stop)):
            start, batch = self._starts[number], self._batches[number]
            if (skipped := max(rows.start - start, 0)) < batch.rows:
                part = slice(skipped, rows.stop - start)
                yield start + skipped, [batch.column(*column)[part] for column in wanted]

    def save(self) -> None:
        """Writes the file, each rank its own rows. Collective."""
        self._write(self.world, self.select(range(self.rows), [*self.fields]))

    def save_alone(self) -> None:
        """Writes the file from this rank, which fetches the others' rows."""
        self.provenance = self.world.ask(partial(_provenance, self.path))()
        self._write(World(), self.read(range(self.rows), [*self.fields], MIB))

    def _write(self, world: World, batches: Iterable[Rows]) -> None:
        engine = replace(self._engine, map_ranks=None, reduce_ranks=None)
        context = Context(world, engine, Trace(world), {})
        context.budget.free = context.budget.run  # kept tables, or a running job, have the rest
        with context.cleanup:
            output = Output(self.path, context)
            output.is_durable, output.is_private = False, True
            sink = Hdf5TableSink(output, context, None)
            for start, columns in batches:
                sink.add((start,), [*self.fields], columns)
            sink.complete([*self.fields], [*self.fields.values()])
            world.once(lambda: output.publish(self.provenance))


def _index(ranks: list[tuple[Counter[Order], int]]) -> tuple[Array, Array, int]:
    """The blocks' bounds and ranks, and the table's size."""
    counts, sizes = zip(*ranks, strict=True)
    blocks = sorted((order, rank) for rank, orders in enumerate(counts) for order in orders)
    bounds = np.cumsum([0, *(counts[rank][order] for order, rank in blocks)])
    return bounds, np.array([rank for _, rank in blocks], np.int64), sum(sizes)


def _find(path: str) -> KeptTable:
    if (table := _tables.get(path)) is None:
        raise Error(f"{path} was a temporary result of a job that has ended")
    return table


def _select(path: str, rows: range, names: Sequence[str]) -> list[Rows]:
    return [*_find(path).select(rows, names)]


def _provenance(path: str) -> dict[str, Any]:
    return _find(path).provenance


class KeptOutput(Output):
    """The output of a job whose result is kept. Nothing is written."""

    def __init__(self, path: str, keep: Callable[[KeptTable], None]) -> None:
        self.path, self.keep = path, keep
        self.written, self.own_sink = Written(), partial(KeptSink, self)

    def publish(self, provenance: dict[str, Any]) -> int:
        # As plain values, since an option may be an earlier result, which must not be kept alive.
        table = _find(self.path)
        table.provenance = json.loads(json.dumps(provenance, default=brief))
        return table.size


class KeptSink(TableSink):
    def __init__(self, output: KeptOutput, context: Context) -> None:
        self._output, self._context, self._spool = output, context, Spool(context)
        self._held: list[tuple[Order, HeldBatch]] = []
        self._hold = holder(self._held.append, context)

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        count, size = len(columns[0]), sum(map(_size, columns))
        pieces = min(size // (12 * self._context.budget.chunk) + 1, count)
        for start, stop in pairwise(count * n // max(pieces, 1) for n in range(pieces + 1)):
            batch = HeldBatch.of([column[start:stop] for column in columns], self._spool)
            self._hold(order, batch)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        output, columns = self._output, dict(zip(names, fields, strict=True))
        table = KeptTable(output.path, columns, self._held, self._context)
        table.partitioning = output.partitioning
        self._held.clear()
        output.keep(table)


def _size(column: Column) -> int:
    if isinstance(column, np.ndarray):
        return column.nbytes
    return 8 * len(column) + int(raw_of(column).sizes().sum())


class KeptSource(Table):
    """Each rank maps its own blocks, if that shares the work well. If not, rows are dealt out."""

    format = "a table that the ranks hold"

    def __init__(self, path: str, context: Context) -> None:
        table, mappers = _find(path), len(context.mappers)
        self.path, self.names = table.path, [*table.fields]
        self.rows, self.size = table.rows, table.size
        self._row_size = max(self.size // max(self.rows, 1), 8)
        shares = np.bincount(table.holders, np.diff(table.bounds), mappers)
        is_even = len(shares) == mappers and shares.max() <= IMBALANCE * shares.mean()
        self._is_local = is_even and (self.size >= SMALL or table.partitioning is not None)
        self.partitioning = table.partitioning if self._is_local else None

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([0 if self._is_local else self.rows], context, self._row_size)

    def local_splits(self) -> Iterable[Split]:
        blocks = _find(self.path).blocks if self._is_local else []
        return [Split(0, rows.start, rows.stop, len(rows) * self._row_size) for rows in blocks]

    def order_of(self, split: Split) -> Order | None:
        return _find(self.path).orders[split.start] if self._is_local else None

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        size = min(12 * context.budget.chunk, context.engine.split_size or 1 << 62)
        parts = _find(self.path).read(range(split.start, split.stop), self.names, size)
        while True:
            with context.trace.phase("read"):
                start, columns = next(parts, (0, []))
            if not columns:
                return
            yield Batch(columns, self.path, partial(self.describe, start))
            context.trace.advance(len(columns[0]) * self._row_size)
            context.poll()

    def read_all(self, context: Context) -> Iterator[Batch]:
        return self.batches(Split(0, 0, self.rows, self.size), context)
