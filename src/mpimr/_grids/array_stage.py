"""Windows over an array. A mapper reads a tile with its halo and writes the result: no shuffle."""

import math
from collections.abc import Iterator

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.splits import Split, cut
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._formats.matrix_sink import Form, fit
from mpimr._formats.source import ArraySource
from mpimr._grids.axis import overlap
from mpimr._grids.block import Block, has_data
from mpimr._grids.cell_stage import OpenSink
from mpimr._grids.layer import Layer
from mpimr._grids.tiling import plan_tiling


class ArrayStage(Stage):
    resumes = ("map",)

    def __init__(
        self, source: ArraySource, layer: Layer, open_sink: OpenSink, context: Context
    ) -> None:
        self._source, self._layer, self._context = source, layer, context
        form = Form(source.shape, source.dtype, source.nodata is not None)
        self._result, self._sink = open_sink(form)
        self._shape = source.shape[-2], source.shape[-1]
        depth = max(math.prod(source.shape[:-2]), layer.depth)
        tiling = plan_tiling(layer.axes, self._shape, context, source.grain, depth)
        self._down, self._across = (
            [overlap(side.windows(tile), range(count)) for tile in side.owners(count)]
            for side, count in zip(
                (tiling.down, tiling.across), self._result.shape[-2:], strict=True
            )
        )
        self._tiles = len(self._down) * len(self._across)
        self.size, self._tile_size = form.size, max(form.size // self._tiles, 1)

    def splits(self) -> Iterator[Split]:
        return cut([self._tiles], self._context, self._tile_size)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for split in splits:
            for tile in range(split.start, split.stop):
                down, across = divmod(tile, len(self._across))
                self._compute(self._down[down], self._across[across])
                self._context.trace.advance(self._tile_size)
                self._context.poll()

    def _compute(self, rows: range, cols: range) -> None:
        source, spans = self._source, self._layer.spans(rows, cols)
        held = [overlap(span, range(n)) for span, n in zip(spans, self._shape, strict=True)]
        with self._context.trace.phase("read"):
            empty = math.prod(source.shape[:-2]), *map(len, held)
            values = source.read(*held) if all(held) else np.empty(empty, source.dtype)
        block = Block(
            values, held[0].start, held[1].start, self._shape, has_data(values, source.nodata)
        )
        out = self._layer.apply(block, rows, cols)
        self._sink.write(rows.start, cols.start, fit(out, self._result.dtype))

    def complete(self) -> None:
        self._sink.complete()
