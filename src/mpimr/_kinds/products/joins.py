"""Products cell by cell, in one pass or two. Their cost follows the listed cells.

A shuffled cell carries the number of its operand, and whichever of its indices is not in the key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mpimr._arrays.form import fit
from mpimr._arrays.source import MatrixSource, has_data, make_cells, values_of
from mpimr._base.errors import Error
from mpimr._base.types import Array, DType, Pair
from mpimr._base.units import clamp
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups, enumerate_each
from mpimr._engine.source import Source
from mpimr._engine.splits import Split, untag
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.pairs import dots_wide
from mpimr._kinds.products.product import Product
from mpimr._kinds.windows.buckets import (
    SECONDS_PER_RECORD,
    Buckets,
    BucketStage,
    Values,
    items,
    make_keys,
    warn_if_slow,
    whole_buckets,
)
from mpimr._kinds.windows.listing import CellDataset
from mpimr._kinds.windows.sums import add_exactly, as_signed, from_wide, group_sums

ADVICE = "--algorithm blocked is the fast way for dense matrices"

# Takes a bucket and a cell in it, and returns that cell's outer and inner index.
Place = Callable[[Buckets, Any, Any], tuple[int, int]]


class Operands:
    """Both matrices as cells of one type: int64, or float64 with NaN for no data."""

    def __init__(self, product: Product, sides: Sequence[MatrixSource], context: Context) -> None:
        self.product, self.sides, self._context = product, sides, context
        self.batch = clamp(context.budget.table // RECORD_COST, 64, 1 << 17)  # records at a time

    def open(self) -> None:
        """Collective."""
        self._check_unlisted()
        self.result = self.product.open()
        self.dtype: DType = np.dtype(np.float64 if self.result.dtype.kind == "f" else np.int64)

    def batches(self, splits: Iterable[Split]) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yields the operand's number, and its cells' outer indices, inner indices and values."""
        for side, split in map(untag, splits):
            yield from self._read(side, split)

    def _read(self, side: int, split: Split) -> Iterator[tuple[int, Array, Array, Array]]:
        source = self.sides[side]
        for cells in source.cells(split, self._context):
            values = values_of(cells, source.dtype)
            valid = has_data(values, source.nodata)
            values = (values if self.dtype.kind == "f" else as_signed(values)).astype(self.dtype)
            if valid is not None:
                values[~valid] = np.nan
            self._context.tallies[f"nonfinite {side}"] += not np.isfinite(values).all()
            indices = cells["row"], cells["col"]
            yield side, indices[side], indices[1 - side], values

    def check_zeros(self) -> None:
        """Refuses NaN or infinity if the other operand omits zeros: 0 * NaN is NaN. Collective."""
        left, right = self.sides
        (height, width), depth = self.result.shape, max(left.form.shape[-1], right.form.shape[-2])
        gaps = right.count < depth * width, left.count < height * depth
        if self._totals("nonfinite")[[*gaps]].any():
            raise Error(
                "one matrix holds NaN, infinity or no-data, which would turn the other's zeros "
                "into NaN; only --algorithm blocked or broadcast does that, for dense matrices"
            )

    def deduplicate(self, buckets: Buckets, side: str, place: Place) -> Buckets:
        """Sorts, and sums or refuses duplicates. The field `side` holds a cell's operand."""
        buckets, repeats = buckets.sorted()
        if not repeats.any():
            return buckets
        allowed = np.array([source.duplicates == "sum" for source in self.sides])
        if (refused := repeats & ~allowed[buckets.cells[side]]).any():
            cell = buckets.cells[refused.argmax()]
            outer, inner = place(buckets, buckets.owners(np.flatnonzero(refused)[0]), cell)
            raise self.sides[cell[side]].listed_twice(*[outer, inner][:: -1 if cell[side] else 1])
        for number, count in enumerate(np.bincount(buckets.cells[side][repeats]).tolist()):
            self._context.tallies[f"merged {number}"] += count
        return buckets.summed(repeats, self.dtype.kind == "f")

    def recount(self, copies: Pair = (1, 1)) -> None:
        """Subtracts duplicates from the counts. Each was shuffled `copies` times. Collective."""
        merged = self._totals("merged") // copies
        for source, count in zip(self.sides, merged.tolist(), strict=True):
            source.count -= count
        self.check_zeros()
        self._check_unlisted()  # duplicates may have hidden some

    def _totals(self, tally: str) -> Array:
        """For each operand. Collective."""
        mine = [self._context.tallies[f"{tally} {side}"] for side in range(2)]
        return self._context.world.allreduce(np.array(mine, np.int64), "sum")

    def _check_unlisted(self) -> None:
        unlisted, missing = sum(side.unlisted for side in self.sides), self.product.missing
        if unlisted and missing != "zero":
            raise Error(
                f"{unlisted:,} cells are not listed, and --missing is {missing}; "
                "cell by cell, they can only be 0"
            )


class _ProductBands(BucketStage):
    """The last stage of either algorithm. Cells of the result that get no record are 0."""

    def __init__(
        self, name: str, inputs: Sequence[Source], operands: Operands, context: Context
    ) -> None:
        super().__init__(name, inputs, operands.product.target, context)
        self._operands, self._target = operands, operands.product.target

    def _prepare(self, records: int, work: str) -> None:
        self.cut_bands(self._operands.result.shape[0], records, not self._target.sparse)
        warn_if_slow(work, records * SECONDS_PER_RECORD, ADVICE, self.context)

    def write(self, rows: range, parts: Iterator[Values]) -> None:
        self._target.write_band(lambda rows, cols: 0, rows, parts)

    def finish(self) -> None:
        self._target.complete()


