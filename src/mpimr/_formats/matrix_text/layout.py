"""What a matrix adds to its dialect: cells or dense rows, the role of each field, labels, tags."""

import math
import re
from collections import Counter
from dataclasses import field, replace
from itertools import pairwise, takewhile
from typing import Literal

from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.roles import INDEX_NAMES, ROLES, role_of, roles_of
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Pair
from mpimr._base.units import show_count
from mpimr._ext.parse import MAX_SIDE, MOST_FIELDS
from mpimr._formats.matrix_text.market import Market, read_market
from mpimr._storage.streams import TextFile
from mpimr._text.dialect import BANNER, BLANKS, MIXED, Dialect, is_value, is_word
from mpimr._text.footer import with_no_totals, without_footer
from mpimr._text.head import Head, Row, read_lines
from mpimr._text.sniff import sniff

_COORDINATE = r"lat(itude)?|lon(g|gitude)?|(east|north)ing|year|month|day|date|time|depth|level"


def refuse_gaps(path: str, count: int) -> None:
    """In dense text, a line of only separators is also how pandas writes a row with no values."""
    if count:
        raise Error(
            f"{path} has {show_count(count, 'line')} of only separators, which may be a gap or a "
            "row with no values. Write nan in each field of such a row, or remove the line"
        )


class Ambiguous(Error):
    """The first line, or the first column, may be data or names."""


@quick_dataclass
class Layout:
    file: TextFile  # which starts at its first line of data
    format: Literal["cells", "dense", "empty"]
    dialect: Dialect = field(default_factory=Dialect)
    roles: str = ""  # of each field of a cell; see ROLES
    separators: str = ""  # after each field of a cell
    tags: tuple[str, ...] = ()  # that the head has
    labels: int = 0  # fields before the values of a dense row
    width: int = 0  # values in a dense row
    shape: Pair | None = None  # if the file declares it
    market: Market | None = None
    note: str = ""  # a fact about how it is read
    is_bare: bool = False  # whether it is taken for cells only because it has three columns
    gaps: int = 0  # lines of only separators before the start of `file`, and below any header


def judge(file: TextFile, options: MatrixOptions, stated: str | None = None) -> Layout:
    """`stated` is the format that the user named, if any."""
    given = {name: getattr(options, name) for name in ("separator", "skip_lines", "header")}
    head = sniff(without_footer(file, options.skip_footer), matrix=True, **given)
    lines = sorted(head.comments + head.above + head.rows, key=lambda row: row.start)
    if lines and (re.match(BANNER, lines[0].text) or stated == "mtx"):
        market, last = read_market(file.path, lines)
        dialect = Dialect(BLANKS, decimal=".", first_line=last.line + 1)
        layout = Layout(replace(file, start=last.stop), "dense", dialect, width=1)
        if not market.array:
            roles = "rc" if market.field == "pattern" else "rcv"
            layout = replace(layout, format="cells", roles=roles, separators=BLANKS * len(roles))
        return replace(layout, shape=market.shape, market=market)

    shape = _declared_shape(head)
    if not head.rows:
        declared = options.header and len(head.above) == 1
        if (
            head.above
            and not declared
            and (len(head.above) > 3 or not roles_of(head.above[-1].fields))
        ):
            top = head.above[0]
            raise Error(f"{file.path}:{top.line}: not a matrix of numbers: {top.text[:100]!r}")
        return Layout(replace(file, size=0), "empty", shape=shape, gaps=_leading_gaps(head))
    if not stated and any(row.text.strip() == "# dense" for row in head.comments):
        stated = "dense"
    stated = stated or ("cells" if shape or options.columns else None)
    return replace(_Judge(head, options, stated).layout(), shape=shape)


def _leading_gaps(head: Head) -> int:
    stop = head.rows[0].start if head.rows else math.inf
    if stop == head.file.start or head.dialect.separator == BLANKS:
        return 0
    lines = takewhile(lambda row: row.start < stop, read_lines(head.file, abridged=True))
    return sum(bool(re.fullmatch(" *[\t,;|][ \t,;|]*", row.text)) for row in lines)


