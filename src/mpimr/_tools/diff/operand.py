"""One of the two results, and what kind of thing it is."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.splits import Split, numbered, traced
from mpimr._ext.text import Text
from mpimr._io import inputs
from mpimr._io.arrays import ArrayRecords
from mpimr._io.paths import binary_format
from mpimr._io.source import Batch, Source

_CELL = re.compile(rb"\s*(?:\d+(?:\.0*(?:e\+\d+)?)?\s*[,;\s]\s*){2}[^,;\s]+\s*")
_NUMBERS = re.compile(rb"(?:(?:[-+.\de]+|nan|-?inf) )+(?:[-+.\de]+|nan|-?inf)\s*")


@dataclass(frozen=True)
class Operand:
    """Stored columns, or else lines of text. `head` holds the first few records."""

    paths: Sequence[str]
    sources: list[Source]
    is_text: bool
    head: list[Column]

    @classmethod
    def open(cls, paths: Sequence[str], context: Context) -> "Operand":
        is_text = not any(map(binary_format, paths))
        sources = (inputs.lines(bytes) if is_text else inputs.table()).open(paths, context)
        batches = (
            batch
            for source in sources
            for split in source.splits(context)
            for batch in source.batches(split, context)
        )
        head = [c[:32].copy() for batch in itertools.islice(batches, 1) for c in batch.columns]
        return cls(paths, sources, is_text, head)

    @property
    def is_matrix(self) -> bool:
        if self.is_text:
            return bool(self.head) and bool(inputs.MATRIX_COMMENT.match(bytes(self.head[0][0])))
        return any(isinstance(source, ArrayRecords) for source in self.sources)

    @property
    def may_be_matrix(self) -> bool:
        if self.is_text:
            lines = [line for column in self.head for line in column if line.strip()]
            cells = all(map(_CELL.fullmatch, lines[len(lines) > 1 :]))  # under any header
            rows = len(self.paths) == 1 and all(map(_NUMBERS.fullmatch, lines))
            return bool(lines) and (cells or rows)
        kinds = ["" if isinstance(c, Text) or c.ndim > 1 else c.dtype.kind for c in self.head]
        return len(kinds) == 3 and all(kinds) and "f" not in kinds[:2]


class Sources:
    """The sources of both sides, as the input of one stage."""

    def __init__(self, sides: Sequence[Sequence[Source]], context: Context) -> None:
        self._sources = [(side, s) for side, sources in enumerate(sides) for s in sources]
        self._context = context
        self.size = sum(source.size for _, source in self._sources)

    def splits(self) -> Iterator[Split]:
        return numbered(source.splits(self._context) for _, source in self._sources)

    def batches(self, splits: Iterator[Split]) -> Iterator[tuple[int, Batch]]:
        """Each with the number of its side."""
        for number, split in map(traced, splits):
            side, source = self._sources[number]
            for batch in source.batches(split, self._context):
                yield side, batch

    def verify(self) -> None:
        for _, source in self._sources:
            source.verify(self._context)
