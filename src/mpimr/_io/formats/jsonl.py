"""Tables as JSON lines: an object for each row."""

import json
from collections.abc import Iterator, Sequence
from io import BufferedReader
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field, Pair, with_mask
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._ext.lists import Lists
from mpimr._ext.render import render_json
from mpimr._ext.text import Text
from mpimr._io.format import Format, TableSink
from mpimr._io.formats.text.results import WrittenTable
from mpimr._io.output import Order, Output
from mpimr._io.pieces import Pieces

_NOT_FINITE = "floats that JSON has no number for"


class _Sink(TableSink):
    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._pieces = output, context, Pieces(output, context)
        if shape:
            context.notes.append(f"JSON lines do not record the shape, {show_shape(shape)}")

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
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
    if isinstance(column, Text) or column.dtype.kind != "f":
        return 0
    if isinstance(column, Lists):
        column = (column if column.mask is None else column[~column.mask]).joined()
    return int(
        np.count_nonzero(~(np.isfinite(np.asarray(column)) | getattr(column, "mask", False)))
    )


class _Written(WrittenTable):
    def parse(self, text: BufferedReader, size: int) -> Iterator[list[Column]]:
        while lines := text.readlines(size):
            rows = json.loads(b"[%b]" % b",".join(lines))
            yield [_column([row[name] for row in rows], f) for name, f in self.fields.items()]


def _column(items: list[Any], field: Field) -> Column:
    """NumPy parses the strings that stand for times, and for floats that are not finite."""
    if field.is_string:
        text = Text.of(items, True)
        return Text(text.data, text.spans, field.kind == "text", text.mask)
    if field.is_list:
        return Lists.of(items, field.dtype)
    absent = np.array([item is None for item in items])
    values = np.zeros((len(items), *field.shape), field.dtype)
    if not absent.all():
        values[~absent] = np.array([item for item in items if item is not None], field.dtype)
    return with_mask(values, absent)


FORMAT = Format(
    name="jsonl", suffixes=(".jsonl",), compresses=True, table_sink=_Sink, read_back=_Written
)
