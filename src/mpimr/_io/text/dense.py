"""Text with a line for each row. Rank 0 counts the rows as it finds the splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Pair
from mpimr._base.units import clamp, show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._ext.parse import CELL, MAX_SIDE, RowParser
from mpimr._io.text.chunks import Chunk, ScannedSplit, last_line_end
from mpimr._io.text.layout import Layout
from mpimr._io.text.text_matrix import TextMatrix


class DenseText(TextMatrix):
    """The rows of several files follow one another."""

    full = True

    def __init__(
        self, layouts: Sequence[Layout], name: str, context: Context, shape: Pair | None
    ) -> None:
        super().__init__(layouts, name, context)
        self.shape, self._width = shape, layouts[0].width
        for other in (layout for layout in layouts if layout.width != self._width):
            place = f"{other.file.path}:{other.dialect.first_line}"
            raise Error(
                f"{place}: {other.width} values in a row, but {self.path} has {self._width}"
            )
        if shape and not self._market:
            if shape[1] != self._width:
                given = show_shape(shape)
                raise Error(f"--shape is {given}, but {self.path} has {self._width} columns")
            self._declared = shape[0], "--shape"
        self._guess()

    def splits(self, context: Context) -> Iterator[Split]:
        rows = bare = 0

        def count(parser: RowParser, chunk: Chunk) -> int:
            nonlocal rows, bare
            found, passed = parser.count(chunk.data, chunk.start, chunk.stop)
            rows, bare = rows + found, bare + passed
            if rows > MAX_SIDE:
                raise Error(f"{chunk.file.path}: the rows are over the limit of {MAX_SIDE}")
            return found

        for number, layout in enumerate(self.layouts):
            above, counter = rows, partial(count, self._parser(layout, True))
            for split in self._text.scan(number, context, last_line_end, counter):
                yield replace(split, record=above + split.record)
        note = f"{show_count(bare, 'line')} of only separators skipped; write nan for no value"
        if bare and note not in context.notes:
            context.notes.append(note)

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        assert isinstance(split, ScannedSplit)
        layout = self.layouts[split.input]
        parser = self._parser(layout, self.dtype.kind == "f")
        parser.row = split.record
        # A batch holds at least two rows, so that the combiner can see the length of a row.
        cells, held = np.empty(max(context.budget.chunk // 8, 2 * self._width), CELL), 0
        for chunk in self._text.chunks(split, context):
            at = chunk.start
            while at < chunk.stop:
                count, at, fault = parser.parse(chunk.data, at, chunk.stop, cells[held:])
                self._count(parser, count // self._width, context)
                held += count
                if held + self._width > len(cells):
                    yield cells[:held]
                    held = 0
                if fault:
                    at = self._reject(fault, layout, chunk, at, context)
                    parser.row += 1
        if held:
            yield cells[:held]

    def path_of(self, split: Split) -> str:
        return self.layouts[split.input].file.path

    def _parser(self, layout: Layout, real: bool) -> RowParser:
        shape = self._declared[0] if self._declared else MAX_SIDE, self._width
        separator, point = layout.dialect.separator.encode(), self._decimal(layout).encode() or b"."
        return RowParser(separator, shape, labels=layout.labels, point=point, real=real)

    def _explain(self, fault: str, layout: Layout) -> str:
        if fault == "huge index" and self._declared:
            count, origin = self._declared
            return f"past the {count:,} {'entries' if self._market else 'rows'} that {origin} says"
        amount = "fewer" if fault == "short line" else "more"
        return f"a ragged row, with {amount} than {show_count(self._width, 'value')}"

    def _guess(self) -> None:
        rows, size, real = 0, 0, False
        for layout, chunk in self._samples():
            parser = self._parser(layout, True)
            cells = np.empty(max(chunk.stop - chunk.start, self._width), CELL)
            parser.parse(chunk.data, chunk.start, chunk.stop, cells)
            rows += parser.count(chunk.data, chunk.start, chunk.stop)[0]
            size, real = size + chunk.stop - chunk.start, real or parser.saw_float
        files = [layout.file for layout in self.layouts]
        length = sum(file.size * (4 if file.codec else 1) - file.start for file in files)
        height = round(rows * length / max(size, 1))
        self.estimate = self.shape or (clamp(height, 1, MAX_SIDE), self._width)
        self._choose_type(real)


class MarketArray(DenseText):
    """A value on each line, column by column; of a symmetric matrix, only the lower triangle."""

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        assert self._market
        height = self._market.shape[0]
        for cells in super().cells(split, context):
            entry = cells["row"].astype(np.int64)
            if self._market.mirror:
                col = np.searchsorted(self._column_ends, entry, "right")
                cells["col"], cells["row"] = col, height - (self._column_ends[col] - entry)
            else:
                cells["col"], cells["row"] = np.divmod(entry, height)
            yield cells

    @cached_property
    def _column_ends(self) -> Array:
        assert self._market
        return np.arange(self._market.shape[0] - (self._market.mirror < 0), 0, -1).cumsum()
