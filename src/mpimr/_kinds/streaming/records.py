"""Reads the records of a split as Hadoop's TextInputFormat does, and makes a line of each."""

import codecs
import io
import re
from collections.abc import Iterator

from mpimr._base.errors import Error
from mpimr._base.units import KIB
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._storage.streams import TextFile, count_lines

_WINDOW = 16 * KIB  # searched at a time for the end of a record


class LineEnds:
    """Turns each CR and CRLF into LF, in text that comes in pieces."""

    _after_return = False

    def __call__(self, piece: bytes) -> bytes:
        text = piece.removeprefix(b"\n") if self._after_return else piece
        self._after_return = piece.endswith(b"\r")
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def read_records(
    file: TextFile, split: Split, delimiter: bytes | None, context: Context
) -> Iterator[bytes]:
    """The records that begin in the split, each with a newline, in pieces of any size."""
    blocks = _blocks(file, split, delimiter, context)
    for text, count in _delimited(blocks, delimiter) if delimiter else _lines(blocks):
        context.counters["records"] += count
        if text:
            yield text


def _lines(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, int]]:
    last = b"\n"
    for text in filter(None, map(LineEnds(), blocks)):
        yield (last := text), count_lines(text)
    if not last.endswith(b"\n"):
        yield b"\n", 1


def _delimited(blocks: Iterator[bytes], delimiter: bytes) -> Iterator[tuple[bytes, int]]:
    held, rest = b"", b""
    for block in blocks:
        *whole, rest = (held + block).split(delimiter)
        cut = max(len(rest) - len(delimiter) + 1, 0)  # what follows may begin a delimiter
        held = rest[cut:]
        yield b"\n".join([*whole, rest[:cut]]), len(whole)
    if rest:
        yield held + b"\n", 1


def _blocks(
    file: TextFile, split: Split, delimiter: bytes | None, context: Context
) -> Iterator[bytes]:
    """The bytes of the split's records, without the file's byte-order mark."""
    size, done = context.budget.chunk, 0
    with file.open() as (text, stored):
        at, stop = 0, 1 << 63
        if file.seekable:
            if (at := _record_start(text, split.start, split.stop, delimiter)) >= split.stop:
                return
            stop = _record_start(text, split.stop, file.size, delimiter)
            text.seek(at)
        while at < stop:
            with context.trace.phase("read"):
                block = text.read(min(size, stop - at))
            if not block:
                if file.seekable:
                    raise Error(f"{file.path} shrank while it was being read")
                return
            if kept := block if at else block.removeprefix(codecs.BOM_UTF8):
                yield kept
            at += len(block)
            read = min(stored.tell() - split.start, split.size)
            context.trace.advance(read - done)
            done = read


def _record_start(text: io.BufferedReader, offset: int, limit: int, delimiter: bytes | None) -> int:
    """The first offset from `offset` on where a record surely starts, or else `limit`."""
    if not offset:
        return 0
    end, width = _record_end(delimiter), len(delimiter or b"\n")
    for at in range(offset, limit, _WINDOW):
        base = text.seek(max(at - 2 * width, 0))
        size = at + _WINDOW - base
        match = end.search(text.read(size), max(at - width - base, 0))
        if match and match.end() < size:  # an LF might follow a CR at the end
            return base + match.end()
    return limit


def _record_end(delimiter: bytes | None) -> re.Pattern[bytes]:
    """A delimiter that overlaps an earlier one may not end a record, so it does not match."""
    if delimiter is None:
        return re.compile(rb"\n|\r(?!\n)")
    leads = (delimiter[:n] for n in range(1, len(delimiter)) if delimiter.startswith(delimiter[n:]))
    guards = b"".join(b"(?<!%s)" % re.escape(lead) for lead in leads)
    return re.compile(guards + re.escape(delimiter))
