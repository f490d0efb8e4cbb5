"""Windows over an array. A mapper reads a tile with its halo and writes the result: no shuffle."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from mpimr._base.types import Array
from mpimr._engine.context import Context
from mpimr._engine.source import cut
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._io.form import fit
from mpimr._io.source import ArraySource
from mpimr._kinds.windows.axis import overlap
from mpimr._kinds.windows.block import Block, has_data
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.tiling import plan_tiling


class ArrayStage(Stage):
    resumes = ("map",)
    splits_are_known = False

    def __init__(
        self, name: str, source: ArraySource, layer: Layer, target: Destination, context: Context
    ) -> None:
        super().__init__(name, [source], target, context)
        self._source, self._layer, self._target = source, layer, target

    def start(self) -> None:
        source, layer = self._source, self._layer
        self._result = layer.result(source.form)
        self._target.open(self._result)
        self._shape = source.shape[-2], source.shape[-1]
        depth = max(math.prod(source.shape[:-2]), layer.depth)
        tiling = plan_tiling(layer.axes, self._shape, self, source.grain, depth)
        self._down, self._across = (
            [overlap(side.windows(tile), range(count)) for tile in side.owners(count)]
            for side, count in zip(
                (tiling.down, tiling.across), self._result.shape[-2:], strict=True
            )
        )
        self._tiles = len(self._down) * len(self._across)
        self._tile_size = max(self.size // self._tiles, 1)

    def splits(self) -> Iterator[Split]:
        return cut([self._tiles], self.context, self._tile_size)

    def locate(self, split: Split) -> str:
        first, last = (self._down[t // len(self._across)] for t in (split.start, split.stop - 1))
        rows = overlap(
            self._layer.spans(range(first.start, last.stop), range(1))[0], range(self._shape[0])
        )
        return f"{self._source.path}, rows {rows.start:,} to {rows.stop - 1:,}"

    def map(self, splits: Iterator[Split], store: Store) -> None:
        across = len(self._across)
        for split in splits:
            for down, tiles in groupby(range(split.start, split.stop), lambda t: t // across):
                self._map_band(self._down[down], [self._across[t % across] for t in tiles])

    def _map_band(self, rows: range, tiles: list[range]) -> None:
        """Computes adjacent tiles and writes them together, so that writes are fewer and longer."""
        cells = math.prod(self._result.shape[:-2]) * len(rows) * max(map(len, tiles))
        for first in range(0, len(tiles), step := max(self.context.budget.tile // cells, 1)):
            parts = [self._compute(rows, cols) for cols in tiles[first : first + step]]
            block = np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]
            self._target.sink.write(rows.start, tiles[first].start, block)

    def _compute(self, rows: range, cols: range) -> Array:
        source, spans = self._source, self._layer.spans(rows, cols)
        held = [overlap(span, range(n)) for span, n in zip(spans, self._shape, strict=True)]
        with self.context.trace.phase("read"):
            empty = math.prod(source.shape[:-2]), *map(len, held)
            values = source.read(*held) if all(held) else np.empty(empty, source.dtype)
        block = Block(
            values, held[0].start, held[1].start, self._shape, has_data(values, source.nodata)
        )
        out = self._layer.apply(block, rows, cols)
        self.context.trace.advance(self._tile_size)
        self.context.poll()
        return fit(out, self._result.dtype)

    def finish(self) -> None:
        self._target.complete()
