"""The first lines of a text file, from which all of it is judged."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from mpimr._base.classes import quick_dataclass
from mpimr._base.units import KIB
from mpimr._io.text.chunks import stream_chunks
from mpimr._io.text.dialect import BLANKS, COMMENT, SPACED_COMMENT, Dialect, is_number, is_value
from mpimr._io.text.streams import TextFile

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass
class Row:
    """A line, or a record of several, and its fields once it has been cut."""

    line: int
    start: int
    stop: int
    text: str
    raw: list[str] = field(default_factory=list)

    def cut(self, dialect: Dialect, text: str | None = None) -> "Row":
        fields = dialect.split(self.text if text is None else text)
        return Row(self.line, self.start, self.stop, self.text, fields)

    @property
    def width(self) -> int:
        return len(self.raw)

    @cached_property
    def fields(self) -> list[str]:
        """The first 64, which are enough to judge by, without blanks and quotes."""
        return [each.strip().strip('"') for each in self.raw[:64]]

    @cached_property
    def filled(self) -> int:
        """The width without the empty fields at the end."""
        return next((n for n in range(self.width, 0, -1) if self.raw[n - 1].strip()), 0)

    @cached_property
    def numbers(self) -> int:
        return sum(map(is_value, self.fields))

    @property
    def words(self) -> int:
        return sum(map(bool, self.fields)) - self.numbers

    @property
    def marked(self) -> bool:
        """Whether it starts as a comment does."""
        return bool(COMMENT.match(self.text))

    @property
    def spaced(self) -> bool:
        """Whether a space follows the comment's mark, as it seldom does in data."""
        return bool(SPACED_COMMENT.match(self.text))


@quick_dataclass
class Head:
    file: TextFile  # which starts at the data
    dialect: Dialect
    rows: list[Row]  # of data
    above: list[Row]  # the titles and the header
    comments: list[Row]
    header: Row | None = None

    @cached_property
    def regular(self) -> list[Row]:
        """The rows of data that have the usual number of fields."""
        return [row for row in self.rows if row.width == self.dialect.width]

    def column(self, place: int) -> list[str]:
        return [row.raw[place] for row in self.regular]

    def below(self, count: int, headed: bool = False) -> "Head":
        """Without the first `count` rows. The last of them is the header if it fits or `headed`."""
        if not count:
            return self
        last, width = self.rows[count - 1], self.dialect.width
        if last.marked:
            fits = last.width == width and self.dialect.separator != BLANKS
        else:
            fits = last.width in (width, width - 1)  # R gives its row labels no name
        rows, above = self.rows[count:], self.above + self.rows[:count]
        head = replace(self, file=replace(self.file, start=last.stop), rows=rows, above=above)
        return head.with_header(last if fits or headed else None)

    def with_header(self, header: Row | None) -> "Head":
        names = tuple(name.strip() for name in header.raw) if header else ()
        line = self.rows[0].line if self.rows else self.dialect.first_line
        dialect = replace(self.dialect, header=names, first_line=line)
        return replace(self, header=header, dialect=dialect)

    def decimal_mark(self, places: Iterable[int]) -> tuple[str, tuple[int, str] | None]:
        """The mark in these columns, if any; and a line and value, if it may group thousands."""
        found = [
            (row.line, row.raw[n].strip(' "')) for n in places for row in self.rows if n < row.width
        ]
        found = [(n, text) for n, text in found if ("." in text or "," in text) and is_number(text)]
        mark = "." if any("." in text for _, text in found) else "," if found else ""
        grouped = all(THOUSANDS.fullmatch(text.replace(".", ",")) for _, text in found)
        # Semicolons separate fields where the decimal mark is a comma.
        unusual = mark == ("." if self.dialect.separator == ";" else ",")
        return mark, min(found) if grouped and unusual else None


def read_lines(file: TextFile) -> Iterator[Row]:
    number = 1
    for chunk, _ in stream_chunks(file, 16 * KIB):
        at = chunk.offset
        for line in chunk.buffer[: chunk.stop].splitlines(keepends=True):
            text = line.decode(errors="surrogateescape").rstrip("\r\n")
            yield Row(number, at, at + len(line), text)
            number, at = number + line.endswith(b"\n"), at + len(line)
