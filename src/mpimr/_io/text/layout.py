"""Judges how a matrix is laid out in a text file. The parsers follow that, and guess nothing."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Literal

from mpimr._base.errors import Error
from mpimr._base.types import Pair
from mpimr._ext.parse import MAX_SIDE, MOST_FIELDS
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.text import head
from mpimr._io.text.head import MIXED, Line, Row, is_number, is_word
from mpimr._io.text.market import Market, read_market
from mpimr._io.text.streams import TextFile

ROLES = {"row": "r", "col": "c", "value": "v", "tag": "t", "-": "-"}
_NAMES = {
    "r": r"i|r|rows?|row[ _.]?(id|idx|index|ind|num|no)",
    "c": r"j|c|col(umn)?s?|col(umn)?[ _.]?(id|idx|index|ind|num|no)",
    "v": r"v|val|values?",
    "t": r"tag|matrix",
}
_INDEX_NAMES = ("", "unnamed: 0", "index")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Ambiguous(Error):
    """The first line, or the first column, may be data or names."""


@dataclass(frozen=True)
class Layout:
    file: TextFile  # which starts at its first line of data
    format: Literal["cells", "dense", "empty"]
    separators: str = ","  # one, or one for each field
    point: str = ""  # the decimal mark, if the head shows it
    skipped: int = 0  # lines above the data
    header: tuple[str, ...] = ()
    roles: str = ""  # of each field of a cell; see ROLES
    tags: tuple[str, ...] = ()  # that the head has
    labels: int = 0  # fields before the values of a dense row
    width: int = 0  # of a dense row
    shape: Pair | None = None  # if the file declares it
    market: Market | None = None
    doubt: str = ""  # a judgement that the user should hear of


def judge(file: TextFile, options: MatrixOptions, stated: str | None = None) -> Layout:
    """`stated` is the format that the user named, if any."""
    lines = islice(head.lines_of(file), options.skip_lines, None)
    if (top := next(lines, None)) is None:
        return Layout(replace(file, size=0), "empty")
    if top.text.lstrip().lower().startswith("%%matrixmarket") or stated == "mtx":
        market, last = read_market(file.path, top, lines)
        layout = Layout(replace(file, start=last.stop), "dense", " ", ".", last.number, width=1)
        if not market.array:
            layout = replace(layout, format="cells", roles="rc" + "v" * (market.field != "pattern"))
        return replace(layout, shape=market.shape, market=market)

    content, comments = head.first_lines(chain([top], lines))
    shape = _declared_shape(file, comments)
    if not content:
        return Layout(replace(file, size=0), "empty", shape=shape)
    if not stated and any(line.text.strip() == "# dense" for line in comments):
        stated = "dense"
    stated = stated or ("cells" if shape or options.columns else None)
    separator = options.separator or head.choose_separator(content)
    rows = [head.cut_row(line, separator) for line in content]
    return replace(_Judge(file, rows, comments, separator, options, stated).layout(), shape=shape)


def _declared_shape(file: TextFile, comments: list[Line]) -> Pair | None:
    for line in comments:
        if match := re.fullmatch(r"# shape (\d{1,20})x(\d{1,20})[\s,;]*", line.text):
            if not all(0 < int(side) <= MAX_SIDE for side in match.groups()):
                raise Error(f"{file.path}:{line.number}: a side is from 1 to {MAX_SIDE}")
            return int(match[1]), int(match[2])
    return None


def _role(name: str) -> str:
    return next((role for role, known in _NAMES.items() if re.fullmatch(known, name, re.I)), "-")


def roles_of(names: list[str]) -> str | None:
    """A role for each column, if their names say which hold the row and the column."""
    roles = [*map(_role, names)]
    if [roles.count(role) for role in "rc"] != [1, 1] or max(map(roles.count, "vt")) > 1:
        return None
    others = [
        n for n, name in enumerate(names) if roles[n] == "-" and name.lower() not in _INDEX_NAMES
    ]
    if "v" not in roles and len(others) == 1:
        roles[others[0]] = "v"
    return "".join(roles) if "v" in roles or not others else None


class _Judge:
    def __init__(
        self,
        file: TextFile,
        rows: list[Row],
        comments: list[Line],
        separator: str,
        options: MatrixOptions,
        stated: str | None,
    ) -> None:
        self.file, self.separator, self.options, self.stated = file, separator, options, stated
        self.doubt = ""
        numeric = [row for row in rows if row.numbers >= max(row.words, 1)] or rows
        widths = Counter(row.width for row in numeric)
        self.width = max(widths, key=lambda width: (widths[width], width == 3))

        first = self._first_data(rows)
        self.above, self.rows = rows[:first], rows[first:]
        if self.rows and options.header is None and self._first_row_names_columns():
            self.above, self.rows = rows[: first + 1], rows[first + 1 :]
        self.regular = [row for row in self.rows if row.width == self.width]
        # numpy.savetxt puts its header in a comment.
        start = self.rows[0].line.start if self.rows else 0
        remarks = [
            head.cut_row(c, separator, c.text.lstrip(" #%")) for c in comments if c.start < start
        ]
        self.named = next((r for r in reversed(remarks[-1:] + self.above) if self._roles(r)), None)
        fits = [
            r for r in self.above[-1:] if self.width - 1 <= r.width <= self.width or options.header
        ]
        self.header = self.named or next(iter(fits), None)

    def _first_data(self, rows: list[Row]) -> int:
        """Titles and a header are passed over, but not a line of data with a fault in it."""
        if self.options.header is False:
            return 0
        if self.options.header and self.options.skip_lines is not None:
            return 1
        for number, row in enumerate(rows):
            regular = row.width == self.width
            leads = is_number(row.fields[0])
            if row.numbers > row.words or (row.numbers and regular and (leads or row.numbers > 1)):
                if row.words and not regular and not leads:
                    continue  # a title with numbers in it
                headed = number and rows[number - 1].width in (self.width - 1, self.width)
                return number + bool(self.options.header and not headed)
            labelled = number or (len(rows) > 1 and is_word(rows[1].fields[0]))
            if row.numbers and regular and self.width == 2 and labelled:
                return number  # a label and one value
        if len(rows) > 3 or not roles_of(rows[-1].fields):
            shown = rows[0].line.text[:100]
            raise Error(
                f"{self.file.path}:{rows[0].line.number}: not a matrix of numbers: {shown!r}"
            )
        return len(rows)

    def _first_row_names_columns(self) -> bool:
        """pandas names columns by number, so a header may look like data."""
        first, *rest = self.rows
        if self.above and self.width - self.above[-1].width in (0, is_word(first.fields[0])):
            return False
        if not rest or self.separator == MIXED:
            return False
        corner, names, side = first.fields[0], first.fields[1:], [row.fields[0] for row in rest]
        if first.width == self.width - 1 and self.separator == " ":  # its corner is empty
            return _counts(first.fields, 0) and _counts(side, 0) and len(rest) > 1
        if first.width != self.width:
            return False
        if not is_number(corner):
            if not all(side) or corner in side or (corner and self._is_tagged(self.rows)):
                return False
            worded = all(map(is_word, side))
            if (_counts(names, 0) and len({*side}) == len(side)) or (
                not corner and (worded or _counts(side))
            ):
                return True
            if not corner and len({*names}) > 2 and names[: len(side)] == side[: len(names)]:
                return True  # the same labels on both axes
            if _is_monotonic(names) and len(names) > 2 and (worded or _is_monotonic(side)):
                raise self._ambiguous(first)
            return False
        if self.separator == " " or self.width < 3 or not _counts(first.fields, 0):
            return False
        if not any(field.lstrip("-").isdecimal() for row in rest for field in row.fields):
            return True
        if self.width == 3 and self.stated != "dense":
            if side[0] == rest[0].fields[1] == "0":
                self.doubt = (
                    "its first line, 0,1,2, was read as a cell; if it is not, pass --header"
                )
            return False
        if {*_steps(rest[0].fields)} == {1}:  # as in a test matrix that counts on
            return False
        raise self._ambiguous(first)

    def _ambiguous(self, row: Row) -> Error:
        return Ambiguous(
            f"{self.file.path}:{row.line.number}: this line may name the columns or be the first "
            f"row; pass --header or --no-header: {row.line.text[:60]!r}"
        )

    def _roles(self, row: Row) -> str | None:
        """By the names in a row. R leaves its column of row names without one."""
        roles = roles_of(row.fields[: row.filled])
        filled = max((row.filled for row in self.regular), default=0)
        if roles and filled == len(roles) + 1:
            if self._is_tagged(self.regular):
                return "t" + roles
            side = [row.fields[0] for row in self.regular]
            return "-" + roles if _counts(side, 1) or all(map(is_word, side)) else roles
        return roles if roles and (row in self.above or len(roles) == self.width) else None

    def _is_tagged(self, rows: list[Row]) -> bool:
        """Whether each line is a short word, of which there are few, and then a cell."""
        tags = Counter(row.fields[0] for row in rows)
        cells = sum(row.filled in (3, 4) and all(map(_is_index, row.fields[1:3])) for row in rows)
        worded = sum(n for tag, n in tags.items() if is_word(tag))
        repeated = len(tags) <= 2 or len(tags) < len(rows) or self.options.tag in tags
        return self.width >= 4 and repeated and 2 * min(cells, worded) > len(rows)

    def _has_labels(self) -> bool:
        if self.options.row_labels is not None:
            return self.options.row_labels
        side = [row.fields[0] for row in self.regular]
        if self.header and self.width > 1 and any(side):
            short = self.header.width == self.width - 1 == max(r.filled for r in self.regular) - 1
            quoted = all(row.line.text.lstrip().startswith('"') for row in self.regular)
            unnamed = self.header.fields[0].lower() in _INDEX_NAMES
            if unnamed or (short and (quoted or _counts(side))):
                return True
            if is_word(self.header.fields[0]) and _counts(self.header.fields[1:], 0):
                return True
        plain = all(
            is_word(label) and not re.search(r"\d[\t;]|^[-+.\d ]+ [-+.\d]+$", label)
            for label in side
        )
        return self.width > 1 and plain and bool(self.header or len(side) > 1)

    def layout(self) -> Layout:
        if not self.rows:
            return Layout(replace(self.file, size=0), "empty")
        # The parsers pass over comments and blank lines, and may know better than `Line` does.
        last = self.above[-1].line.stop if self.above and self.options.skip_lines is None else None
        start = last or self.rows[0].line.start
        layout = Layout(
            replace(self.file, start=start),
            "dense",
            self.separator,
            skipped=self.rows[0].line.number - 1,
            header=tuple(self.header.fields[: self.header.filled]) if self.header else (),
        )
        layout = (
            self._as_cells(layout, roles)
            if (roles := self._cell_roles())
            else self._as_dense(layout)
        )
        return replace(layout, point=self._point(layout), doubt=self.doubt)

    def _filled(self) -> int:
        """The width, less the columns on the right that have no name and nothing in them."""
        named = [self.header.filled] if self.header and self.header.width == self.width else []
        return max([*named, *(row.filled for row in self.regular)], default=self.width)

    def _cell_roles(self) -> str | None:
        if self.options.columns:
            return "".join(ROLES[name] for name in self.options.columns.split(","))
        if self.stated == "dense" and self.separator != MIXED:
            return None
        if self.named and self.options.row_labels is None:
            roles = self._roles(self.named) or ""
            spare = roles[0] == "-" and "t" not in roles and self.named.fields[0]
            return "t" + roles[1:] if spare and self._is_tagged(self.regular) else roles
        if self.header and not self.stated and not self.named:
            # One letter is no evidence: the columns of a dense matrix may be a, b, c and so on.
            found = {_role(name) for name in self.header.fields if len(name) > 1}
            if found >= {"r", "c"} or [*map(_role, self.header.fields[:2])] == ["r", "c"]:
                raise Error(
                    f"{self.file.path}:{self.header.line.number}: the header names a row and a "
                    "column, but not one value; pass --columns, as in row,col,-,value, or "
                    "--input-format dense"
                )
        unnamed = self.header and not self.header.fields[0]
        if self.options.row_labels is None and not unnamed and self._is_tagged(self.regular):
            return "trcv"
        labels = int(self._has_labels())
        if self._filled() - labels == 3 or self.width - labels == 3 or self.stated == "cells":
            return "-" * labels + "rcv"
        used = [
            n for n in range(min(self.width, MOST_FIELDS)) if any(r.fields[n] for r in self.regular)
        ]
        indexed = all(_is_index(row.fields[n]) for row in self.regular for n in used[:2])
        if len(used) == 3 and self._filled() == used[-1] + 1 and indexed and not labels:
            return "".join("rcv"[used.index(n)] if n in used else "-" for n in range(used[-1] + 1))
        return None

    def _as_cells(self, layout: Layout, roles: str) -> Layout:
        if len(roles) > MOST_FIELDS:
            raise Error(f"{self.file.path}: a line of cells has at most {MOST_FIELDS} fields")
        separators = self.separator * len(roles)
        if self.separator == MIXED:
            marks = Counter(re.sub("[^,\t]", "", row.line.text) for row in self.rows)
            separators = marks.most_common(1)[0][0].ljust(len(roles), ",")[: len(roles)]
        tags = {row.fields[roles.index("t")] for row in self.regular} if "t" in roles else set()
        found = tuple(sorted(tags - {""}))
        if "v" not in roles and not self.options.columns:
            self.doubt = "its header names no value, so each listed cell was read as 1"
        return replace(layout, format="cells", separators=separators, roles=roles, tags=found)

    def _as_dense(self, layout: Layout) -> Layout:
        labels = int(self._has_labels())
        if self.options.row_labels is None:
            self._doubt_first_column(labels)
        if self.options.header is None and not self.header:
            self._doubt_first_line()
        return replace(layout, labels=labels, width=max(self._filled() - labels, 1))

    def _doubt_first_column(self, labels: int) -> None:
        side = [row.fields[0] for row in self.regular]
        if labels:
            self.doubt = "" if self.header else "its first column was passed over as labels"
            return
        short = self.header and self.header.width == self.width - 1 == self._filled() - 1 > 1
        if self.header and short and len({*side}) == len(side) and all(map(str.isdecimal, side)):
            raise Ambiguous(
                f"{self.file.path}:{self.header.line.number}: this line names all columns but one; "
                "pass --row-labels if the first is not data, or else --no-row-labels"
            )
        if len(side) > 3 and (_counts(side, 0) or _counts(side, 1)):
            self.doubt = "its first column counts the rows; if it is not data, pass --row-labels"

    def _doubt_first_line(self) -> None:
        top, *rest = (row.fields for row in self.rows)
        counting = _counts(top, None if len(top) > 3 else 0) and not all(map(_counts, rest))
        if counting or (not top[0] and all(top[1:]) and rest and all(row[0] for row in rest)):
            self.doubt = "its first line was read as a row; if it names the columns, pass --header"

    def _point(self, layout: Layout) -> str:
        if self.options.decimal:
            return self.options.decimal
        skipped = [n for n, role in enumerate(layout.roles) if role in "-t"] or range(layout.labels)
        values = [
            (row, field)
            for row in self.rows
            for n, field in enumerate(row.fields)
            if n not in skipped and ("." in field or "," in field) and is_number(field)
        ]
        if not values:
            return ""
        if any("." in field for _, field in values):
            grouped = (THOUSANDS.fullmatch(field.replace(".", ",")) for _, field in values)
            if self.separator == ";" and all(grouped):  # where commas mark decimals, points group
                raise self._unclear_mark("point", ".", *values[0])
            return "."
        # Semicolons are there because of a decimal comma.
        if self.separator != ";" and all(THOUSANDS.fullmatch(field) for _, field in values):
            raise self._unclear_mark("comma", ",", *values[0])
        return ","

    def _unclear_mark(self, name: str, mark: str, row: Row, field: str) -> Error:
        return Error(
            f"{self.file.path}:{row.line.number}: the {name} in {field} may mark decimals or "
            f"thousands; pass --decimal {mark} or save the numbers without it"
        )


def _is_index(field: str) -> bool:
    return bool(re.fullmatch(r"\+?\d+([.,]0*)?|\d[.,]\d+e\+\d+", field, re.I))


def _counts(fields: list[str], first: int | None = None) -> bool:
    """Whether they are consecutive integers, from `first` if that is given."""
    if not fields or not all(field.isdecimal() and len(field) < 20 for field in fields):
        return False
    start = int(fields[0]) if first is None else first
    return [*map(int, fields)] == [*range(start, start + len(fields))]


def _steps(fields: list[str]) -> list[float]:
    try:
        return [b - a for a, b in pairwise(map(float, fields))]
    except ValueError:
        return [0, 1, -1]


def _is_monotonic(fields: list[str]) -> bool:
    return all(step > 0 for step in _steps(fields)) or all(step < 0 for step in _steps(fields))
