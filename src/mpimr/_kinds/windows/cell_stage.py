"""Windows over listed cells: the mappers sort cells into tiles, and the reducers compute them."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.source import CellSource, has_data
from mpimr._base.boxes import overlap, within
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Pair
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.parse import MAX_SIDE
from mpimr._ext.text import Text
from mpimr._ext.tiles import Assembler, Scatter
from mpimr._kinds.windows.band import BandCombiner
from mpimr._kinds.windows.block import Block
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.finished import FINISHED_TAG, TILE_KEY, Finished, Rectangle, remaining
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.sums import Overflow
from mpimr._kinds.windows.tiling import plan_tiling


class CellStage(Stage):
    """Calls `check` with the input's form as soon as it is known, before anything is written."""

    resumes = ("map", "reduce")

    def __init__(
        self,
        name: str,
        source: CellSource,
        layer: Layer,
        missing: str,
        check: Callable[[ArrayForm], None],
        target: Destination,
        context: Context,
    ) -> None:
        super().__init__(name, [source], target, context)
        self.partitions = partitions_for(source.size, context)
        self._source, self._layer, self._missing = source, layer, missing
        self._check, self._target, self._listed = check, target, f"{name}/listed"

    def start(self) -> None:
        source, layer, context = self._source, self._layer, self.context
        self._tiling = tiling = plan_tiling(layer.axes, source.estimate, self, layer.depth)
        sides = tiling.down, tiling.across
        self._scatter = Scatter(
            (sides[0].bits, sides[1].bits),
            (sides[0].halo, sides[1].halo),
            tiling.shift,
            source.dtype.kind == "f",
            context.budget.tile,
            math.prod((n >> side.bits) + 1 for n, side in zip(source.estimate, sides, strict=True)),
        )
        summed = "float" if source.dtype.kind == "f" else "int"
        self._assembler = Assembler(
            tiling.shift, summed if source.duplicates == "sum" else "refuse"
        )
        # [max row, max col, -min row, -min col, overflowed], so that one maximum merges them.
        self._extent = np.array([0, 0, -MAX_SIDE, -MAX_SIDE, False])
        self._put_extent = context.journal.state(self.state("extent"), self._keep_extent)
        self._memory = np.empty(0, np.int64), np.empty(0, np.uint8)  # reused by every tile

    # Map

    def map(self, splits: Iterator[Split], store: Store) -> None:
        context = self.context

        def scatter(cells: Array) -> None:
            done = 0
            while (done := self._scatter.add(cells, done)) < len(cells):
                store.add(*self._scatter.drain())

        def deliver(finished: Finished) -> None:
            keys, values = zip(*finished.records(self._tiling), strict=True)
            store.add(Text.of(keys), Text.of(values))
            if all(consumed := finished.consumed):
                self._include(consumed[0][0], consumed[1][0], consumed[0][-1], consumed[1][-1])

        combiner = BandCombiner(
            self._layer.axes,
            self._compute_inner,
            scatter,
            deliver,
            context.budget.tile // self._layer.depth,
        )
        combining = not context.engine.no_combine and self._source.duplicates == "error"
        for split in splits:
            combiner.least = self._least_lines(split)
            for cells in self._source.cells_beside(combiner.band, split, context):
                (combiner.add if combining else scatter)(cells)
                context.counters["cells"] += len(cells)
        context.counters["cells"] += combiner.band.parsed
        combiner.close()
        store.add(*self._scatter.drain())
        self._include(*self._scatter.extent)
        self._put_extent(self._extent.tolist(), ())

    def _least_lines(self, split: Split) -> Pair:
        """Rules out a tall, thin band, which would have a few results for each of many tiles.

        One column also looks like many rows of one cell.
        """
        (height, width), tile_height = self._source.estimate, 1 << self._tiling.down.bits
        columns = width * split.size / max(self._source.size, 1)
        is_thin = height > 64 * tile_height and columns * tile_height < 2048
        return min(width, 2), MAX_SIDE if is_thin else 1

    def forget(self) -> None:
        self._scatter.drain()

    def _keep_extent(self, extent: list[int], blobs: object) -> None:
        self._extent = np.maximum(self._extent, extent)

    def _include(self, top: int, left: int, bottom: int, right: int) -> None:
        self._extent = np.maximum(self._extent, [bottom, right, -top, -left, False])

    def _compute_inner(self, values: Array, row: int, col: int, rows: range, cols: range) -> Array:
        """Computes windows inside a solid block. They need no padding, so any shape will do."""
        block = self._block(values, None, row, col, (MAX_SIDE, MAX_SIDE))
        try:
            return self._layer.apply(block, rows, cols)
        except Overflow:  # harmless if a float is found later, which restarts the job
            self._extent[-1] = True
            form = self._layer.result(ArrayForm((MAX_SIDE, MAX_SIDE), self._source.dtype))
            return np.zeros((math.prod(form.shape[:-2]), len(rows), len(cols)), np.int64)

    def _block(self, bits: Array, listed: Array | None, row: int, col: int, shape: Pair) -> Block:
        values = bits.view(self._source.dtype)[None]
        valid = has_data(values, self._source.nodata)
        if self._missing == "skip":
            present = np.ones(values.shape, bool) if listed is None else listed.view(bool)[None]
            valid = present if valid is None else valid & present
        return Block(values, (row, col), shape, valid)

    def settle(self, store: Store) -> None:
        context, source = self.context, self._source
        bottom, right, top, left, overflow = context.world.allreduce(self._extent, "max").tolist()
        if overflow:
            raise Overflow
        source.set_extent((-top, -left), (bottom, right), self._missing)
        self._check(source.form)
        self._shape, self._result = source.estimate, self._layer.result(source.form)
        self._target.open(self._result)

        # Every tile that has windows must be visited, whether or not it has cells.
        down, across = self._tiling.down, self._tiling.across
        owners = down.owners(self._result.shape[-2]), across.owners(self._result.shape[-1])
        share = itertools.islice(
            itertools.product(*owners), context.world.rank, None, context.world.size
        )
        while keys := [TILE_KEY.pack(*tile) for tile in itertools.islice(share, 4096)]:
            store.add(Text.of(keys), Text.of([b"\0"] * len(keys)))

    # Reduce

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        parts = itertools.chain.from_iterable(groups)
        for key, records in itertools.groupby(parts, lambda part: part[0]):
            down, across = TILE_KEY.unpack(key)
            self._reduce_tile(down, across, (values for _, values in records))
            self.context.poll()

    def _reduce_tile(self, down: int, across: int, parts: Iterator[Text]) -> None:
        sides = (self._tiling.down, down), (self._tiling.across, across)
        rows, cols = (
            side.cells(tile, n) for (side, tile), n in zip(sides, self._shape, strict=True)
        )
        tile = _Tile(rows, cols, *self._tile_buffers(len(rows), len(cols)), self._source)
        for records in parts:
            tile.add(records, self._assembler)
        home = overlap(rows, sides[0][0].home(down)), overlap(cols, sides[1][0].home(across))
        self.context.tallies[self._listed] += tile.count_listed(home, self._missing == "error")

        counts = self._result.shape[-2:]
        owned = [
            overlap(side.windows(t), range(n)) for (side, t), n in zip(sides, counts, strict=True)
        ]
        if not all(owned):
            return
        windows = owned[0], owned[1]
        channels = math.prod(self._result.shape[:-2])
        out = np.empty((channels, *map(len, windows)), self._result.dtype)
        done = [(part.windows, part.values) for part in tile.finished if part.values.size]
        for missing in remaining(windows, [rectangle for rectangle, _ in done]):
            cells, bits, listed = tile.region(self._layer.cover(missing))
            block = self._block(bits, listed, cells[0].start, cells[1].start, self._shape)
            done.append((missing, self._layer.apply(block, *missing)))
        for (r, c), values in done:
            np.copyto(out[:, within(r, windows[0]), within(c, windows[1])], fit(values, out.dtype))
        self._target.write(windows[0].start, windows[1].start, out)

    def finish(self) -> None:
        self._source.count = self.context.total(self.context.tallies[self._listed])
        self._source.check_listed(self._missing)  # a cell may be in a tile that nothing visited
        self._target.complete()

    def _tile_buffers(self, rows: int, cols: int) -> tuple[Array, Array]:
        if len(self._memory[0]) < rows * cols:
            self._memory = np.empty(rows * cols, np.int64), np.empty(rows * cols, np.uint8)
        bits, listed = (memory[: rows * cols].reshape(rows, cols) for memory in self._memory)
        listed[:] = 0
        return bits, listed


