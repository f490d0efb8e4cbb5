"""What a table adds to its dialect: the place and the type of each column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mpimr._base.errors import Error
from mpimr._io.text.dialect import BLANKS, MISSING, Dialect, is_number
from mpimr._io.text.head import Head, Row
from mpimr._io.text.header import has_numbers, place_names
from mpimr._io.text.streams import TextFile

WIDENING: list[type] = [int, float, str]  # each holds the values of those before it
_INTEGER = re.compile(r"\s*[-+]?[0-9]+(\.0*)?\s*")


@dataclass(frozen=True)
class Columns:
    """The columns that a job reads from one file. It has none if the head has no data."""

    file: TextFile  # which starts at its data
    dialect: Dialect
    types: dict[str, type]
    places: tuple[int, ...] = ()
    note: str = ""  # a guess that the user should hear of

    def convert(self, field: str, kind: type) -> Any:
        """Raises ValueError if the field is not of that type."""
        if kind in (str, bytes):
            return field.encode(errors="strict" if kind is str else "surrogateescape")
        mark = self.dialect.decimal or "."
        if kind is int:
            grouped = self.dialect.separator == ";" and ".000" in field  # it may be a thousand
            plain = _INTEGER.fullmatch(field) and not grouped
            if plain and -(2**63) <= (n := int(field.split(".")[0])) < 2**63:
                return n
        elif field.strip() in self.dialect.missing:
            return float("nan")
        elif field.isascii() and "_" not in field and (mark == "." or "." not in field):
            return float(field.replace(mark, "."))
        raise ValueError(field)


def locate(head: Head, types: dict[str, type]) -> Columns:
    """Finds the declared columns by name, or else by position."""
    path, dialect, header, note = head.file.path, head.dialect, head.dialect.header, ""
    if not head.rows and not header:
        return Columns(head.file, dialect, types)
    if found := place_names(header, [*types]):
        if twice := [name for name, own in zip(types, found, strict=True) if len(own) > 1]:
            raise Error(f"{path} has two columns named {twice[0]}; rename one")
        # One more field than names is either empty, or the row's number, as R writes it.
        spare = bool(head.rows) and all(row.width == len(header) + 1 for row in head.rows)
        shift = spare and any(row.raw[-1] for row in head.rows)
        if shift and any(row.raw[0] != str(n + 1) for n, row in enumerate(head.rows)):
            spare = shift = False
        dialect = replace(dialect, width=len(header) + spare)
        places = tuple(own[0] + shift for own in found)
    else:
        _check_positions(head, types)
        places = tuple(range(len(types)))
        if head.above:
            role = f"a header, and its columns for {', '.join(types)}" if header else "a title"
            note = _took(head.above[-1], role)
        elif _may_be_title(head):
            note = _took(head.rows[0], "a record")
    floats = [place for place, kind in zip(places, types.values(), strict=True) if kind is float]
    mark, unclear = head.decimal_mark(floats)
    dialect = replace(dialect, decimal="" if unclear else mark)
    return Columns(head.file, dialect, types, places, note)


def _check_positions(head: Head, types: Mapping[str, type]) -> None:
    """Refuses to take the first columns if there are too few, or the header suggests others."""
    header, width = head.dialect.header, head.dialect.width
    found = [place_names(header, [name]) for name in types]
    misplaced = any(own and own[0][0] != n for n, own in enumerate(found))
    others = any(header[len(types) :]) or (0 < len(header) < width and len(types) < width)
    if width < len(types) or misplaced or others:
        has = f"the columns {', '.join(header)[:300]}" if header else f"{width} columns"
        raise Error(f"{head.file.path} has {has}, but the job reads {', '.join(types)}")


def infer(head: Head) -> Columns:
    """Every column, with the narrowest type that keeps its values in the head."""
    header, places, note = head.dialect.header, tuple(range(head.dialect.width)), ""
    if not head.rows:
        return Columns(
            head.file, head.dialect, {}, note=_took(head.above[-1], "a header") if header else ""
        )
    names = header if len({*header}) == len(places) else [str(n + 1) for n in places]
    types = {name: narrowest(head.column(n)) for n, name in enumerate(names)}
    usual = head.header or head.dialect.separator == "\t" or not head.file.has_suffix("csv")
    if not usual or not has_numbers(head) or _may_be_title(head):
        role = "a header" if head.header else "a record"
        note = _took(head.header or head.rows[0], role) + "; mr.csv can name the columns"
    return Columns(head.file, head.dialect, types, places, note)


def _may_be_title(head: Head) -> bool:
    """Whether the first record, with no header above it, may be a comment or a title."""
    row = head.rows[0]
    padded = row.filled == row.words == 1 < head.rows[-1].filled
    sentence = head.dialect.separator == BLANKS and not has_numbers(head)
    return not head.header and (padded or sentence or row.spaced)


def _took(row: Row, role: str) -> str:
    return f"took {','.join(row.raw)[:100]!r} for {role}"


def narrowest(fields: list[str]) -> type:
    if fields and all(re.fullmatch(r"-?(0|[1-9][0-9]{0,18})", field) for field in fields):
        return int if all(-(2**63) <= int(field) < 2**63 for field in fields) else str
    given = [field for field in fields if field not in MISSING]
    lossy = any(loses_digits(f, float) or re.search(r",|^-?\d{17,}$", f) for f in given)
    return float if given and all(map(is_number, given)) and not lossy else str


def loses_digits(field: str, kind: type) -> bool:
    """As a number, 007 would lose its zeros; as a float, a long integer may lose its end."""
    if kind is float and re.fullmatch(r"-?[1-9][0-9]{15,300}", field):
        return float(field) != int(field)
    return kind is not str and bool(re.match(r"-?0[0-9]", field))