class OnePass(_ProductBands):
    """Sends each cell to every result position that needs it. Reducers take dot products."""

    def __init__(self, operands: Operands, context: Context) -> None:
        super().__init__("one-pass", operands.sides, operands, context)

    def start(self) -> None:
        self._operands.open()
        (left, right), (height, width) = self._operands.sides, self._operands.result.shape
        records = left.count * width + right.count * height
        self._prepare(records, f"one-pass shuffles {records:,} records")

    def map(self, splits: Iterator[Split], store: Store) -> None:
        operands = self._operands
        for side, outer, inner, values in operands.batches(splits):
            cells, copies = make_cells(inner, side, values), operands.result.shape[1 - side]
            for chosen, other in enumerate_each(np.full(len(cells), copies), operands.batch):
                place = (other, outer[chosen]) if side else (outer[chosen], other)
                self.send(make_keys(*place), items(cells[chosen]), store)
                self.context.counters["mapped_records"] += len(chosen)

    def settle(self, store: Store) -> None:
        super().settle(store)
        self._operands.check_zeros()

    def compute(self, buckets: Buckets) -> Values | None:
        def place(buckets: Buckets, bucket: Array, cell: Array) -> tuple[int, int]:
            return int((buckets.cols if cell["col"] else buckets.rows)[bucket]), int(cell["row"])

        buckets = self._operands.deduplicate(buckets, "col", place)
        # A left cell is matched if the next in its bucket has the same inner index.
        inner = buckets.cells["row"]
        matched = np.append(inner[:-1] == inner[1:], False)
        matched[buckets.bounds[1:] - 1] = False
        lefts, dtype = buckets.select(matched), self._operands.dtype
        rights = buckets.cells[np.flatnonzero(matched) + 1]
        sums = group_sums(lefts.bounds, values_of(lefts.cells, dtype), values_of(rights, dtype))
        return Values(lefts.rows, lefts.cols, fit(sums, self._operands.result.dtype)[None])

    def finish(self) -> None:
        height, width = self._operands.result.shape
        self._operands.recount(copies=(width, height))
        super().finish()


class InnerJoin(Stage):
    """The first of two passes: brings together the cells that have the same inner index."""

    activity = "join"
    resumes = ("map", "reduce")

    def __init__(self, operands: Operands, context: Context) -> None:
        self.joined = CellDataset("the joined cells")  # per index: left cells, then right cells
        super().__init__("join", operands.sides, self.joined, context)
        self._operands = operands

    def start(self) -> None:
        self._operands.open()
        cells = sum(side.count for side in self._operands.sides)
        self.partitions = partitions_for(cells * RECORD_COST, self.context)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for side, outer, inner, values in self._operands.batches(splits):
            store.add(items(make_keys(0, inner)), items(make_cells(side, outer, values)))
            self.context.counters["mapped_records"] += len(values)

    def settle(self, store: Store) -> None:
        self._operands.check_zeros()

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        def place(buckets: Buckets, bucket: Array, cell: Array) -> tuple[int, int]:
            return int(cell["col"]), int(buckets.cols[bucket])

        for buckets in whole_buckets(groups, self.context):
            buckets = self._operands.deduplicate(buckets, "row", place)
            rights = np.add.reduceat(buckets.cells["row"], buckets.bounds[:-1], dtype=np.int64)
            products = rights * (np.diff(buckets.bounds) - rights)
            if products.any():
                self.joined.add_cells(buckets.cells[buckets.spread(products > 0)])
                self.context.tallies["products"] += int(products.sum())

    def finish(self) -> None:
        self._operands.recount()


# A partial sum: either a float64 stored in `low`, or a 128-bit integer.
_TERM = np.dtype([("high", np.int64), ("low", np.int64)])


class Sums(_ProductBands):
    """The second pass: emits the joined cells' products, and sums them by place in the result."""

    def __init__(self, operands: Operands, join: InnerJoin, context: Context) -> None:
        super().__init__("sums", [join.joined], operands, context)
        self._join = join

    def start(self) -> None:
        products = self.context.total(self.context.tallies["products"])
        self._prepare(products, f"two-pass makes {products:,} products")

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for cells in self._join.joined.cells(next(splits), self.context):
            edges = np.append(np.flatnonzero(np.diff(cells["row"], prepend=1)), len(cells))
            lefts, rights, ends = edges[:-1:2], edges[1::2], edges[2::2]
            widths = ends - rights
            for run, number in enumerate_each((rights - lefts) * widths, self._operands.batch):
                down, across = np.divmod(number, widths[run])
                self._emit(cells[lefts[run] + down], cells[rights[run] + across], store)

    def _emit(self, left: Array, right: Array, store: Store) -> None:
        keys, terms = make_keys(left["col"], right["col"]), np.zeros(len(left), _TERM)
        self.context.counters["mapped_records"] += len(keys)
        if self._operands.dtype.kind == "f":
            with np.errstate(all="ignore"):
                products = left["value"].view(np.float64) * right["value"].view(np.float64)
            terms["low"] = products.view(np.int64)
        else:
            low, high = np.empty((2, len(keys)), np.int64)
            dots_wide(np.arange(len(keys) + 1), left["value"], right["value"], low, high)
            terms["low"], terms["high"] = low, high
        if not self.context.engine.no_combine:
            buckets = Buckets.of(Groups.of(items(keys), items(terms)))
            keys, terms = make_keys(buckets.rows, buckets.cols), self._add(buckets)
        self.send(keys, items(terms), store)

    def _add(self, buckets: Buckets) -> Array:
        terms, sums = buckets.cells.view(_TERM), np.zeros(len(buckets), _TERM)
        if self._operands.dtype.kind == "f":
            sums["low"] = group_sums(buckets.bounds, terms["low"].view(np.float64)).view(np.int64)
            return sums
        # The low words are added as signed, so each negative one adds 1 to the high word.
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
