"""The kinds of source that a matrix can be: a list of its cells, or an array."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.boxes import grow, pieces
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Column, DType, Pair, Shape, widened
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, cut
from mpimr._engine.splits import Split
from mpimr._ext.parse import CELL, Band

if TYPE_CHECKING:
    from mpimr._arrays.labels import Labels
    from mpimr._arrays.placement import Placement

RUN = 4096  # values, which take about as long to copy as a system call does


class MatrixSource(Source):
    """A matrix. A stage that reads listed cells sets `form` and `count` once it has seen all."""

    dtype: DType  # in this machine's byte order
    nodata: float | None = None  # the value that marks a cell with no data
    index_base = 0
    may_be_rows = False  # whether only its three columns suggest that it lists cells
    duplicates = "error"  # what a cell that is listed twice means
    form: ArrayForm
    count: int  # of the cells that are listed

    @abstractmethod
    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        """Batches of `parse.CELL`, indexed from 0."""

    @property
    def unlisted(self) -> int:
        return max(math.prod(self.form.shape) - self.count, 0)

    def check_listed(self, missing: str) -> None:
        if self.unlisted and missing == "error":
            raise Error(f"{self.unlisted:,} cells are not listed, and --missing is error")

    def show_cell(self, row: int, col: int) -> str:
        return f"{row + self.index_base},{col + self.index_base}"

    def listed_twice(self, row: int, col: int) -> Error:
        cell = self.show_cell(row, col)
        rows = ", and --input-format dense reads each line as a row" * self.may_be_rows
        return Error(f"the cell {cell} is listed twice; --duplicates sum adds its values{rows}")


class CellSource(MatrixSource):
    """A matrix of int64 or float64, whose cells are listed in any order."""

    names = ("row", "col", "value")
    shape: Pair | None  # if it is declared
    estimate: Pair  # of the shape
    full: bool = False  # whether its format lists every cell
    has_stated_base = True  # whether the file or the user has said where its indices start

    def cells_beside(self, band: Band, split: Split, context: Context) -> Iterator[Array]:
        """As `cells`, but those that continue the band may go straight into it instead."""
        return self.cells(split, context)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        path = self.path_of(split)
        for cells in self.cells(split, context):
            yield Batch(self._columns(cells), path, partial(self._name, path, cells))

    def path_of(self, split: Split) -> str:
        return self.path

    def set_extent(self, first: Pair, last: Pair, missing: str) -> None:
        """Sets `form`, given the least and the greatest row and column that are listed."""
        if first[0] > last[0]:
            if not self.shape:
                raise Error("the input lists no cells, so it has no shape; give one with --shape")
        elif min(first) == 1 and not self.has_stated_base:
            rows = "; if each line is a row, pass --input-format dense" * self.may_be_rows
            raise Error(
                f"no cell of {self.path} is in row 0 or column 0, so its indices may start at 1. "
                f"Pass --index-base 1 if they do, or else --index-base 0{rows}"
            )
        self.estimate = self.shape or (last[0] + 1, last[1] + 1)
        nodata = self.nodata is not None or missing == "skip"
        self.form = ArrayForm(self.estimate, self.dtype, nodata, marker=self.nodata)

    def _columns(self, cells: Array) -> list[Column]:
        indices = [cells[name].astype(np.int64) for name in ("row", "col")]
        return [*indices, cells["value"].view(self.dtype)]

    def _name(self, path: str, cells: Array, record: int) -> str:
        return f"{path}, cell {self.show_cell(*cells[record].tolist()[:2])}"


class ArraySource(MatrixSource):
    """An array of two axes or more, of which any box can be read.

    A format calls `__init__` and defines `read_box`. To a reader of matrices, all axes but the
    last two are one axis of channels.
    """

    shape: Shape
    grain: Shape  # the box that is best read whole: a chunk, or some values that lie together
    place: "Placement | None" = None  # on a map
    labels: "Labels | None" = None
    marker: float | None = None  # the file's own for no data, if `nodata` is NaN in its place
    format = ""
    siblings: tuple[str, ...] = ()  # the names of all the arrays in its file, if it has variables
    lists_gaps = False  # whether a cell with no data is a record too, with NaN

    def __init__(self, path: str, shape: Shape, dtype: DType) -> None:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise Error(f"{path} holds {dtype.name} values; a matrix holds integers or floats")
        if not shape or 0 in shape:
            raise Error(f"{path} has the shape {shape}; a matrix has rows and columns")
        self.path, self.shape, self.dtype = path, shape, dtype.newbyteorder("=")
        self.names = ("channel", "row", "col", "value")[-1 - len(shape) :]
        self.count, self.size = math.prod(shape), math.prod(shape) * dtype.itemsize
        self.grain = grow([1] * len(shape), shape, RUN)

    @abstractmethod
    def read_box(self, box: Box) -> Array:
        """The values in a box that is not empty, with contiguous rows."""

    def read(self, rows: range, cols: range) -> Array:
        """Shaped (channels, rows, cols)."""
        box = *map(range, self.shape[:-2]), rows, cols
        return self.read_box(box).reshape(-1, len(rows), len(cols))

    def read_channel(self, channel: int, rows: range, cols: range) -> Array:
        """Shaped (rows, cols)."""
        plane = [range(at, at + 1) for at in np.unravel_index(channel, self.shape[:-2] or 1)]
        box = (*plane, rows, cols)[-len(self.shape) :]
        return self.read_box(box).reshape(len(rows), len(cols))

    def with_nan(self, values: Array) -> Array:
        """With NaN for no data, so that a marker is never taken for a value."""
        if self.nodata is None or (math.isnan(self.nodata) and values.dtype.kind == "f"):
            return values
        floats = np.where(is_gap := values == self.nodata, np.nan, values)
        if values.dtype.kind != "f" and values.itemsize == 8:
            with np.errstate(invalid="ignore"):
                rounded = values[(floats.astype(values.dtype) != values) & ~is_gap]
            for value in rounded[:1]:
                raise Error(
                    f"{self.path} has a marker of no data, so its integers are read as float64, "
                    f"which cannot hold {value}"
                )
        return floats

    @property
    def stored(self) -> "ArraySource":
        """The values as the file has them, before any scale."""
        return self

    def read_whole(self) -> Array:
        return self.read_box(tuple(map(range, self.shape)))

    def mark(self, nodata: float) -> None:
        """Takes this stored value for no data, in place of the file's own marker."""
        self.nodata = nodata

    @property
    def form(self) -> ArrayForm:  # type: ignore[override]
        nodata = self.nodata is not None
        marker = self.nodata if self.marker is None else self.marker
        return ArrayForm(self.shape, self.dtype, nodata, self.place, self.labels, marker)

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.shape[-2]], context, self.size // self.shape[-2])

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for indices, values in self._list(split, context):
            values = values.view(np.uint8) if values.dtype.kind == "b" else values
            if self.lists_gaps:
                values = self.with_nan(values)
            elif (valid := has_data(values, self.nodata)) is not None and not valid.all():
                indices, values = indices[:, valid], values[valid]
            columns = [*indices[-len(self.shape) :], widened(values)]
            if len(values):
                yield Batch(columns, self.path, partial(self._name, indices))

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        for (_, rows, cols), values in self._list(split, context):
            yield make_cells(rows, cols, values)

    def _list(self, split: Split, context: Context) -> Iterator[tuple[Array, Array]]:
        """The channel, row and column of each cell of a split, and its value."""
        rows, cols = range(split.start, split.stop), range(self.shape[-1])
        for down, across in pieces((rows, cols), context.budget.chunk // 8):
            with context.trace.phase("read"):
                values = self.read(down, across)
            corner = np.array([[0], [down.start], [across.start]])
            yield np.indices(values.shape).reshape(3, -1) + corner, values.reshape(-1)
            context.trace.advance(values.nbytes)
            context.poll()

    def _name(self, indices: Array, record: int) -> str:
        return f"{self.path}, cell {self.show_cell(*indices[1:, record])}"


Matrix = CellSource | ArraySource


def has_data(values: Array, nodata: float | None) -> Array | None:
    if nodata is None:
        return None
    with np.errstate(over="ignore"):
        return ~np.isnan(values) if nodata != nodata else values != nodata


def as_array(result: Any) -> Array:
    """What a user's function has returned, with no mask lost."""
    return unmasked(result) if np.ma.is_masked(result) else np.asarray(result)


def unmasked(values: Array) -> Array:
    """As floats, with NaN where they are masked."""
    return np.ma.filled(values.astype(np.result_type(np.float32, values)), np.nan)


def make_cells(rows: Array | int, cols: Array | int, values: Array) -> Array:
    cells = np.empty(len(values), CELL)
    cells["row"], cells["col"] = rows, cols
    cells["value"] = values.astype(_carrier(values.dtype), copy=False).view(np.int64)
    return cells


def values_of(cells: Array, dtype: DType) -> Array:
    return cells["value"].view(_carrier(dtype)).astype(dtype, copy=False)


def _carrier(dtype: DType) -> DType:
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def guess_cells(source: Matrix) -> float:
    """About how many cells an input lists, before it has been read."""
    if isinstance(source, ArraySource):
        return source.count
    return math.prod(source.estimate) if source.full else source.size / 12
