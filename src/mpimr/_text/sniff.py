"""Judges the dialect of a text file from its head, for matrices and tables alike.

What a reader knows narrows the choice. A matrix holds numbers, so every line of words above them
is a title or a header. A table may hold any text, even `#tag`, and its job may name the columns.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice

from mpimr._base.errors import Error
from mpimr._base.units import KIB
from mpimr._storage.streams import TextFile, misencoded
from mpimr._tables.declared import Wanted
from mpimr._tables.names import find_names
from mpimr._text.dialect import BLANKS, MISSING, MIXED, Dialect, is_number, is_word
from mpimr._text.head import Head, Row, read_lines
from mpimr._text.matrix_header import find_matrix
from mpimr._text.table_header import column_sorts, find_table, with_records

_TABLE_ROWS = 200  # that are judged
_PLAIN = Dialect()


def sniff(
    file: TextFile,
    *,
    matrix: bool = False,
    wanted: Wanted = {},  # noqa: B006
    hints: Sequence[str] = (),
    separator: str | None = None,
    skip_lines: int | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    stated: Dialect = _PLAIN,
) -> Head:
    """A job names the `wanted` columns, and its mapper the `hints`. The rest is not judged."""
    lines = read_lines(file, abridged=matrix)
    for row in lines:
        if row.line > (skip_lines or 0):
            lines = chain([row], lines)
            break
        file = replace(file, start=row.stop)
    if stated.comment:
        lines = (row for row in lines if not row.text.lstrip(" ").startswith(stated.comment))
    content, comments = _sample(lines, matrix)
    if content and "\0" in content[0].text[:2]:
        raise Error(f"{file.path}:{content[0].line}: {misencoded()}")
    if content and (hint := re.fullmatch("sep=([\t -~])", content[0].text)):  # Excel's
        file, separator = replace(file, start=content.pop(0).stop), separator or hint[1]

    def read(mark: str) -> Head:
        is_named = bool(wanted) and header is not False
        has_quotes = mark != "\t" or matrix or _quotes_tabs(content, is_named or bool(header))
        dialect = replace(stated, separator=mark, missing=(*MISSING, *stated.na))
        dialect = replace(dialect, quoted=has_quotes if quoted is None else quoted)
        head = _cut(Head(file, dialect, content, [], comments), matrix)
        if not head.rows or (matrix and header is False):
            return head
        if header is not None and skip_lines is not None:
            head = head.below(int(header), headed=True)
            return head if matrix else with_records(head)
        if matrix:
            return find_matrix(head, bool(header))
        head = find_table(head, wanted, hints, header, has_titles=skip_lines is None)
        texts = (row.text for row in content if head.doubt and row.text.count('"') % 2 == 0)
        if any(fields is None for _, _, fields in head.dialect.records(texts)):
            way = "Some records have stray quotes, which --quote none takes for text"
            return replace(head, doubt=f"{head.doubt}. {way}")
        return head

    if separator or matrix or not content:
        return read(separator or _most_numbers(content))
    return _best_table(read, file, content, wanted)


def _best_table(
    read: Callable[[str], Head], file: TextFile, content: list[Row], wanted: Wanted
) -> Head:
    """Reads the head with each separator that it has, and takes the most regular result."""
    marks = "\t,;|" if file.has_suffix("tsv") else ",\t;|"
    present = [mark for mark in marks if any(mark in row.text for row in content)]
    best = max(map(read, present or marks[0]), key=_regularity)
    if len(wanted) == 1 and len(best.dialect.header) < best.dialect.width:
        plain = read(marks[0])  # a column of its own, whose text has marks in it
        if plain.dialect.width == 1 and find_names(plain.dialect.header, wanted):
            best = plain
    if 2 * sum(row.width > 1 for row in best.rows) <= len(best.rows):
        return blank if _has_columns(blank := read(BLANKS), wanted) else best
    texts = any(type and type.field.is_string for type in wanted.values())
    if best.dialect.separator == "," and not texts and (mark := _most_numbers(content)) in "|; ":
        # The commas are decimal marks, as in `0 1 2,5`. In `555 0100,5` they are likelier not.
        other = read(mark)
        margin = other.dialect.width == best.dialect.width == 2
        if _all_numbers(other) and _regularity(other)[0] >= _regularity(best)[0] + margin:
            return other
    return best


def _sample(lines: Iterator[Row], matrix: bool) -> tuple[list[Row], list[Row]]:
    """The first lines with content. A matrix's comments come apart; a table's may yet be data."""
    most, size = (100, 256 * KIB) if matrix else (2 * _TABLE_ROWS, 32 * KIB)
    quoted = False  # then a table's record may have any number of lines
    top: list[Row] = []  # a table's leading comments, which do not count toward the limits
    content: list[Row] = []
    comments: list[Row] = []
    for row in lines:
        # Under a header with an empty corner, a line that starts with # or % starts with a label.
        corner = matrix and content and re.match(r'(?:"")?([,;\t])', content[0].text)
        if matrix and row.marked and not (corner and corner[1] in row.text):
            comments[most:] = [row]
        elif not content and row.marked and row.start < 8 * size:
            top.append(row)
        elif row.text.strip(" \t,;|") or not matrix:
            full = len(content) >= 3 and row.stop - content[0].start > size
            if matrix or not full or len(content) == 3:  # four lines at least
                content.append(row)
            quoted |= not matrix and '"' in row.text
            if full or (len(content) == most and not quoted):
                break
    return top + content, comments


def _cut(head: Head, matrix: bool) -> Head:
    """Cuts the lines into rows, and finds the width that suits the separator."""
    lines, dialect = head.rows, head.dialect
    if matrix:
        dialect = replace(dialect, padded=True)
        rows = [row.cut(dialect) for row in lines]
        widths = Counter(row.width for row in [*filter(_is_numeric, rows)] or rows)
        width = max(widths, key=lambda n: (widths[n], n == 3), default=0)
        return replace(head, dialect=replace(dialect, width=width), rows=rows).with_header(None)

    rows = _records(lines, dialect)
    plain = _uncommented(rows)
    widths = Counter(row.width for row in plain)
    tied = {row.filled for row in plain[-1:] if _is_numeric(row)}
    width = max(widths, key=lambda n: (widths[n] * (n > 1), n in tied), default=0)
    if dialect.short_rows:
        width = max(widths, default=0)
    later = [
        field
        for row in plain
        for field in (row.raw[1:] if row.width == width else ())
        if field and f'{dialect.separator}"{field[0]}' not in row.text  # a quote may come first
    ]
    dialect = replace(dialect, width=width, padded=bool(later) and {f[0] for f in later} == {" "})
    rows = _records(lines, dialect) if dialect.padded else rows
    if dialect.short_rows:
        rows = [
            row if row.marked else replace(row, raw=row.raw + [""] * (width - row.width))
            for row in rows
        ]
    return replace(head, dialect=dialect, rows=rows).with_header(None)


def _records(lines: list[Row], dialect: Dialect) -> list[Row]:
    texts = (row.text + "\n" for row in lines)
    found = (
        replace(lines[start], stop=lines[stop - 1].stop, raw=fields)
        for start, stop, fields in dialect.records(texts)
        if fields
    )
    marked = next((n for n, row in enumerate(lines) if row.text and not row.marked), 0)
    return [*islice(found, marked + _TABLE_ROWS)]


def _uncommented(rows: list[Row]) -> list[Row]:
    """The rows that are unlikely to be comments, or else all of them."""
    rest = dropwhile(lambda row: row.marked, rows)
    return [row for row in rest if not row.spaced] or rows


def _is_numeric(row: Row) -> bool:
    return row.numbers >= max(row.words, 1)


def _quotes_tabs(lines: list[Row], named: bool) -> bool:
    """Tabs with no header are a result or Hadoop's output, in which a quote is only text."""
    texts = [row.text for row in lines[:_TABLE_ROWS]]
    numbers = (any(map(is_number, text.split("\t"))) for text in texts)
    if texts and not next(numbers) and (named or any(numbers)):
        return True
    rows = [fields for _, _, fields in Dialect("\t").records(texts)]
    sound = all(row and len(row) > 1 for row in rows[: len(rows) - 1 or 1])
    return sound and all('"' in text for text in texts)  # as R writes them


