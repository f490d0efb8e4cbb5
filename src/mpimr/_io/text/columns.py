"""What a table adds to its dialect: the place and the type of each column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.units import KIB
from mpimr._io.tables.declared import Declared, Lacks, Types
from mpimr._io.text.dialect import BLANKS, MISSING, Dialect, Quoted, is_number
from mpimr._io.text.head import Head, Row
from mpimr._io.text.header import has_numbers, place_names
from mpimr._io.text.sniff import sniff
from mpimr._io.text.streams import TextFile

WIDENING: list[type] = [int, float, str]  # each holds the values of those before it
_SWAPPED = str.maketrans(",.", ".,")


@quick_dataclass
class Columns:
    """The columns that a job reads from one file. It has none if the head has no data."""

    file: TextFile  # which starts at its data
    dialect: Dialect
    types: Types
    places: tuple[int, ...] = ()
    note: str = ""  # a guess that the user should hear of

    def read(self, field: str, type: Declared) -> str | None:
        """A field as `convert_value` takes it: None if missing, and a number in plain form."""
        dialect = self.dialect
        if type.kind in (str, bytes):
            # Alone on its line, "" is how a missing value is written.
            empty = not field and not (isinstance(field, Quoted) and dialect.width > 1)
            return None if field in dialect.na or (empty and type.optional) else field
        if field.strip() in dialect.missing:
            return None
        if type.kind in (int, float):
            field = dialect.ungrouped(field)
            if type.kind is float and dialect.decimal == ",":
                return field.translate(_SWAPPED)
            if type.kind is int and dialect.may_group:
                return field.replace(".000", ",000")  # which is refused, as it may be a thousand
        return field


def judge_table(path: str, types: Types, engine: Engine) -> Head:
    """The head of a file, with what the flags state in its dialect."""
    stated = Dialect(
        decimal=engine.decimal or {",": ".", ".": ","}.get(engine.thousands or "", ""),
        thousands=engine.thousands or "",
        comment=engine.comment or "",
        escape=engine.escape or "",
        na=tuple(engine.na or ()),
        short_rows=engine.short_rows,
    )
    given = {name: getattr(engine, name) for name in ("separator", "skip_lines", "header")}
    kinds = {name: type.kind for name, type in types.items()}
    return sniff(TextFile.of_text(path, engine), columns=kinds, stated=stated, **given)


def locate(head: Head, types: Types) -> Columns:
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
    floats = [n for n, type in zip(places, types.values(), strict=True) if type.kind is float]
    mark, unclear = head.decimal_mark(floats)
    dialect = replace(
        dialect,
        decimal=dialect.decimal or ("" if unclear else mark),
        nullable=any(type.optional and type.kind in (str, bytes) for type in types.values()),
        sparse=all(type.optional for type in types.values()),
    )
    return Columns(head.file, dialect, types, places, note)


def check_names(head: Head, names: Sequence[str], engine: Engine) -> None:
    """Refuses to go by position, unless there is no header and the file has just these columns."""
    header, path = head.dialect.header, head.file.path
    if place_names(header, names) or engine.header is False or not (header or head.rows):
        return
    # Words above words are a header only to a reader that has no names to go by.
    if header := header or judge_table(path, {}, engine).dialect.header:
        lack = Lacks.of(path, _unplaced(header, names) or [*names], header)
        raise Lacks(f"{lack}; if that line is a record, pass --no-header", lack.names)
    if head.dialect.width > len(names):
        way = "declare them all, or pass --no-header to take the first ones"
        raise Lacks(f"{path} has {head.dialect.width} columns and no header; {way}")


def _unplaced(header: Sequence[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if not place_names(header, [name])]


def _check_positions(head: Head, types: Types) -> None:
    """Refuses to take the first columns if there are too few, or the header suggests others."""
    header, width = head.dialect.header, head.dialect.width
    found = [place_names(header, [name]) for name in types]
    misplaced = any(own and own[0][0] != n for n, own in enumerate(found))
    others = any(header[len(types) :]) or (0 < len(header) < width and len(types) < width)
    if width < len(types) or misplaced or others:
        has = f"the columns {', '.join(header)[:300]}" if header else f"{width} columns"
        way = "; --separator names the mark between fields" if width < len(types) else ""
        fault = f"{head.file.path} has {has}, but the job reads {', '.join(types)}{way}"
        raise Lacks(fault, _unplaced(header, types))


def infer(head: Head) -> Columns:
    """Every column, with the narrowest type that keeps its values in the head."""
    header, places, note = head.dialect.header, tuple(range(head.dialect.width)), ""
    if not head.rows:
        return Columns(
            head.file, head.dialect, {}, note=_took(head.above[-1], "a header") if header else ""
        )
    names = header if len({*header}) == len(places) else [str(n + 1) for n in places]
    dialect, types = head.dialect, {}
    optional = bool(dialect.na or dialect.short_rows)  # a user who names missing values gets them
    for place, name in enumerate(names):
        fields = [
            field for field in head.column(place) if not optional or field not in dialect.missing
        ]
        swapped = [field.translate(_SWAPPED) for field in fields]
        kind = narrowest(swapped if dialect.decimal == "," else fields)
        types[name] = Declared(kind, optional, rounds=True)
    usual = head.header or head.dialect.separator == "\t" or not head.file.has_suffix("csv")
    if not usual or not has_numbers(head) or _may_be_title(head):
        role = "a header" if head.header else "a record"
        note = _took(head.header or head.rows[0], role) + "; mr.csv can name the columns"
    return Columns(head.file, replace(dialect, nullable=optional), types, places, note)


def _may_be_title(head: Head) -> bool:
    """Whether the first record, with no header above it, may be a comment or a title."""
    row = head.rows[0]
    padded = row.filled == row.words == 1 < head.rows[-1].filled
    sentence = head.dialect.separator == BLANKS and not has_numbers(head)
    return not head.header and (padded or sentence or row.spaced)


def note_total(file: TextFile) -> str:
    """Says so if the last line looks like a spreadsheet's row of totals."""
    with file.open() as (text, _):
        if file.seekable:
            text.seek(max(file.size - 4 * KIB, 0))
        tail = text.read(64 * KIB)
    lines = [line for line in tail.decode(errors="replace").splitlines() if line.strip(" \t,;|")]
    totals = [line for line in lines if re.match(r"(?i)\W*(grand )?totals?\b", line)]
    if len(tail) == 64 * KIB or not totals or totals != lines[1:][-1:]:
        return ""
    return f"took the last line of {file.path}, {totals[0][:100]!r}, for a record"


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
