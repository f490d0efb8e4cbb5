"""Tables in text with a separator between fields."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from mpimr._base.errors import Error, Replan
from mpimr._base.settings import TABLE_FLAGS
from mpimr._base.types import Array, Column, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._ext.parse import scan_quotes
from mpimr._ext.text import Text
from mpimr._io.tables.arrow import from_arrow, to_arrow
from mpimr._io.tables.convert import convert_whole, may_be_rounded
from mpimr._io.tables.declared import KINDS, Declared, Types
from mpimr._io.tables.values import Misfit, convert_value
from mpimr._io.text.chunked import ChunkedTable
from mpimr._io.text.chunks import Chunk
from mpimr._io.text.columns import (
    WIDENING,
    Columns,
    check_names,
    infer,
    judge_table,
    locate,
    loses_digits,
    narrowest,
    note_total,
)
from mpimr._io.text.dialect import BLANKS, MINUS, Dialect, is_grouped, is_number
from mpimr._io.text.streams import misencoded

_UNIT = "\x1f"  # stands for a long separator, since PyArrow takes one byte


class CsvTable(ChunkedTable):
    """With no `types` it infers every column's, and a value that does not fit restarts the job."""

    format = "a table in text"

    def __init__(
        self, paths: Sequence[str], types: Types | None, context: Context, by_name: bool = False
    ) -> None:
        self._tables, self._by_name = [], by_name
        for head in (judge_table(path, types or {}, context.engine) for path in paths):
            if types and by_name:
                check_names(head, [*types], context.engine)
            self._tables.append(locate(head, types) if types else infer(head))
        notes = (note for table in self._tables for note in (table.note, note_total(table.file)))
        context.notes += [*dict.fromkeys(n for n in notes if n and n not in context.notes)][:3]
        context.honoured.update(TABLE_FLAGS)
        self._correction = "" if types or not paths else f"types in {paths[0]}"
        if types:
            _check_headers(self._tables)
        else:
            types = _common_types(self._tables)
            self._tables = [_in_order(table, types) for table in self._tables]
        # A correction names its types, so that a checkpoint can store it.
        for name, wider in context.corrections.get(self._correction, {}).items():
            types[name] = types[name]._replace(kind=KINDS[wider])
        files = [table.file for table in self._tables]
        super().__init__(files, types, [table.dialect.find_end for table in self._tables])

    def _read_quickly(self, chunk: Chunk, file: int) -> list[Column] | None:
        table, dialect = self._tables[file], self._tables[file].dialect
        if not table.places or not (text := _for_arrow(chunk, dialect)):
            return None
        types = dict(zip(table.places, self.types.values(), strict=True))
        guessed = {n: bytes for n, t in types.items() if self._correction and t.kind is not str}
        try:
            read = self._read_arrays(text, dialect, {n: type.kind for n, type in types.items()})
            texts = _read_columns(text, dialect, guessed) if guessed else []
        except ValueError:
            return None
        by_place = dict(zip(types, read, strict=True))
        if any(map(_may_lose_digits, texts, map(by_place.get, guessed))):
            return None
        # A line of only blanks and separators is no record.
        blank = np.logical_and.reduce([*map(_may_be_blank, read)])
        if blank.any() and not dialect.sparse and _has_blank_record(text, dialect):
            return None
        columns = []
        for column, type in zip(read, types.values(), strict=True):
            whole = convert_whole(_with_missing(column, type, dialect), type)
            if whole is None or (not type.rounds and may_be_rounded(whole)):
                return None
            columns.append(whole)
        return columns

    def _read_arrays(self, text: bytes, dialect: Dialect, kinds: dict[int, Any]) -> list[Column]:
        """PyArrow refuses 17.0 as an integer, so integers get a second chance, as text."""
        try:
            # It also takes 0xFF, which jobs that use mr.csv may rely on.
            if self._by_name and int in kinds.values() and (b"0x" in text or b"0X" in text):
                raise ValueError
            return _read_columns(text, dialect, kinds)
        except ValueError:
            if self._correction or int not in kinds.values() or dialect.may_group:
                raise
            return _read_columns(
                text, dialect, {n: str if k is int else k for n, k in kinds.items()}
            )

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, list[str] | None]]:
        dialect = self._tables[file].dialect
        lines = chunk.buffer[: chunk.stop].splitlines(keepends=True)
        texts = [line.decode(errors="surrogateescape") for line in lines]
        starts = [0, *accumulate(map(len, lines))]
        for first, _, fields in dialect.records(texts):
            if not dialect.is_comment(texts[first], fields or []):
                yield starts[first], fields

    def _values(self, record: list[str] | None, file: int) -> list[Any]:
        table, row = self._tables[file], []
        _check_width(record, table)
        assert record is not None
        for (name, type), place in zip(self.types.items(), table.places, strict=True):
            field = table.read(record[place], type) if place < len(record) else None
            is_guess = self._correction and type.kind is not str
            if is_guess and field and (MINUS in field or loses_digits(field, type.kind)):
                raise self._widen(name, str)
            try:
                row.append(convert_value(field, type))
            except Misfit as fault:
                if is_guess:
                    number = table.read(record[place], Declared(float)) or ""
                    wider = narrowest([number, "0.5"]) if type.kind is int else str
                    raise self._widen(name, wider) from None
                raise Misfit(_explain(name, type, field and record[place], fault)) from None
        return row

    def _widen(self, name: str, wider: type) -> Replan:
        kinds = {name: type.kind for name, type in self.types.items()} | {name: wider}
        return Replan({self._correction: {name: kind.__name__ for name, kind in kinds.items()}})