def _declared_shape(head: Head) -> Pair | None:
    for row in head.comments:
        if match := re.fullmatch(r"# shape (\d{1,20})x(\d{1,20})[\s,;]*", row.text):
            if not all(0 < int(side) <= MAX_SIDE for side in match.groups()):
                raise Error(f"{head.file.path}:{row.line}: a side is from 1 to {MAX_SIDE}")
            return int(match[1]), int(match[2])
    return None


class _Judge:
    def __init__(self, head: Head, options: MatrixOptions, stated: str | None) -> None:
        self.options, self.stated, self.note = options, stated, ""
        self.path, self.separator = head.file.path, head.dialect.separator
        self.width = head.dialect.width
        if options.header is None and self._has_numbers_for_names(head):
            head = head.below(1)
        self.regular, self.side = head.regular, [row.fields[0] for row in head.regular]
        # numpy.savetxt puts its header in a comment.
        comments = [row for row in head.comments if row.start < head.rows[0].start][-1:]
        lines = [row.cut(head.dialect, row.text.lstrip(" #%")) for row in comments] + head.above
        self.head = head
        self.named = next((row for row in reversed(lines) if self._roles(row)), None)
        self.header = self.named or head.header
        # The width, less the columns on the right that have no name and nothing in them.
        full = self.regular + [row for row in [self.header] if row and row.width == self.width]
        self.filled = max((row.filled for row in full), default=self.width)

    def layout(self) -> Layout:
        head, file, gaps = self.head, self.head.file, 0
        if not head.above or self.options.skip_lines is not None:
            file, gaps = replace(file, start=head.rows[0].start), _leading_gaps(head)
        roles = self._cell_roles()
        layout = self._as_cells(file, roles) if roles else self._as_dense(file)
        names = tuple(self.header.fields[: self.header.filled]) if self.header else ()
        decimal = self.options.decimal or self._decimal_mark(layout)
        dialect = replace(head.dialect, header=names, decimal=decimal)
        return replace(layout, dialect=dialect, note=self.note, gaps=gaps)

    def _has_numbers_for_names(self, head: Head) -> bool:
        """pandas names columns by number, so the first row may be a header."""
        first, *rest = head.rows
        if head.above and self.width - head.above[-1].width in (0, is_word(first.fields[0])):
            return False
        if not rest or self.separator == MIXED:
            return False
        corner, names, side = first.fields[0], first.fields[1:], [row.fields[0] for row in rest]
        if first.width == self.width - 1 and self.separator == BLANKS:  # its corner is empty
            return _counts(first.fields, 0) and _counts(side, 0) and len(rest) > 1
        if first.width != self.width:
            return False
        if first.fields[:2] == ["", ""] and self.width == 3 and self.stated != "dense":
            return True  # as above a stacked frame
        if not is_value(corner):
            if not all(side) or corner in side or (corner and self._is_tagged(head.rows)):
                return False
            worded = all(map(is_word, side))
            if _counts(names, 0) and len({*side}) == len(side):
                return True
            alike = len({*names}) > 2 and names[: len(side)] == side[: len(names)]  # on both axes
            if not corner and (worded or _counts(side) or alike):
                return True
            if not (_is_monotonic(names) and len(names) > 2 and (worded or _is_monotonic(side))):
                return False
        elif self.separator == BLANKS or self.width < 3 or not _counts(first.fields, 0):
            return False
        elif not any(field.lstrip("-").isdecimal() for row in rest for field in row.fields):
            return True
        elif self.width == 3 and self.stated != "dense":
            if rest[0].fields[:2] == ["0", "0"]:
                raise self._doubt(first)
            return False
        elif {*_steps(rest[0].fields)} == {1}:  # as in a test matrix that counts on
            return False
        raise self._doubt(first)

    def _doubt(self, first: Row) -> Ambiguous:
        return Ambiguous(
            f"{self.path}:{first.line}: this line may name the columns or be the first "
            f"row; pass --header or --no-header: {first.text[:60]!r}"
        )

    def _roles(self, row: Row) -> str | None:
        """The roles that a line's names give. R leaves its column of row labels without one."""
        roles = roles_of(row.fields[: row.filled])
        if roles and max((r.filled for r in self.regular), default=0) == len(roles) + 1:
            if self._is_tagged(self.regular):
                return "t" + roles
            return "-" + roles if _counts(self.side, 1) or all(map(is_word, self.side)) else roles
        return roles if roles and (row in self.head.above or len(roles) == self.width) else None

    def _is_tagged(self, rows: list[Row]) -> bool:
        """Whether each line is one of a few words, and then a cell."""
        tags = Counter(row.fields[0] for row in rows)
        cells = sum(row.filled in (3, 4) and all(map(_is_index, row.fields[1:3])) for row in rows)
        worded = sum(n for tag, n in tags.items() if is_word(tag))
        repeated = len(tags) <= 2 or len(tags) < len(rows) or self.options.tag in tags
        return self.width >= 4 and repeated and 2 * min(cells, worded) > len(rows)

    def _has_labels(self) -> bool:
        if self.options.row_labels is not None:
            return self.options.row_labels
        if self.header and self.width > 1 and any(self.side):
            corner, *names = self.header.fields
            short = self.header.width == self.width - 1 == self.filled - 1
            quoted = all(row.text.lstrip().startswith('"') for row in self.regular)
            if corner.lower() in INDEX_NAMES or (short and (quoted or _counts(self.side))):
                return True
            if is_word(corner) and _counts(names, 0):
                return True
        numbers = re.compile(r"\d[\t;]|^[-+.\d ]+ [-+.\d]+$")  # under a wrong separator
        worded = all(is_word(label) and not numbers.search(label) for label in self.side)
        return self.width > 1 and worded and bool(self.header or len(self.side) > 1)

    def _may_list_cells(self) -> bool:
        rows = self.regular
        return self.filled == 3 and all(
            _is_index(field) for row in rows for field in row.fields[:2]
        )

    def _lists_cells(self) -> bool:
        """Whether what seem to be labels and two columns are cells, as pandas stacks or melts."""
        if self.options.row_labels or not self.header or not self._may_list_cells():
            return False
        second = self.header.fields[1] if self.header.width == self.width else "-"
        names_a_column = second in ("", "variable") or (len(second) > 1 and role_of(second) == "c")
        return self.stated == "cells" or names_a_column

    def _cell_roles(self) -> str | None:
        """None if the matrix is dense."""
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
            found = {role_of(name) for name in self.header.fields if len(name) > 1}
            if found >= {"r", "c"} or [*map(role_of, self.header.fields[:2])] == ["r", "c"]:
                raise Error(
                    f"{self.path}:{self.header.line}: the header names a row and a column, but not "
                    "one value; pass --columns, as in row,col,-,value, or --input-format dense"
                )
        unnamed = self.header and not self.header.fields[0]
        if self.options.row_labels is None and not unnamed and self._is_tagged(self.regular):
            return "trcv"
        labels = int(self._has_labels() and not self._lists_cells())
        if 3 + labels in (self.filled, self.width) or self.stated == "cells":
            return "-" * labels + "rcv"
        used = [
            n for n in range(min(self.width, MOST_FIELDS)) if any(r.fields[n] for r in self.regular)
        ]
        indexed = all(_is_index(row.fields[n]) for row in self.regular for n in used[:2])
        if len(used) == 3 and self.filled == used[-1] + 1 and indexed and not labels:
            return "".join("rcv"[used.index(n)] if n in used else "-" for n in range(used[-1] + 1))
        return None

    def _as_cells(self, file: TextFile, roles: str) -> Layout:
        if len(roles) > MOST_FIELDS:
            raise Error(f"{self.path}: a line of cells has at most {MOST_FIELDS} fields")
        separators = self.separator * len(roles)
        if self.separator == MIXED:
            marks = Counter(re.sub("[^,\t]", "", row.text) for row in self.head.rows)
            separators = marks.most_common(1)[0][0].ljust(len(roles), ",")[: len(roles)]
        tags = {row.fields[roles.index("t")] for row in self.regular if "t" in roles} - {""}
        if "v" not in roles and not self.options.columns:
            self.note = "its header names no value, so each listed cell was read as 1"
        layout = Layout(file, "cells", roles=roles, separators=separators, tags=tuple(sorted(tags)))
        given = self.options
        names = (
            self.header.fields[:2] if self.header and not self.stated and not given.columns else ()
        )
        for name in (name for name in names if re.fullmatch(_COORDINATE, name, re.I)):
            raise Error(
                f"{self.path}: {name} may be a coordinate, and no index of a cell. Read the file "
                "as a table, or pass --input-format cells or --input-format dense"
            )
        hints = self.stated, self.named, given.shape, given.symmetric, given.duplicates
        is_said = any(hints) or given.index_base is not None or self.separator == MIXED
        return replace(layout, is_bare=not is_said and "t" not in roles)

    def _as_dense(self, file: TextFile) -> Layout:
        labels = int(self._has_labels())
        if self.options.row_labels is None:
            self._check_first_column(labels)
        if self.options.header is None and not self.header:
            self._check_first_line()
        file = with_no_totals(file) if labels and self.options.skip_footer is None else file
        return Layout(file, "dense", labels=labels, width=max(self.filled - labels, 1))

    def _check_first_column(self, labels: int) -> None:
        side = self.side
        if labels:
            self.note = "" if self.header else "its first column was passed over as labels"
            if self._may_list_cells() and len({*side}) < len(side):
                raise Ambiguous(
                    f"{self.path}: the first column may label the rows, or be the row of each "
                    "cell; pass --row-labels or --no-row-labels"
                )
            return
        short = self.header and self.header.width == self.width - 1 == self.filled - 1 > 1
        if self.header and short and len({*side}) == len(side) and all(map(str.isdecimal, side)):
            raise Ambiguous(
                f"{self.path}:{self.header.line}: this line names all columns but one; "
                "pass --row-labels if the first is not data, or else --no-row-labels"
            )
        corner, *names = self.header.fields if self.header else [""]
        is_axis = re.fullmatch(f"{_COORDINATE}|id", corner, re.I) or (
            names and not any(map(is_word, names)) and is_word(corner)
        )
        if self.filled > 1 and is_axis:
            raise Ambiguous(
                f"{self.path}: the column {corner} may label the rows, or be data; pass "
                "--row-labels or --no-row-labels"
            )
        if self.filled > 1 and len(side) > 3 and (_counts(side, 0) or _counts(side, 1)):
            second = [row.fields[1] for row in self.regular]
            if len(steps := {*_steps(second)}) > 1 or steps == {0}:  # a test matrix counts on
                raise Ambiguous(
                    f"{self.path}: the first column may count the rows, or be data; pass "
                    "--row-labels or --no-row-labels"
                )

    def _check_first_line(self) -> None:
        top, *rest = (row.fields for row in self.head.rows)
        counting = len(top) > 1 and _counts(top, None if len(top) > 3 else 0)
        rest = [
            row for row in rest if not any(map(is_word, row))
        ]  # which get an error of their own
        is_unlike = not all(_counts(row) or {*row} <= {*top, "0"} for row in rest)
        has_corner = not top[0] and top[1:] and all(top[1:]) and rest and all(r[0] for r in rest)
        if (counting and is_unlike) or has_corner:
            raise self._doubt(self.head.rows[0])

    def _decimal_mark(self, layout: Layout) -> str:
        skipped = [n for n, role in enumerate(layout.roles) if role in "-t"] or range(layout.labels)
        mark, unclear = self.head.decimal_mark(n for n in range(64) if n not in skipped)
        if unclear:
            name = "point" if mark == "." else "comma"
            raise Error(
                f"{self.path}:{unclear[0]}: the {name} in {unclear[1]} may mark decimals or "
                f"thousands; pass --decimal {mark} or save the numbers without it"
            )
        return mark


def _is_index(field: str) -> bool:
    return bool(re.fullmatch(r"\+?\d+([.,]0*)?|\d[.,]\d+e\+\d+", field, re.I))


def _counts(fields: list[str], first: int | None = None) -> bool:
    """Whether they are consecutive integers, from `first` if that is given."""
    if not fields or not all(field.isdecimal() and len(field) < 20 for field in fields):
        return False
    start = int(fields[0]) if first is None else first
    return [*map(int, fields)] == [*range(start, start + len(fields))]


def _steps(fields: list[str]) -> list[float]:
    """The differences between neighbours; irregular ones if a field is no number."""
    try:
        return [b - a for a, b in pairwise(map(float, fields))]
    except ValueError:
        return [0, 1, -1]


def _is_monotonic(fields: list[str]) -> bool:
    return all(step > 0 for step in _steps(fields)) or all(step < 0 for step in _steps(fields))
