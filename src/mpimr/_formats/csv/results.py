"""Reads back what the sinks wrote. Its layout and types are known, so nothing is judged."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import ArraySource
from mpimr._base.types import Array, Box, Column, Field, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._ext.text import Text
from mpimr._formats.csv.layout import CsvFile
from mpimr._formats.csv.sinks import SEPARATORS, header_of, is_csv, lanes_of, shows_missing
from mpimr._formats.csv.table import CsvTable
from mpimr._output.target import OutputName
from mpimr._output.written import Written, written_file
from mpimr._tables.declared import Declared, Wanted
from mpimr._tables.views import Converted, View
from mpimr._text.dialect import Dialect
from mpimr._text.lines import PlainText

_CELLS = ["row", "col", "value"]  # of a sparse matrix
_GUARDED = re.compile(rb"'+ *[-=+@\t\r]")


def read_back(path: str, written: Written) -> Source:
    if written.matrix:
        return _Matrix(path, written.matrix)
    fields, file = written.columns or {}, written_file(path)
    csv = is_csv(OutputName.of(path).suffix, [*fields.values()])
    wanted: Wanted = {}
    for name, field in fields.items():
        is_plain = field.is_string and not shows_missing(csv, len(fields))
        type = Declared(Field(field.kind), not is_plain or name in written.optional)
        wanted |= {f"{name} {n}": type for n in range(len(lanes_of(name, field)))}
    shape = re.match(rb"# shape \d+x\d+\n", file.peek(64)) if [*fields] == _CELLS else None
    start = (shape.end() if shape else 0) + (len(header_of(fields)) if csv else 0)
    file = replace(file, start=start)
    if not csv and len(wanted) == 1:  # whose lines may hold tabs
        lines = _Emptied(PlainText([file], words=False, utf8=False), [*wanted.values()])
        return _Assembled(Converted(lines, wanted), fields, False)
    dialect = Dialect(
        "," if csv else "\t", csv, missing=("",), commented=False, width=len(wanted), sparse=True
    )
    table = CsvFile(file, replace(dialect, nullable=csv), tuple(range(len(wanted))))
    return _Assembled(CsvTable([table], wanted, {}, None), fields, csv and written.guarded)


class _Emptied(View):
    """Lines of one field, of which the empty ones are missing if they may be."""

    def __init__(self, source: Source, types: list[Declared | None]) -> None:
        super().__init__(source, source.names)
        (self._type,) = filter(None, types)

    def _change(self, batch: Batch, context: Context) -> Batch:
        (lines,) = batch.columns
        assert isinstance(lines, Text)
        text = Text(lines.data, lines.spans, self._type.kind != "bytes")
        return replace(batch, columns=[with_mask(text, (text.sizes() == 0) & self._type.optional)])


class _Assembled(View):
    """Makes arrays of their elements' fields, and takes the apostrophes off formulas."""

    def __init__(self, source: Source, fields: dict[str, Field], guarded: bool) -> None:
        super().__init__(source, [*fields])
        self._fields, self._guarded = fields, guarded

    def _change(self, batch: Batch, context: Context) -> Batch:
        columns: list[Column] = []
        rest = iter(batch.columns)
        for name, field in self._fields.items():
            first, *_ = lanes = [*islice(rest, len(lanes_of(name, field)))]
            if field.shape:
                arrays = np.stack([*map(np.asarray, lanes)], 1).reshape(-1, *field.shape)
                first = with_mask(arrays, mask_of(first))
            columns.append(
                _unguarded(first) if self._guarded and isinstance(first, Text) else first
            )
        return replace(batch, columns=columns)


def _unguarded(text: Text) -> Text:
    raw, filled = Text(text.data, text.spans.copy()), np.flatnonzero(text.sizes())
    for row in filled[text.data[text.spans[filled, 0]] == ord("'")].tolist():
        raw.spans[row, 0] += bool(_GUARDED.match(raw[row]))
    return Text(raw.data, raw.spans, text.utf8, text.mask)


class _Matrix(ArraySource):
    """A matrix in text. Reading later rows goes on from the last read; earlier ones start over."""

    def __init__(self, path: str, form: ArrayForm) -> None:
        super().__init__(path, form.shape, form.dtype)
        self._separator = SEPARATORS.get(OutputName.of(path).suffix, b"").decode() or None
        self._lines, self._row = self._from_top(), 0

    def _from_top(self) -> Iterator[bytes]:
        with written_file(self.path).open() as (text, _):
            if not (first := text.readline()).startswith(b"#"):
                yield first
            yield from text

    def read_box(self, box: Box) -> Array:
        rows, cols = box
        if rows.start < self._row:
            self._lines, self._row = self._from_top(), 0
        each, column = (self.shape[1], 2) if self._separator else (1, None)  # lines in a row
        lines = islice(self._lines, each * (rows.start - self._row), each * (rows.stop - self._row))
        values = np.loadtxt(lines, self.dtype, delimiter=self._separator, usecols=column)
        self._row = rows.stop
        return values.reshape(len(rows), -1)[..., cols.start : cols.stop]
