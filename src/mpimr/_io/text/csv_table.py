"""Tables in text. PyArrow reads each chunk; one that it refuses is read record by record."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any

import numpy as np

from mpimr._base.errors import Error, Replan
from mpimr._base.types import Array, Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.parse import scan_quotes
from mpimr._ext.text import Text
from mpimr._io.formats.parquet.reader import from_arrow
from mpimr._io.text.chunks import Chunk, TextFiles
from mpimr._io.text.columns import WIDENING, Columns, infer, locate, loses_digits, narrowest
from mpimr._io.text.dialect import BLANKS, MINUS, Dialect
from mpimr._io.text.sniff import sniff
from mpimr._io.text.streams import TextFile, misencoded


class CsvTable(Source):
    """With no `types` it infers every column's, and a value that does not fit restarts the job."""

    def __init__(
        self, paths: Sequence[str], types: dict[str, type] | None, context: Context
    ) -> None:
        heads = (sniff(TextFile.of_text(p, context.engine), columns=types or {}) for p in paths)
        self._tables = [locate(head, types) if types else infer(head) for head in heads]
        notes = dict.fromkeys(
            t.note for t in self._tables if t.note and t.note not in context.notes
        )
        context.notes += [*notes][:3]
        self._correction = "" if types or not paths else f"types in {paths[0]}"
        if types:
            _check_headers(self._tables)
        self._types = types or _common_types(self._tables)
        # A correction names its types, so that a checkpoint can store it.
        for name, wider in context.corrections.get(self._correction, {}).items():
            self._types[name] = next(kind for kind in WIDENING if kind.__name__ == wider)
        self.names = [*self._types]
        self._text = TextFiles([table.file for table in self._tables])
        self.path, self.format = paths[0] if paths else "no file", "a table in text"
        self.size, self.files = self._text.size, len(paths)

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context, [table.dialect.find_end for table in self._tables])

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        table = self._tables[split.input]
        for chunk in self._text.chunks(split, context, table.dialect.find_end):
            if columns := self._read_quickly(chunk, table):
                batch = Batch(columns, chunk.file.path, partial(_describe, chunk, table.dialect))
            else:
                batch = self._read_slowly(chunk, table, context)
            if batch.columns and len(batch):
                yield batch

    def _read_quickly(self, chunk: Chunk, table: Columns) -> list[Column] | None:
        """None if PyArrow refuses the chunk, or may have read it otherwise than `_read_slowly`."""
        if not table.places or not (text := _for_arrow(chunk, table.dialect)):
            return None
        types = dict(zip(table.places, self._types.values(), strict=True))
        guessed = {n: bytes for n, kind in types.items() if self._correction and kind is not str}
        try:
            columns = _read_columns(text, table.dialect, types)
            texts = _read_columns(text, table.dialect, guessed) if guessed else []
        except ValueError:
            return None
        if any(map(_may_lose_digits, texts, (columns[place] for place in guessed))):
            return None
        # A line of only blanks and separators is no record.
        blank = np.logical_and.reduce([*map(_may_be_blank, columns)])
        return None if blank.any() and _has_blank_record(text, table.dialect) else columns

    def _read_slowly(self, chunk: Chunk, table: Columns, context: Context) -> Batch:
        rows = []
        for start, fields in _records(chunk, table.dialect):
            if isinstance(row := self._convert(fields, table), str):
                context.reject(partial(chunk.describe, start, row))
            else:
                rows.append((start, *row))
        starts, *values = [*zip(*rows, strict=True)] or [()]
        columns: list[Column] = []
        for kind, own in zip(self._types.values(), values, strict=False):
            text = Text.of(own) if kind in (str, bytes) else None
            columns.append(Text(text.data, text.spans, kind is str) if text else np.array(own))
        return Batch(columns, chunk.file.path, lambda record: chunk.describe(starts[record]))

    def _convert(self, fields: list[str] | None, table: Columns) -> list[Any] | str:
        """A record's values, or what is wrong with it."""
        if fields is None:
            return "a quoted field is not closed, or has text after its closing quote"
        width = table.dialect.width
        if not table.places or len(fields) < width or any(fields[width:]):  # empty ones may follow
            return f"{len(fields)} fields, where the table has {width}"
        row = []
        for (name, kind), place in zip(self._types.items(), table.places, strict=True):
            field = fields[place]
            if self._correction and loses_digits(field, kind):
                raise self._widen(name, str)
            if kind in (int, float) and not self._correction:
                field = field.replace(MINUS, "-")
            try:
                row.append(table.convert(field, kind))
            except UnicodeError:
                return misencoded()
            except ValueError:
                if self._correction:
                    wider = narrowest([field, "0.5"]) if kind is int else str
                    raise self._widen(name, wider) from None
                return f"{name} is not {'a 64-bit integer' if kind is int else 'a number'}"
        return row

    def _widen(self, name: str, wider: type) -> Replan:
        types = self._types | {name: wider}
        return Replan({self._correction: {name: kind.__name__ for name, kind in types.items()}})


