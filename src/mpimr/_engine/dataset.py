"""A dataset: what one stage leaves for the next, or one job of a chain for later ones."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mpimr._base.types import Column, Field, Order, raw_of
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.held import HeldBatch
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._engine.spool import SlabSpool

RECORDS = Field("bytes"), Field("bytes")  # the columns of packed keys and values


class Dataset(Source):
    """Batches of columns that stay on the rank that made them. They spill, and can be saved.

    The stage that writes it opens and closes it. A stage that reads it frees it.
    """

    is_pending = True
    _is_consumed = False

    def __init__(self, name: str, fields: Sequence[Field] = RECORDS) -> None:
        self.path, self.fields = name, fields  # it has no file, so messages show its name
        self.held: list[tuple[Order, HeldBatch]] = []

    def open(self, state: str, context: Context) -> "Dataset":
        self._context, self._spool = context, SlabSpool(context)
        self._put = context.journal.state(state, self.keep)
        return self

    def add(self, columns: Sequence[Column], order: Order = ()) -> None:
        """Takes a copy of some rows, in batches that are small enough to be read back whole."""
        count, size = len(columns[0]), sum(map(_size, columns))
        pieces = min(size // (12 * self._context.budget.chunk) + 1, count)
        for start, stop in pairwise(count * n // max(pieces, 1) for n in range(pieces + 1)):
            some = [column[start:stop] for column in columns] if pieces > 1 else columns
            batch = HeldBatch.of(some, self._spool)
            self._put((order, batch.rows, batch.traits), batch.blobs)

    def keep(self, label: Sequence[Any], blobs: Sequence[Blob]) -> None:
        """Takes a batch as the journal has it."""
        order, rows, traits = label
        self.held.append((tuple(order), HeldBatch(rows, traits, blobs)))

    def close(self) -> None:
        """Collective."""
        self._own_size = sum(batch.size for _, batch in self.held)
        mine = np.array([self._own_size, sum(batch.rows for _, batch in self.held)], np.int64)
        self.size, self.count = self._context.world.allreduce(mine, "sum").tolist()

    def splits(self, context: Context) -> Iterator[Split]:
        return iter(())

    def local_splits(self) -> Iterable[Split]:
        return [Split(input=0, start=0, stop=1, size=self._own_size)]

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        return (Batch(columns, self.path, "record {}".format) for columns in self.consume())

    def consume(self) -> Iterator[list[Any]]:
        """The columns of this rank's batches. Each is freed once it has been read."""
        if self._is_consumed:
            raise RuntimeError(f"two stages read {self.path}, which the first one frees")
        self._is_consumed = True
        self.held.reverse()
        while self.held:
            self._context.poll()
            _, batch = self.held.pop()
            yield batch.columns(self.fields)
            self._context.trace.advance(batch.size)


def _size(column: Column) -> int:
    if isinstance(column, np.ndarray):
        return column.nbytes
    return 8 * len(column) + int(raw_of(column).sizes().sum())
