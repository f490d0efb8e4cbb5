"""A matrix as a list of cells whose shape is known, for stages that work cell by cell."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, DType, Pair
from mpimr._engine.context import Context
from mpimr._engine.splits import Split, cut
from mpimr._engine.spool import Blob, Spool
from mpimr._engine.stage import Stage, execute
from mpimr._engine.store import Store
from mpimr._ext.parse import CELL, MAX_SIDE
from mpimr._io.matrix import Matrix
from mpimr._io.matrix_sink import Form
from mpimr._io.source import ArraySource, CellSource, listed_twice


def guess_cells(source: Matrix) -> float:
    """About how many cells an input lists, before it has been read."""
    if isinstance(source, ArraySource):
        return math.prod(source.shape)
    return math.prod(source.estimate) if source.full else source.size / 12


def make_cells(rows: Array | int, cols: Array | int, values: Array) -> Array:
    cells = np.empty(len(values), CELL)
    cells["row"], cells["col"] = rows, cols
    cells["value"] = values.astype(_carrier(values.dtype), copy=False).view(np.int64)
    return cells


def values_of(cells: Array, dtype: DType) -> Array:
    return cells["value"].view(_carrier(dtype)).astype(dtype, copy=False)


def _carrier(dtype: DType) -> DType:
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


class Held:
    """Cells that this rank keeps for a later stage, in memory or spilled."""

    def __init__(self, context: Context) -> None:
        self._context, self._spool = context, Spool(context)
        self._blobs: list[Blob] = []
        self.count = 0

    def add(self, cells: Array) -> None:
        self._blobs.append(self._spool.keep(cells.view(np.uint8)))
        self.count += len(cells)

    def take(self) -> Iterator[Array]:
        """What was added, each part freed once it has been read."""
        self._blobs.reverse()
        while self._blobs:
            blob = self._blobs.pop()
            yield blob.read(0, blob.size).view(CELL)
            self._context.trace.advance(blob.size)
            self._context.poll()

    def total(self) -> int:
        """Collective."""
        return int(self._context.world.allreduce(np.array([self.count]), "sum")[0])


@dataclass
class Listing:
    """Cells that the ranks hold already, or that they can read from a source."""

    origin: Matrix | Held
    form: Form
    count: int
    nodata: float | None
    context: Context = field(repr=False)
    duplicates: str = "error"
    index_base: int = 0

    @property
    def shape(self) -> Pair:
        return self.form.shape[-2], self.form.shape[-1]

    @property
    def size(self) -> int:
        if isinstance(self.origin, CellSource):
            return self.origin.size
        return self.count * CELL.itemsize if isinstance(self.origin, Held) else self.form.size

    def splits(self) -> Iterable[Split]:
        if isinstance(self.origin, ArraySource):
            return cut([self.shape[0]], self.context, self.size // self.shape[0])
        return () if isinstance(self.origin, Held) else self.origin.splits(self.context)

    def batches(self, splits: Iterable[Split]) -> Iterator[Array]:
        for split in splits:
            if isinstance(self.origin, ArraySource):
                yield from self._list(self.origin, range(split.start, split.stop))
            elif isinstance(self.origin, CellSource):
                yield from self.origin.cells(split, self.context)
        if isinstance(self.origin, Held):
            yield from self.origin.take()

    def _list(self, array: ArraySource, rows: range) -> Iterator[Array]:
        most, width = self.context.budget.chunk // 8, self.shape[1]
        for top in rows[:: (step := max(most // width, 1))]:
            for left in range(0, width, most):
                down = range(top, min(top + step, rows.stop))
                values = array.read(down, range(left, min(left + most, width)))[0]
                ys, xs = np.indices(values.shape).reshape(2, -1)
                yield make_cells(ys + top, xs + left, values.reshape(-1))
                self.context.trace.advance(values.nbytes)
                self.context.poll()

    def repeated(self, row: int, col: int) -> Error:
        return listed_twice(row, col, self.index_base)


def list_cells(source: Matrix, missing: str, keep: bool, context: Context) -> Listing:
    """Reads cells once for their shape and number, and may `keep` them. Collective."""
    nodata = source.nodata is not None
    if isinstance(source, ArraySource):
        if math.prod(source.shape[:-2]) > 1:
            raise UsageError(f"{source.path} is a stack of matrices, which only tiles can take")
        form = Form(source.shape, source.dtype, nodata, source.place)
        return Listing(source, form, math.prod(source.shape), source.nodata, context)
    survey = _Survey(source, Held(context) if keep else None, context)
    with nullcontext() if keep else read_again(context):
        execute(survey, context)
    form = Form(survey.shape, source.dtype, nodata or missing == "skip")
    rules = source.duplicates, source.index_base
    return Listing(survey.held or source, form, survey.count, source.nodata, context, *rules)


@contextmanager
def read_again(context: Context) -> Iterator[None]:
    """What is read within is no new input, and so is not counted."""
    counters, skipped = context.counters, [*context.skipped]
    before = {name: counters.pop(name, 0) for name in ("input_bytes", "bad_records")}
    yield
    for name, count in before.items():
        del counters[name]
        counters.update({name: count} if count else {})
    context.skipped[:] = skipped


class _Survey(Stage):
    name = "read"

    def __init__(self, source: CellSource, held: Held | None, context: Context) -> None:
        self._source, self.held, self._context = source, held, context
        self.size, self.count = source.size, 0
        self._least, self._most = np.full(2, MAX_SIDE), np.zeros(2, np.int64)

    def splits(self) -> Iterator[Split]:
        return self._source.splits(self._context)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for split in splits:
            for cells in self._source.cells(split, self._context):
                sides = cells["row"], cells["col"]
                self._least = np.minimum(self._least, [s.min(initial=MAX_SIDE) for s in sides])
                self._most = np.maximum(self._most, [side.max(initial=0) for side in sides])
                self.count += len(cells)
                if self.held:
                    self.held.add(cells)

    def settle(self, store: Store) -> None:
        context, source = self._context, self._source
        source.verify(context)
        context.counters["cells"] += self.count
        self.count = int(context.world.allreduce(np.array([self.count]), "sum")[0])
        bottom, right, top, left = context.world.allreduce(
            np.append(self._most, -self._least), "max"
        ).tolist()
        self.shape = source.shape_around((-top, -left), (bottom, right), context.notes)
