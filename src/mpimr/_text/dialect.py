"""How a text file is laid out, and how that cuts its lines into fields."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from mpimr._base.classes import Value, quick_dataclass
from mpimr._ext.tables import scan_quotes
from mpimr._text.chunks import MAX_LINE, last_line_end

BLANKS = " "  # as a separator: any run of spaces and tabs
MIXED = ",\t"  # as Hadoop writes a key of several fields, and then a value
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")  # in any column but one of text
# What stands for a long separator and for "" while `csv` reads a line. No decoded text has them.
_SEPARATOR, _QUOTES = "\ud800", "\ud801"
BANNER = r"(?i)\s*(%%matrixmarket|%+\s*matrixmarket\s+matrix\s+(coordinate|array))"
# The start of a comment, but not of a spreadsheet's #N/A or #DIV/0!.
COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]{3,}[!?]))")
SPACED_COMMENT = re.compile(r"\s*[#%]+( |$)")
_NUMBER = re.compile(r"\s*[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*", re.I | re.A)


class Quoted(str):
    """An empty field in quotes, which is text and not a missing value."""


@quick_dataclass
class Dialect(Value):
    """`sniff` judges it from the head of a file. The parsers follow it, and guess nothing."""

    separator: str = ","
    quoted: bool = True  # a field that starts with a quote runs to the closing one
    padded: bool = False  # spaces around a field are not part of it
    decimal: str = ""  # a matrix's decimal mark, if the head shows one
    missing: tuple[str, ...] = MISSING
    numbered: bool = False  # every record starts with a number, which tells it from a comment
    commented: bool = True  # False if no line is ever taken for a comment
    width: int = 0  # the number of fields in a record
    header: tuple[str, ...] = ()
    first_line: int = 1  # of the data, below any titles, comments and header
    nullable: bool = False  # "" is told from an empty field
    sparse: bool = False  # a line of only separators is a record, of missing values
    # These are never judged. A user states them.
    comment: str = ""
    escape: str = ""
    na: tuple[str, ...] = ()  # missing in a column of any type
    short_rows: bool = False

    def split(self, line: str) -> list[str]:
        """The fields of one line. A quote that is not closed is tolerated."""
        if self.separator == MIXED:
            return re.split("[,\t]", line)
        if self.escape and self.escape in line:
            return self._restore(next(self._reader([line], strict=False), []))
        if self.separator == BLANKS:
            if line.isascii() and '"' not in line:
                return line.split()
            found = re.findall(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)', line)
            return [plain or quoted.replace('""', '"') for quoted, plain in found]
        if self.quoted and '"' in line:
            return self._restore(next(self._reader([line], strict=False)))
        return line.split(self.separator)

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, int, list[str] | None]]:
        """The range of lines and the fields of each record; None if its quotes are malformed.

        The lines come with their ends. A line of only blanks and separators is no record.
        """
        lines, stop = iter(lines), 0
        for line in lines:
            start, stop = stop, stop + 1
            if self.comment and line.lstrip(" ").startswith(self.comment):
                continue
            if self.spans_lines and ('"' in line or (self.escape and self.escape in line)):
                reader = self._reader(chain([line], lines), strict=True)
                try:
                    fields = self._restore(next(reader))
                except csv.Error:
                    fields = None
                stop = start + reader.line_num
            else:
                fields = self.split(line.rstrip("\r\n"))
            kept = fields is None or (self.sparse and len(fields) == self.width)
            if kept or "".join(fields or ()).strip() or line.startswith('""'):
                if fields and self.padded:
                    fields = [field and field.strip(" ") for field in fields]
                yield start, stop, fields

    def find_end(self, buffer: bytearray, size: int) -> int:
        """The end of the last whole record in buffer[:size], or 0."""
        if not self.spans_lines:
            return last_line_end(buffer, size)
        text, mark = self._simplified(buffer)
        if text.find(b'"', 0, size) < 0:
            return text.rfind(b"\n", 0, size) + 1
        return scan_quotes(text, size, ord(mark))

    def guess_start(self, text: bytes) -> tuple[int, int]:
        """Where a record starts in a text that starts with a line, perhaps inside a quoted field.

        Of the two readings it takes the one that stays well formed for longer, and says how long.
        """
        plain, mark = self._simplified(text)
        mark, inside = re.escape(mark), rb'(?:[^"]++|"")*+"'
        field = rb'(?:"%b|[^"%b\r\n]*+)' % (inside, mark)
        any_width = self.padded or self.short_rows or len(self.separator.encode()) > 1
        count = b"*+" if any_width else b"{%d}" % max(self.width - 1, 0)
        records = re.compile(rb"(?:%b(?:%b)%b\r?\n|\r?\n)*+" % (field, mark + field, count))
        starts = [0]
        if rest := re.match(rb"%b(?:%b)*+\r?\n" % (inside, mark + field), plain):
            starts.append(rest.end())
        reaches = {at: found.end() for at in starts if (found := records.match(plain, at))}
        return max(reaches.items(), key=lambda reading: reading[1])

    def _simplified(self, text: bytes | bytearray) -> tuple[bytes | bytearray, bytes]:
        """As plain CSV with a separator of one byte, in which every byte keeps its place."""
        mark = self.separator.encode()
        if self.escape:
            text = re.sub(b"(?s)%b." % re.escape(self.escape.encode()), b"__", text)
        if len(mark) > 1:
            text, mark = text.replace(mark, b"\x1f" * len(mark)), b"\x1f"
        if self.padded:
            padding = rb'(?<![^%b\n]) +(?=")' % re.escape(mark)
            text = re.sub(padding, lambda spaces: mark * len(spaces[0]), text)
        return text, mark

    def is_comment(self, line: str, fields: list[str]) -> bool:
        """Whether a table's line starts as a comment does, and is no record like `#tag,5`."""
        if self.comment or not self.commented or not (mark := COMMENT.match(line)):
            return False
        is_spaced, fits = bool(SPACED_COMMENT.match(line)), len(fields) == self.width
        if not self.numbered:
            return is_spaced and not fits
        if fits and self.width > 1 and self.separator != BLANKS:
            return is_spaced and ", " in line and not is_number(fields[-1])
        return not line[mark.end() :][:1].isdigit()

    @property
    def spans_lines(self) -> bool:
        return self.quoted and self.separator != BLANKS

    def _reader(self, lines: Iterable[str], strict: bool) -> Any:
        csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
        return csv.reader(
            map(self._prepare, lines),
            delimiter=self.separator if len(self.separator) == 1 else _SEPARATOR,
            escapechar=self.escape or None,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded or self.separator == BLANKS,
            strict=strict,
        )

    def _prepare(self, line: str) -> str:
        mark = self.separator
        if len(mark) > 1:
            line, mark = line.replace(mark, _SEPARATOR), _SEPARATOR
        if self.escape:  # before any other character it is text, as in C:\data
            special = f'"\r\n{mark}{self.escape}'
            pairs = f"(?s){re.escape(self.escape)}(.)"
            line = re.sub(pairs, lambda m: self.escape * (m[1] not in special) + m[0], line)
        if self.nullable and self.quoted and '""' in line:
            line = re.sub(
                rf'(?<![^{re.escape(mark)}])""(?![^{re.escape(mark)}\r\n])', _QUOTES, line
            )
        return line

    def _restore(self, fields: list[str]) -> list[str]:
        if len(self.separator) == 1 and not self.nullable:
            return fields
        marks = {ord(_SEPARATOR): self.separator, ord(_QUOTES): '"'}
        return [Quoted() if field == _QUOTES else field.translate(marks) for field in fields]


def is_number(field: str) -> bool:
    """With either decimal mark."""
    return len(field) < 2000 and bool(_NUMBER.fullmatch(field))


def is_value(field: str) -> bool:
    """Whether a matrix may hold it."""
    return field in ("NA", "#N/A") or is_number(field)


def is_word(field: str) -> bool:
    return bool(field) and not is_value(field)


def declares_matrix(line: str) -> bool:
    """Whether a file's first line is a Matrix Market banner, or mpimr's comment above a matrix."""
    return bool(re.match(BANNER, line) or re.match(r"# (dense|shape \d+x\d+)(\s|$)", line))
