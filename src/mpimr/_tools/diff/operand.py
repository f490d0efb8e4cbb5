"""One of the two results, and what kind of thing it is."""

import itertools
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpimr._arrays.source import ArraySource
from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._engine.stage import Stage
from mpimr._formats.registry import binary_format, read_back
from mpimr._inputs import readers as inputs
from mpimr._inputs.files import File
from mpimr._tables.table import Table
from mpimr._text.dialect import declares_matrix

_CELL = re.compile(rb"\s*(?:\d+(?:\.0*(?:e\+\d+)?)?\s*[,;\s]\s*){2}[^,;\s]+\s*")
_NUMBERS = re.compile(rb"(?:(?:[-+.\de]+|nan|-?inf) )+(?:[-+.\de]+|nan|-?inf)\s*")
# A line that has one is data. pandas may name a column 0, so that does not count.
_NUMBER_FIELD = re.compile(rb"(?<![^,;\s])(?!0\s*$)[-+]?\.?\d[-+.\deE]*(?![^,;\s])")


@dataclass(frozen=True)
class Operand:
    """Stored columns, or else lines of text. `head` holds the first few records."""

    paths: Sequence[str]
    sources: list[Source]
    is_text: bool
    head: list[Column]

    @classmethod
    def open(cls, paths: Sequence[str], context: Context) -> "Operand":
        stored = [*map(binary_format, paths)]
        is_text = not any(stored)
        if paths and all(stored):
            sources = [read_back(path, context) for path in paths]
        else:
            reader = inputs.lines(bytes) if is_text else inputs.table()
            sources = reader.open([*map(File, paths)], context)
        batches = (batch for source in sources for batch in source.read_all(context))
        head = [c[:32].copy() for batch in itertools.islice(batches, 1) for c in batch.columns]
        return cls(paths, sources, is_text, head)

    @property
    def first_line(self) -> bytes:
        return bytes(self.head[0][0]).removeprefix(BOM_UTF8) if self.is_text and self.head else b""

    @property
    def is_matrix(self) -> bool:
        if self.is_text:
            return declares_matrix(self.first_line.decode("latin-1"))
        return any(isinstance(source, ArraySource) for source in self.sources)

    @property
    def may_be_matrix(self) -> bool:
        if self.is_text:
            lines = [it.removeprefix(BOM_UTF8) for each in self.head for it in each if it.strip()]
            has_header = len(lines) > 1 and not _NUMBER_FIELD.search(lines[0])
            cells = all(map(_CELL.fullmatch, lines[has_header:]))
            rows = len(self.paths) == 1 and all(map(_NUMBERS.fullmatch, lines))
            return bool(lines) and (cells or rows)
        kinds = [
            c.dtype.kind if isinstance(c, np.ndarray) and c.ndim == 1 else "" for c in self.head
        ]
        return bool(re.fullmatch("[biu],[biu],[biuf]", ",".join(kinds)))

    def has_missing(self) -> bool:
        return any(isinstance(source, Table) and source.has_missing() for source in self.sources)


class BothSides(Stage):
    """A stage that reads the sources of both operands."""

    def __init__(self, sides: Sequence[Sequence[Source]], output: object, context: Context) -> None:
        super().__init__("compare", [*sides[0], *sides[1]], output, context)
        self._sides = [side for side, sources in enumerate(sides) for _ in sources]  # of each input
