"""Judges a CSV table from its head: its separator, its header, and the place of each column."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.units import KIB
from mpimr._ext.parse import scan_quotes
from mpimr._io.text.chunks import MAX_LINE, last_line_end, stream_chunks
from mpimr._io.text.streams import TextFile, misencoded

MISSING = ("", "NA", "N/A", "#N/A", "NULL", "null")  # as a float, each is NaN
LEADING_ZERO = re.compile(r"-?0[0-9]")  # as in 007, which is text
_INTEGER = re.compile(r"\s*[-+]?[0-9]+(\.0*)?\s*")
_ROWS = 200  # that are looked at


@dataclass(frozen=True)
class CsvLayout:
    separator: str = ","
    quoted: bool = True  # a quote at the start of a field has its meaning
    padded: bool = False  # blanks around a field are not part of it
    point: str = "."
    header: tuple[str, ...] = ()
    width: int = 0  # the number of fields in a record
    places: tuple[int, ...] = ()  # of the columns that are wanted

    def find_end(self, buffer: bytearray, size: int) -> int:
        if not self.quoted:
            return last_line_end(buffer, size)
        return scan_quotes(buffer, size, ord(self.separator))[0]

    def records(self, text: bytes) -> Iterator[tuple[int, int, list[str] | csv.Error]]:
        """The start, the end and the fields of each record that is not blank."""
        csv.field_size_limit(MAX_LINE)
        lines = io.StringIO(text.decode("latin-1"), newline="")  # so that offsets are in bytes
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quoting=quoting,
            skipinitialspace=self.padded,
            strict=True,
        )
        while (start := lines.tell()) < len(text):
            try:
                fields = [
                    f.encode("latin-1").decode(errors="surrogateescape") for f in next(reader)
                ]
            except csv.Error as error:
                yield start, lines.tell(), error
                continue
            if any(field.strip() for field in fields) or text.startswith(b'""', start):
                yield start, lines.tell(), [f.strip(" ") for f in fields] if self.padded else fields

    def convert(self, field: str, kind: type) -> Any:
        """Raises ValueError if the field is not of that kind."""
        if kind in (str, bytes):
            return field.encode(errors="strict" if kind is str else "surrogateescape")
        if kind is int:
            # Between semicolons, 1.000 may be a thousand.
            plain = _INTEGER.fullmatch(field) and not (self.separator == ";" and ".000" in field)
            if plain and -(2**63) <= (n := int(field.split(".")[0])) < 2**63:
                return n
        elif field.strip() in MISSING:
            return float("nan")
        elif field.isascii() and "_" not in field and (self.point == "." or "." not in field):
            return float(field.replace(self.point, "."))
        raise ValueError(field)


@dataclass(frozen=True)
class Head:
    file: TextFile
    layout: CsvLayout
    rows: list[tuple[int, list[str]]]  # each with the offset of its end

    def below(self, number: int) -> "Head":
        """With that row as the header."""
        end, names = self.rows[number]
        layout = replace(self.layout, header=tuple(name.strip() for name in names))
        return Head(
            replace(self.file, start=self.file.start + end), layout, self.rows[number + 1 :]
        )


def read_head(file: TextFile, named: bool) -> Head:
    """With `named`, the job knows the names of the columns, and so expects a header."""
    text = next((bytes(c.buffer[: c.stop]) for c, _ in stream_chunks(file, 32 * KIB)), b"")
    if b"\0" in text[:2]:
        raise Error(f"{file.path}:1: {misencoded()}")
    if hint := re.match(rb"sep=(.)\r?\n", text):  # Excel's
        text, file = text[hint.end() :], replace(file, start=file.start + hint.end())

    def first_rows(layout: CsvLayout) -> list[tuple[int, list[str]]]:
        found = islice(layout.records(text), _ROWS)
        return [(end, fields) for _, end, fields in found if isinstance(fields, list)]

    def attempt(separator: str) -> Head:
        layout = CsvLayout(separator, quoted=separator != "\t" or _quotes_tabs(text, named))
        rows = first_rows(layout)
        widths = Counter(len(fields) for _, fields in rows)
        width = max(widths, key=lambda n: (widths[n] * (n > 1), n == len(rows[0][1])), default=0)
        later = [f for _, fields in rows if len(fields) == width for f in fields[1:] if f]
        padded = bool(later) and all(field.startswith(" ") for field in later)
        layout = replace(layout, width=width, padded=padded)
        return Head(file, layout, first_rows(layout) if padded else rows)

    def merit(head: Head) -> tuple[int, int]:
        width = head.layout.width
        regular = [fields for _, fields in head.rows if len(fields) == width > 1]
        # Under the wrong separator, text has the right one in it.
        return len(regular), -sum(bool(re.search("[;\t]", f)) for row in regular for f in row)

    marks = hint[1].decode("latin-1") if hint else "\t,;|" if _has_suffix(file, "tsv") else ",\t;|"
    return max(map(attempt, marks), key=merit)


def _quotes_tabs(text: bytes, named: bool) -> bool:
    """With no header it is a result or Hadoop's output, in which a quote is only text."""
    lines = text.decode("latin-1").splitlines()[:_ROWS]
    numbers = [any(map(is_number, line.split("\t"))) for line in lines]
    if lines and not numbers[0] and (named or any(numbers)):
        return True
    rows = [fields for _, _, fields in islice(CsvLayout("\t").records(text), _ROWS)]
    sound = all(isinstance(row, list) and len(row) > 1 for row in rows[: len(rows) - 1 or 1])
    return sound and all('"' in line for line in lines)  # as R writes them


