"""Finds where the data starts in a head: below its comments, its titles and its header."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mpimr._io.text.dialect import BLANKS, MINUS, is_grouped, is_number, is_value, is_word
from mpimr._io.text.head import Head, Row

_MOST_TITLES = 20


def find_data(head: Head, matrix: bool, columns: Mapping[str, type], headed: bool) -> Head:
    """With `headed`, the user says that there is a header."""
    if matrix:
        return _below_words(head, headed)
    found = _below_titles(head, columns, headed)
    if columns and (named := _below_names(head, [*columns], found.header)):
        found = named
    firsts = {row.raw[0] for row in found.regular if not row.marked} - {*head.dialect.missing}
    dialect = replace(found.dialect, numbered=bool(firsts) and all(map(is_number, firsts)))
    rows = [row for row in found.rows if not dialect.is_comment(row.text, row.raw)]
    return replace(found, dialect=dialect, rows=rows)


def _below_words(head: Head, headed: bool) -> Head:
    """The data starts at the first line of numbers, even if that has a fault in it."""
    rows, width = head.rows, head.dialect.width
    for n, row in enumerate(rows):
        regular, leads = row.width == width, is_value(row.fields[0])
        labelled = width == 2 and (n or (len(rows) > 1 and is_word(rows[1].fields[0])))
        if regular and row.numbers:
            is_data = leads or labelled or row.numbers > min(row.words, 1)
        else:
            is_data = row.numbers > row.words and (leads or not row.words)
        if is_data and not (head.dialect.separator == BLANKS and row.marked):
            found = head.below(n)
            return head.below(n + 1, True) if headed and not found.header else found
    return head.below(len(rows))


def _below_titles(head: Head, columns: Mapping[str, type], headed: bool) -> Head:
    """Words may be data, so a title is only a line that is unlike the table under it."""
    rows, dialect = head.rows, head.dialect
    plain = [n for n, row in enumerate(rows) if not row.marked]
    if dialect.separator == BLANKS and plain and not any(rows[n].words for n in plain[-2:]):
        return _below_words(head, headed)
    for n in reversed(plain[:_MOST_TITLES]):
        titled = n and all(_is_title(row, rows[n]) for row in rows[:n])
        if titled and rows[n].width == dialect.width and _is_header(head, n, bool(columns)):
            break
    else:
        n = _count_preamble(head, plain or [0])
    if not columns:
        return head.below(n + (headed or _is_header(head, n, False)))
    pairs = zip(rows[n].raw, columns.values(), strict=False)
    values = {field.strip().removeprefix(MINUS) for field, kind in pairs if kind in (int, float)}
    worded = bool(values - {*dialect.missing}) and not any(
        is_number(v) or is_grouped(v) for v in values
    )
    named = any(place_names(rows[n].raw, [name]) for name in columns)
    return head.below(n + (headed or worded or named))


def _is_title(row: Row, header: Row) -> bool:
    """Whether a line above the header is a comment, a sentence, or mostly empty."""
    if row.marked:
        return row.spaced or row.width != header.width or not row.numbers
    sparse = row.filled < header.filled and 2 * (row.numbers + row.words) <= header.words
    prose = ", " in row.text and ", " not in header.text
    return not is_value(row.fields[0]) and (row.width != header.width or sparse or prose)


def _count_preamble(head: Head, plain: list[int]) -> int:
    """The leading lines that are comments or titles even if no header follows them."""
    numbered, typed = is_number(head.rows[plain[-1]].raw[0]), has_numbers(head.below(plain[0]))
    for n, row in enumerate(head.rows):
        if row.width != head.dialect.width:
            skip = row.marked or (is_word(row.fields[0]) and (numbered or not row.numbers))
        else:
            skip = row.spaced and (head.dialect.separator == BLANKS or (typed and not row.numbers))
        if not skip:
            return n
    return 0


def _is_header(head: Head, n: int, strict: bool) -> bool:
    """Words above a column of numbers; or, unless `strict`, the first full line of a .csv."""
    row = head.rows[n]
    if any(map(is_number, row.raw)):
        return False
    if has_numbers(head.below(n + 1)):
        return True
    if strict or head.dialect.separator == "\t" or not head.file.has_suffix("csv"):
        return False
    above = head.below(n).header  # a rival, unless it is a sentence or a single word
    if not above or (above.spaced and ", " in above.text):
        return True
    return above.words < min(row.words, 2)


def _below_names(head: Head, names: list[str], likely: Row | None) -> Head | None:
    """The header is the line that has all of the names. numpy.savetxt puts it in a comment."""
    rows, dialect = head.rows, head.dialect
    count = next((n for n, row in enumerate(rows) if not row.marked), 0) + _MOST_TITLES
    for n, row in sorted(enumerate(rows[:count]), key=lambda pair: pair[1] is not likely):
        alone = n and rows[n - 1].width == row.width == 1
        if alone and not rows[n - 1].spaced:
            break  # a table of one column, in which a record may spell the name
        if dialect.separator == BLANKS:
            row = row.cut(dialect, row.text.lstrip(" #%"))
            if dialect.width - row.width not in (0, 1):
                continue  # a sentence that has the names in it
        if place_names(row.raw, names):
            return head.below(n + 1).with_header(row)
    return None


def has_numbers(head: Head) -> bool:
    """Whether some column has numbers, and nothing else but missing values."""
    rows = [row.raw for row in head.regular if not row.spaced]
    columns = ({*column} - {*head.dialect.missing} for column in zip(*rows, strict=True))
    return any(column and all(map(is_number, column)) for column in columns)


def place_names(header: Sequence[str], names: Sequence[str]) -> list[list[int]] | None:
    """The places of each name, as it is spelled or else without regard to case and punctuation."""
    for fields, wanted in ((header, names), ([*map(_fold, header)], [*map(_fold, names)])):
        places = [[n for n, field in enumerate(fields) if field == name] for name in wanted]
        if all(places):
            return places
    return None


def _fold(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")
