"""The textbook window algorithm: a record for each (cell, window) pair, shuffled by window.

Its cost follows the listed cells and not the shape, so sparse matrices take this path too.

The combiner gathers the cells that a mapper has for one window into one record. If they are the
whole window it sends the result instead, which then must be the only record of that window.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.source import MatrixSource, has_data, make_cells, values_of
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._base.units import clamp
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext import pairs
from mpimr._ext.pairs import STRAY
from mpimr._ext.parse import CELL, MAX_SIDE
from mpimr._kinds.windows.block import Listed
from mpimr._kinds.windows.buckets import (
    SECONDS_PER_RECORD,
    Buckets,
    BucketStage,
    Values,
    items,
    make_keys,
    warn_if_slow,
)
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.layer import Layer, windows_per_cell
from mpimr._kinds.windows.listing import CellDataset

SECONDS_PER_TEST = 1.5e-9
PIECE_SECONDS = 0.05  # about the most work between two reports of progress
MAX_OVERLAP = 1 << 20  # windows in one row that hold the same cell

# Reserved row numbers. They tag a record as a finished result's channel or as a kernel weight.
FINISHED, WEIGHT = MAX_SIDE + 1, MAX_SIDE + 2


class PairStage(BucketStage):
    """Computes one layer. It calls `check` with the input's form before any work is done."""

    def __init__(
        self,
        name: str,
        source: MatrixSource,
        layer: Layer,
        missing: str,
        check: Callable[[ArrayForm], None],
        target: Destination | CellDataset,
        context: Context,
        scan: bool,
    ) -> None:
        super().__init__(name, [source], target, context)
        self._source, self._layer, self._missing = source, layer, missing
        self._check, self._target, self._scan = check, target, scan
        self._skip = missing == "skip"
        self._merged = self.state("merged")  # tallies the duplicate cells that were summed

    def start(self) -> None:
        source, layer, target, scan = self._source, self._layer, self._target, self._scan
        self._check(source.form)
        self._shape = source.form.shape[-2], source.form.shape[-1]
        self._result = result = layer.result(source.form)
        self._counts = height, width = result.shape[-2], result.shape[-1]
        self._overlap = min(layer.window[1] // layer.stride[1], width)
        if self._overlap > MAX_OVERLAP or max(self._counts) > MAX_SIDE:
            raise UsageError(
                f"cell by cell, a result is at most {MAX_SIDE:,} a side, "
                f"and a window at most {MAX_OVERLAP:,} strides wide"
            )
        records = int(source.count * min(windows_per_cell(layer), height * width))
        if layer.kernel_records is not None:
            records += height * width * ceil_div(len(layer.kernel_records), 4)
        self.cut_bands(height, records, isinstance(target, Destination) and not target.sparse)
        if isinstance(target, Destination):
            target.open(result)
        else:
            target.form, target.nodata = result, math.nan if result.nodata else None

        tests = source.count * height * width * scan
        seconds = tests * SECONDS_PER_TEST + records * SECONDS_PER_RECORD
        self._piece = int(PIECE_SECONDS * source.count / (seconds or 1)) + 1  # in cells
        warn_if_slow(
            f"scan makes {tests:,} tests" if scan else f"about {records:,} records are shuffled",
            seconds,
            "--algorithm tiled with a broadcast kernel is the fast way for a dense matrix",
            self.context,
        )

    # Map

    def map(self, splits: Iterator[Split], store: Store) -> None:
        context = self.context
        combining = not context.engine.no_combine
        room = clamp(context.budget.table // RECORD_COST, 64, 1 << (18 if combining else 14))
        keys = np.empty(2 * room + self._overlap, np.uint64)
        values, filled = np.empty(len(keys), CELL), 0

        def flush(count: int) -> None:
            context.counters["mapped_records"] += int((keys[:count].view(">u8") >> 63 == 0).sum())
            records = keys[:count], items(values[:count])
            if combining and count:
                for buckets in self._combine(Buckets.of(Groups.of(items(records[0]), records[1]))):
                    self.send(*buckets.records(), store)
            else:
                self.send(*records, store)

        spare = np.empty(room + self._overlap, np.uint64), np.empty(room + self._overlap, CELL)
        find_pairs = pairs.scan if self._scan else pairs.quotient
        for cells in (piece for split in splits for piece in self._pieces(split)):
            for count in find_pairs(cells, self._layer.axes, self._counts, *spare):
                keys[filled:][:count], values[filled:][:count] = spare[0][:count], spare[1][:count]
                if (filled := filled + count) >= room:
                    flush(filled)
                    filled = 0
                context.poll()
        flush(filled)

    def _pieces(self, split: Split) -> Iterator[Array]:
        """The split's cells. One batch may take minutes to scan, so progress is told within it."""
        source, mapped = self._source, 0
        for batch in source.cells(split, self.context):
            for start in range(0, len(batch), self._piece):
                yield (piece := batch[start : start + self._piece])
                mapped += len(piece)
                self.context.trace.estimate(mapped * source.size // max(source.count, 1))

    def _combine(self, buckets: Buckets) -> Iterator[Buckets]:
        whole = (np.diff(buckets.bounds) == math.prod(self._layer.window)) & (buckets.rows < STRAY)
        can_finish = self._source.duplicates == "error" and self._layer.kernel_records is None
        if not can_finish or not whole.any():
            yield buckets
            return
        taken = buckets.spread(whole)
        yield buckets.select(~taken)
        rows, cols, values = self._fold(self._deduplicate(buckets.select(taken)), None)
        channels = np.tile(np.arange(len(values)), len(rows))
        cells = make_cells(FINISHED, channels, values.T.reshape(-1))
        yield Buckets(rows, cols, len(values) * np.arange(len(rows) + 1), cells)

    def settle(self, store: Store) -> None:
        super().settle(store)
        if (weights := self._layer.kernel_records) is not None:
            self._send_kernel(make_cells(WEIGHT, np.arange(len(weights)), weights), store)

    def _send_kernel(self, kernel: Array, store: Store) -> None:
        """Acts as a second mapper, which emits the whole kernel under the key of every window."""
        context, total = self.context, math.prod(self._counts)
        if context.world.rank not in context.mappers:
            return
        step = context.budget.chunk // kernel.nbytes + 1
        for first in range(0, total, step)[context.world.rank :: len(context.mappers)]:
            windows = np.arange(first, min(first + step, total))
            copies = items(np.frombuffer(kernel, f"V{kernel.nbytes}"))[np.zeros_like(windows)]
            self.send(make_keys(*np.divmod(windows, self._counts[1])), copies, store)
            context.counters["kernel_records"] += len(windows)

    # Reduce

    def compute(self, buckets: Buckets) -> Values | None:
        buckets = self._deduplicate(buckets)
        buckets = buckets.select(buckets.spread(buckets.rows < STRAY))
        rows, kernels = buckets.cells["row"], None
        if (weights := self._layer.kernel_records) is not None:
            touched = rows[buckets.bounds[:-1]] != WEIGHT
            sent = buckets.cells[(rows == WEIGHT) & buckets.spread(touched)]
            kernels = values_of(sent, weights.dtype).reshape(-1, len(weights))
        if (finished := rows == FINISHED).any():
            return self._with_finished(buckets, finished)
        buckets = buckets.select(rows < FINISHED)
        return self._fold(buckets, kernels) if buckets else None

    def write(self, rows: range, parts: Iterator[Values]) -> None:
        if isinstance(self._target, Destination):
            self._target.write_band(self._background, rows, parts)
            return
        for part in parts:
            kept = part.values[0] != 0
            self._target.add_cells(
                make_cells(part.rows[kept], part.cols[kept], part.values[0, kept])
            )

    def finish(self) -> None:
        self._source.count -= self.context.total(self.context.tallies[self._merged])
        self._source.check_listed(self._missing)
        if isinstance(self._target, Destination):
            self._target.complete()

    def _background(self, rows: range, cols: range) -> Array:
        """The values of windows that hold no listed cell."""
        values = self._layer.background(self._source.form.dtype)
        assert values is not None
        if not self._skip:
            return values[:, None, None]
        down, across = (
            axis.held(np.arange(windows.start, windows.stop), cells) > 0
            for axis, windows, cells in zip(
                self._layer.axes, (rows, cols), self._shape, strict=True
            )
        )
        return np.where(np.outer(down, across), np.nan, values[:, None, None])

    def _with_finished(self, buckets: Buckets, finished: Array) -> Values:
        done = finished[buckets.bounds[1:] - 1]
        if (again := buckets.spread(done) & ~finished).any():
            raise self._source.listed_twice(*buckets.cells[again.argmax()].tolist()[:2])
        values = np.empty((len(buckets), self._layer.depth), self._result.dtype)
        values[done] = values_of(buckets.cells[finished], values.dtype).reshape(-1, values.shape[1])
        if not done.all():
            values[~done] = self._fold(buckets.select(~finished), None).values.T
        return Values(buckets.rows, buckets.cols, values.T)

    def _deduplicate(self, buckets: Buckets) -> Buckets:
        """Sorts each bucket in row-major order, and sums or refuses duplicate cells."""
        buckets, repeats = buckets.sorted()
        if not repeats.any():
            return buckets
        cells, owners = buckets.cells[repeats], buckets.owners(np.flatnonzero(repeats))
        (down, across), rows, cols = self._layer.axes, buckets.rows[owners], buckets.cols[owners]
        if cells["row"][0] == FINISHED:
            raise self._source.listed_twice(down.start(int(rows[0])), across.start(int(cols[0])))
        if self._source.duplicates != "sum":
            raise self._source.listed_twice(*cells[0].tolist()[:2])
        # Count each duplicate only in the first window that holds it.
        first_row = (rows == 0) | (cells["row"] >= down.start(rows - 1) + down.window)
        first_col = (cols == 0) | (cells["col"] >= across.start(cols - 1) + across.window)
        counted = (first_row & first_col) | (rows >= STRAY)
        self.context.tallies[self._merged] += int(np.count_nonzero(counted))
        is_real = np.full(len(repeats), self._source.form.dtype.kind == "f")
        return buckets.summed(repeats, is_real & (buckets.cells["row"] != WEIGHT))

    def _fold(self, buckets: Buckets, kernels: Array | None) -> Values:
        source, (down, across), cells = self._source, self._layer.axes, buckets.cells
        corners = down.start(buckets.rows) * across.window + across.start(buckets.cols)
        places = (
            cells["row"].astype(np.int64) * across.window + cells["col"] - buckets.spread(corners)
        )
        values = values_of(cells, source.form.dtype)
        valid = has_data(values, source.nodata)
        if self._skip and valid is None:
            valid = np.ones(len(values), bool)
        windows = buckets.rows, buckets.cols, buckets.bounds
        listed = Listed(*windows, places, values, self._shape, valid, self._skip, kernels)
        return Values(buckets.rows, buckets.cols, fit(self._layer.fold(listed), self._result.dtype))
