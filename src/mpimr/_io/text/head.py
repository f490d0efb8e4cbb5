"""The first lines of a matrix in text, cut into fields by the separator that suits them best."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from mpimr._base.units import KIB
from mpimr._io.text.chunks import stream_chunks
from mpimr._io.text.streams import TextFile

MIXED = ",\t"  # as Hadoop writes a key of several fields, and then a value
_LINES, _BYTES, _FIELDS = 100, 256 * KIB, 64  # that are looked at
_NUMBER = re.compile(
    r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)|(?-i:NA|#N/A)", re.I | re.A
)


@dataclass(frozen=True)
class Line:
    number: int
    start: int
    stop: int
    text: str

    @property
    def is_comment(self) -> bool:
        return bool(re.match(r"\s*(%|#(?!N/A|[A-Z/0]{3,}[!?]))", self.text))


@dataclass(frozen=True)
class Row:
    line: Line
    fields: list[str]  # the first few
    width: int
    filled: int  # the width without the empty fields at its end

    @cached_property
    def numbers(self) -> int:
        return sum(map(is_number, self.fields))

    @property
    def words(self) -> int:
        return sum(map(bool, self.fields)) - self.numbers


def is_number(field: str) -> bool:
    return len(field) < 2000 and bool(_NUMBER.fullmatch(field))


def is_word(field: str) -> bool:
    return bool(field) and not is_number(field)


def lines_of(file: TextFile) -> Iterator[Line]:
    number = 0
    for chunk, _ in stream_chunks(file, 16 * KIB):
        at = 0
        while (start := at) < chunk.stop:
            at, number = chunk.line_end(at), number + 1
            text = chunk.buffer[start:at].decode(errors="replace").rstrip("\r\n")
            yield Line(number, chunk.offset + start, chunk.offset + at, text)


def first_lines(lines: Iterator[Line]) -> tuple[list[Line], list[Line]]:
    """Some lines that have content, and some of the comments among them."""
    content: list[Line] = []
    comments: list[Line] = []
    for line in lines:
        # Under a header with an empty corner, a line that starts with # or % starts with a label.
        corner = re.match(r'(?:"")?([,;\t])', content[0].text) if content else None
        if line.is_comment and not (corner and corner[1] in line.text):
            comments[_LINES:] = [line]
        elif line.text.strip(" \t,;|"):
            content.append(line)
            enough = len(content) >= 4 and line.stop - content[0].start > _BYTES
            if enough or len(content) == _LINES:
                break
    return content, comments


def split(text: str, separator: str) -> list[str]:
    if separator == " ":
        return re.findall(r'"[^"]*"|[^ \t]+', text) if '"' in text else text.split()
    if separator == MIXED:
        return re.split("[,\t]", text)
    if '"' not in text:
        return text.split(separator)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    plain = text.replace("\r", " ")
    return next(csv.reader([plain], delimiter=separator, skipinitialspace=True))


def cut_row(line: Line, separator: str, text: str | None = None) -> Row:
    fields = split(line.text if text is None else text, separator)
    filled = len(fields)
    while filled and not fields[filled - 1].strip():
        filled -= 1
    return Row(line, [f.strip().strip('"') for f in fields[:_FIELDS]], len(fields), filled)


def choose_separator(lines: list[Line]) -> str:
    """The one under which the most fields are numbers."""
    lines = lines[-16:]
    texts = [line.text[:400] for line in lines]

    def rows(separator: str) -> list[Row]:
        return [cut_row(line, separator, text) for line, text in zip(lines, texts, strict=True)]

    keyed = sum(
        text.count("\t") == 1 and row.width == 3 + is_word(row.fields[0]) and row.numbers >= 2
        for text, row in zip(texts, rows(MIXED), strict=True)
        if not re.search(r",\s*\t|\t\s*,|^\s*\t|;", text)
    )
    if 2 * keyed >= len(texts):
        return MIXED
    present = [mark for mark in ";\t,| " if any(mark in text for text in texts) or mark in ", "]
    scores = Counter({mark: sum(row.numbers for row in rows(mark)) for mark in present})
    return scores.most_common(1)[0][0]
