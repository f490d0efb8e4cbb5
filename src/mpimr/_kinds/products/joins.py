"""Products cell by cell, in one pass or two. Their cost follows the listed cells.

On the way to a reducer a cell is labelled by its operand and its one index that is not in the key.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, DType, Pair
from mpimr._base.units import clamp
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split, numbered, traced
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.pairs import dots_wide
from mpimr._ext.parse import CELL
from mpimr._io.matrix_sink import Form, fit
from mpimr._kinds.windows.block import has_data
from mpimr._kinds.windows.buckets import (
    SECONDS_PER_RECORD,
    Buckets,
    BucketStage,
    Deliver,
    Values,
    items,
    make_keys,
    warn_if_slow,
    whole_buckets,
)
from mpimr._kinds.windows.listing import Held, Listing, make_cells, values_of
from mpimr._kinds.windows.sums import add_exactly, as_signed, from_wide, group_sums

INSTEAD = "--algorithm blocked is the fast way for dense matrices"

# From a bucket and a cell in it, to that cell's outer and inner index.
Place = Callable[[Buckets, Any, Any], tuple[int, int]]


class Operands:
    """Both matrices as cells of one type: int64, or float64 with NaN for no data."""

    def __init__(self, left: Listing, right: Listing, result: Form, context: Context) -> None:
        self.sides, self.result, self._context = (left, right), result, context
        self.dtype: DType = np.dtype(np.float64 if result.dtype.kind == "f" else np.int64)
        self.size = left.size + right.size
        self.batch = clamp(context.budget.table // RECORD_COST, 64, 1 << 17)  # records at a time
        self._unbounded, self._merged = np.zeros((2, 2), np.int64)

    def splits(self) -> Iterator[Split]:
        return numbered(listing.splits() for listing in self.sides)

    def batches(self, splits: Iterable[Split]) -> Iterator[tuple[int, Array, Array, Array]]:
        """The operand, and each cell's outer index, inner index and value."""
        for side, split in map(traced, splits):
            yield from self._read(side, [split])
        for side in (0, 1):
            yield from self._read(side, [])

    def _read(self, side: int, splits: list[Split]) -> Iterator[tuple[int, Array, Array, Array]]:
        listing = self.sides[side]
        for cells in listing.batches(splits):
            values = values_of(cells, listing.form.dtype)
            valid = has_data(values, listing.nodata)
            values = (values if self.dtype.kind == "f" else as_signed(values)).astype(self.dtype)
            if valid is not None:
                values[~valid] = np.nan
            self._unbounded[side] |= not np.isfinite(values).all()
            indices = cells["row"], cells["col"]
            yield side, indices[side], indices[1 - side], values

    def check_zeros(self) -> None:
        """Unlisted cells are left out, which is wrong if 0 times a value is not 0. Collective."""
        left, right = self.sides
        depth = max(left.shape[1], right.shape[0])
        gaps = right.count < depth * right.shape[1], left.count < left.shape[0] * depth
        if (self._context.world.allreduce(self._unbounded, "max") & gaps).any():
            raise Error(
                "one matrix holds NaN, infinity or no-data, which would turn the other's zeros "
                "into NaN; only --algorithm blocked or broadcast does that, for dense matrices"
            )

    def in_order(self, buckets: Buckets, side: str, place: Place) -> Buckets:
        """With each cell once. `side` is the field that names a cell's operand."""
        buckets, repeats = buckets.sorted()
        if not repeats.any():
            return buckets
        allowed = np.array([listing.duplicates == "sum" for listing in self.sides])
        if (refused := repeats & ~allowed[buckets.cells[side]]).any():
            cell = buckets.cells[refused.argmax()]
            outer, inner = place(buckets, buckets.owners(np.flatnonzero(refused)[0]), cell)
            raise self.sides[cell[side]].repeated(*[outer, inner][:: -1 if cell[side] else 1])
        self._merged += np.bincount(buckets.cells[side][repeats], minlength=2)
        return buckets.summed(repeats, self.dtype.kind == "f")

    def recount(self, copies: Pair = (1, 1)) -> None:
        """Counts each cell once, after `in_order` has seen so many copies of it. Collective."""
        merged = self._context.world.allreduce(self._merged, "sum") // copies
        for listing, count in zip(self.sides, merged.tolist(), strict=True):
            listing.count -= count
        self.check_zeros()


