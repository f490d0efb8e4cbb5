"""Text with a line for each row. A row's number is known only by counting the rows above it."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Array, Pair
from mpimr._base.units import KIB, clamp, show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.source import cut
from mpimr._engine.splits import Split
from mpimr._ext.parse import CELL, MAX_SIDE, RowParser
from mpimr._formats.matrix_text.layout import Layout, refuse_gaps
from mpimr._formats.matrix_text.source import TextMatrix
from mpimr._text.chunks import (
    Chunk,
    ScannedSplit,
    last_line_end,
    read_chunks,
    scan,
    scanned,
    stream_chunks,
)

COUNTING_CHUNK = 256 * KIB


@quick_dataclass
class RowsSplit(Split):
    """A range of bytes. It may have been trimmed since its rows were counted."""

    origin: int = 0  # where it started then
    record: int = 0  # the number of the first row from there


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
        self._bare = 0  # the lines of only separators that this rank's scan has met
        self._reached = -1, 0, 0  # the file, offset and row at which the last split ended
        self._guess()

    def splits(self, context: Context) -> Iterator[Split]:
        return scanned(self._scan, context)

    def _scan(self, context: Context) -> Iterator[Split]:
        """The mappers count the rows. A file that cannot be read from the middle is scanned."""
        files = [layout.file for layout in self.layouts]
        tasks = [*cut([file.size * file.seekable for file in files], context, is_final=True)]
        tasks += [Split(n, 0, f.size, f.size, True) for n, f in enumerate(files) if not f.seekable]
        tasks.sort(key=lambda task: task.input)
        last = len(files) - 1  # no rows follow it, so its scan need not be counted first
        counts = self._count_all([t for t in tasks if not t.whole or t.input < last], context)
        # Once it deals, this rank cannot wait for others.
        return self._number(tasks, iter([*counts]) if context.deals_streams else counts, context)

    def _count_all(self, tasks: list[Split], context: Context) -> Iterator[Pair]:
        ranks = context.mappers if context.deals_streams else [context.world.rank]
        pending: deque[Callable[[], Pair]] = deque()
        for task, rank in zip(tasks, cycle(ranks)):
            pending.append(context.world.ask(partial(_count, self.layouts[task.input], task), rank))
            if len(pending) > 2 * len(ranks):
                yield pending.popleft()()
                context.world.poll()
        yield from (reply() for reply in pending)

    def _number(
        self, tasks: list[Split], counts: Iterator[Pair], context: Context
    ) -> Iterator[Split]:
        rows = self._bare = 0

        def add(file: int, found: int, bare: int) -> int:
            nonlocal rows
            rows, self._bare = rows + found, self._bare + bare
            if rows > MAX_SIDE:
                path = self.layouts[file].file.path
                raise Error(f"{path}: the rows are over the limit of {MAX_SIDE}")
            return found

        def scan_file(number: int, above: int, is_counted: bool) -> Iterator[Split]:
            def count(chunk: Chunk) -> int:
                found = _count_chunk(self.layouts[number], chunk)
                return found[0] if is_counted else add(number, *found)

            for split in scan(self.layouts[number].file, number, last_line_end, count, context):
                yield replace(split, record=above + split.record)

        for task in tasks:
            above = rows
            if counted := next(counts, None):
                add(task.input, *counted)
            if task.whole:
                yield from scan_file(task.input, above, bool(counted))
            else:
                yield RowsSplit(**vars(task), origin=task.start, record=above)

    def verify(self, context: Context) -> None:
        super().verify(context)
        refuse_gaps(self.path, context.total(self._bare))

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        layout = self.layouts[split.input]
        parser = self._parser(layout, self.dtype.kind == "f")
        parser.row = self._first_row(split)
        # A batch holds two rows if it can, so that the combiner can see the length of a row.
        room = max(context.budget.chunk // 8, min(2 * self._width, context.budget.tile))
        cells, held = np.empty(room, CELL), 0
        for chunk in self._text.chunks(split, context):
            at = chunk.start
            while at < chunk.stop:
                first = parser.row
                if self._width > room:
                    at, fault = yield from self._parse_wide(parser, chunk, at, cells, context)
                else:
                    count, at, fault = parser.parse(chunk.data, at, chunk.stop, cells[held:])
                    if (held := held + count) + self._width > room:
                        yield cells[:held]
                        held = 0
                self._count(parser, parser.row - first, context)
                if fault:
                    at = self._reject(fault, layout, chunk, at, context)
                    parser.row += 1
        if held:
            yield cells[:held]
        self._reached = split.input, split.stop, parser.row

    def _first_row(self, split: Split) -> int:
        if isinstance(split, ScannedSplit):
            return split.record
        assert isinstance(split, RowsSplit)
        file, start, row = self._reached
        if file != split.input or not split.origin <= start <= split.start:
            start, row = split.origin, split.record
        skipped = Split(split.input, start, split.start, 0)
        return row + (_count(self.layouts[split.input], skipped)[0] if start < split.start else 0)

    def _parse_wide(
        self, parser: RowParser, chunk: Chunk, line: int, cells: Array, context: Context
    ) -> Generator[Array, None, tuple[int, str | None]]:
        """One line, a part at a time. Returns its end, or else its start and its fault."""
        end = chunk.line_end(line)
        if not parser.count(chunk.data, line, end)[0]:
            return end, None
        # A row that may be skipped must be known to be good before any of it is passed on.
        for is_trial in [True] * bool(context.engine.max_bad_records) + [False]:
            at = line
            for col in range(0, self._width, len(cells)):
                part = cells[: self._width - col]
                at, fault = parser.parse_part(chunk.data, at, end, col, part)
                if fault:
                    return line, fault
                if not is_trial:
                    yield part
                context.poll()
        parser.row += 1
        return end, None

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
            cells = np.empty(min(chunk.stop - chunk.start, 1 << 18), CELL)
            if self._width > len(cells):
                parser.parse_part(chunk.data, chunk.start, chunk.stop, 0, cells)
            else:
                parser.parse(chunk.data, chunk.start, chunk.stop, cells)
            rows += parser.count(chunk.data, chunk.start, chunk.stop)[0]
            size, real = size + chunk.stop - chunk.start, real or parser.saw_float
        files = [layout.file for layout in self.layouts]
        length = sum(file.size * (4 if file.codec else 1) - file.start for file in files)
        height = round(rows * length / max(size, 1))
        self.estimate = self.shape or (clamp(height, 1, MAX_SIDE), self._width)
        self._choose_type(real)


def _count(layout: Layout, task: Split) -> Pair:
    """The rows in a range of bytes or a whole file, and the lines of only separators."""
    chunks = (
        (chunk for chunk, _ in stream_chunks(layout.file, COUNTING_CHUNK))
        if task.whole
        else read_chunks(layout.file, task.start, task.stop, COUNTING_CHUNK)
    )
    rows, bare = np.sum([(0, 0), *(_count_chunk(layout, chunk) for chunk in chunks)], 0).tolist()
    return rows, bare


def _count_chunk(layout: Layout, chunk: Chunk) -> Pair:
    parser = RowParser(layout.dialect.separator.encode(), (0, 0), labels=layout.labels)
    return parser.count(chunk.data, chunk.start, chunk.stop)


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
