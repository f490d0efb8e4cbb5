"""Text whose records end at a delimiter, and so may span lines."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._storage.streams import TextFile, misencoded
from mpimr._text.chunks import Chunk, TextSource


class DelimitedText(TextSource):
    """With `utf8`, a newline in the delimiter matches CRLF too."""

    names = ("line",)
    format = "records of text"

    def __init__(self, files: Sequence[TextFile], delimiter: bytes, utf8: bool) -> None:
        super().__init__([replace(file, lined=False) for file in files])
        pieces = map(re.escape, re.split(rb"\r?\n", delimiter) if utf8 else [delimiter])
        self._delimiter, self._utf8 = re.compile(rb"\r?\n".join(pieces)), utf8

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context, [self._find_end] * self.files, ranges=False)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for chunk in self._text.chunks(split, context, self._find_end):
            marks = self._delimiter.finditer(chunk.buffer, 0, chunk.stop)
            edges = [0, *(edge for mark in marks for edge in mark.span()), chunk.stop]
            spans = np.reshape(edges[:-2] if edges[-2] == chunk.stop else edges, (-1, 2))
            if self._utf8 and not is_utf8(chunk, 0, chunk.stop):
                sound = np.array([is_utf8(chunk, *span) for span in spans])
                for start, _ in spans[~sound]:
                    context.reject(partial(_describe, chunk, [start], 0, f": {misencoded()}"))
                spans = spans[sound]
            if len(spans):
                text = Text(chunk.data, spans, self._utf8)
                batch = chunk.batch([text], spans[:, 0])
                yield replace(batch, describe=partial(_describe, chunk, spans[:, 0]))

    def _find_end(self, buffer: bytearray, size: int) -> int:
        """From the left, since a delimiter may overlap itself."""
        last = deque(self._delimiter.finditer(buffer, 0, size), maxlen=1)
        return last[0].end() if last else 0


def is_utf8(chunk: Chunk, start: int, stop: int) -> bool:
    try:
        chunk.buffer[start:stop].decode()
    except UnicodeError:
        return False
    return True


def _describe(chunk: Chunk, starts: Any, record: int, fault: str = "") -> str:
    return chunk.where(int(starts[record])) + fault
