"""Writes matrices and tables as .csv, .tsv and .txt."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, Order, Pair, Shape, mask_of
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._formats.format import MatrixSink, TableSink
from mpimr._output.file import Output
from mpimr._output.pieces import Pieces
from mpimr._output.written import Written

SEPARATORS = {".csv": b",", ".tsv": b"\t"}  # of a matrix's cells


def is_csv(suffix: str, fields: Sequence[Field]) -> bool:
    """Only CSV has a header and quotes. A row that is one string of bytes is a line as it is."""
    return suffix == ".csv" and list(fields) != [Field("bytes")]


def shows_missing(csv: bool, columns: int) -> bool:
    """Whether missing text looks other than empty text. Alone on a line, CSV quotes both."""
    return csv and columns > 1


def lanes_of(name: str, field: Field) -> list[str]:
    """The names of a column's fields in a line. An array has one for each element."""
    return ["_".join(map(str, (name, *index))) for index in np.ndindex(field.shape)]


def header_of(fields: dict[str, Field]) -> bytes:
    lanes = [lane for name, field in fields.items() for lane in lanes_of(name, field)]
    return render([Text.of([lane], True) for lane in lanes], b",", csv=True, guard=True)[
        0
    ].tobytes()


class TextMatrixSink(MatrixSink):
    """A .csv or .tsv has a line for each cell, and a .txt a line for each row."""

    def __init__(self, output: Output, form: ArrayForm, context: Context) -> None:
        super().__init__(form)
        self._pieces = Pieces(output, context)
        self._separator = SEPARATORS.get(output.suffix)
        if not self._separator and form.shape[1] in (2, 3, 4) and context.world.rank == 0:
            # The comment keeps so few columns from being read back as cells.
            self._pieces.add((-1,), np.frombuffer(b"# dense\n", np.uint8))

    def put(self, corner: Shape, block: Array) -> None:
        (row, col), plane, width = corner, fit(block, self.form.dtype), self.form.shape[1]
        plane = plane.view(np.uint8) if plane.dtype.kind == "b" else plane  # as 0 and 1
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


class TextTableSink(TableSink):
    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._pieces = output, context, Pieces(output, context)
        self._head = f"# shape {show_shape(shape)}\n".encode() if shape else b""
        self._guard = not context.engine.keep_formulas

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        if csv := is_csv(self._output.suffix, fields := [*map(Field.of, columns)]):
            # Most readers would pass over a blank line.
            missing = b'""' * (sum(math.prod(field.shape) for field in fields) == 1)
            text, guarded = render(columns, b",", csv=True, guard=self._guard, missing=missing)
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
        if not shows_missing(csv, len(names)):
            for name, column in zip(names, columns, strict=True):
                if isinstance(column, Text) and mask_of(column) is not None:
                    self._context.tallies[f"missing text in {name}"] += 1
        self._pieces.add(order, text)

    def reached(self, order: Order, names: Sequence[str], fields: Sequence[Field]) -> None:
        self._pieces.reached(order, self._head + self._header(names, fields))

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        context = self._context
        counts = [context.tallies[f"missing text in {name}"] for name in names]
        counts.append(context.counters["guarded_formulas"])
        *missing, guarded = context.world.allreduce(np.array(counts, np.int64), "sum").tolist()
        if guarded:
            context.notes.append(
                f"{show_count(guarded, 'field')} that a spreadsheet would run as a formula got "
                "a leading apostrophe; --keep-formulas turns that off"
            )
        if optional := tuple(compress(names, missing)):
            context.notes.append(
                f"missing text in {', '.join(optional)} was written as empty text; .jsonl, "
                ".parquet and .h5 keep the two apart"
            )
        self._output.written = Written(guarded=self._guard, optional=optional)
        self._pieces.complete(self._head + self._header(names, fields))

    def _header(self, names: Sequence[str], fields: Sequence[Field]) -> bytes:
        if not is_csv(self._output.suffix, fields):
            return b""
        return header_of(dict(zip(names, fields, strict=True)))