def expand(counts: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Every (i, n) with n below counts[i], at most `most` at a time."""
    ends = np.cumsum(counts)
    starts, total = ends - counts, int(ends[-1]) if len(ends) else 0
    for start in range(0, total, most):
        stop = min(start + most, total)
        first, last = ends.searchsorted([start, stop - 1], "right")
        part = slice(first, last + 1)
        taken = np.minimum(ends[part], stop) - np.maximum(starts[part], start)
        owners = np.repeat(np.arange(first, last + 1), taken)
        yield owners, np.arange(start, stop) - starts[owners]


class OnePass(BucketStage):
    """Sends each cell to every place in the result that needs it, which takes a dot product."""

    def __init__(self, operands: Operands, deliver: Deliver, dense: bool, context: Context) -> None:
        (left, right), (height, width) = operands.sides, operands.result.shape
        records = left.count * width + right.count * height
        super().__init__(height, records, deliver, dense, context)
        self._operands, self.size = operands, operands.size
        warn_if_slow(
            f"one-pass shuffles {records:,} records", records * SECONDS_PER_RECORD, INSTEAD, context
        )

    def splits(self) -> Iterator[Split]:
        return self._operands.splits()

    def map(self, splits: Iterator[Split], store: Store) -> None:
        operands = self._operands
        for side, outer, inner, values in operands.batches(splits):
            cells, copies = make_cells(inner, side, values), operands.result.shape[1 - side]
            for chosen, other in expand(np.full(len(cells), copies), operands.batch):
                place = (other, outer[chosen]) if side else (outer[chosen], other)
                self.send(make_keys(*place), items(cells[chosen]), store)
                self._context.counters["mapped_records"] += len(chosen)

    def settle(self, store: Store) -> None:
        super().settle(store)
        self._operands.check_zeros()

    def compute(self, buckets: Buckets) -> Values | None:
        def place(buckets: Buckets, bucket: Array, cell: Array) -> tuple[int, int]:
            return int((buckets.cols if cell["col"] else buckets.rows)[bucket]), int(cell["row"])

        buckets = self._operands.in_order(buckets, "col", place)
        # A left cell is matched if the next in its bucket has the same inner index.
        inner = buckets.cells["row"]
        matched = np.append(inner[:-1] == inner[1:], False)
        matched[buckets.bounds[1:] - 1] = False
        lefts, dtype = buckets.select(matched), self._operands.dtype
        rights = buckets.cells[np.flatnonzero(matched) + 1]
        sums = group_sums(lefts.bounds, values_of(lefts.cells, dtype), values_of(rights, dtype))
        return Values(lefts.rows, lefts.cols, fit(sums, self._operands.result.dtype)[None])


class Join(Stage):
    """The first of two passes: brings together the cells that have the same inner index."""

    name = "join"

    def __init__(self, operands: Operands, context: Context) -> None:
        self._operands, self._context, self.size = operands, context, operands.size
        self.partitions = partitions_for(
            sum(s.count for s in operands.sides) * RECORD_COST, context
        )
        self.joined = Held(context)  # runs of left cells, each followed by its right cells
        self.products = 0

    def splits(self) -> Iterator[Split]:
        return self._operands.splits()

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for side, outer, inner, values in self._operands.batches(splits):
            store.add(items(make_keys(0, inner)), items(make_cells(side, outer, values)))
            self._context.counters["mapped_records"] += len(values)

    def settle(self, store: Store) -> None:
        self._operands.check_zeros()

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        def place(buckets: Buckets, bucket: Array, cell: Array) -> tuple[int, int]:
            return int(cell["col"]), int(buckets.cols[bucket])

        for buckets in whole_buckets(groups, self._context):
            buckets = self._operands.in_order(buckets, "row", place)
            rights = np.add.reduceat(buckets.cells["row"], buckets.bounds[:-1], dtype=np.int64)
            products = rights * (np.diff(buckets.bounds) - rights)
            if products.any():
                self.joined.add(buckets.cells[buckets.spread(products > 0)])
                self.products += int(products.sum())


# A sum of products on its way: a float64 in `low`, or an integer of 128 bits.
_TERM = np.dtype([("high", np.int64), ("low", np.int64)])


class Sums(BucketStage):
    """The second pass: emits the joined cells' products, and sums them by place in the result."""

    def __init__(
        self, operands: Operands, join: Join, deliver: Deliver, dense: bool, context: Context
    ) -> None:
        products = context.world.merge(join.products, sum)
        super().__init__(operands.result.shape[0], products, deliver, dense, context)
        self._operands, self._joined = operands, join.joined
        self.size = join.joined.total() * CELL.itemsize
        warn_if_slow(
            f"two-pass makes {products:,} products", products * SECONDS_PER_RECORD, INSTEAD, context
        )

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for cells in self._joined.take():
            edges = np.append(np.flatnonzero(np.diff(cells["row"], prepend=1)), len(cells))
            lefts, rights, ends = edges[:-1:2], edges[1::2], edges[2::2]
            widths = ends - rights
            for run, number in expand((rights - lefts) * widths, self._operands.batch):
                down, across = np.divmod(number, widths[run])
                self._emit(cells[lefts[run] + down], cells[rights[run] + across], store)

    def _emit(self, left: Array, right: Array, store: Store) -> None:
        keys, terms = make_keys(left["col"], right["col"]), np.zeros(len(left), _TERM)
        self._context.counters["mapped_records"] += len(keys)
        if self._operands.dtype.kind == "f":
            with np.errstate(all="ignore"):
                products = left["value"].view(np.float64) * right["value"].view(np.float64)
            terms["low"] = products.view(np.int64)
        else:
            low, high = np.empty((2, len(keys)), np.int64)
            dots_wide(np.arange(len(keys) + 1), left["value"], right["value"], low, high)
            terms["low"], terms["high"] = low, high
        if not self._context.engine.no_combine:
            buckets = Buckets.of(Groups.of(items(keys), items(terms)))
            keys, terms = make_keys(buckets.rows, buckets.cols), self._add(buckets)
        self.send(keys, items(terms), store)

    def _add(self, buckets: Buckets) -> Array:
        terms, sums = buckets.cells.view(_TERM), np.zeros(len(buckets), _TERM)
        if self._operands.dtype.kind == "f":
            sums["low"] = group_sums(buckets.bounds, terms["low"].view(np.float64)).view(np.int64)
            return sums
        # The low words are added as signed; each that was negative owes the high word 1.
        low, carry = np.empty((2, len(buckets)), np.int64)
        dots_wide(buckets.bounds, terms["low"], np.ones(len(terms), np.int64), low, carry)
        high = group_sums(buckets.bounds, terms["high"] + (terms["low"] < 0))
        sums["low"], sums["high"] = low, add_exactly(high, carry)
        return sums

    def compute(self, buckets: Buckets) -> Values | None:
        sums = self._add(buckets)
        if self._operands.dtype.kind == "f":
            values = sums["low"].view(np.float64)
        else:
            values = from_wide(sums["low"], sums["high"], True, True)
        return Values(buckets.rows, buckets.cols, fit(values, self._operands.result.dtype)[None])
