"""Text with a line for each cell."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from mpimr._arrays.roles import ROLES
from mpimr._base.errors import Error
from mpimr._base.types import Array, Pair
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.parse import CELL, MAX_SIDE, Band, CellParser
from mpimr._formats.matrix_text.layout import Layout
from mpimr._formats.matrix_text.source import TextMatrix
from mpimr._text.chunks import PIECE, Chunk, stream_chunks


class CellText(TextMatrix):
    """If lines have tags, it reads those with tags[0], and skips those with tags[1]."""

    def __init__(
        self,
        layouts: Sequence[Layout],
        name: str,
        context: Context,
        shape: Pair | None,
        index_base: int | None,
        tags: tuple[str, str] = ("", ""),
    ) -> None:
        super().__init__(layouts, name, context)
        self.shape, self.index_base, self._tags = shape, index_base or 0, tags
        self.has_stated_base = index_base is not None
        self.may_be_rows = any(layout.is_bare for layout in layouts)
        if self._market:
            self.index_base, self.duplicates = 1, "sum"
        self._guess()
        self._parsers: dict[tuple[str, ...], CellParser] = {}
        self._cells = np.empty(0, CELL)

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        return (cells for cells, _, _ in self._parse(split, context))

    def cells_beside(self, band: Band, split: Split, context: Context) -> Iterator[Array]:
        counted = self._declared is not None  # against a header
        return (cells for cells, _, _ in self._parse(split, context, None if counted else band))

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for cells, chunk, start in self._parse(split, context):
            describe = partial(self._describe, self.layouts[split.input], chunk, start)
            yield Batch(self._columns(cells), chunk.file.path, describe)

    def find_other_tag(self) -> str | None:
        """Searches the files for a tag that is neither of this source's."""
        whole = (
            (layout, chunk)
            for layout in self.layouts
            for chunk, _ in stream_chunks(layout.file, PIECE)
        )
        for layout, chunk in chain(self._samples(), whole):
            for _, at, fault in _scan(self._parser(layout, True), chunk):
                if fault == "bad tag":
                    line = chunk.buffer[at : chunk.line_end(at)].decode(errors="replace")
                    return layout.dialect.split(line.strip())[layout.roles.index("t")].strip(' "')
        return None

    def _parser(self, layout: Layout, real: bool) -> CellParser:
        return CellParser(
            layout.roles.encode(),
            layout.separators.encode(),
            point=self._decimal(layout).encode() or b".",
            base=self.index_base,
            shape=self.shape,
            real=real,
            tag=self._tags[0].encode(),
            other_tag=self._tags[1].encode(),
        )

    def _parse(
        self, split: Split, context: Context, band: Band | None = None
    ) -> Iterator[tuple[Array, Chunk, int]]:
        layout = self.layouts[split.input]
        if (key := (layout.roles, layout.separators, self._decimal(layout))) not in self._parsers:
            self._parsers[key] = self._parser(layout, self.dtype.kind == "f")
            self._cells = np.empty(context.budget.chunk // 6, CELL)
        parser = self._parsers[key]
        for chunk in self._text.chunks(split, context, maps=True):
            at, data = chunk.start, chunk.data
            while (start := at) < chunk.stop:
                try:
                    count, at, fault = parser.parse(data, start, chunk.stop, self._cells, band)
                finally:
                    chunk.check()
                self._count(parser, count, context)
                if count:
                    yield self._cells[:count], chunk, start
                if fault:
                    at = self._reject(fault, layout, chunk, at, context)

    def _describe(self, layout: Layout, chunk: Chunk, start: int, record: int) -> str:
        cells = np.empty(record + 1, CELL)
        _, end, _ = self._parser(layout, True).parse(chunk.data, start, chunk.stop, cells)
        return chunk.describe(end - 1)

    def _explain(self, fault: str, layout: Layout) -> str:
        beyond = f"over the limit of {MAX_SIDE - 1 + self.index_base}"
        if self.shape:
            beyond = f"outside the shape {show_shape(self.shape)}"
            beyond += "; if indices start at 1, pass --index-base 1" * (not self.has_stated_base)
        names = {role: name for name, role in ROLES.items()}
        fields = ",".join(names[role] for role in layout.roles)
        dense = " (if each line is a row, not a cell, pass --input-format dense)"
        return {
            "short line": f"too few fields for {fields}",
            "long line": f"too many fields for {fields}",
            "bad index": "an index is not a whole number from 0 up" + dense * (not self._market),
            "low index": "an index is 0, but they start at 1"
            + " with --index-base 1" * (not self._market),
            "huge index": f"an index is {beyond}",
            "bad tag": f"the tag is not {' or '.join(filter(None, self._tags))}; see --tag",
        }[fault]

    def _guess(self) -> None:
        rows = cols = seen = size = 1
        real, is_sound, found = False, True, [np.empty(0, CELL)]
        for layout, chunk in self._samples():
            size += chunk.stop - chunk.start
            for cells, _, fault in _scan(parser := self._parser(layout, True), chunk):
                rows = max(rows, int(cells["row"].max(initial=0)) + 1)
                cols = max(cols, int(cells["col"].max(initial=0)) + 1)
                seen, real = seen + len(cells), real or parser.saw_float
                found.append(cells.copy())
                is_sound &= not fault  # such a line gets an error of its own
        if (
            self.may_be_rows
            and is_sound
            and _look_like_rows(np.concatenate(found), self.size / (size - 1 or 1))
        ):
            raise Error(
                f"{self.path} has three columns of like numbers, which may be rows of a matrix, or "
                "its cells as row,col,value; pass --input-format dense or --input-format cells"
            )
        if self.size > size and not self.layouts[0].file.seekable:  # only the head was seen
            expected = seen * self.size * 4 // size
            cols = max(cols, math.isqrt(expected)) if rows == 1 else cols
            rows, cols = (
                (max(rows, expected // cols), cols)
                if rows < cols
                else (rows, max(cols, expected // rows))
            )
        self.estimate = self.shape or (min(rows, MAX_SIDE), min(cols, MAX_SIDE))
        self._choose_type(real)


def _look_like_rows(cells: Array, whole: float) -> bool:
    """Whether nothing shows that these lines list cells. The input is `whole` times their size."""
    rows, cols, values = cells["row"], cells["col"], cells["value"].view(np.float64)
    if not len(cells) or (values != np.rint(values)).any():
        return False
    count, sides = round(len(cells) * whole), (int(rows.max()) + 1, int(cols.max()) + 1)
    # In rows, so many pairs would repeat, which is an error of its own.
    if count == math.prod(sides) or count**2 >= 8 * math.prod(sides):
        return False
    is_from_0 = not (rows.all() and cols.all())
    spread, largest = 3 if is_from_0 or count >= 30 else 100, np.abs(values).max()
    if not max(sides) / spread <= largest <= max(sides) * spread:
        return False
    if not values.all():  # a list that leaves cells out leaves out its zeros
        return count < math.prod(sides)
    return not (((rows == 0) & (cols == 0)).any() or 3 * count > math.prod(sides))


def _scan(parser: CellParser, chunk: Chunk) -> Iterator[tuple[Array, int, str | None]]:
    """Yields cells, the offset reached, and the fault of the line there, which is skipped."""
    cells, at = np.empty(8192, CELL), chunk.start
    while at < chunk.stop:
        count, at, fault = parser.parse(chunk.data, at, chunk.stop, cells)
        yield cells[:count], at, fault
        at = chunk.line_end(at) if fault else at
