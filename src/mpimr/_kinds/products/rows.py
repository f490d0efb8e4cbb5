"""A sparse matrix times an array. Only the cells are shuffled, by bands of their rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mpimr._arrays.source import ArraySource, CellSource, guess_cells, values_of
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Replan
from mpimr._base.types import Array
from mpimr._base.units import MIB, clamp
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.pairs import add_rows
from mpimr._ext.parse import CELL
from mpimr._ext.text import Text
from mpimr._kinds.products.product import Product
from mpimr._kinds.windows.buckets import items
from mpimr._kinds.windows.listing import Census

UNSUITED = "the product cannot go by rows"  # a correction


class RowStage(Stage):
    """A reducer adds up the array's rows that a band's cells pick, column by column."""

    resumes = ("map", "reduce")

    def __init__(
        self, product: Product, left: CellSource, right: ArraySource, context: Context
    ) -> None:
        super().__init__("rows", [left], product.target, context)
        self._product, self._left, self._right = product, left, right

    def start(self) -> None:
        budget, (depth, width) = self.context.budget, self._right.shape[-2:]
        # An array that does not fit is read again for each band, so the bands are then large.
        self._slab = max(budget.total // 2 // (8 * width), 1)
        room = budget.total // 8 if depth > self._slab else min(budget.total // 8, 4 * MIB)
        rows, reducers = self._left.estimate[0], len(self.context.reducers)
        row_size = 8 * width + 8 * CELL.itemsize * guess_cells(self._left) / rows
        height = clamp(int(room / row_size), 1, ceil_div(rows, reducers))
        self._height = self.remember("band", lambda: height)
        self.partitions = min(ceil_div(rows, self._height), 1 << 14)
        self._census = Census(self)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for cells in self._census.cells(self._left, splits):
            bands = cells["row"] // self._height
            order = bands.astype(np.min_scalar_type(bands.max())).argsort(kind="stable")
            starts = np.flatnonzero(np.append(True, np.diff(bands[order])))
            sizes = CELL.itemsize * np.diff(starts, append=len(cells))
            self._send(
                bands[order[starts]], Text.packed(cells.take(order).view(np.uint8), sizes), store
            )

    def _send(self, bands: Array, cells: Text, store: Store) -> None:
        store.add(items(bands.astype(">u8")), cells, (bands % self.partitions).astype(np.int32))

    def settle(self, store: Store) -> None:
        world, left = self.context.world, self._left
        bottom, right, top, first, count = self._census.findings()
        left.set_extent((-top, -first), (bottom, right), self._product.missing)
        left.count = count
        self.context.counters["cells"] += left.count * (world.rank == 0)
        self._rows = self._product.open().shape[0]
        # A band with no cells has its zeros written too.
        bands = np.arange(world.rank, ceil_div(self._rows, self._height), world.size)
        self._send(bands, Text.packed(b"", np.zeros(len(bands), np.int64)), store)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for some in groups:
            if not some.whole:  # a few rows have most of the cells
                raise Replan({UNSUITED: True})
            for key, values in some:
                self._multiply(int.from_bytes(key) * self._height, values.joined().view(CELL))

    def _multiply(self, top: int, cells: Array) -> None:
        (depth, width), (cells, values) = self._right.shape[-2:], self._distinct(cells)
        out = np.zeros((min(self._height, self._rows - top), width))
        for start in range(0, depth, self._slab):
            rows = (
                self._whole
                if depth <= self._slab
                else self._read(range(depth)[start:][: self._slab])
            )
            add_rows(cells, values, rows, start, out, top)
            self.context.poll()
        self._product.target.write(top, 0, out[None])

    def _distinct(self, cells: Array) -> tuple[Array, Array]:
        """The cells row by row, each once, and their values as floats."""
        places = cells["row"].astype(np.int64) << 32 | cells["col"]
        order = places.argsort()
        repeats = np.diff(places[order]) == 0
        if not repeats.any():
            return (cells := cells.take(order)), values_of(cells, self._left.dtype).astype(float)
        if self._left.duplicates != "sum":
            raise self._left.listed_twice(*cells[order[repeats.argmax()]].tolist()[:2])
        # The values of one cell are added in ascending order, whichever came first.
        values = values_of(cells, self._left.dtype).astype(float)
        order, firsts = np.lexsort((values, places)), np.flatnonzero(np.append(True, ~repeats))
        self.context.tallies[self.state("merged")] += len(cells) - len(firsts)
        return cells[order[firsts]], np.add.reduceat(values[order], firsts)

    @cached_property
    def _whole(self) -> Array:
        return self._read(range(self._right.shape[-2]))

    def _read(self, rows: range) -> Array:
        with self.context.trace.phase("read"):
            values = self._right.read(rows, range(self._right.shape[-1]))[0].astype(
                float, copy=False
            )
        if not np.isfinite([values.min(), values.max()]).all():  # which would spoil the zeros too
            raise Replan({UNSUITED: True})
        return np.ascontiguousarray(values)

    def finish(self) -> None:
        self._left.count -= self.context.total(self.context.tallies[self.state("merged")])
        self._product.target.complete()
