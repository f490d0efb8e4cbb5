"""A matrix as a list of cells, for the stages that work cell by cell."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._arrays.source import ArraySource, CellSource, Matrix, MatrixSource
from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.parse import CELL, MAX_SIDE
from mpimr._ext.text import Text


class CellDataset(Dataset, MatrixSource):
    """Cells that one stage leaves for the next. Each record's value is a batch of them."""

    count = 0

    def open(self, state: str, context: Context) -> Dataset:
        self._tally = f"{state}/cells"
        return super().open(state, context)

    def add_cells(self, cells: Array) -> None:
        self.add([Text.of([b""]), Text.packed(cells.view(np.uint8), [cells.nbytes])])
        self._context.tallies[self._tally] += len(cells)

    def close(self) -> None:
        super().close()
        self.count = self._context.total(self._context.tallies[self._tally])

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


class Census:
    """Counts the cells that a stage maps, and finds their extent. A checkpoint saves both."""

    def __init__(self, stage: Stage) -> None:
        """Make it in the stage's `start`."""
        self._context, self._tally = stage.context, stage.state("cells")
        # The greatest row and column, and the least ones negated, so that one maximum merges all.
        self._extent = np.array([0, 0, -MAX_SIDE, -MAX_SIDE])
        self._put = stage.context.journal.state(stage.state("extent"), self._widen)

    def _widen(self, extent: Sequence[int], blobs: object = ()) -> None:
        self._extent = np.maximum(self._extent, extent)

    def cells(self, source: CellSource, splits: Iterator[Split]) -> Iterator[Array]:
        """The cells of these splits, in batches that are not empty."""
        for split in splits:
            for cells in filter(len, source.cells(split, self._context)):
                sides = cells["row"], cells["col"]
                self._widen([*(s.max() for s in sides), *(-int(s.min()) for s in sides)])
                self._context.tallies[self._tally] += len(cells)
                yield cells
        self._put(self._extent.tolist(), ())

    def findings(self) -> list[int]:
        """The extent of all ranks' cells, and then their number. Collective."""
        extent = self._context.world.allreduce(self._extent, "max").tolist()
        return [*extent, self._context.total(self._context.tallies[self._tally])]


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
        self._counters = context.counters
        self.resumes = ("map",) if kept else ()  # else only what it finds in the end is saved

    def start(self) -> None:
        self._census = Census(self)
        if not self._kept and self.context.journal.remembers(self.state("findings")):
            self.inputs = []

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for cells in self._census.cells(self._source, splits):
            if self._kept:
                self._kept.add_cells(cells)

    def finish(self) -> None:
        context, source = self.context, self._source
        bottom, right, top, left, source.count = self.remember("findings", self._census.findings)
        source.set_extent((-top, -left), (bottom, right), self._missing)
        source.check_listed(self._missing)
        self._counters["cells"] += source.count * (context.world.rank == 0)
        if kept := self._kept:
            kept.form, kept.dtype, kept.nodata = source.form, source.dtype, source.nodata
            kept.duplicates, kept.index_base = source.duplicates, source.index_base
            kept.may_be_rows = source.may_be_rows


def _uncounted(context: Context) -> Context:
    """Copies the context with new counters, so that an input that is read twice counts once."""
    uncounted = copy.copy(context)
    uncounted.counters, uncounted.tallies, uncounted.skipped = Counter(), Counter(), []
    return uncounted
