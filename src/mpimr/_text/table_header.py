"""Finds where a table's records start in a head: below its comments, its titles and its header.

A table may hold any text, so a line is left out only if it cannot be a record. A first line that
may be either a header or a record is left in doubt, for the user to settle.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from mpimr._tables.declared import Wanted
from mpimr._tables.names import find_names
from mpimr._tables.spelling import looks_dated, readings
from mpimr._text.dialect import BLANKS
from mpimr._text.head import Head

_MOST_TITLES = 20
_YEARS = range(1800, 2101)
_TRUTHS = "true", "false", "t", "f", "yes", "no", "0", "1"


def find_table(
    head: Head, wanted: Wanted, hints: Sequence[str], header: bool | None, has_titles: bool
) -> Head:
    """`hints` are a mapper's parameters. `header` is what the user says of there being one."""
    judge = _Judge(head, wanted, hints, _MOST_TITLES if has_titles else 0)
    found = judge.find(False)
    if found.doubt and not found.header and header is not None:  # which settles that very line
        found = replace(found.below(int(header), headed=True), doubt="")
    elif header is not None:
        found = judge.find(True) if header else judge.below_comments()
    return with_records(found)


def with_records(head: Head) -> Head:
    """Without the comments among its rows, which depend on what the first column holds."""
    firsts = {row.raw[0].strip() for row in head.regular if not row.marked} - {
        *head.dialect.missing
    }
    dialect = replace(head.dialect, numbered=bool(firsts) and all(map(_is_typed, firsts)))
    rows = [row for row in head.rows if not dialect.is_comment(row.text, row.raw)]
    return replace(head, dialect=dialect, rows=rows)


def column_sorts(head: Head) -> dict[int, str]:
    """The columns that mostly hold numbers, or dates."""
    last = [row for row in head.regular[-50:] if not row.spaced]
    is_blank = head.dialect.separator == BLANKS  # then a comment may well have the right width
    rows = [row.raw for row in last if not (is_blank and row.marked)]
    sorts = {}
    for place, column in enumerate(zip(*rows, strict=True)):
        counts = Counter(
            _sort(field) for field in column if field.strip() not in head.dialect.missing
        )
        for sort, count in counts.most_common(1):
            if sort != "word" and 2 * count > counts.total():
                sorts[place] = sort
    return sorts


def _sort(field: str) -> str:
    return "number" if readings(field) else "date" if looks_dated(field) else "word"


def _is_typed(field: str) -> bool:
    return _sort(field) != "word"


