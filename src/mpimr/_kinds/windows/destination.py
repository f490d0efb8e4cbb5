"""Where a matrix goes: to the output, dense or sparse, or to a temporary array."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mpimr._arrays.axes import axes_of, by_axis
from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import pieces
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Box, DType, Field, Shape
from mpimr._base.units import GIB, MIB, show_count, show_shape, show_size
from mpimr._engine.context import Context
from mpimr._formats.format import MatrixSink
from mpimr._formats.npy import open_npy
from mpimr._formats.registry import (
    check_compress,
    chunk_unit,
    open_matrix_sink,
    open_table_sink,
    output_format,
    unsuited,
)
from mpimr._output.file import Output, local_place
from mpimr._output.written import Written

if TYPE_CHECKING:
    from mpimr._kinds.windows.buckets import Values

# Gives the values in a rectangle of the result for the windows that hold no listed cell.
Background = Callable[[range, range], Array | float]
_AS_IT_IS = MatrixOptions()


class Destination:
    """What a stage that computes a matrix writes to. It is opened once the form is known."""

    def __init__(
        self,
        output: Output,
        context: Context,
        options: MatrixOptions = _AS_IT_IS,
        sparse: bool = False,
    ) -> None:
        self.sparse, self._output, self._context, self._options = sparse, output, context, options
        if options.compress:
            check_compress(output.path)
        if sparse and options.output_nodata is not None:
            raise UsageError("a sparse result has no marker of no data; leave out --output-nodata")
        if options.chunks:
            format = output_format(output.path)
            if not (format and format.compresses_chunks and not format.tile):
                raise UsageError(f"--chunks is for .nc and .zarr, unlike {output.path}")
        output.compress, output.has_chunks = options.compress, bool(options.chunks)
        self.chunk_unit = None if options.chunks else chunk_unit(output)
        self._lists = self._lists_matrices = False

    def __str__(self) -> str:
        return str(self._output)

    @property
    def holds_scale(self) -> bool:
        """Whether the output keeps a raster's counts with their scale, as the input has them."""
        format = output_format(self._output.path)
        return bool(format and format.name == "tiff")

    def expect(self, has_labels: bool, lists_matrices: bool = False) -> None:
        """Says whether the result's axes will have names, so that it can be a table.

        A matrix in .csv is then one too, with `lists_matrices`. Without, it stays a list of cells.
        """
        format = output_format(self._output.path)
        assert format
        self._lists = bool(has_labels and format.table_sink and format.suffixes != (".h5",))
        self._lists_matrices = not format.matrix_sink or (
            lists_matrices and self._output.suffix != ".txt"
        )
        if not (self.sparse or self._lists or format.matrix_sink):
            raise unsuited(self._output.path, "matrix")

    def chunks_of(self, form: ArrayForm) -> Shape | None:
        """Those that the user has chosen. An axis that is not named is whole."""
        if not (chosen := self._options.chunks):
            return None
        sizes = by_axis(chosen, axes_of(form), "--chunks")
        return tuple(
            min(sizes.get(name, n), n) for name, n in zip(axes_of(form), form.shape, strict=True)
        )

    def check_stack(self, leading: Shape) -> None:
        """Refuses a result with these axes before its last two, if the output cannot hold it."""
        path, format = self._output.path, output_format(self._output.path)
        if self.sparse and math.prod(leading) > 1:
            raise UsageError(
                f"--sparse writes one matrix, but the result is a stack of {show_shape(leading)}"
            )
        if leading and not (self.sparse or self._lists) and format and not format.holds_stacks:
            raise UsageError(f"{path}: a stack of matrices is written as .h5 or .npy")

    def check(self, result: ArrayForm, given: tuple[int, ...], input_size: int) -> None:
        """Refuses a result that would fill the disk. `given` is the input's shape. Collective."""
        size = math.prod(result.shape) * np.dtype(self._options.dtype or result.dtype).itemsize
        if self.sparse:
            return
        if size > (free := self._context.world.once(self._output.room)):
            fault = f"but the disk has only {show_size(free)} of space left"
        elif size > max(16 * GIB, 1000 * input_size):
            fault = f"from only {show_size(input_size)} of input"
        else:
            return
        raise Error(
            f"the result would be {show_shape(result.shape)}, {show_size(size)}, {fault}. "
            f"The largest indices are row {given[-2] - 1} and column {given[-1] - 1}; "
            "if those are right, and most cells are 0, pass --sparse"
        )

    def open(self, result: ArrayForm, tile: Shape | None = None) -> None:
        """Creates the sink for a result of this form. See `open_matrix_sink`. Collective."""
        self.check_stack(result.shape[:-2])
        dtype = np.dtype(self._options.dtype or result.dtype)
        self.form = replace(result, dtype=dtype, marker=_held(result.marker, dtype))
        if (marker := self._options.output_nodata) is not None:
            if _held(marker, dtype) is None:
                raise UsageError(f"--output-nodata {marker} does not fit {dtype}; see --dtype")
            self.form = replace(self.form, nodata=True, marker=marker, is_marked=True)
        if self.sparse:
            self.sink: MatrixSink = _SparseSink(self._output, self.form, self._context)
        elif self._lists and (self._lists_matrices or len(result.shape) != 2):
            from mpimr._formats.listing_sink import ListingSink

            self.sink = ListingSink(self._output, self.form, self._context)
        else:
            if len(result.shape) < 2 and self._output.suffix in (".tif", ".tiff"):
                raise UsageError(f"{self._output.path} needs two axes, but the result has one")
            if chunks := self.chunks_of(self.form):
                self.form = replace(self.form, chunks=chunks)
                if math.prod(chunks) * dtype.itemsize > max(self._context.budget.total // 4, MIB):
                    raise UsageError(
                        f"a chunk of {show_shape(chunks)} is over a quarter of --memory-per-rank"
                    )
                tile = tile if tile and _has_whole(chunks, tile, result.shape) else None
            elif (unit := self.chunk_unit) and unit != (1, 1) and tile:
                tile = tile if _has_whole(unit, tile[-2:], result.shape[-2:]) else None
            self.sink = open_matrix_sink(self._output, self.form, self._context, tile)

    def put(self, corner: Shape, block: Array) -> None:
        self.sink.put(corner, self._fit(block))

    def write(self, row: int, col: int, block: Array) -> None:
        self.sink.write(row, col, self._fit(block))

    def _fit(self, values: Array) -> Array:
        """The values as they are stored: perhaps rounded, and with a marker in place of NaN."""
        dtype, marker = self.form.dtype, self.form.fill
        if self._options.round and values.dtype.kind == "f":
            values = np.rint(values)
        if marker is None or marker != marker:
            return fit(values, dtype)
        holes = np.isnan(values)
        stored = fit(np.where(holes, 0, values) if holes.any() else values, dtype)
        if ((stored == marker) & ~holes).any():
            raise Error(
                f"the result's value {marker} is the marker of no data; "
                "--output-nodata names another"
            )
        return np.where(holes, dtype.type(marker), stored)

    def complete(self) -> None:
        """Completes the sink, and records what was written. Collective."""
        self.sink.complete()
        table = Written(columns=_columns(self.form))
        if not self._output.written.columns:  # as a sink that lists the cells has said
            self._output.written = table if self.sparse else Written(matrix=self.form)

    def write_band(self, background: Background, rows: range, parts: Iterator["Values"]) -> None:
        """Writes these rows of the result: the cells in `parts`, and `background` between them."""
        if isinstance(self.sink, _SparseSink):
            for part in parts:
                self.sink.add((rows.start, 0), part.rows, part.cols, self._fit(part.values[0]))
            return
        width, channels = self.form.shape[-1], math.prod(self.form.shape[:-2])
        places, values = np.empty(0, np.int64), np.empty((channels, 0))
        for down, across in pieces((rows, range(width)), self._context.budget.tile // channels + 1):
            block = np.empty((channels, len(down), len(across)), self.form.dtype)
            block[:] = self._fit(np.asarray(background(down, across)))
            flat, start = block.reshape(channels, -1), down.start * width + across.start
            while True:
                taken = places.searchsorted(start + flat.shape[1])
                flat[:, places[:taken] - start] = self._fit(values[:, :taken])
                places, values = places[taken:], values[:, taken:]
                if len(places) or (following := next(parts, None)) is None:
                    break
                places, values = following.rows * width + following.cols, following.values
            self.sink.write(down.start, across.start, block)
            self._context.poll()


class TemporaryArray(Destination):
    """An array that one stage writes, and the next reads as `source`.

    Any rank may need any part of it, so it is a file beside the output, which all can reach.
    """

    def __init__(self, beside: Output, number: int | str, context: Context) -> None:
        super().__init__(
            Output(f"{local_place(beside.path, context.engine)}.{number}.npy", context), context
        )
        self._output.is_durable = False
        self.source = _UnwrittenArray(f"temporary array {number}")

    def __str__(self) -> str:
        return self.source.path

    def complete(self) -> None:
        super().complete()
        self.source.open(
            self._context.world.once(lambda: open_npy(self._output.partial)), self.form
        )


class _UnwrittenArray(ArraySource):
    """A placeholder in the plan for an array that an earlier stage will write."""

    is_pending = True

    def __init__(self, name: str) -> None:
        self.path = name

    def open(self, array: ArraySource, form: ArrayForm) -> None:
        super().__init__(self.path, array.shape, array.dtype)
        self._array, self.nodata = array, math.nan if form.nodata else None
        self.place, self.labels, self.marker = form.place, form.labels, form.marker

    def read_box(self, box: Box) -> Array:
        return self._array.read_box(box)


def _held(marker: float | None, dtype: DType) -> float | None:
    """The marker, if this type can hold it."""
    if marker is None or dtype.kind == "f":
        return marker
    limits = np.iinfo(dtype) if dtype.kind != "b" else None
    return (
        int(marker) if limits and limits.min <= marker <= limits.max and marker % 1 == 0 else None
    )


def require_zeros(missing: str) -> None:
    """Refuses options that turn zeros into NaN, since the result could not be sparse."""
    if missing == "skip":
        raise UsageError("--missing skip and --nodata 0 turn zeros into NaN, so cannot be --sparse")


def _columns(form: ArrayForm) -> dict[str, Field]:
    value = Field("float" if form.dtype.kind == "f" else "int")
    return {"row": Field("int"), "col": Field("int"), "value": value}


class _SparseSink(MatrixSink):
    """A table of the cells that are not 0, row by row."""

    def __init__(self, output: Output, form: ArrayForm, context: Context) -> None:
        super().__init__(form)
        self._context = context
        self._table = open_table_sink(output, context, (form.shape[-2], form.shape[-1]))

    def put(self, corner: Shape, block: Array) -> None:
        (row, col), plane = corner[-2:], block.reshape(block.shape[-2:])
        # A block narrower than the matrix is added row by row, to interleave with its neighbours.
        step = len(plane) if plane.shape[1] == self.form.shape[-1] else 1
        for top in range(0, len(plane), step):
            rows, cols = np.nonzero(plane[top : top + step])
            self.add((row + top, col), rows + row + top, cols + col, plane[rows + top, cols])

    def add(self, order: tuple[int, int], rows: Array, cols: Array, values: Array) -> None:
        values = fit(fit(values, self.form.dtype), _columns(self.form)["value"].dtype)
        if count := int(np.count_nonzero(kept := values != 0)):
            self._table.add(order, [*_columns(self.form)], [rows[kept], cols[kept], values[kept]])
            self._context.counters["output_rows"] += count

    def complete(self) -> None:
        columns = _columns(self.form)
        self._table.complete([*columns], [*columns.values()])
        self._context.counters["output_rows"] += 0
        count = show_count(
            self._context.total(self._context.counters["output_rows"]), "non-zero cell"
        )
        self._context.notes.append(f"{count}, as a table of row, col, value")


def _has_whole(chunks: Shape, tile: Shape, shape: Shape) -> bool:
    """Whether tiles that cover `shape` cut no chunk."""
    sides = zip(tile, chunks, shape, strict=False)
    return all(length % chunk == 0 or length >= side for length, chunk, side in sides)
