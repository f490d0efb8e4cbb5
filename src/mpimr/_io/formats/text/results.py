"""Reads back what the sinks wrote. Its layout and types are known, so nothing is judged."""

import math
import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from itertools import islice

import numpy as np

from mpimr._base.types import Array, Box, Column, Field, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text, padded
from mpimr._io.form import Form, Written
from mpimr._io.formats.text.sinks import SEPARATORS, is_csv, shows_missing
from mpimr._io.source import ArraySource
from mpimr._io.target import Target
from mpimr._io.text.streams import TextFile

_GUARDED = re.compile(rb"'+ *[-=+@\t\r]")
_QUOTE, _NEWLINE = b'"\n'


def read_back(path: str, written: Written) -> Source:
    return _Matrix(path, written.matrix) if written.matrix else _Delimited(path, written)


@contextmanager
def _opened(path: str) -> Iterator[BufferedReader]:
    codec = Target.of(path).codec  # by its name, as a line of bytes may start like any archive
    with TextFile(path, os.path.getsize(path), codec=codec and codec.name).open() as (text, _):
        yield text


class _Matrix(ArraySource):
    """A matrix in text. Reading later rows goes on from the last read; earlier ones start over."""

    def __init__(self, path: str, form: Form) -> None:
        super().__init__(path, form.shape, form.dtype)
        self._separator = SEPARATORS.get(Target.of(path).suffix, b"").decode() or None
        self._lines, self._row = self._from_top(), 0

    def _from_top(self) -> Iterator[bytes]:
        with _opened(self.path) as text:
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


class WrittenTable(Source):
    """A table in lines of text, which one reader takes from top to bottom."""

    def __init__(self, path: str, written: Written) -> None:
        self.path, self.size, self.written = path, os.path.getsize(path), written
        self.fields = written.columns or {}

    @abstractmethod
    def parse(self, text: BufferedReader, size: int) -> Iterator[list[Column]]:
        """The columns of about `size` bytes at a time."""

    def splits(self, context: Context) -> Iterator[Split]:
        yield Split(0, 0, self.size, self.size, whole=True)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        with _opened(self.path) as text:
            for columns in self.parse(text, 4 * context.budget.chunk):
                yield Batch(columns, self.path, str)


class _Delimited(WrittenTable):
    def parse(self, text: BufferedReader, size: int) -> Iterator[list[Column]]:
        fields = [*self.fields.values()]
        self._csv = is_csv(Target.of(self.path).suffix, fields)
        lanes = np.cumsum([0, *(math.prod(field.shape) for field in fields)])
        block, skip = text.readline(), int(self._csv)
        if [*self.fields] == ["row", "col", "value"] and re.fullmatch(rb"# shape \d+x\d+\n", block):
            block = b""  # of a sparse matrix
        while block := block + self._more(text, size, block.count(b'"')):
            data, spans, absent = self._split(np.frombuffer(block, np.uint8), lanes[-1])
            spans, absent, block, skip = spans[skip:], absent[skip:], b"", 0
            if len(spans):
                yield [
                    self._column(name, Text(data, spans[:, first:last]), absent[:, first])
                    for name, first, last in zip(self.fields, lanes, lanes[1:], strict=False)
                ]

    def _more(self, text: BufferedReader, size: int, quotes: int) -> bytes:
        """Text up to the end of a record, given how many quotes came before it."""
        pieces = [text.read(size) + text.readline()]
        while self._csv and (quotes := quotes + pieces[-1].count(b'"')) % 2 and pieces[-1]:
            pieces.append(text.readline())
        return b"".join(pieces)

    def _split(self, data: Array, width: int) -> tuple[Array, Array, Array]:
        """The text less its quoting, the spans of its fields by row, and which hold nothing."""
        separator = ord("," if self._csv else "\t" if width > 1 else "\n")
        ends = np.flatnonzero((data == separator) | (data == _NEWLINE))
        quotes = np.flatnonzero(data == _QUOTE) if self._csv else ends[:0]
        ends = ends[quotes.searchsorted(ends) % 2 == 0]
        absent = np.diff(ends, prepend=-1) == 1
        # Of a doubled quote, the second stays. It is one that would open the field again.
        marks = np.delete(quotes, 2 * np.flatnonzero(quotes[2::2] == quotes[1:-1:2] + 1) + 2)
        ends -= marks.searchsorted(ends)
        spans = np.stack([np.append(0, ends[:-1] + 1), ends], axis=1).reshape(-1, width, 2)
        return np.delete(data, marks), spans, absent.reshape(-1, width)

    def _column(self, name: str, items: Text, absent: Array) -> Column:
        field = self.fields[name]
        if not field.is_string:
            absent = (items.sizes() == 0).reshape(len(absent), -1)[:, 0]
            parse = _lists if field.is_list else _values
            return with_mask(parse(items, field), absent)
        if not shows_missing(self._csv, len(self.fields)):
            absent = (items.sizes() == 0) & (name in self.written.optional)
        if self._csv and self.written.guarded:
            for row in np.flatnonzero(items.data[items.spans[:, 0]] == ord("'")).tolist():
                items.spans[row, 0] += bool(_GUARDED.match(items[row]))
        return with_mask(Text(items.data, items.spans, field.kind == "text"), absent)


def _values(items: Text, field: Field) -> Array:
    sizes, values = items.sizes(), np.zeros(len(items), field.dtype)
    values[sizes > 0] = padded(items[sizes > 0], max(sizes.max(initial=0), 1)).astype(field.dtype)
    return values.reshape(-1, *field.shape)


def _lists(items: Text, field: Field) -> Lists:
    """From JSON arrays. Every number in one ends at a comma or at the closing bracket."""
    is_full = items.sizes() > len("[]")
    text = Text(items.data, items.spans[is_full] + (1, 0)).joined()
    text = text[text != _QUOTE]
    ends = np.flatnonzero((text == ord(",")) | (text == ord("]")))
    sizes = np.zeros(len(items), np.int64)
    sizes[is_full] = np.diff(np.flatnonzero(text[ends] == ord("]")), prepend=-1)
    spans = np.stack([np.append(0, ends + 1)[:-1], ends], axis=1)
    return Lists.packed(_values(Text(text, spans), field), sizes)
