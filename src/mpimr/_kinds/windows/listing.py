"""A matrix as a list of cells, for the stages that work cell by cell."""

import copy
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.parse import CELL, MAX_SIDE
from mpimr._ext.text import Text
from mpimr._io.source import ArraySource, CellSource, Matrix, MatrixSource


def guess_cells(source: Matrix) -> float:
    """About how many cells an input lists, before it has been read."""
    if isinstance(source, ArraySource):
        return source.count
    return math.prod(source.estimate) if source.full else source.size / 12


class CellDataset(Dataset, MatrixSource):
    """Cells that one stage leaves for the next. Each record's value is a batch of them."""

    count = 0

    def add_cells(self, cells: Array) -> None:
        self.add(Text.of([b""]), Text.packed(cells.view(np.uint8), [cells.nbytes]))
        self.count += len(cells)

    def close(self) -> None:
        super().close()
        self.count = self._context.total(self.count)

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        for _, values in self.consume():
            yield values.joined().view(CELL)


def list_cells(
    name: str, source: Matrix, missing: str, keep: bool, context: Context
) -> tuple[list[Stage], MatrixSource]:
    """Returns any stage needed to find the matrix's form and cell count, and what to read next.

    With `keep`, that stage holds the cells, so that text is parsed only once.
    """
    if isinstance(source, ArraySource):
        if math.prod(source.shape[:-2]) > 1:
            raise UsageError(f"{source.path} is a stack of matrices, which only tiles can take")
        return [], source
    kept = CellDataset(f"the cells of {source.path}") if keep else None
    return [_Survey(name, source, missing, kept, context)], kept or source


class _Survey(Stage):
    """Reads the cells once, to find their shape and their number."""

    activity = "read"

    def __init__(
        self,
        name: str,
        source: CellSource,
        missing: str,
        kept: CellDataset | None,
        context: Context,
    ) -> None:
        super().__init__(name, [source], kept, context if kept else _uncounted(context))
        self._source, self._missing, self._kept = source, missing, kept
        self._counters, self._count = context.counters, 0
        self._least, self._most = np.full(2, MAX_SIDE), np.zeros(2, np.int64)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for split in splits:
            for cells in self._source.cells(split, self.context):
                sides = cells["row"], cells["col"]
                self._least = np.minimum(self._least, [s.min(initial=MAX_SIDE) for s in sides])
                self._most = np.maximum(self._most, [side.max(initial=0) for side in sides])
                self._count += len(cells)
                if self._kept:
                    self._kept.add_cells(cells)

    def finish(self) -> None:
        context, source = self.context, self._source
        extent = context.world.allreduce(np.append(self._most, -self._least), "max")
        bottom, right, top, left = extent.tolist()
        source.set_extent((-top, -left), (bottom, right), self._missing, context.notes)
        source.count = context.total(self._count)
        source.check_listed(self._missing)
        self._counters["cells"] += self._count
        if kept := self._kept:
            kept.form, kept.dtype, kept.nodata = source.form, source.dtype, source.nodata
            kept.duplicates, kept.index_base = source.duplicates, source.index_base


def _uncounted(context: Context) -> Context:
    """Copies the context with new counters, so that an input that is read twice counts once."""
    uncounted = copy.copy(context)
    uncounted.counters, uncounted.tallies, uncounted.skipped = Counter(), Counter(), []
    return uncounted
