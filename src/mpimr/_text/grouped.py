"""Text whose records are each so many lines, as in FASTQ."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mpimr._base.types import Array, Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.text import Text, split_lines
from mpimr._storage.streams import TextFile, count_lines, misencoded
from mpimr._text.chunks import Chunk, TextSource
from mpimr._text.delimited import is_utf8


class GroupedLines(TextSource):
    """Only a count from the top tells where a record starts, so one rank scans for the splits."""

    def __init__(self, files: Sequence[TextFile], count: int, utf8: bool, is_apart: bool) -> None:
        """With `is_apart`, each line of a record is a column."""
        super().__init__(files)
        self._count, self._utf8, self._is_apart = count, utf8, is_apart
        self.format = f"records of {count} lines"

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context, [self._find_end] * self.files, ranges=False)

    def _find_end(self, buffer: bytearray, size: int) -> int:
        end = size
        for _ in range(count_lines(memoryview(buffer)[:size]) % self._count + 1):
            end = buffer.rfind(b"\n", 0, max(end, 0))
        return end + 1

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for chunk in self._text.chunks(split, context, self._find_end):
            lines = np.empty((count_lines(memoryview(chunk.buffer)[: chunk.stop]), 2), np.int64)
            split_lines(chunk.data[: chunk.stop], lines, self._utf8)
            whole, rest = np.split(lines, [len(lines) - len(lines) % self._count])
            if len(rest) and chunk.buffer[rest[0, 0] : chunk.stop].strip():
                fault = f"the file ends inside a record, after {len(rest)} of {self._count} lines"
                context.reject(partial(chunk.describe, int(rest[0, 0]), fault))
            records = self._sound(chunk, whole.reshape(-1, self._count, 2), context)
            if len(records):
                yield chunk.batch(self._columns(chunk, records), records[:, 0, 0])

    def _sound(self, chunk: Chunk, records: Array, context: Context) -> Array:
        if not self._utf8 or not len(records) or is_utf8(chunk, 0, chunk.stop):
            return records
        are_sound = np.array([is_utf8(chunk, spans[0, 0], spans[-1, 1]) for spans in records])
        for start in records[~are_sound, 0, 0].tolist():
            context.reject(partial(chunk.describe, start, misencoded()))
        return records[are_sound]

    def _columns(self, chunk: Chunk, records: Array) -> list[Column]:
        if self._is_apart:
            return [Text(chunk.data, spans.copy(), self._utf8) for spans in records.swapaxes(0, 1)]
        text = Text(chunk.data, np.stack([records[:, 0, 0], records[:, -1, 1]], 1), self._utf8)
        if self._utf8 and chunk.buffer.find(b"\r", 0, chunk.stop) >= 0:
            text = Text.of([record.replace("\r\n", "\n") for record in text], True)
        return [text]
