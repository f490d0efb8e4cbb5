"""The lines below a table's data. They are cut off if the user says so, and never guessed."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mpimr._base.errors import Error
from mpimr._base.units import KIB, MIB, show_size
from mpimr._storage.streams import TextFile

LONGEST = MIB  # of a footer
_LOOKED_AT = 4 * KIB  # of a file's end, for a line of totals
_MOST_NOTES = 3  # lines below a line of totals
_FILLER = b' \t\r\n,;|"'
_LABEL = (
    rb'(?i)[\s,;|"]*((grand |sub-?)?totals?\b[^,;|\t"\d]*|(source|note)s?:'
    rb'|((?-i:All)|sum|summe|gesamt):?(?=["\t,;|]))'
)


def without_footer(file: TextFile, lines: int | None) -> TextFile:
    """The file less its last lines that are not blank."""
    if not lines:
        return file
    if not file.seekable:
        return replace(file, ending=partial(_hold_back, file.path, lines))
    tail = file.tail(LONGEST)
    cut_off = len(tail) - _data_end(file.path, tail, lines)
    return replace(file, size=file.size - cut_off, cut_off=cut_off)


def with_no_totals(file: TextFile) -> TextFile:
    """The file, of which reading fails if its last line looks like a spreadsheet's totals."""
    if not file.seekable:
        return replace(file, ending=partial(_watch, file.path))
    _check(file.path, file.tail(_LOOKED_AT))
    return file


def _data_end(path: str, tail: bytes, count: int) -> int:
    lines = tail.splitlines(keepends=True)
    while lines and count:
        count -= bool(lines.pop().strip(_FILLER))
    if not lines and len(tail) >= LONGEST:
        raise Error(f"{path}: a footer is at most {show_size(LONGEST)}; see --skip-footer")
    return sum(map(len, lines))


def _hold_back(path: str, lines: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    held, size = deque[bytes](), 0
    for block in blocks:
        held.append(block)
        size += len(block)
        while size - len(held[0]) >= LONGEST:
            size -= len(held[0])
            yield held.popleft()
    tail = b"".join(held)
    yield tail[: _data_end(path, tail, lines)]


def _watch(path: str, blocks: Iterator[bytes]) -> Iterator[bytes]:
    tail = b""
    for block in blocks:
        tail = (tail + block[-_LOOKED_AT:])[-_LOOKED_AT:]
        yield block
    _check(path, tail)


def _check(path: str, tail: bytes) -> None:
    lines = [line for line in tail.splitlines() if line.strip(_FILLER)]
    footer = 0
    for count, line in enumerate(lines[:0:-1][: 1 + _MOST_NOTES], 1):
        label = re.match(_LABEL, line)
        # A label that recurs is a category like any other.
        if label and not any(above.startswith(label[0]) for above in lines[1:-count]):
            footer = count
        elif not re.match(rb"\s*[#%] ", line) and re.search(rb"\d", line):
            break  # a record
    if footer:
        which = "the last line" if footer == 1 else f"each of the last {footer} lines"
        raise Error(
            f"{path}: {which} may be a total or a note, and not a record; pass --skip-footer "
            f"{footer} if so, or --skip-footer 0 to read every line: "
            f"{lines[-footer].decode(errors='replace')[:100]!r}"
        )
