"""Tables in text with a separator between fields."""

import copy
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, Self

from mpimr._base.errors import Error
from mpimr._base.reading import TABLE_FLAGS, Reading, table_flags
from mpimr._base.types import Column
from mpimr._base.units import KIB
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._engine.splits import Split
from mpimr._ext.parse import PADDING
from mpimr._ext.tables import CsvParser, Parser
from mpimr._formats.csv.layout import (
    WIDENING,
    CsvFile,
    aligned_names,
    judge_table,
    lay_out,
    with_checked_end,
)
from mpimr._formats.csv.quoted import QuotedFiles
from mpimr._storage.streams import TextFile, misencoded
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.names import fold, place_names
from mpimr._tables.probe import Probe, Query
from mpimr._tables.spelling import EITHER, Misfit, Spelling, readings
from mpimr._tables.values import convert_value
from mpimr._text.chunked import ROLES, ChunkedTable, Kinds, converted, with_day_order
from mpimr._text.chunks import Chunk
from mpimr._text.dialect import BLANKS, declares_matrix
from mpimr._text.footer import without_footer

_UNIT = b"\x1f"  # stands for a long separator, since the parser takes one byte
_OTHER_SPACES = [b"\v", b"\f", b"\x1c", b"\x1d", b"\x1e", b"\x1f"]  # at which Python splits too
_NO_POINT = b"\xff"  # which no text has
_QUOTED_NUMBER = rb'"[^"a-zA-Z]*\d,\d'  # with a comma in it
_BAD_QUOTES = "a quoted field is not closed, or has text after its closing quote"
_QUOTE_WAYS = "if quotes are only text, pass --quote none; if a backslash marks them, --escape '\\'"


