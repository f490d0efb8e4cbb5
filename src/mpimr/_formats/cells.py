"""Text with a `row,col,value` line for each cell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._errors import Error, Replan
from mpimr._ext.parse import CELL, MAX_SIDE, CellParser
from mpimr._formats.chunks import Chunk, TextFiles, read_chunks
from mpimr._formats.source import Batch, CellSource
from mpimr._formats.streams import TextFile
from mpimr._settings import Engine
from mpimr._types import Array, Pair
from mpimr._units import KIB, show_shape

SAMPLES, SAMPLE_SIZE = 8, 4 * KIB


@dataclass(frozen=True)
class Dialect:
    roles: bytes = b"rcv"
    separators: bytes = b",,,"


class CellText(CellSource):
    """Whether the values are integers is guessed from samples; a later float restarts the job."""

    def __init__(
        self, paths: Sequence[str], shape: Pair | None, index_base: int, context: Context
    ) -> None:
        layouts = [_read_head(path) for path in paths]
        self._text = TextFiles([file for file, _ in layouts])
        self._dialects = [dialect for _, dialect in layouts]
        self.shape, self.index_base = shape, index_base
        self._lesson = f"floats in {paths[0]}"
        # Why the values were taken for floats, as the error to raise if none turns out to be one.
        self._excuse: str | None = context.lessons.get(self._lesson)
        self.estimate, real = self._sample()
        self.dtype = np.dtype(np.float64 if real or self._excuse is not None else np.int64)
        self._parsers: dict[Dialect, CellParser] = {}
        self._cells = np.empty(0, CELL)

    @property
    def size(self) -> int:
        return self._text.size

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context)

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        return (cells for cells, _, _ in self._parse(split, context))

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for cells, chunk, start in self._parse(split, context):
            indices = [cells[name].astype(np.int64) for name in ("row", "col")]
            describe = partial(self._describe, self._dialects[split.input], chunk, start)
            yield Batch([*indices, cells["value"].view(self.dtype)], chunk.file.path, describe)

    def verify(self, context: Context) -> None:
        saw_float = any(parser.saw_float for parser in self._parsers.values())
        if self._excuse and not context.world.merge(saw_float, any):
            raise Error(self._excuse)

    def _parser(self, dialect: Dialect, real: bool) -> CellParser:
        return CellParser(**vars(dialect), base=self.index_base, shape=self.shape, real=real)

    def _parse(self, split: Split, context: Context) -> Iterator[tuple[Array, Chunk, int]]:
        dialect = self._dialects[split.input]
        if dialect not in self._parsers:
            self._parsers[dialect] = self._parser(dialect, self.dtype.kind == "f")
            self._cells = np.empty(context.budget.chunk // 6, CELL)
        for chunk in self._text.chunks(split, context):
            at = chunk.start
            while (start := at) < chunk.stop:
                count, at, fault = self._parsers[dialect].parse(
                    chunk.data, start, chunk.stop, self._cells
                )
                if count:
                    yield self._cells[:count], chunk, start
                if fault == "not integer":
                    raise Replan({self._lesson: ""})
                if fault == "huge integer":
                    raise Replan({self._lesson: chunk.describe(at, self._explain(fault))})
                if fault:
                    context.reject(partial(chunk.describe, at, self._explain(fault)))
                    at = chunk.line_end(at)

    def _describe(self, dialect: Dialect, chunk: Chunk, start: int, record: int) -> str:
        cells = np.empty(record + 1, CELL)
        _, end, _ = self._parser(dialect, True).parse(chunk.data, start, chunk.stop, cells)
        return chunk.describe(end - 1)

    def _explain(self, fault: str) -> str:
        beyond = f"over the limit of {MAX_SIDE - 1 + self.index_base}"
        if self.shape:
            beyond = f"outside the shape {show_shape(self.shape)}"
        return {
            "huge integer": "the value does not fit a 64-bit integer; write it as a float",
            "short line": "too few fields for row,col,value",
            "long line": "too many fields for row,col,value",
            "bad index": "an index is not a whole number from 0 up",
            "low index": "an index is 0, but --index-base is 1",
            "huge index": f"an index is {beyond}",
            "bad value": "the value is not a number",
        }[fault]

    def _sample(self) -> tuple[Pair, bool]:
        """The shape that a few lines suggest, and whether any of them holds a float."""
        rows, cols, real = 1, 1, False
        cells = np.empty(SAMPLE_SIZE, CELL)
        last = len(self._dialects) - 1
        for number in {last * i // SAMPLES for i in range(SAMPLES + 1)}:
            file, parser = self._text.files[number], self._parser(self._dialects[number], True)
            for start in {
                max(file.size - SAMPLE_SIZE, 0) * i // SAMPLES for i in range(SAMPLES + 1)
            }:
                stop = min(start + SAMPLE_SIZE, file.size)
                for chunk in read_chunks(file, start, stop, 2 * SAMPLE_SIZE):
                    count, _, _ = parser.parse(chunk.data, chunk.start, chunk.stop, cells)
                    rows = max(rows, int(cells["row"][:count].max(initial=0)) + 1)
                    cols = max(cols, int(cells["col"][:count].max(initial=0)) + 1)
                    real |= parser.saw_float
        return self.shape or (rows, cols), real


def _read_head(path: str) -> tuple[TextFile, Dialect]:
    file = TextFile.of_text(path, Engine())
    with open(path, "rb") as stream:
        stream.seek(file.start)
        first = stream.readline(4 * KIB)
    separator = next((mark for mark in (b",", b";", b"\t") if mark in first), b" ")
    if first.lower().split(separator)[:2] == [b"row", b"col"]:
        file = replace(file, start=file.start + len(first))
    return file, Dialect(separators=separator * 3)