class _Judge:
    def __init__(self, head: Head, wanted: Wanted, hints: Sequence[str], most_titles: int) -> None:
        self._most_titles = most_titles
        self._head, self._rows, self._width = head, head.rows, head.dialect.width
        self._wanted, self._names = wanted, [*wanted] or [*hints]
        self._first = next((n for n, row in enumerate(self._rows) if not row.marked), 0)

    def find(self, headed: bool) -> Head:
        if found := self._below_names():
            return found
        for n in reversed(range(1, min(self._first + self._most_titles + 1, len(self._rows)))):
            # Lines of words are titles only above a line that is surely the header.
            if self._has_titles_above(n) and (found := self._at(n, headed)).header:
                is_sure = not found.doubt and (not headed or bool(self._sorts_below(n)))
                if is_sure or n <= self._first:
                    return found
        return self._at(self._count_preamble(), headed)

    def below_comments(self) -> Head:
        return self._head.below(self._count_preamble()).with_header(None)

    def _below_names(self) -> Head | None:
        """The header is the line that has all the names. numpy.savetxt puts it in a comment."""
        dialect, top = self._head.dialect, self._rows[: self._first + self._most_titles + 1]
        for n, row in enumerate(top if self._names else ()):
            if row.marked and n + 1 < len(self._rows) and dialect.separator == BLANKS:
                row = row.cut(dialect, row.text.lstrip(" #%"))
            if len(find_names([*map(str.strip, row.raw)], self._names)) < len(self._names):
                continue
            if self._width - row.width not in (0, 1) and not dialect.short_rows:
                continue  # a sentence that has the names in it
            if not all(self._rows[k].marked or not self._may_be_record(k, n) for k in range(n)):
                return None
            if (self._wanted and len(self._names) == row.width) or not self._values_in(n):
                return self._head.below(n + 1).with_header(row)
            found = self._at(n, False)  # a record may spell a name too
            return found if found.header or found.doubt else self._in_doubt(n)
        return None

    # Titles

    def _may_be_record(self, n: int, header: int) -> bool:
        """Whether a line above the names could be one of the table's."""
        row, sorts = self._rows[n], column_sorts(self._head.below(header + 1))
        if row.width != self._width or self._has_gap(n, header):
            return False
        if not sorts:
            return row.filled == self._width
        return all(_sort(row.raw[place]) == sort for place, sort in sorts.items())

    def _has_gap(self, n: int, below: int) -> bool:
        """Whether a blank line lies between two rows."""
        return any(a.stop < b.start for a, b in pairwise(self._rows[n : below + 1]))

    def _has_titles_above(self, n: int) -> bool:
        header = self._rows[n]
        if header.marked or self._width - header.width not in (0, 1):
            return False
        return all(self._is_title(k, n) for k in range(n))

    def _is_title(self, n: int, below: int) -> bool:
        """Whether a line is a comment, a sentence, or mostly empty."""
        row, header = self._rows[n], self._rows[below]
        if row.marked:
            return row.spaced or row.width != header.width or not row.numbers
        if _is_typed(row.raw[0]) and row.raw[0]:
            return False
        filled, is_blank = sum(map(bool, row.fields)), self._head.dialect.separator == BLANKS
        if self._has_gap(n, below):
            is_sentence = " " in row.text and (self._width == 1 or is_blank) and not row.numbers
            return row.filled != header.filled or (is_sentence and bool(self._sorts_below(below)))
        if is_blank:
            return row.width != header.width or not row.numbers
        is_prose = ", " in row.text and ", " not in header.text
        is_sparse = row.filled < header.filled and 2 * filled <= sum(map(bool, header.fields))
        return is_prose or (is_sparse and (self._width > 2 or row.width == 1 or " " in row.raw[0]))

    def _count_preamble(self) -> int:
        """The leading lines that are comments or titles even if no header follows them."""
        sorts = column_sorts(self._head.below(self._first))
        for n, row in enumerate(self._rows):
            if row.width == self._width:
                is_blank = self._head.dialect.separator == BLANKS
                is_skipped = row.spaced and bool(sorts) and (is_blank or not row.numbers)
            else:
                is_sentence = " " in row.raw[0].strip() or self._head.dialect.separator == BLANKS
                is_title = 0 in sorts and not _is_typed(row.raw[0])
                is_title &= is_sentence and not (row.width == self._width - 1 > 1)
                is_skipped = row.marked or is_title or (row.filled == 1 and self._has_gap(n, n + 1))
            if not is_skipped:
                return n
        return 0

    # The first line of the table

    def _sorts_below(self, n: int) -> dict[int, str]:
        """Declared types say more than a few values do, if the columns may go by position."""
        sorts = column_sorts(self._head.below(n + 1))
        for place, type in enumerate(self._wanted.values()):
            if type and type.field.is_array and len(self._wanted) == self._width:
                is_time = type.field.dtype.kind == "M"
                sorts[place] = "date" if is_time else "truth" if type.kind == "bool" else "number"
        return sorts

    def _fits(self, n: int) -> dict[int, bool]:
        """For each column that is not text, whether the line's field would suit it."""
        row, missing = self._rows[n], self._head.dialect.missing
        fields = [""] * (self._width - row.width) + [*map(str.strip, row.raw)]
        return {
            place: fields[place].lower() in _TRUTHS
            if sort == "truth"
            else _is_of(fields[place], sort)
            for place, sort in self._sorts_below(n).items()
            if fields[place] not in missing
        }

    def _values_in(self, n: int) -> bool:
        return self._rows[n].width == self._width and any(self._fits(n).values())

    def _at(self, n: int, headed: bool) -> Head:
        """The table whose first line is this one."""
        row = self._rows[n]
        records, header = self._head.below(n).with_header(None), self._head.below(n + 1, True)
        if headed:
            return header
        if row.width != self._width:  # R gives its row labels no name
            is_short = row.width == self._width - 1 and not any(map(_is_typed, row.raw))
            below = self._rows[n + 1 : n + 4]
            return header if is_short and all(r.width > row.width for r in below) else records
        fits, are_labels = self._fits(n), self._has_labels(n)
        names = find_names([*map(str.strip, row.raw)], self._names)
        has_words = not all(fits.values())
        if are_labels:
            is_header = has_words or names or not row.raw[0]
            return header if is_header else self._in_doubt(n)
        if has_words:
            return self._in_doubt(n) if any(fits.values()) else header
        if fits:
            return self._in_doubt(n) if names and self._wanted else records
        if row.filled == 1 < self._width and " " in row.raw[0].strip():
            return self._in_doubt(n)  # it may be a title
        if names and self._wanted:
            return header
        has_gaps = any(row.raw[place].strip() for place in self._sorts_below(n))  # such as NA
        if has_gaps or not all(map(_is_name, filter(None, row.raw))):
            return records
        found = self._of_words(n, records, header)
        # Where the others have numbers it has none, as a header with fewer names would.
        return self._in_doubt(n) if found.doubt and self._sorts_below(n) else found

    def _of_words(self, n: int, records: Head, header: Head) -> Head:
        """No column holds numbers, so only a value that recurs shows that the line is a record."""
        first = [re.sub(r"\d+", "0", field) for field in self._rows[n].raw]
        below = {re.sub(r"\d+", "0", field) for row in header.regular for field in row.raw}
        recurs = any(field in below for field in first if field) or len({*first}) < len(first) < 3
        if self._head.file.has_suffix("csv") and self._head.dialect.separator != "\t":
            doubt = self._in_doubt(n).doubt
            is_numbered = any(field in below for field in first if "0" in field)
            return records if is_numbered else replace(header, doubt=doubt, is_presumed=not recurs)
        return records if recurs else self._in_doubt(n)

    def _has_labels(self, n: int) -> bool:
        """Whether the line's numbers are years, or count on, unlike those under them."""
        row, below = self._rows[n], self._head.below(n + 1).regular
        numbers = {place: field.strip() for place, field in enumerate(row.raw) if readings(field)}
        if not below or not numbers or not all(map(str.isdecimal, numbers.values())):
            return False
        under = [other.raw[place].strip() for other in below for place in numbers]
        if all(map(_is_year, numbers.values())):
            return 2 * sum(map(_is_year, under)) <= len(under)
        steps = {int(b[:18]) - int(a[:18]) for a, b in pairwise(numbers.values())}
        if [*numbers.values()] == [*map(str, range(len(numbers)))]:  # as pandas names columns
            is_indexed = not row.raw[0] and all(other.raw[0] for other in below)
            if is_indexed or (0 in numbers and 0 not in self._sorts_below(n) and len(numbers) > 1):
                return True
        if len(steps) != 1 or min(steps) < 1 or _counts_on([below[0].raw[p] for p in numbers]):
            return False
        is_pandas = [*numbers.values()][:2] == ["0", "1"]
        are_whole = any(each.lstrip("-").isdecimal() for each in under)
        return len(numbers) > 2 or (is_pandas and (not row.raw[0] or not are_whole))

    def _in_doubt(self, n: int) -> Head:
        row = self._rows[n]
        doubt = (
            f"{self._head.file.path}:{row.line}: this line may name the columns, or be a record or "
            f"a title; pass --header, --no-header or --skip-lines {row.line}: {row.text[:60]!r}"
        )
        return replace(self._head.below(n).with_header(None), doubt=doubt)


def _is_of(field: str, sort: str) -> bool:
    """A date in a form that only --date-format can read may look like a number."""
    return _sort(field) == sort or (sort == "date" and field[:1].isdigit() and len(field) > 4)


def _is_name(field: str) -> bool:
    return len(field) < 80 and not _is_typed(field) and not re.search(r"://|\w@\w|\n|^\d", field)


def _is_year(field: str) -> bool:
    return len(field) == 4 and field.isdecimal() and int(field) in _YEARS


def _counts_on(fields: list[str]) -> bool:
    if not all(field.strip().isdecimal() and len(field) < 19 for field in fields):
        return False
    return len({int(b) - int(a) for a, b in pairwise(fields)}) == 1