class CsvProbe(Probe):
    _dates: str  # of a twin: the format that its own dates show

    def __init__(self, file: TextFile, query: Query) -> None:
        options, wanted, parameters, by_position = query
        hints = () if parameters.is_variadic else parameters.names
        self.head = head = judge_table(file.bare(), wanted, hints, options)
        self.path, self.file, self._declared = file.path, head.file, wanted
        self._model = self  # the probe whose head was judged
        self._fields = aligned_names(head, options) if head.rows or head.header else []
        is_shifted = bool(head.header) and len(self._fields) > len(head.dialect.header)
        self._places = [n for n, name in enumerate(self._fields) if name or not is_shifted]
        self.names = [self._fields[n] for n in self._places]
        self._is_positional = self._goes_by_position(by_position, options)
        if head.doubt and (self._is_positional or not head.is_presumed):
            raise Error(head.doubt)
        if head.header:
            self.advice = f"{self.advice}; if that line is a record, pass --no-header"
        self.is_matrix = not wanted and self._is_matrix(file, query)

    def _is_matrix(self, file: TextFile, query: Query) -> bool:
        """Whether it says so, or else is rows of numbers for a mapper of row, col and value."""
        if declares_matrix(file.peek(256).decode("utf-8-sig", "replace")):
            return True
        head, width = self.head, self.head.dialect.width
        if table_flags(query.options) or head.dialect.separator != BLANKS or head.header:
            return False
        if width < 4 or not head.regular or head.regular[0].words:
            return False
        if query.parameters.is_variadic:
            raise Error(
                f"{file.path} may be a matrix or a table. Read its cells with mr.cells(), or its "
                "columns with --separator space"
            )
        return not query.parameters.takes(width)

    def twin(self, file: TextFile, query: Query) -> "CsvProbe | None":
        """A probe that reuses this one's layout, if the file has the very same header.

        It must have no commas in its numbers either, as those may mean something else there.
        """
        if not (top := self._top) or not self._is_plain(file, top):
            return None
        twin, options = copy.copy(self), query.options
        file = replace(without_footer(file, options.skip_footer), start=len(top))
        twin.path, twin.file = file.path, with_checked_end(file, options).bare()
        twin._dates = with_day_order(Spelling.stated(options), file, query.wanted).dates
        return twin

    @cached_property
    def _top(self) -> bytes | None:
        """All that comes before the data, if other files may be taken to be like this one."""
        is_usual = (
            self.head.header and self.head.rows and self.head.dialect.separator in (",", "\t")
        )
        return (
            self.file.peek(self.file.start) if is_usual and self._is_plain(self.file, b"") else None
        )

    def _is_plain(self, file: TextFile, top: bytes) -> bool:
        start, is_tabbed = file.peek(32 * KIB), self.head.dialect.separator == "\t"
        return start.startswith(top) and not re.search(
            rb"\d,\d" if is_tabbed else _QUOTED_NUMBER, start
        )

    def _goes_by_position(self, by_position: bool, options: Reading) -> bool:
        wanted, count = self._declared, len(self.names)
        if not (wanted and all(wanted.values()) and count):
            return False
        if not self.head.header:
            fits = count == len(wanted) or by_position or options.header is False
            if not fits:
                self.advice = "It has no header, so declare them all, or pass --no-header"
            elif count < len(wanted):
                self.advice = "--separator names the mark between fields"
            return fits and count >= len(wanted)
        found = place_names(self.names, wanted, self.path)
        is_in_place = all(place == [*wanted].index(name) for name, place in found.items())
        is_whole = count >= len(wanted) and not any(self.names[len(wanted) :])
        return by_position and len(found) < len(wanted) and is_in_place and is_whole

    def _locate(self, wanted: Wanted) -> dict[str, int]:
        """The number of each among its columns."""
        if self._is_positional:
            return {name: n for n, name in enumerate(self._declared) if name in wanted}
        return place_names(self.names, wanted, self.path)

    def find(self, wanted: Wanted) -> dict[str, str]:
        return {name: self.names[n] for name, n in self._locate(wanted).items()}

    def group(self, wanted: Wanted) -> Hashable:
        return CsvProbe, tuple(wanted)

    @classmethod
    def open(cls, probes: Sequence[Self], wanted: Wanted, context: Context) -> Source:
        first = next((probe for probe in probes if probe.names), probes[0])
        repeats = len({*first.names}) < len(first.names)
        all_names = [str(n + 1) for n in range(len(first.names))] if repeats else first.names
        columns = wanted or dict.fromkeys(all_names)
        models = dict.fromkeys(probe._model for probe in probes)
        layouts = {m: m._lay_out(columns, repeats and not wanted, context) for m in models}
        tables = [probe._fitted(layouts[probe._model], context.engine) for probe in probes]
        _check_headers(tables)
        named = [probe for probe in models if probe._is_positional and probe.head.header]
        for probe in named:
            if [*map(fold, probe.names)] != [*map(fold, named[0].names)]:
                raise Error(
                    f"{named[0].path} and {probe.path} have different headers, so their columns "
                    "cannot be taken by position; declare them by their names"
                )
        guessed = {}
        for number, name in enumerate(columns):
            if not columns[name]:
                kinds = (
                    t.guess(p.column(t.places[number])) for p, t in layouts.items() if t.places
                )
                guessed[name] = reduce(_joined, kinds, "none")
        return CsvTable(tables, columns, guessed, context)

    def _fitted(self, table: CsvFile, options: Reading) -> CsvFile:
        """The model's layout, with what the rest of this file shows."""
        if self._model is not self:
            return replace(
                table, file=self.file, spelling=table.spelling._replace(dates=self._dates)
            )
        return replace(table, file=with_checked_end(self.file, options)) if table.places else table

    def column(self, place: int) -> list[str]:
        """The fields of the head at one place."""
        header = self.head.header and self.head.header.raw
        return [
            row.raw[place] for row in self.head.regular if row.raw != header and place < row.width
        ]

    def _lay_out(self, wanted: Wanted, in_order: bool, context: Context) -> CsvFile:
        if not self.names:
            return CsvFile(self.head.file, self.head.dialect)
        found = range(len(wanted)) if in_order else map(self._locate(wanted).__getitem__, wanted)
        places = [self._places[n] for n in found]
        if self._is_positional and self.head.header and len(context.notes) < 3:
            names = ", ".join(self.names)[:100]
            context.notes.append(f"took the columns {names} of {self.path} by position")
        return lay_out(self.head, len(self._fields), places, wanted, context.engine)