def _has_suffix(file: TextFile, suffix: str) -> bool:
    """Also under that of a codec."""
    return bool(re.search(rf"\.{suffix}(\.\w+)?$", file.path.lower()))


def _note(note: str, notes: list[str]) -> None:
    if note not in notes and len(notes) < 3:
        notes.append(note)


def is_number(field: str) -> bool:
    with suppress(ValueError):
        float(field.replace(",", "."))
        return "_" not in field
    return False


def locate(head: Head, columns: Mapping[str, type], notes: list[str]) -> Head:
    """Finds the columns by name, or else by position."""
    if not head.rows:
        return head
    if found := _by_name(head, [*columns]):
        head, places = found
    else:
        head, places = _by_position(head, columns), tuple(range(len(columns)))
        if header := ",".join(head.layout.header)[:100]:
            _note(f"took {header!r} for a header, and its columns for {', '.join(columns)}", notes)
    floats = [place for place, kind in zip(places, columns.values(), strict=True) if kind is float]
    values = [row[place] for _, row in head.rows for place in floats if place < len(row)]
    commas = [value for value in values if "," in value and is_number(value)]
    # 1,234 may be a thousand, except between semicolons, which are there for a decimal comma.
    plain = head.layout.separator == ";" or not all(re.search(r",\d{3}$", v) for v in commas)
    point = "," if commas and plain and not any("." in value for value in values) else "."
    return replace(head, layout=replace(head.layout, places=places, point=point))


def _key(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower()).strip("_")


def _by_name(head: Head, wanted: list[str]) -> tuple[Head, tuple[int, ...]] | None:
    for number, (_, row) in enumerate(head.rows[:20]):
        if len(wanted) == 1 and number and len(head.rows[number - 1][1]) == len(row) == 1:
            break  # a record that happens to spell the name
        for names, keys in ((row, wanted), ([*map(_key, row)], [*map(_key, wanted)])):
            if not all(key in names for key in keys):
                continue
            if twice := [key for key in keys if names.count(key) > 1]:
                raise Error(f"{head.file.path} has two columns named {twice[0]}; rename one")
            head = head.below(number)
            below = Counter(len(fields) for _, fields in head.rows).most_common(1)
            # R's write.table gives no name to its column of row names, which are quoted.
            spare = bool(below) and below[0] == (len(row) + 1, len(head.rows))
            shift = spare and any(fields[-1] for _, fields in head.rows)
            if shift and [f[0] for _, f in head.rows] != [
                str(n + 1) for n in range(len(head.rows))
            ]:
                spare = shift = False
            head = replace(head, layout=replace(head.layout, width=len(row) + spare))
            return head, tuple(names.index(key) + shift for key in keys)
    return None


def _by_position(head: Head, columns: Mapping[str, type]) -> Head:
    path, width, wanted = head.file.path, head.layout.width, [*map(_key, columns)]
    number, first = next((n, row) for n, (_, row) in enumerate(head.rows) if len(row) == width)
    names = [*map(_key, first)]
    numeric = [f for f, kind in zip(first, columns.values(), strict=False) if kind in (int, float)]
    wordy = numeric and not any(is_number(f) or f.strip() in MISSING for f in numeric)
    headed = wordy or any(key in names for key in wanted)
    misplaced = any(key in names and names.index(key) != n for n, key in enumerate(wanted))
    # Among more named columns than were asked for, the first ones are only a guess.
    if width < len(wanted) or misplaced or (headed and any(names[len(wanted) :])):
        has = f"the columns {', '.join(first)[:300]}" if headed else f"{width} columns"
        raise Error(f"{path} has {has}, but the job reads {', '.join(columns)}")
    return head.below(number) if headed else head


def infer(head: Head, notes: list[str]) -> tuple[Head, dict[str, type]]:
    """Every column, with the narrowest type that keeps what the head has of it."""
    if not head.rows:
        return head, {}
    width, first = head.layout.width, head.rows[0][1]
    kinds = [narrowest([r[n] for _, r in head.rows[1:] if len(r) == width]) for n in range(width)]
    tabbed = head.layout.separator == "\t" or not _has_suffix(head.file, "csv")
    wordy, all_text = not any(map(is_number, first)), {*kinds} == {str}
    headed = wordy and not (tabbed and all_text)
    if all_text or not (headed or tabbed):
        role = "a header" if headed else "a record"
        _note(f"took {','.join(first)[:100]!r} for {role}; mr.csv can name the columns", notes)
    if headed:
        head = head.below(0)
    else:
        kinds = [narrowest([r[n] for _, r in head.rows if len(r) == width]) for n in range(width)]
    names = [*head.layout.header] if len({*head.layout.header}) == width else range(1, width + 1)
    layout = replace(head.layout, places=tuple(range(width)))
    return replace(head, layout=layout), dict(zip(map(str, names), kinds, strict=True))


def narrowest(fields: list[str]) -> type:
    if fields and all(re.fullmatch(r"-?(0|[1-9][0-9]{0,18})", field) for field in fields):
        return int if all(-(2**63) <= int(field) < 2**63 for field in fields) else str
    given = [field for field in fields if field not in MISSING]
    lossy = any(LEADING_ZERO.match(f) or re.search(r",|^-?\d{17,}$", f) for f in given)
    return float if given and all(map(is_number, given)) and not lossy else str