def _check_width(fields: list[str] | None, table: Columns) -> None:
    if fields is None:
        fault = "a quoted field is not closed, or has text after its closing quote"
        raise Misfit(f"{fault} (if a backslash marks the quotes inside, pass --escape '\\')")
    width = table.dialect.width
    short = len(fields) < width and not table.dialect.short_rows
    if short or not table.places or any(fields[width:]):  # empty ones may follow
        way = (
            "--short-rows fills it up, and " * short
            + "--separator, --comment and --escape say how to cut lines"
        )
        raise Misfit(f"{len(fields)} fields, where the table has {width} ({way})")


def _explain(name: str, type: Declared, field: str | None, fault: Misfit) -> str:
    """Names the flag that would make sense of the field."""
    if not field or type.kind not in (str, int, float) or "is not" not in str(fault):
        return f"{name} {fault}"
    if type.kind is str:
        return misencoded()
    if is_grouped(field) or (is_number(field) and type.kind is float):
        return f"{name} {fault}, or name its marks with --thousands and --decimal"
    return f"{name} {fault}" + ", or pass --na WORD if it means missing" * (not is_number(field))


def _for_arrow(chunk: Chunk, dialect: Dialect) -> bytes | None:
    """The chunk's text with one mark between fields, unless PyArrow would misread it."""
    text, mark = memoryview(chunk.buffer)[: chunk.stop].tobytes(), dialect.separator.encode()
    if (
        dialect.padded
        or text.startswith(b"\xef\xbb\xbf")
        or (dialect.sparse and dialect.width == 1)
    ):
        return None
    if any(sign and sign.encode() in text for sign in (dialect.escape, dialect.comment)):
        return None
    marked = dialect.numbered or dialect.separator == BLANKS  # a comment may pass for a record
    if marked and (b"#" in text or b"%" in text) and re.search(rb"\n[ \t]*[#%]", b"\n" + text):
        return None
    if len(mark) > 1:
        return (
            None if b'"' in text or _UNIT.encode() in text else text.replace(mark, _UNIT.encode())
        )
    if dialect.separator == BLANKS:
        return None if b'"' in text else _squeeze(np.frombuffer(text, np.uint8))
    if (
        dialect.nullable
        and b'""' in text
        and re.search(rb'(?<![^\n%b])""(?![^\r\n%b])' % (2 * (re.escape(mark),)), text)
    ):
        return None  # PyArrow cannot tell "" from an empty field
    return text if not dialect.quoted or scan_quotes(text, len(text), ord(mark))[1] else None


