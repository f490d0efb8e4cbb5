"""Results as text: .csv, .tsv and .txt. Text of any layout is read by the package `text`."""

from collections.abc import Sequence

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Column, Field, Pair
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._io.form import Form, fit
from mpimr._io.format import Format, MatrixSink, TableSink
from mpimr._io.output import Order, Output, Pieces


class _TextMatrixSink(MatrixSink):
    """A .csv or .tsv has a line for each cell, and a .txt a line for each row."""

    def __init__(self, output: Output, form: Form, context: Context) -> None:
        if len(form.shape) > 2:
            raise UsageError(f"{output.path}: a stack of matrices is written as .h5 or .npy")
        self._form, self._pieces = form, Pieces(output, context)
        self._separator = {".csv": b",", ".tsv": b"\t"}.get(output.suffix)
        if not self._separator and form.shape[1] in (2, 3, 4) and context.world.rank == 0:
            # Or it would be read back as cells.
            self._pieces.add((-1,), np.frombuffer(b"# dense\n", np.uint8))

    def write(self, row: int, col: int, block: Array) -> None:
        plane, width = fit(block[0], self._form.dtype), self._form.shape[1]
        step = max((1 << 16) // width, 1) if plane.shape[1] == width else 1
        for top in range(0, len(plane), step):
            values = plane[top : top + step]
            if self._separator:
                rows, cols = np.indices(values.shape).reshape(2, -1)
                text, _ = render([rows + row + top, cols + col, values.ravel()], self._separator)
            else:
                text, _ = render([values], b" ")
                text[-1] = ord("\n" if col + values.shape[1] == width else " ")
            self._pieces.add((row + top, col), text)

    def flush(self) -> None:
        self._pieces.flush()

    def complete(self) -> None:
        self._pieces.complete()


class _TextTableSink(TableSink):
    """Only a .csv has a header and quotes. A row that is one string of bytes is a line as it is."""

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._pieces = output, context, Pieces(output, context)
        if shape and context.world.rank == 0:
            self._pieces.add(
                (-2,), np.frombuffer(f"# shape {show_shape(shape)}\n".encode(), np.uint8)
            )

    def _is_csv(self, fields: Sequence[Field]) -> bool:
        return self._output.suffix == ".csv" and list(fields) != [Field("bytes")]

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        if self._is_csv([*map(Field.of, columns)]):
            guard = not self._context.engine.keep_formulas
            text, guarded = render(columns, b",", csv=True, guard=guard)
            if guarded:
                self._context.counters["guarded_formulas"] += guarded
        else:
            try:
                text, _ = render(columns, b"\t", refuse=b"\n\t\r" if len(columns) > 1 else b"\n")
            except ValueError as error:
                raise Error(
                    f"{self._output.path} cannot hold {error.args[0][:60]!r}, which has a tab or a "
                    "line end in it; write .csv, .parquet or .h5"
                ) from None
        self._pieces.add(order, text)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        if guarded := self._context.total(self._context.counters["guarded_formulas"]):
            self._context.notes.append(
                f"{show_count(guarded, 'field')} that a spreadsheet would run as a formula got "
                "a leading apostrophe; --keep-formulas turns that off"
            )
        if self._is_csv(fields) and self._context.world.rank == 0:
            header: list[Column] = [
                Text.of(["_".join(map(str, (name, *index)))], True)
                for name, field in zip(names, fields, strict=True)
                for index in np.ndindex(field.shape)
            ]
            self._pieces.add((-1,), render(header, b",", csv=True, guard=True)[0])
        self._pieces.complete()


FORMAT = Format(
    name="text",
    suffixes=(".csv", ".tsv", ".txt"),
    matrix_sink=_TextMatrixSink,
    table_sink=_TextTableSink,
)
