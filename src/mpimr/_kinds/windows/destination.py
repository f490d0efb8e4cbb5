"""Where a matrix goes: to the output, dense or sparse, or to a temporary array."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Field
from mpimr._base.units import GIB, show_count, show_shape, show_size
from mpimr._engine.context import Context
from mpimr._io.arrays import open_npy
from mpimr._io.matrix_sink import Form, MatrixSink, fit, open_matrix_sink
from mpimr._io.output import Output
from mpimr._io.source import ArraySource
from mpimr._io.table_sink import open_table_sink
from mpimr._kinds.windows.buckets import Values
from mpimr._kinds.work import Written

# The values of a rectangle of the result, where nothing else is said of them.
Background = Callable[[range, range], Array | float]


class Destination:
    def __init__(
        self, output: Output, context: Context, dtype: str | None = None, sparse: bool = False
    ) -> None:
        self.sparse, self._output, self._context, self._dtype = sparse, output, context, dtype

    @classmethod
    def temporary(
        cls, output: Output, number: int, files: ExitStack, context: Context
    ) -> "Destination":
        """Beside the output, which is a place that every rank can reach, until `files` closes."""
        path = f"{os.path.realpath(output.path)}.{number}.npy"
        return cls(files.enter_context(Output(path, context)), context)

    def reopen(self) -> ArraySource:
        """What was written to a temporary array. Collective."""
        source = self._context.world.once(lambda: open_npy(self._output.partial))
        source.nodata = math.nan if self.form.nodata else None
        source.place = self.form.place
        return source

    def check(self, result: Form, given: tuple[int, ...], input_size: int) -> None:
        """One stray index must not fill a disk. `given` is the input's shape. Collective."""
        size = math.prod(result.shape) * np.dtype(self._dtype or result.dtype).itemsize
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

    def open(self, result: Form) -> MatrixSink:
        """Collective."""
        self.form = replace(result, dtype=np.dtype(self._dtype or result.dtype))
        opener = _SparseSink if self.sparse else open_matrix_sink
        self.sink = opener(self._output, self.form, self._context)
        return self.sink

    def write_band(self, background: Background, rows: range, parts: Iterator[Values]) -> None:
        if isinstance(self.sink, _SparseSink):
            for part in parts:
                self.sink.add((rows.start, 0), part.rows, part.cols, part.values[0])
            return
        width, channels = self.form.shape[-1], math.prod(self.form.shape[:-2])
        blocks = self._blocks(rows, channels)
        places, values = np.empty(0, np.int64), np.empty((channels, 0))
        for down, across in blocks:
            block = np.empty((channels, len(down), len(across)), self.form.dtype)
            block[:] = fit(np.asarray(background(down, across)), block.dtype)
            flat, start = block.reshape(channels, -1), down.start * width + across.start
            while True:
                taken = places.searchsorted(start + flat.shape[1])
                flat[:, places[:taken] - start] = fit(values[:, :taken], block.dtype)
                places, values = places[taken:], values[:, taken:]
                if len(places) or (following := next(parts, None)) is None:
                    break
                places, values = following.rows * width + following.cols, following.values
            self.sink.write(down.start, across.start, block)
            self._context.poll()

    def _blocks(self, rows: range, channels: int) -> Iterator[tuple[range, range]]:
        """Whole rows, or else parts of one, so that each block is one stretch of the result."""
        most, cols = self._context.budget.tile // channels + 1, range(self.form.shape[-1])
        for top in range(0, len(rows), height := max(most // len(cols), 1)):
            for left in range(0, len(cols), most):
                yield rows[top : top + height], cols[left : left + most]

    def written(self) -> Written:
        return Written(columns=_columns(self.form)) if self.sparse else Written(matrix=self.form)


def require_zeros(missing: str) -> None:
    """For a sparse result."""
    if missing == "skip":
        raise UsageError("--missing skip and --nodata 0 turn zeros into NaN, so cannot be --sparse")


def _columns(form: Form) -> dict[str, Field]:
    value = Field("float" if form.dtype.kind == "f" else "int")
    return {"row": Field("int"), "col": Field("int"), "value": value}


class _SparseSink(MatrixSink):
    """A table of the cells that are not 0, row by row."""

    def __init__(self, output: Output, form: Form, context: Context) -> None:
        if math.prod(form.shape[:-2]) > 1:
            raise UsageError(
                f"--sparse writes one matrix, but the result is a stack, {show_shape(form.shape)}"
            )
        self._form, self._context = form, context
        self._table = open_table_sink(output, context, (form.shape[-2], form.shape[-1]))

    def write(self, row: int, col: int, block: Array) -> None:
        plane = block[0]
        # Other blocks may lie beside this one, and their rows go between its rows.
        step = len(plane) if plane.shape[1] == self._form.shape[-1] else 1
        for top in range(0, len(plane), step):
            rows, cols = np.nonzero(plane[top : top + step])
            self.add((row + top, col), rows + row + top, cols + col, plane[rows + top, cols])

    def add(self, order: tuple[int, int], rows: Array, cols: Array, values: Array) -> None:
        values = fit(fit(values, self._form.dtype), _columns(self._form)["value"].dtype)
        if count := int(np.count_nonzero(kept := values != 0)):
            self._table.add(order, [rows[kept], cols[kept], values[kept]])
            self._context.counters["output_rows"] += count

    def complete(self) -> None:
        columns = _columns(self._form)
        self._table.complete([*columns], [*columns.values()])
        self._context.counters["output_rows"] += 0
        count = show_count(self._context.totals()["output_rows"], "non-zero cell")
        self._context.notes.append(f"{count}, as a table of row, col, value")