class CsvTable(ChunkedTable):
    format, obeys = "a table in text", TABLE_FLAGS

    def __init__(
        self, tables: Sequence[CsvFile], wanted: Wanted, guessed: Kinds, context: Context | None
    ) -> None:
        self.tables, files = tables, [table.file for table in tables]
        self._numbers = {name for name, kind in guessed.items() if kind in ("int", "float")}
        self._quoted = QuotedFiles(files, [table.dialect for table in tables])
        super().__init__(files, wanted, guessed, context)

    def splits(self, context: Context) -> Iterator[Split]:
        return self._quoted.splits(context)

    def verify(self, context: Context) -> None:
        self._quoted.verify(context)
        super().verify(context)

    def confirm(self, context: Context) -> None:
        self._quoted.confirm(context)
        super().confirm(context)

    def _joined(self, kind: str, other: str) -> str:
        return _joined(kind, other)

    def _chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        for chunk in self._quoted.chunks(split, context):
            if self.tables[split.input].doubts_quotes:
                _check_quotes(chunk, self.tables[split.input])
            yield chunk

    def _parser(self, file: int, types: Types) -> Parser | None:
        table, columns = self.tables[file], {}
        dialect, mark = table.dialect, table.dialect.separator.encode()
        if len({*table.places}) < max(len(types), 1) or dialect.padded:
            return None
        for place, type in zip(table.places, types.values(), strict=True):
            role = "t" if place in table.spelled else ROLES.get(type.field.widened().kind, "t")
            missing = dialect.na if type.field.is_string else dialect.missing
            columns[place] = role, missing, type.optional
        decimal = table.spelling.decimal if table.takes_commas or not self._guessed else ""
        return CsvParser(
            dialect.width,
            columns,
            separator=mark if len(mark) == 1 else _UNIT,
            point=_NO_POINT if decimal == EITHER else (decimal or ".").encode(),
            # Any other comment has the wrong number of fields.
            comments=dialect.comment.encode()[:1] or b"#%" * dialect.numbered,
            quoted=dialect.quoted,
            sparse=dialect.sparse,
            guessed=bool(self._guessed),
            pointed=not self._guessed and table.spelling.has_points,
        )

    def _for_parser(self, chunk: Chunk, file: int) -> tuple[bytearray, int] | None:
        table = self.tables[file]
        mark, refused = table.dialect.separator.encode(), [table.dialect.escape.encode()]
        refused += _OTHER_SPACES * (mark == BLANKS.encode()) + [b'"', _UNIT] * (len(mark) > 1)
        if any(chunk.buffer.find(text, 0, chunk.stop) >= 0 for text in refused if text):
            return None
        if len(mark) == 1:
            return chunk.buffer, chunk.stop
        text = chunk.buffer[: chunk.stop].replace(mark, _UNIT)
        return text + bytes(PADDING), len(text)

    def _read_quickly(
        self, parser: Parser, chunk: Chunk, file: int, types: Types
    ) -> list[Column] | None:
        columns, table = super()._read_quickly(parser, chunk, file, types), self.tables[file]
        if columns and table.header and all(type.field.is_string for type in types.values()):
            text: Any = columns[-1]  # which would not show a header that comes again
            name = table.header[min(table.places[-1], len(table.header) - 1)]
            if (text == (name if text.utf8 else name.encode(errors="surrogateescape"))).any():
                return None
        return columns

    def _finish(self, parsed: Column, type: Declared, file: int) -> Column | None:
        return converted(parsed, type, self.tables[file].spelling)

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, list[str] | None]]:
        """A line whose quotes are malformed comes as None."""
        dialect, header = self.tables[file].dialect, [*self.tables[file].header]
        lines = chunk.buffer[: chunk.stop].splitlines(keepends=True)
        texts = [line.decode(errors="surrogateescape") for line in lines]
        starts = [0, *accumulate(map(len, lines))]
        for first, stop, fields in dialect.records(texts):
            if fields is None and stop - first > 1:  # skipping it could drop sound records
                fault = f"{_BAD_QUOTES}; its record takes in {stop - first:,} lines ({_QUOTE_WAYS})"
                raise Error(chunk.describe(starts[first], fault))
            if not fields or not (
                dialect.is_comment(texts[first], fields) or _is_header(fields, header)
            ):
                yield starts[first], fields

    def _values(self, record: list[str] | None, file: int, types: Types, kinds: Kinds) -> list[Any]:
        table, row = self.tables[file], list[Any]()
        _check_width(record, table)
        assert isinstance(record, list)
        for (name, type), place in zip(types.items(), table.places, strict=True):
            field = table.read(record[place], type) if place < len(record) else None
            is_guess = name in kinds and type.kind != "text"
            if is_guess and field and self._widens(name, table.kind_at(place, field), type, kinds):
                row.append(None)
                continue
            try:
                if is_guess and field:
                    table.check_commas(field)
                row.append(_converted(field, type, table))
            except Misfit as fault:
                if not (is_guess and "would round" in str(fault)):
                    raise Misfit(_explain(name, type, field, fault)) from None
                kinds[name] = "text"
        return row

    def _widens(self, name: str, kind: str, type: Declared, kinds: Kinds) -> bool:
        if kind == "word" and name in self._numbers:
            raise Misfit(
                f"{name} is not a number, though most of its values are; declare it `str` in "
                "mr.table, or pass --na WORD if it means missing, or --comment for a comment"
            )
        kinds[name] = _joined(kinds[name], "text" if kind == "word" else kind)
        return kinds[name] != type.kind