def _arrow_mark(dialect: Dialect) -> str:
    return dialect.separator if len(dialect.separator.encode()) == 1 else _UNIT


def _with_missing(column: Column, type: Declared, dialect: Dialect) -> Column:
    """PyArrow has found the missing numbers. This finds the rest, as `Columns.read` does."""
    is_text = type.kind in (str, bytes)
    words = (*dialect.na, *[""] * type.optional) if is_text else dialect.missing
    if not isinstance(column, Text) or not words:
        return column
    import pyarrow.compute as pc

    found = pc.is_in(to_arrow(column), to_arrow(Text.of(words, True)))
    return with_mask(column, np.asarray(from_arrow(found)))


def _squeeze(data: Array) -> bytes:
    """Leaves one space between fields, and none at the ends of a line."""
    blank = (data == ord(" ")) | (data == ord("\t"))
    inside = ~blank & (data != ord("\n")) & (data != ord("\r"))
    data = data[~blank | np.roll(inside, 1)]  # keeps only the blank that ends a field
    return data.tobytes().replace(b"\t", b" ").replace(b" \r", b"\r").replace(b" \n", b"\n")


def _read_columns(text: bytes, dialect: Dialect, kinds: Mapping[int, Any]) -> list[Column]:
    import pyarrow as pa
    import pyarrow.csv

    types = {int: pa.int64(), float: pa.float64(), bytes: pa.binary()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(text) + 1,
            column_names=[*map(str, range(dialect.width))],
        ),
        pyarrow.csv.ParseOptions(
            delimiter=_arrow_mark(dialect),
            quote_char=dialect.quoted and '"',
            newlines_in_values=dialect.quoted,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={
                str(place): types.get(kind, pa.string()) for place, kind in kinds.items()
            },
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
    huge = values.dtype.kind == "f" and np.abs(np.asarray(values)) >= 2**53
    return bool((((data[starts] == ord("0")) | huge) & digit_follows).any())


def _may_be_blank(column: Column) -> Any:
    if not isinstance(column, Text):
        return np.zeros(len(column), bool) if (mask := mask_of(column)) is None else mask
    firsts = np.append(column.data, np.uint8(0))[column.spans[:, 0]]
    return (column.sizes() == 0) | (firsts <= ord(" "))


def _has_blank_record(text: bytes, dialect: Dialect) -> bool:
    filler = b" \t" + _arrow_mark(dialect).encode()
    return any(line and not line.strip(filler) for line in text.splitlines())


def _check_headers(tables: list[Columns]) -> None:
    """A file with no header is read by position, so the other files must have the same order."""
    if bare := next((table for table in tables if table.places and not table.dialect.header), None):
        for table in tables:
            if table.dialect.header and table.places != bare.places:
                names = ",".join(table.dialect.header)[:300]
                raise Error(f"{table.file.path} has the header {names}; give {bare.file.path} one")


def _common_types(tables: list[Columns]) -> Types:
    """The columns of several files, each in a type that suits them all."""
    tables = [table for table in tables if table.types]
    types = dict(tables[0].types) if tables else {}
    for table in tables:
        if table.types.keys() != types.keys():
            own = ", ".join(table.types)
            raise Error(f"{table.file.path} has the columns {own}, not {', '.join(types)}")
        for name, type in table.types.items():
            types[name] = max(type, types[name], key=lambda each: WIDENING.index(each.kind))
    return types


def _in_order(table: Columns, types: Types) -> Columns:
    """With its places in the order of `types`."""
    places = dict(zip(table.types, table.places, strict=True))
    return replace(table, places=tuple(places[name] for name in types if places))
