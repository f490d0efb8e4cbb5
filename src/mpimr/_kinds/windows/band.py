"""The combiner of window jobs. It computes windows in the mapper when cells arrive in order.

When cells arrive row by row (or column by column) with none left out, they fill a solid
rectangle. The windows inside it are final whatever the rest of the input holds, so the mapper
computes them in a sliding band, and shuffles only the results and the rectangle's edge cells.
Order is never assumed: the band ends at the first cell that is out of sequence. The reducer is told
which cells the band consumed, so it still detects a cell that is listed twice.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mpimr._base.boxes import overlap, within
from mpimr._base.types import Array
from mpimr._ext.parse import CELL, Band, find_wrap
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.finished import Finished, Rectangle, narrowest

T = TypeVar("T")

# Takes a block's values, its origin and the windows to compute, and returns their values.
Compute = Callable[[Array, int, int, range, range], Array]


class BandCombiner:
    def __init__(
        self,
        axes: tuple[Axis, ...],
        compute: Compute,
        scatter: Callable[[Array], None],
        deliver: Callable[[Finished], None],
        capacity: int,
    ) -> None:
        self.axes, self.compute, self.scatter, self.deliver = axes, compute, scatter, deliver
        self.capacity = capacity  # in cells
        self.memory = np.empty(capacity, np.int64)
        self.least = 1, 1  # the shortest row, and column, that may start a band
        self.band = Band()  # a parser may fill it too
        self._slider: _Slider | None = None

    def add(self, cells: Array) -> None:
        if self._slider:
            cells = self._slider.follow(cells)
        if len(cells):
            self.close()
            cells = self._begin(cells)
        if len(cells):
            self.close()
            self.scatter(cells)

    def close(self) -> None:
        slider, self._slider = self._slider, None
        if slider:
            slider.close()

    def _begin(self, cells: Array) -> Array:
        """Starts a band at the first wrap to a new row or column, which reveals the width."""
        for by_column, (major, minor) in enumerate([("row", "col"), ("col", "row")]):
            if wrap := find_wrap(cells, bool(by_column)):
                extent = range(int(cells[minor][wrap]), int(cells[minor][wrap - 1]) + 1)
                window = self.axes[by_column].window
                fits = self.least[by_column] <= len(extent) <= self.capacity // (2 * window)
                if fits and self.axes[not by_column].inside(extent):
                    self.scatter(cells[:wrap])
                    self._slider = _Slider(self, bool(by_column), int(cells[major][wrap]), extent)
                    return self._slider.follow(cells[wrap:])
        return cells


class _Slider:
    """Slides the band along its lines: rows, or columns if `by_column`. Each covers `extent`."""

    def __init__(self, owner: BandCombiner, by_column: bool, top: int, extent: range) -> None:
        self._owner, self._by_column, self._extent = owner, by_column, extent
        self._axis, along = self._orient(*owner.axes)
        self._across = along.inside(extent)
        self._exclusive = overlap(along.exclusive(self._across), extent) or extent[:0]
        # Few rows are kept, to stay in cache. Columns are transposed, so many are needed.
        room = owner.capacity // len(extent)
        lines = room if by_column else min(max(room // 4, 4 * self._axis.window), room)
        self._lines = owner.memory[: lines * len(extent)].reshape(lines, -1)
        self._aim(top, 0)
        self._first = self._next = self._axis.starting_in(range(top, top)).start  # windows
        self._results: list[Array] = []
        self._reported = top  # consumed lines before this one have been reported

    def follow(self, cells: Array) -> Array:
        """Takes cells for as long as they are in sequence, and returns the rest."""
        band = self._owner.band
        while True:
            cells = cells[band.follow(cells) :]
            if not len(cells) or band.filled < self._lines.size:
                return cells
            self._advance()

    def close(self) -> None:
        self._advance()
        self._owner.band.close()
        self._deliver()
        whole, rest = divmod(self._owner.band.filled, len(self._extent))
        self._scatter(range(self._top, self._top + whole), self._extent)
        self._scatter(range(self._top + whole, self._top + whole + 1), self._extent[:rest])

    def _aim(self, top: int, filled: int) -> None:
        self._top, origin = top, self._orient(top, self._extent.start)
        self._owner.band.aim(self._lines, filled, *origin, self._by_column)

    def _advance(self) -> None:
        """Computes the windows within the complete lines, and drops lines no longer needed."""
        width, filled = len(self._extent), self._owner.band.filled
        held = range(self._top, self._top + filled // width)
        if windows := range(self._next, self._axis.inside(held).stop):
            values = self._lines[: len(held)]
            values = np.ascontiguousarray(values.T) if self._by_column else values
            origin = self._orient(self._top, self._extent.start)
            result = self._owner.compute(values, *origin, *self._orient(windows, self._across))
            self._results.append(narrowest(result))
            self._next = windows.stop

        expired = overlap(held, range(self._axis.start(self._next)))
        consumed = overlap(expired, self._consumed_lines()) or range(expired.stop, expired.stop)
        self._scatter(range(expired.start, consumed.start), self._extent)
        self._scatter(range(consumed.stop, expired.stop), self._extent)
        self._scatter(consumed, overlap(self._extent, range(self._exclusive.start)))
        self._scatter(consumed, range(self._exclusive.stop, self._extent.stop))
        flat, dropped = self._lines.reshape(-1), len(expired) * width
        flat[: filled - dropped] = flat[dropped:filled]
        self._aim(self._top + len(expired), filled - dropped)
        if sum(result.size for result in self._results) >= self._owner.capacity // 2:
            self._deliver()

    def _consumed_lines(self) -> range:
        """Returns the lines that are covered only by windows that are already computed."""
        done = range(self._first, self._next)
        return self._axis.exclusive(done) if done else range(0)

    def _deliver(self) -> None:
        if self._results:
            values = np.concatenate(self._results, axis=1 + self._by_column)
            windows = range(self._next - values.shape[1 + self._by_column], self._next)
            lines = overlap(self._consumed_lines(), range(self._reported, self._top))
            rectangle: Rectangle = self._orient(windows, self._across)
            self._owner.deliver(Finished(rectangle, values, self._orient(lines, self._exclusive)))
            self._results, self._reported = [], self._top

    def _scatter(self, lines: range, extent: range) -> None:
        """Sends a rectangle of the band to the shuffle as ordinary cells."""
        if lines and extent:
            cells = np.empty((len(lines), len(extent)), CELL)
            major, minor = self._orient("row", "col")
            cells[major] = np.arange(lines.start, lines.stop)[:, None]
            cells[minor] = np.arange(extent.start, extent.stop)
            held = slice(lines.start - self._top, lines.stop - self._top)
            cells["value"] = self._lines[held, within(extent, self._extent)]
            self._owner.scatter(cells.reshape(-1))

    def _orient(self, a: T, b: T) -> tuple[T, T]:
        """Converts (line, position in the line) to (row, column), or back."""
        return (b, a) if self._by_column else (a, b)