def _joined(kind: str, other: str) -> str:
    return max(kind, other, key=WIDENING.index)


def _converted(field: str | None, type: Declared, table: CsvFile) -> Any:
    """A field has a surrogate for each byte that is not UTF-8."""
    if field is None or field.isascii() or not type.field.is_string:
        return convert_value(field, type, table.spelling)
    return convert_value(field.encode(errors="surrogateescape"), type)


def _is_header(fields: list[str], header: list[str]) -> bool:
    """As where files have been joined end to end."""
    return bool(header) and fields[1:] == header[1:] and fields[0].lstrip("\ufeff") == header[0]


def _check_quotes(chunk: Chunk, table: CsvFile) -> None:
    """Between tabs, some programs quote fields, and others take a quote for text."""
    if chunk.buffer.find(b'"', 0, chunk.stop) < 0:
        return
    dialect, mark = table.dialect, table.dialect.separator.encode()
    start = rb'"(?<![^\n%b]")' % re.escape(mark[-1:])
    if dialect.quoted:  # a field of several lines, each of which could be a record
        doubtful = start + rb'(?:[^"\n]|"")*+\n(?:[^"]|"")*+"'
    else:  # a field that has the doubled quotes of one that was quoted
        doubtful = start + rb'[^"\n%b]*+(?:""[^"\n]*+)++"(?![^\r\n%b])' % ((re.escape(mark),) * 2)
    for found in re.compile(doubtful).finditer(chunk.buffer, 0, chunk.stop):
        first = chunk.buffer.rfind(b"\n", 0, found.start()) + 1
        lines = chunk.buffer[first : chunk.line_end(found.end())].splitlines()
        if all(line.count(mark) == dialect.width - 1 > 0 for line in lines):
            fault = "these quotes may be text; pass --quote none if so, and else --quote double"
            raise Error(chunk.describe(found.start(), fault))


def _check_width(fields: list[str] | None, table: CsvFile) -> None:
    if fields is None:
        raise Misfit(f"{_BAD_QUOTES} ({_QUOTE_WAYS})")
    width = table.dialect.width
    short = len(fields) < width and not table.dialect.short_rows
    if short or not table.places or any(fields[width:]):  # empty ones may follow
        ways = "--short-rows fills it up; --skip-lines, --skip-footer and --comment leave lines out"
        ways = f"{ways}; " * short + "--separator, --quote and --escape say how to cut lines"
        raise Misfit(f"{len(fields)} fields, where the table has {width} ({ways})")


def _explain(name: str, type: Declared, field: str | None, fault: Misfit) -> str:
    """Names the flag that would make sense of the field."""
    if not field or "is not" not in str(fault):
        return f"{name} {fault}"
    if type.kind == "text":
        return misencoded()
    if re.search('[,;|\t]"|^#', field):
        return f"{name} {fault}, or see --separator, --escape and --comment"
    if readings(field):
        return f"{name} {fault}" + ", or see --decimal and --thousands" * (not field.isdecimal())
    return f"{name} {fault}, or pass --na WORD if it means missing"


def _check_headers(tables: Sequence[CsvFile]) -> None:
    """A file with no header is read by position, so the other files must have the same order."""
    if bare := next((table for table in tables if table.places and not table.dialect.header), None):
        for table in tables:
            if table.dialect.header and table.places != bare.places:
                names = ",".join(table.dialect.header)[:300]
                raise Error(f"{table.file.path} has the header {names}; give {bare.file.path} one")
