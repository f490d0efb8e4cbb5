"""CSV tables. PyArrow reads each chunk; one that it refuses is read again record by record."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from mpimr._base.errors import Error, Replan
from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.parse import scan_quotes
from mpimr._ext.text import Text
from mpimr._io.formats.parquet import from_arrow
from mpimr._io.text.chunks import Chunk, TextFiles
from mpimr._io.text.csv_layout import (
    LEADING_ZERO,
    MISSING,
    CsvLayout,
    Head,
    infer,
    locate,
    narrowest,
    read_head,
)
from mpimr._io.text.streams import TextFile, misencoded

_WIDENING: list[type] = [int, float, str]


class CsvTable(Source):
    """With no `columns` it has them all, and a value that disproves a type restarts the job."""

    def __init__(
        self, paths: Sequence[str], columns: Mapping[str, type] | None, context: Context
    ) -> None:
        heads = [read_head(TextFile.of_text(path, context.engine), bool(columns)) for path in paths]
        self._correction = None if columns or not paths else f"types in {paths[0]}"
        if columns:
            heads = [locate(head, columns, context.notes) for head in heads]
            _check_headers(heads)
        else:
            inferred = [infer(head, context.notes) for head in heads]
            heads = [head for head, _ in inferred]
            columns = _common([(head.file.path, found) for head, found in inferred if head.rows])
            columns = context.corrections.get(self._correction or "", columns)
        self.columns = dict(columns or {})
        self.names = [*self.columns]
        self._text = TextFiles([head.file for head in heads])
        self.layouts = [head.layout for head in heads]

    @property
    def size(self) -> int:
        return self._text.size

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context, [layout.find_end for layout in self.layouts])

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        layout = self.layouts[split.input]
        for chunk in self._text.chunks(split, context, layout.find_end):
            if columns := self._read_quickly(chunk, layout):
                batch = Batch(columns, chunk.file.path, partial(_describe, chunk, layout))
            else:
                batch = self._read_slowly(chunk, layout, context)
            if batch.columns and len(batch):
                yield batch

    def _read_quickly(self, chunk: Chunk, layout: CsvLayout) -> list[Column] | None:
        if layout.padded or not layout.places or chunk.buffer.startswith(b"\xef\xbb\xbf"):
            return None
        if layout.quoted and not scan_quotes(chunk.buffer, chunk.stop, ord(layout.separator))[1]:
            return None
        kinds = dict(zip(layout.places, self.columns.values(), strict=True))
        guessed = {
            place: bytes for place, kind in kinds.items() if self._correction and kind is not str
        }
        try:
            columns = _read_columns(chunk, layout, kinds)
            if guessed and any(map(_has_leading_zero, _read_columns(chunk, layout, guessed))):
                return None
        except ValueError:
            return None
        # A line of only blanks and separators is no record.
        blank = np.logical_and.reduce([*map(_may_be_blank, columns)])
        return None if blank.any() and _has_blank_record(chunk, layout) else columns

    def _read_slowly(self, chunk: Chunk, layout: CsvLayout, context: Context) -> Batch:
        rows, starts = [], []
        for start, _, fields in layout.records(bytes(chunk.buffer[: chunk.stop])):
            if isinstance(row := self._convert(fields, layout), str):
                context.reject(partial(chunk.describe, start, row))
            else:
                rows.append(row)
                starts.append(start)
        columns: list[Column] = []
        for kind, values in zip(self.columns.values(), zip(*rows, strict=True), strict=False):
            text = Text.of(values) if kind in (str, bytes) else None
            columns.append(Text(text.data, text.spans, kind is str) if text else np.array(values))
        return Batch(columns, chunk.file.path, lambda record: chunk.describe(starts[record]))

    def _convert(self, fields: list[str] | csv.Error, layout: CsvLayout) -> list[Any] | str:
        """A record's values, or what is wrong with it."""
        if isinstance(fields, csv.Error):
            return "a quoted field is not closed, or has text after its closing quote"
        # Empty fields at the end of a line say nothing, whether they are there or not.
        if not layout.places or len(fields) < layout.width or any(fields[layout.width :]):
            return f"{len(fields)} fields, where the table has {layout.width}"
        row = []
        for (name, kind), place in zip(self.columns.items(), layout.places, strict=True):
            if self._correction and kind is not str and LEADING_ZERO.match(fields[place]):
                raise Replan({self._correction: self.columns | {name: str}})
            try:
                row.append(layout.convert(fields[place], kind))
            except UnicodeError:
                return misencoded()
            except ValueError:
                if self._correction:
                    wider = (
                        float if kind is int and narrowest([fields[place], "0.5"]) is float else str
                    )
                    raise Replan({self._correction: self.columns | {name: wider}}) from None
                return f"{name} is not {'a 64-bit integer' if kind is int else 'a number'}"
        return row


def _read_columns(chunk: Chunk, layout: CsvLayout, kinds: Mapping[int, type]) -> list[Column]:
    import pyarrow as pa
    import pyarrow.csv

    types = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(memoryview(chunk.buffer)[: chunk.stop].tobytes())),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=chunk.stop + 1,
            column_names=[*map(str, range(layout.width))],
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char=layout.quoted and '"',
            newlines_in_values=layout.quoted,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={str(place): types[kind] for place, kind in kinds.items()},
            include_columns=[*map(str, kinds)],
            null_values=MISSING,
            decimal_point=layout.point,
        ),
    )
    return [from_arrow(column.combine_chunks()) for column in table.columns]


def _has_leading_zero(column: Column) -> bool:
    assert isinstance(column, Text)
    data, (starts, stops) = np.append(column.data, np.zeros(3, np.uint8)), column.spans.T
    starts = starts + (data[starts] == ord("-"))
    digit_follows = (starts + 1 < stops) & (data[starts + 1] - ord("0") < 10)
    return bool(((data[starts] == ord("0")) & digit_follows).any())


def _may_be_blank(column: Column) -> Any:
    if not isinstance(column, Text):
        return column != column
    firsts = np.append(column.data, np.uint8(0))[column.spans[:, 0]]
    return (column.sizes() == 0) | (firsts <= ord(" "))


def _has_blank_record(chunk: Chunk, layout: CsvLayout) -> bool:
    lines = chunk.buffer[: chunk.stop].translate(None, b"\r").split(b"\n")
    filler = b" \t" + layout.separator.encode()
    return any(line and not line.strip(filler) for line in lines)


def _check_headers(heads: list[Head]) -> None:
    """A file with no header is read by position, which the header of another must bear out."""
    if bare := next((head for head in heads if head.rows and not head.layout.header), None):
        for head in heads:
            if head.layout.header and head.layout.places != bare.layout.places:
                names = ",".join(head.layout.header)[:300]
                raise Error(f"{head.file.path} has the header {names}; give {bare.file.path} one")


def _common(tables: list[tuple[str, dict[str, type]]]) -> dict[str, type]:
    """The columns of several files, each in a type that suits them all."""
    columns = dict(tables[0][1]) if tables else {}
    for path, own in tables:
        if [*own] != [*columns]:
            raise Error(f"{path} has the columns {', '.join(own)}, not {', '.join(columns)}")
        columns = {n: max(kind, own[n], key=_WIDENING.index) for n, kind in columns.items()}
    return columns


def _describe(chunk: Chunk, layout: CsvLayout, record: int) -> str:
    records = layout.records(bytes(chunk.buffer[: chunk.stop]))
    return chunk.describe(next(islice(records, record, None), (0,))[0])
