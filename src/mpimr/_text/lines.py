"""Plain text as lines or words."""

import codecs
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.tables import split_words
from mpimr._ext.text import Text, split_lines
from mpimr._storage.streams import TextFile, misencoded
from mpimr._text.chunks import Chunk, TextSource, last_line_end


class PlainText(TextSource):
    """Without `utf8`, lines are bytes, and nothing but the newline is taken from them."""

    def __init__(self, files: Sequence[TextFile], *, words: bool, utf8: bool) -> None:
        super().__init__(files)
        self._words, self._utf8 = words, utf8
        self.names = ["word" if words else "line"]
        self.format = f"{self.names[0]}s of text"

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        spans = np.empty((context.budget.chunk // 4, 2), np.int64)
        # A chunk of records, as for a table, is large: each batch has a fixed cost in Python.
        for chunk in self._text.chunks(split, context, last_line_end):
            for start, stop in (
                _valid(chunk, context) if self._utf8 else [(chunk.start, chunk.stop)]
            ):
                while start < stop:
                    data = chunk.data[start:stop]
                    if self._words:
                        count, used = split_words(data, spans)
                    else:
                        count, used = split_lines(data, spans, self._utf8)
                    if count:
                        text = Text(data, spans[:count], self._utf8)
                        yield chunk.batch([text], text.spans[:, 0], start)
                    start += used


def _valid(chunk: Chunk, context: Context) -> Iterator[tuple[int, int]]:
    """The ranges of a chunk that are valid UTF-8. Each line between them is rejected."""
    start = chunk.start
    while chunk.data[start : chunk.stop].max(initial=0) > 127:
        try:
            codecs.utf_8_decode(memoryview(chunk.buffer)[start : chunk.stop], "strict", True)
            break
        except UnicodeDecodeError as error:
            at = start + error.start
        yield start, max(chunk.buffer.rfind(b"\n", start, at) + 1, start)
        context.reject(partial(chunk.describe, at, misencoded()))
        start = chunk.line_end(at)
    yield start, chunk.stop
