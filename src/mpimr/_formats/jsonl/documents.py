"""JSON lines as documents: each line is checked, and left as it is."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpimr._base.types import DOCUMENT, Array
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.documents import Documents
from mpimr._ext.tables import JsonParser
from mpimr._ext.text import Text, split_lines
from mpimr._formats.jsonl.table import parse
from mpimr._tables.spelling import Misfit
from mpimr._text.chunks import Chunk, TextSource, last_line_end


class JsonDocuments(TextSource):
    names, format = (DOCUMENT,), "JSON lines"

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        # It has a column that no key fills, by whose length it counts the objects.
        parser = JsonParser("b", {}, guessed=False, closed=False)
        for chunk in self._text.chunks(split, context, last_line_end):
            found = parser.parse(chunk.buffer, chunk.stop)
            spans = np.empty((len(found[0][0]) if found else 0, 2), np.int64)
            if split_lines(chunk.data[: chunk.stop], spans, True)[1] < chunk.stop:
                spans = _sound_lines(chunk, bool(found), context)
            if len(spans):
                yield chunk.batch([Documents(Text(chunk.data, spans), "dict")], spans[:, 0])


def _sound_lines(chunk: Chunk, is_checked: bool, context: Context) -> Array:
    """For a chunk that has blank lines, or that the parser gave up on."""
    spans, start = [], 0
    for line in bytes(chunk.buffer[: chunk.stop]).split(b"\n"):
        try:
            if line.strip() and (is_checked or parse(line) is not None):
                spans.append((start, start + len(line.removesuffix(b"\r"))))
        except Misfit as fault:
            context.reject(partial(chunk.describe, start, str(fault)))
        start += len(line) + 1
    return np.array(spans, np.int64).reshape(-1, 2)
