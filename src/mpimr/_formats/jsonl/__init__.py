"""Tables as JSON lines: an object for each row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field, Order, Pair, are_documents
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.render import render_json
from mpimr._ext.text import Text
from mpimr._formats.format import Format, TableSink, lines_of
from mpimr._output.file import Output
from mpimr._output.pieces import Pieces
from mpimr._output.written import Written, written_file
from mpimr._storage.streams import TextFile

if TYPE_CHECKING:
    from mpimr._tables.probe import Probe, Query

_NOT_FINITE = "floats that JSON has no number for"


class _Sink(TableSink):
    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._pieces = output, context, Pieces(output, context, True)
        if shape:
            context.notes.append(f"JSON lines do not record the shape, {show_shape(shape)}")

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        if isinstance(first := columns[0], Objects) and are_documents(names, [Field.of(first)]):
            self._pieces.add(order, lines_of(first, self._output.path))
            return
        try:
            self._pieces.add(order, render_json(columns, Text.of(names, True)))
        except UnicodeDecodeError as error:
            raise Error(
                f"{self._output.path} cannot hold {error.object[:60]!r}, which is not UTF-8; "
                "write .csv, .parquet or .h5"
            ) from None
        self._context.tallies[_NOT_FINITE] += sum(map(_count_not_finite, columns))

    def reached(self, order: Order, names: Sequence[str], fields: Sequence[Field]) -> None:
        self._pieces.reached(order)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        if count := self._context.total(self._context.tallies[_NOT_FINITE]):
            self._context.notes.append(
                f'wrote {show_count(count, "float")} as the string "NaN", "Infinity" or '
                '"-Infinity", since JSON has no such number'
            )
        self._pieces.complete()


def _count_not_finite(column: Column) -> int:
    if isinstance(column, Text | Objects) or column.dtype.kind != "f":
        return 0
    if isinstance(column, Lists):
        column = (column if column.mask is None else column[~column.mask]).joined()
    return int(
        np.count_nonzero(~(np.isfinite(np.asarray(column)) | getattr(column, "mask", False)))
    )


def _read_back(path: str, written: Written) -> Source:
    from mpimr._formats.jsonl.documents import JsonDocuments
    from mpimr._formats.jsonl.table import JsonTable, parse

    if written.has_documents:
        return JsonDocuments([written_file(path)])
    return JsonTable.of_result(parse, written_file(path), written.columns or {})


def _probe(file: TextFile, query: "Query") -> "Probe | None":
    from mpimr._formats.jsonl.table import probe

    return probe(file, query)


FORMAT = Format(
    name="JSON lines",
    probe=_probe,
    suffixes=(".jsonl",),
    compresses=True,
    table_sink=_Sink,
    read_back=_read_back,
)
