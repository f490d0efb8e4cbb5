"""Splits CSV files by bytes, although a newline in a quoted field ends no record.

Each edge of a split moves to where a record seems to start, judged by the text there. A split
must then end with a whole record. The first split starts rightly, so if all of them pass that
check, every guess was right. If one fails, the job restarts, and one rank scans for the splits.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mpimr._base.errors import Replan
from mpimr._base.units import KIB, MIB
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._storage.access import open_input
from mpimr._storage.streams import TextFile
from mpimr._text.chunks import PIECE, Chunk, TextFiles, next_line, read_chunks
from mpimr._text.dialect import Dialect

_WINDOWS = (4 * KIB, 64 * KIB, MIB)  # of text to judge by; the next is tried while in doubt


class QuotedFiles:
    """A tally counts the splits that started at an edge, less those that stopped there."""

    def __init__(self, files: Sequence[TextFile], dialects: Sequence[Dialect]) -> None:
        self._text, self._dialects = TextFiles(files), dialects
        paths = json.dumps([file.path for file in files]).encode()
        self._name = f"record starts in files {zlib.crc32(paths):08x}"

    def splits(self, context: Context) -> Iterator[Split]:
        ends = [dialect.find_end for dialect in self._dialects]
        guess = context.may_restart and self._name not in context.corrections
        for split in self._text.splits(context, ends, ranges=guess):
            first = self._text.files[split.input].start
            if split.whole or split.start > first:
                yield split
            elif split.stop > first:  # a header is no task, but its bytes count
                yield replace(split, start=first, size=split.stop)

    def chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        number, dialect = split.input, self._dialects[split.input]
        if split.whole or not dialect.spans_lines:
            yield from self._text.chunks(split, context, dialect.find_end)
            return
        start = self._move(number, split.start, 1, context)
        stop = self._move(number, split.stop, -1, context)
        if start > stop:
            raise self._disproved(context)
        records = replace(split, start=start, stop=stop)
        for chunk in self._text.chunks(records, context, dialect.find_end):
            self._check(chunk, number, stop, context)
            yield chunk

    def verify(self, context: Context) -> None:
        """The splits must meet. Those that an earlier run saved may have been cut in another way.

        A scanned split leaves no tally, so it meets any other whose edge was not moved.
        """

        def check(shares: list[dict[tuple[int, ...], int]]) -> None:
            total: Counter[tuple[int, ...]] = Counter()
            for share in shares:
                total.update(share)
            if any(count and moved != edge for (_, moved, edge), count in total.items()):
                raise self._disproved(context)

        context.world.merge(self._edges(context), check)

    def confirm(self, context: Context) -> None:
        """Scans up to each start that this rank has relied on."""
        reached: dict[int, int] = {}
        for number, stop, _ in sorted(edge for edge, n in self._edges(context).items() if n > 0):
            file, find_end = self._text.files[number], self._dialects[number].find_end
            for chunk in read_chunks(file, reached.get(number, 0), stop, PIECE, find_end):
                self._check(chunk, number, stop, context)
                context.poll()
            reached[number] = stop

    def _move(self, number: int, edge: int, count: int, context: Context) -> int:
        file = self._text.files[number]
        if not file.start < edge < file.size:
            return edge
        moved = _guess_start(file, self._dialects[number], edge)
        context.tallies[tally := self._name + json.dumps([number, moved, edge])] += count
        if not context.tallies[tally]:
            del context.tallies[tally]
        return moved

    def _edges(self, context: Context) -> dict[tuple[int, ...], int]:
        return {
            tuple(json.loads(tally.removeprefix(self._name))): count
            for tally, count in context.tallies.items()
            if tally.startswith(self._name)
        }

    def _check(self, chunk: Chunk, number: int, stop: int, context: Context) -> None:
        is_last = chunk.offset + chunk.stop == stop < chunk.file.size
        if is_last and self._dialects[number].find_end(chunk.buffer, chunk.stop) != chunk.stop:
            raise self._disproved(context)

    def _disproved(self, context: Context) -> Replan:
        context.tallies.clear()  # the attempt is over, so there is nothing left to confirm
        return Replan({self._name: "scanned"})


def _guess_start(file: TextFile, dialect: Dialect, offset: int) -> int:
    """Where a record probably starts, at `offset` or soon after it."""
    with open_input(file.path) as stream:
        line = next_line(stream, offset - 1, file.size)
        for size in _WINDOWS:
            stream.seek(line)
            text = stream.read(size) or b""
            start, reach = dialect.guess_start(text)
            if len(text) < size or reach > size // 2:
                break
    return line + start
