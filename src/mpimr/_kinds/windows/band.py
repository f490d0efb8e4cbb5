"""The combiner of window jobs: a band that rolls down cells which come in order.

When cells arrive row by row (or column by column) with none left out, they fill a solid
rectangle. The windows inside it are final whatever the rest of the input holds, so the mapper
computes them at once. Only their results are shuffled, and the rim that other windows need.
Nothing is assumed: the band ends at the first cell that is not the next one, and a cell that is
listed again elsewhere meets the band's claim at the reducer.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mpimr._base.types import Array
from mpimr._ext.parse import CELL
from mpimr._ext.tiles import find_wrap, follow
from mpimr._kinds.windows.axis import Axis, overlap, within
from mpimr._kinds.windows.finished import Finished, Rectangle, narrowest

T = TypeVar("T")

# From a block's values and its origin, and the windows wanted, to their values.
Compute = Callable[[Array, int, int, range, range], Array]


class BandCombiner:
    def __init__(
        self,
        axes: tuple[Axis, Axis],
        compute: Compute,
        scatter: Callable[[Array], None],
        deliver: Callable[[Finished], None],
        capacity: int,
    ) -> None:
        self.axes, self.compute, self.scatter, self.deliver = axes, compute, scatter, deliver
        self.capacity = capacity  # in cells
        self.memory = np.empty(capacity, np.int64)
        self._band: _Band | None = None

    def add(self, cells: Array) -> None:
        if self._band:
            cells = self._band.follow(cells)
        if len(cells):
            self.close()
            cells = self._begin(cells)
        if len(cells):
            self.close()
            self.scatter(cells)

    def close(self) -> None:
        band, self._band = self._band, None
        if band:
            band.close()

    def _begin(self, cells: Array) -> Array:
        """Starts a band where a line of cells ends and the next begins, which shows its width."""
        for by_column, (major, minor) in enumerate([("row", "col"), ("col", "row")]):
            if wrap := find_wrap(cells, bool(by_column)):
                extent = range(int(cells[minor][wrap]), int(cells[minor][wrap - 1]) + 1)
                window = self.axes[by_column].window
                if 2 * window * len(extent) <= self.capacity and self.axes[not by_column].inside(
                    extent
                ):
                    self.scatter(cells[:wrap])
                    self._band = _Band(self, bool(by_column), int(cells[major][wrap]), extent)
                    return self._band.follow(cells[wrap:])
        return cells


class _Band:
    """A *line* is a row, or a column if `by_column`. Each spans the cells `extent`."""

    def __init__(self, owner: BandCombiner, by_column: bool, top: int, extent: range) -> None:
        self._owner, self._by_column, self._extent = owner, by_column, extent
        self._axis, along = self._turn(*owner.axes)
        self._across = along.inside(extent)
        self._private = overlap(along.private(self._across), extent) or extent[:0]
        # Rows stay in cache. Columns are turned before use, and then must make rows of some length.
        room = owner.capacity // len(extent)
        lines = room if by_column else min(max(room // 8, 4 * self._axis.window), room)
        self._lines = owner.memory[: lines * len(extent)].reshape(lines, -1)
        self._top, self._filled = top, 0
        self._first = self._next = self._axis.starting_in(range(top, top)).start  # windows
        self._results: list[Array] = []
        self._claimed = top  # the line up to which claims have been delivered

    def follow(self, cells: Array) -> Array:
        """Takes cells while they are the next ones, and returns the rest."""
        while len(cells):
            origin = self._turn(self._top, self._extent.start)
            taken = follow(cells, self._lines, self._filled, *origin, self._by_column)
            self._filled, cells = self._filled + taken, cells[taken:]
            if self._filled < self._lines.size:
                break
            self._roll()
        return cells

    def close(self) -> None:
        self._roll()
        self._deliver()
        whole, rest = divmod(self._filled, len(self._extent))
        self._release(range(self._top, self._top + whole), self._extent)
        self._release(range(self._top + whole, self._top + whole + 1), self._extent[:rest])

    def _roll(self) -> None:
        """Computes the windows that the whole lines hold, and drops the lines that are spent."""
        width = len(self._extent)
        held = range(self._top, self._top + self._filled // width)
        if windows := range(self._next, self._axis.inside(held).stop):
            values = self._lines[: len(held)]
            values = np.ascontiguousarray(values.T) if self._by_column else values
            origin = self._turn(self._top, self._extent.start)
            result = self._owner.compute(values, *origin, *self._turn(windows, self._across))
            self._results.append(narrowest(result))
            self._next = windows.stop

        spent = overlap(held, range(self._axis.start(self._next)))
        claimed = overlap(spent, self._claim()) or range(spent.stop, spent.stop)
        self._release(range(spent.start, claimed.start), self._extent)
        self._release(range(claimed.stop, spent.stop), self._extent)
        self._release(claimed, overlap(self._extent, range(self._private.start)))
        self._release(claimed, range(self._private.stop, self._extent.stop))
        flat, dropped = self._lines.reshape(-1), len(spent) * width
        flat[: self._filled - dropped] = flat[dropped : self._filled]
        self._top, self._filled = self._top + len(spent), self._filled - dropped
        if sum(result.size for result in self._results) >= self._owner.capacity // 2:
            self._deliver()

    def _claim(self) -> range:
        """The lines, so far, that only finished windows hold."""
        done = range(self._first, self._next)
        return self._axis.private(done) if done else range(0)

    def _deliver(self) -> None:
        if self._results:
            values = np.concatenate(self._results, axis=1 + self._by_column)
            windows = range(self._next - values.shape[1 + self._by_column], self._next)
            lines = overlap(self._claim(), range(self._claimed, self._top))
            rectangle: Rectangle = self._turn(windows, self._across)
            self._owner.deliver(Finished(rectangle, values, self._turn(lines, self._private)))
            self._results, self._claimed = [], self._top

    def _release(self, lines: range, extent: range) -> None:
        """Sends a rectangle of the band on as ordinary cells."""
        if lines and extent:
            cells = np.empty((len(lines), len(extent)), CELL)
            major, minor = self._turn("row", "col")
            cells[major] = np.arange(lines.start, lines.stop)[:, None]
            cells[minor] = np.arange(extent.start, extent.stop)
            held = slice(lines.start - self._top, lines.stop - self._top)
            cells["value"] = self._lines[held, within(extent, self._extent)]
            self._owner.scatter(cells.reshape(-1))

    def _turn(self, a: T, b: T) -> tuple[T, T]:
        """From (line, place in it) to (row, column), or back."""
        return (b, a) if self._by_column else (a, b)