def _most_numbers(lines: list[Row]) -> str:
    """The separator under which the most fields are numbers."""
    lines = lines[-16:]

    def rows(mark: str) -> list[Row]:
        dialect = Dialect(mark, padded=True)
        return [row.cut(dialect, row.text[:400]) for row in lines]

    keyed = sum(
        row.text.count("\t") == 1 and row.width == 3 + is_word(row.fields[0]) and row.numbers >= 2
        for row in rows(MIXED)
        if not re.search(r",\s*\t|\t\s*,|^\s*\t|;", row.text[:400])
    )
    if 2 * keyed >= len(lines) > 0:
        return MIXED
    marks = [mark for mark in ";\t,| " if mark == "," or any(mark in row.text for row in lines)]
    if lines and re.fullmatch(r"( *[-+.\deE]+, )+ *[-+.\deE]+,? *", lines[-1].text):
        return ","  # though between blanks, the `1,` of `1, 2` would be a number too
    return max(marks, key=lambda mark: sum(row.numbers for row in rows(mark)))


def _regularity(head: Head) -> tuple[int, int]:
    """The lines in rows of one width. Under a wrong separator, fields hold the right one."""
    width = head.dialect.width
    rows = [row for row in _uncommented(head.above + head.rows) if row.width == width > 1]
    strays = sum(";" in field or "\t" in field for row in rows for field in row.raw)
    return sum(1 + "".join(row.raw).count("\n") for row in rows), -strays


def _has_columns(head: Head, wanted: Wanted) -> bool:
    """Whether blanks separate columns. Any sentence has blanks, so that takes some evidence."""
    if head.dialect.width < 2 or 2 * len(head.regular) <= len(head.rows):
        return False
    if len(wanted) > 1 or any(type and type.field.is_number for type in wanted.values()):
        return True
    if wanted:  # under a shorter header, the first field must be R's number for the row
        fits = len(head.dialect.header) == head.dialect.width or head.rows[0].raw[0] == "1"
        return fits and bool(find_names(head.dialect.header, wanted))
    if head.file.has_suffix("csv"):  # a short first line names its one column
        titles = [row for row in head.above if not row.marked]
        return _all_numbers(head) and all(row.width == head.dialect.width for row in titles[:1])
    return _all_numbers(head) or (bool(head.header) and bool(column_sorts(head)))


def _all_numbers(head: Head) -> bool:
    return not any(row.words for row in head.regular)