def _records(chunk: Chunk, dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """The offset and the fields of each record."""
    lines = chunk.buffer[: chunk.stop].splitlines(keepends=True)
    texts = [line.decode(errors="surrogateescape") for line in lines]
    starts = [0, *accumulate(map(len, lines))]
    for first, _, fields in dialect.records(texts):
        if not dialect.is_comment(texts[first], fields or []):
            yield starts[first], fields


def _for_arrow(chunk: Chunk, dialect: Dialect) -> bytes | None:
    """The chunk's text with one mark between fields, unless PyArrow would misread it."""
    text = memoryview(chunk.buffer)[: chunk.stop].tobytes()
    if dialect.padded or text.startswith(b"\xef\xbb\xbf"):
        return None
    marked = dialect.numbered or dialect.separator == BLANKS  # a comment may pass for a record
    if marked and (b"#" in text or b"%" in text) and re.search(rb"\n[ \t]*[#%]", b"\n" + text):
        return None
    if dialect.separator != BLANKS:
        sound = not dialect.quoted or scan_quotes(text, len(text), ord(dialect.separator))[1]
        return text if sound else None
    return None if b'"' in text else _squeeze(np.frombuffer(text, np.uint8))


def _squeeze(data: Array) -> bytes:
    """Leaves one space between fields, and none at the ends of a line."""
    blank = (data == ord(" ")) | (data == ord("\t"))
    inside = ~blank & (data != ord("\n")) & (data != ord("\r"))
    data = data[~blank | np.roll(inside, 1)]  # keeps only the blank that ends a field
    return data.tobytes().replace(b"\t", b" ").replace(b" \r", b"\r").replace(b" \n", b"\n")


def _read_columns(text: bytes, dialect: Dialect, kinds: Mapping[int, type]) -> list[Column]:
    import pyarrow as pa
    import pyarrow.csv

    types = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(text) + 1,
            column_names=[*map(str, range(dialect.width))],
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quoted and '"',
            newlines_in_values=dialect.quoted,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={str(place): types[kind] for place, kind in kinds.items()},
            include_columns=[*map(str, kinds)],
            null_values=dialect.missing,
            decimal_point=dialect.decimal or ".",
        ),
    )
    return [from_arrow(column.combine_chunks()) for column in table.columns]


def _may_lose_digits(texts: Column, values: Any) -> bool:
    """Whether some field has a leading zero, or is a long integer that was read as a float."""
    assert isinstance(texts, Text)
    data, (starts, stops) = np.append(texts.data, np.zeros(3, np.uint8)), texts.spans.T
    starts = starts + (data[starts] == ord("-"))
    digit_follows = (starts + 1 < stops) & (data[starts + 1] - ord("0") < 10)
    huge = values.dtype.kind == "f" and np.abs(values) >= 2**53
    return bool((((data[starts] == ord("0")) | huge) & digit_follows).any())


def _may_be_blank(column: Column) -> Any:
    if not isinstance(column, Text):
        return column != column
    firsts = np.append(column.data, np.uint8(0))[column.spans[:, 0]]
    return (column.sizes() == 0) | (firsts <= ord(" "))


def _has_blank_record(text: bytes, dialect: Dialect) -> bool:
    filler = b" \t" + dialect.separator.encode()
    return any(line and not line.strip(filler) for line in text.splitlines())


def _check_headers(tables: list[Columns]) -> None:
    """A file with no header is read by position, so the other files must have the same order."""
    if bare := next((table for table in tables if table.places and not table.dialect.header), None):
        for table in tables:
            if table.dialect.header and table.places != bare.places:
                names = ",".join(table.dialect.header)[:300]
                raise Error(f"{table.file.path} has the header {names}; give {bare.file.path} one")


def _common_types(tables: list[Columns]) -> dict[str, type]:
    """The columns of several files, each in a type that suits them all."""
    tables = [table for table in tables if table.types]
    types = tables[0].types if tables else {}
    for table in tables:
        if [*table.types] != [*types]:
            own = ", ".join(table.types)
            raise Error(f"{table.file.path} has the columns {own}, not {', '.join(types)}")
        types = {n: max(kind, table.types[n], key=WIDENING.index) for n, kind in types.items()}
    return types


def _describe(chunk: Chunk, dialect: Dialect, record: int) -> str:
    return chunk.describe(next(islice(_records(chunk, dialect), record, None), (0,))[0])
