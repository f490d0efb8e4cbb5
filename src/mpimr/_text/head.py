"""The first lines of a text file, from which all of it is judged."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.units import KIB, MIB
from mpimr._storage.streams import TextFile
from mpimr._text.chunks import Chunk, stream_chunks
from mpimr._text.dialect import BLANKS, COMMENT, SPACED_COMMENT, Dialect, is_number, is_value

_END = 64 * KIB  # what is kept of each end of a long line
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass
class Row:
    """A line, or a record of several, and its fields once it has been cut."""

    line: int
    start: int
    stop: int
    text: str
    raw: list[str] = field(default_factory=list)
    # If the middle of a long line is left out of `text`: the fields there, by their separator.
    middle: Mapping[str, int] = field(default_factory=dict)
    omitted: int = 0  # the fields that `raw` lacks for that reason

    def cut(self, dialect: Dialect, text: str | None = None) -> "Row":
        fields = dialect.split(self.text if text is None else text)
        omitted = self.middle.get(dialect.separator, 0) if text is None else 0
        return Row(self.line, self.start, self.stop, self.text, fields, self.middle, omitted)

    @property
    def width(self) -> int:
        return len(self.raw) + self.omitted

    @cached_property
    def fields(self) -> list[str]:
        """The first 64, which are enough to judge by, without blanks and quotes."""
        return [each.strip().strip('"') for each in self.raw[:64]]

    @cached_property
    def filled(self) -> int:
        """The width without the empty fields at the end."""
        ends = (n for n in range(len(self.raw), 0, -1) if self.raw[n - 1].strip())
        return next(ends, 0) + self.omitted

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
    doubt: str = ""  # an error's message, if the first lines of a table have two likely readings
    is_presumed: bool = False  # whether only the name .csv says that the first line is a header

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


def read_lines(file: TextFile, abridged: bool = False) -> Iterator[Row]:
    """With `abridged`, a line of millions of fields is not kept whole, if that can be avoided."""
    number = 1
    for chunk, _ in stream_chunks(file, 16 * KIB):
        for part in chunk.parts(1) if abridged and chunk.stop > 4 * _END else [chunk]:
            at = chunk.offset + part.start
            if abridged and (short := _abridge(part)):
                yield Row(number, at, chunk.offset + part.stop, short[0], middle=short[1])
                number += 1
                continue
            for line in chunk.buffer[part.start : part.stop].splitlines(keepends=True):
                yield Row(number, at, at + len(line), _decode(line))
                number, at = number + line.endswith(b"\n"), at + len(line)


def _decode(line: bytearray) -> str:
    return line.decode(errors="surrogateescape").rstrip("\r\n")


def _abridge(line: Chunk) -> tuple[str, dict[str, int]] | None:
    """The two ends of a long line, and how many fields each separator would make between them."""
    buffer, first, last = line.buffer, line.start + _END, line.stop - _END
    if last - first < 2 * _END or not re.search(rb"\d", buffer[last : line.stop]):
        return None
    if buffer.find(b"\r", line.start, line.stop - 2) >= 0:  # which ends a line too
        return None
    counts, words = np.zeros(256, np.int64), 0
    for start in range(first, last, MIB):
        block = line.data[start - 1 : min(start + MIB, last)]
        counts += np.bincount(block[1:], minlength=256)
        words += int(np.count_nonzero((block[:-1] <= ord(" ")) & (block[1:] > ord(" "))))
    if counts[ord('"')] or counts[128:].any():
        return None
    # Whether a word starts at `last` depends on the byte before it, which is about to change.
    words += (buffer[last] > 32) * ((buffer[last - 1] <= 32) - (buffer[first - 1] <= 32))
    middle = {chr(byte): int(count) for byte, count in enumerate(counts) if count}
    return _decode(buffer[line.start : first] + buffer[last : line.stop]), middle | {BLANKS: words}
