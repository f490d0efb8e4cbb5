"""The base of cells and dense text: guesses the values' type, and handles bad lines."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from mpimr._arrays.source import CellSource
from mpimr._base.errors import Error, Replan
from mpimr._base.units import KIB
from mpimr._engine.context import Context
from mpimr._ext.parse import CellParser, RowParser
from mpimr._formats.matrix_text.layout import Layout
from mpimr._text.chunks import Chunk, TextSource, read_chunks, stream_chunks
from mpimr._text.head import THOUSANDS

SAMPLES, SAMPLE_SIZE = 8, 4 * KIB


class TextMatrix(TextSource, CellSource):
    """Samples suggest whether the values are integers; a later float restarts the job.

    `name` tells this source's corrections and counters from those of a job's others.
    """

    def __init__(self, layouts: Sequence[Layout], name: str, context: Context) -> None:
        super().__init__([layout.file for layout in layouts])
        self.layouts, self._market, self._correction = layouts, layouts[0].market, name
        self._entries = f"entries {name}"  # the name of a tally
        self._late_decimal: str = context.corrections.get(f"decimal mark of {name}", "")
        self.format = "mtx" if self._market else layouts[0].format
        # Set if the job restarted to read floats. If that was for an integer over 64 bits, this is
        # the error to raise unless the file also has a real float.
        self._overflow: str | None = context.corrections.get(name)
        self._declared: tuple[int, str] | None = None  # the number of entries, and its origin
        if market := self._market:
            self._declared = market.entries, "its header"
            if layouts[0].file.seekable and 2 * market.entries > self.size:
                raise Error(
                    f"{self.path} is too short for the {market.entries:,} entries in its header"
                )

    @abstractmethod
    def _explain(self, fault: str, layout: Layout) -> str: ...

    def verify(self, context: Context) -> None:
        if self._overflow and not context.total(context.tallies[f"floats {self._correction}"]):
            raise Error(self._overflow)
        if (
            self._declared
            and (found := context.total(context.tallies[self._entries])) != self._declared[0]
        ):
            count, origin = self._declared
            noun = "entries" if self._market else "rows"
            raise Error(f"{self.path} has {found:,} {noun}, but {origin} says {count:,}")

    def _decimal(self, layout: Layout) -> str:
        return layout.dialect.decimal or self._late_decimal

    def _choose_type(self, saw_float: bool) -> None:
        real = saw_float or self._overflow is not None
        if self._market:
            real = "integer" not in self._market.field
        self.dtype = np.dtype(np.float64 if real else np.int64)

    def _samples(self) -> Iterator[tuple[Layout, Chunk]]:
        last = len(self.layouts) - 1
        for number in sorted({last * i // SAMPLES for i in range(SAMPLES + 1)}):
            layout, file = self.layouts[number], self.layouts[number].file
            if not file.size:
                continue
            if not file.seekable or layout.width > SAMPLE_SIZE // 8:
                yield from (
                    (layout, chunk) for chunk, _ in islice(stream_chunks(file, 64 * KIB), 1)
                )
                continue
            span = max(file.size - file.start - SAMPLE_SIZE, 0)
            for start in sorted({file.start + span * i // SAMPLES for i in range(SAMPLES + 1)}):
                stop = min(start + SAMPLE_SIZE, file.size)
                yield from ((layout, chunk) for chunk in read_chunks(file, start, stop, 8 * KIB))

    def _reject(self, fault: str, layout: Layout, chunk: Chunk, at: int, context: Context) -> int:
        """Restarts the job, stops it, or skips the line at `at`. Returns the end of the line."""
        if fault == "not integer" and not self._market:
            raise Replan({self._correction: ""})
        if fault == "huge integer" and not self._market:
            raise Replan({self._correction: chunk.describe(at, self._reason(fault, layout))})
        if (
            fault == "bad value"
            and not self._decimal(layout)
            and "," not in layout.dialect.separator
        ):
            line = chunk.buffer[at : chunk.line_end(at)].decode(errors="replace")
            found = re.search(r"[-+]?\d{0,30},\d+", line)
            if found and (layout.dialect.separator == ";" or not THOUSANDS.fullmatch(found[0])):
                raise Replan({f"decimal mark of {self._correction}": ","})
        context.reject(partial(chunk.describe, at, self._reason(fault, layout)))
        context.tallies[self._entries] += 1
        return chunk.line_end(at)

    def _reason(self, fault: str, layout: Layout) -> str:
        mark = " with a decimal comma (see --decimal)" if self._decimal(layout) == "," else ""
        return {
            "not integer": "the value is not an integer, as the header says it is",
            "huge integer": "the value does not fit a 64-bit integer; write it as a float",
            "bad value": f"a value is not a number{mark}",
        }.get(fault) or self._explain(fault, layout)

    def _count(self, parser: CellParser | RowParser, entries: int, context: Context) -> None:
        if self._overflow:
            context.tallies[f"floats {self._correction}"] += parser.saw_float
        if self._declared:
            context.tallies[self._entries] += entries