class _Tile:
    """Assembles a tile from its records. Cells that are not marked `listed` hold stale values."""

    def __init__(
        self, rows: range, cols: range, bits: Array, listed: Array, source: CellSource
    ) -> None:
        self._rows, self._cols, self._bits, self._listed = rows, cols, bits, listed
        self._source = source
        self.finished: list[Finished] = []

    def add(self, records: Text, assembler: Assembler) -> None:
        is_finished = records.data[records.spans[:, 0]] == FINISHED_TAG
        if place := assembler.add(records[~is_finished], self._bits, self._listed):
            raise self._duplicate_error(self._rows[place[0]], self._cols[place[1]])
        for part in map(Finished.decode, records[is_finished]):
            consumed = self._listed[self._slices(part.consumed)]
            if consumed.any():
                row, col = np.argwhere(consumed)[0]
                raise self._duplicate_error(part.consumed[0][row], part.consumed[1][col])
            consumed[:] = 1
            self.finished.append(part)

    def count_listed(self, home: Rectangle, required: bool) -> int:
        listed = self._listed[self._slices(home)]
        count = int(np.count_nonzero(listed))
        if required and count < listed.size:
            row, col = np.unravel_index(listed.argmin(), listed.shape)
            cell = self._source.show_cell(home[0][row], home[1][col])
            raise Error(f"the cell {cell} is not listed, and --missing is error")
        return count

    def region(self, spans: Box) -> tuple[Rectangle, Array, Array]:
        """Returns the part of `spans` that is in the matrix, with unlisted cells set to 0."""
        cells = overlap(spans[0], self._rows), overlap(spans[1], self._cols)
        bits, listed = self._bits[self._slices(cells)], self._listed[self._slices(cells)]
        if not listed.all():
            bits *= listed
        return cells, bits, listed

    def _slices(self, cells: Rectangle) -> tuple[slice, slice]:
        return within(cells[0], self._rows), within(cells[1], self._cols)

    def _duplicate_error(self, row: int, col: int) -> Error:
        if self._source.duplicates == "sum":
            return Error(
                f"the values of the cell {self._source.show_cell(row, col)} overflow int64"
            )
        return self._source.listed_twice(row, col)
