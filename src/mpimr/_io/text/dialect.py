"""How a text file is laid out, and how that cuts its lines into fields."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mpimr._ext.parse import scan_quotes
from mpimr._io.text.chunks import MAX_LINE, last_line_end

BLANKS = " "  # as a separator: any run of spaces and tabs
MIXED = ",\t"  # as Hadoop writes a key of several fields, and then a value
MISSING = ("", "NA", "N/A", "#N/A", "NULL", "null")
MINUS = "\N{MINUS SIGN}"
# The start of a comment, but not of a spreadsheet's #N/A or #DIV/0!.
COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]{3,}[!?]))")
SPACED_COMMENT = re.compile(r"\s*[#%]+( |$)")
_NUMBER = re.compile(r"\s*[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*", re.I | re.A)


@dataclass(frozen=True)
class Dialect:
    """`sniff` judges it from the head of a file. The parsers follow it, and guess nothing."""

    separator: str = ","
    quoted: bool = True  # a field that starts with a quote runs to the closing one
    padded: bool = False  # spaces around a field are not part of it
    decimal: str = ""  # the decimal mark, if the head shows one
    missing: tuple[str, ...] = MISSING  # the fields that are NaN in a table's column of floats
    numbered: bool = False  # every record starts with a number, which tells it from a comment
    width: int = 0  # the number of fields in a record
    header: tuple[str, ...] = ()
    first_line: int = 1  # of the data, below any titles, comments and header

    def split(self, line: str) -> list[str]:
        """The fields of one line. A quote that is not closed is tolerated."""
        if self.separator == MIXED:
            return re.split("[,\t]", line)
        if self.separator == BLANKS:
            if line.isascii() and '"' not in line:
                return line.split()
            found = re.findall(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)', line)
            return [plain or quoted.replace('""', '"') for quoted, plain in found]
        if self.quoted and '"' in line:
            return next(self._reader([line], strict=False))
        return line.split(self.separator)

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, int, list[str] | None]]:
        """The range of lines and the fields of each record; None if its quotes are malformed.

        The lines come with their ends. A line of only blanks and separators is no record.
        """
        lines, stop = iter(lines), 0
        for line in lines:
            start, stop = stop, stop + 1
            if self._spans_lines and '"' in line:
                reader = self._reader(chain([line], lines), strict=True)
                try:
                    fields = next(reader)
                except csv.Error:
                    fields = None
                stop = start + reader.line_num
            else:
                fields = self.split(line.rstrip("\r\n"))
            if fields is None or "".join(fields).strip() or line.startswith('""'):
                if fields and self.padded:
                    fields = [field.strip(" ") for field in fields]
                yield start, stop, fields

    def find_end(self, buffer: bytearray, size: int) -> int:
        """The end of the last whole record in buffer[:size], or 0."""
        if self._spans_lines:
            return scan_quotes(buffer, size, ord(self.separator))[0]
        return last_line_end(buffer, size)

    def is_comment(self, line: str, fields: list[str]) -> bool:
        """Whether a table's line is a comment, and not data such as `#tag,5`.

        One sign alone is not enough, since skipping a record would change the answer.
        """
        if not COMMENT.match(line):
            return False
        spaced, blanks = bool(SPACED_COMMENT.match(line)), self.separator == BLANKS
        wordy = self.numbered and (blanks or not any(map(is_number, fields)))
        return sum([spaced, blanks, wordy, len(fields) != self.width]) >= 2

    @property
    def _spans_lines(self) -> bool:
        return self.quoted and self.separator != BLANKS

    def _reader(self, lines: Iterable[str], strict: bool) -> Any:
        csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, strict=strict
        )


def is_number(field: str) -> bool:
    """With either decimal mark."""
    return len(field) < 2000 and bool(_NUMBER.fullmatch(field))


def is_value(field: str) -> bool:
    """Whether a matrix may hold it."""
    return field in ("NA", "#N/A") or is_number(field)


def is_word(field: str) -> bool:
    return bool(field) and not is_value(field)
