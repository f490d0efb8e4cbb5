"""Tables in text with a separator between fields."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from mpimr._base.errors import Error, Replan
from mpimr._base.settings import TABLE_FLAGS
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._ext.parse import PADDING
from mpimr._ext.tables import CsvParser, Parser
from mpimr._io.tables.declared import KINDS, Declared, Types
from mpimr._io.tables.values import Misfit, convert_value
from mpimr._io.text.chunked import ROLES, ChunkedTable, note_widening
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
from mpimr._io.text.dialect import BLANKS, MINUS, is_grouped, is_number
from mpimr._io.text.quoted import QuotedFiles
from mpimr._io.text.streams import misencoded

_UNIT = b"\x1f"  # stands for a long separator, since the parser takes one byte
_OTHER_SPACES = [b"\v", b"\f", b"\x1c", b"\x1d", b"\x1e", b"\x1f"]  # at which Python splits too
_HEX = re.compile(r"[ \t]*0[xX][0-9a-fA-F]{1,16}[ \t]*")


class CsvTable(ChunkedTable):
    """With no `types` it infers every column's, and a value that does not fit restarts the job."""

    format = "a table in text"

    def __init__(
        self, paths: Sequence[str], types: Types | None, context: Context, by_name: bool = False
    ) -> None:
        self._tables, self._takes_hex = [], bool(types) and not by_name  # only mr.csv does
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
            note_widening(name, types[name].kind, KINDS[wider], context)
            types[name] = types[name]._replace(kind=KINDS[wider])
        files = [table.file for table in self._tables]
        self._quoted = QuotedFiles(files, [table.dialect for table in self._tables])
        super().__init__(files, types)

    def splits(self, context: Context) -> Iterator[Split]:
        return self._quoted.splits(context)

    def verify(self, context: Context) -> None:
        self._quoted.verify(context)

    def confirm(self, context: Context) -> None:
        self._quoted.confirm(context)

    def _chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        return self._quoted.chunks(split, context)

    def _parser(self, file: int) -> Parser | None:
        table, guessed, columns = self._tables[file], bool(self._correction), {}
        dialect, mark = table.dialect, table.dialect.separator.encode()
        if not table.places or dialect.padded or any(type.item for type in self.types.values()):
            return None
        for place, type in zip(table.places, self.types.values(), strict=True):
            missing = dialect.na if type.kind in (str, bytes) else dialect.missing
            columns[place] = ROLES[type.kind], missing, type.optional, type.rounds and not guessed
        # Where these do not hold, a comment has the wrong number of fields.
        may_pass_for_record = dialect.numbered or dialect.separator == BLANKS
        return CsvParser(
            dialect.width,
            columns,
            separator=mark if len(mark) == 1 else _UNIT,
            point=(dialect.decimal or ".").encode(),
            comments=dialect.comment.encode()[:1] or b"#%" * may_pass_for_record,
            quoted=dialect.quoted,
            sparse=dialect.sparse,
            guessed=guessed,
            pointed=not guessed and not dialect.may_group,
        )

    def _for_parser(self, chunk: Chunk, file: int) -> tuple[bytearray, int] | None:
        dialect = self._tables[file].dialect
        mark, refused = dialect.separator.encode(), [dialect.escape.encode()]
        refused += _OTHER_SPACES * (dialect.separator == BLANKS) + [b'"', _UNIT] * (len(mark) > 1)
        if any(chunk.buffer.find(text, 0, chunk.stop) >= 0 for text in refused if text):
            return None
        if len(mark) == 1:
            return chunk.buffer, chunk.stop
        text = chunk.buffer[: chunk.stop].replace(mark, _UNIT)
        return text + bytes(PADDING), len(text)

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, list[str] | int]]:
        """A record whose quotes are malformed comes as the number of its lines."""
        dialect = self._tables[file].dialect
        lines = chunk.buffer[: chunk.stop].splitlines(keepends=True)
        texts = [line.decode(errors="surrogateescape") for line in lines]
        starts = [0, *accumulate(map(len, lines))]
        for first, stop, fields in dialect.records(texts):
            if not dialect.is_comment(texts[first], fields or []):
                yield starts[first], stop - first if fields is None else fields

    def _values(self, record: list[str] | int, file: int) -> list[Any]:
        table, row = self._tables[file], []
        _check_width(record, table)
        assert isinstance(record, list)
        for (name, type), place in zip(self.types.items(), table.places, strict=True):
            field = table.read(record[place], type) if place < len(record) else None
            is_guess = self._correction and type.kind is not str
            if type.kind is int and self._takes_hex and _HEX.fullmatch(field or ""):
                field = str(int(field or "", 16))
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


def _check_width(fields: list[str] | int, table: Columns) -> None:
    if isinstance(fields, int):
        fault = "a quoted field is not closed, or has text after its closing quote"
        fault += f"; its record takes in {fields:,} lines" * (fields > 1)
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
