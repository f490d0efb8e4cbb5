"""The arithmetic of windows along one side of a matrix."""

from typing import TypeVar

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.types import Array

Index = TypeVar("Index", int, Array)


@quick_dataclass
class Axis(Value):
    """Window w covers `window` cells, starting at the index w * stride - before."""

    window: int
    stride: int
    before: int = 0  # padding
    after: int = 0
    ceil: bool = False

    def count(self, cells: int) -> int:
        """Returns the number of windows along a side of `cells` cells, by PyTorch's rule."""
        slack = cells + self.before + self.after - self.window
        if not self.ceil:
            return max(slack // self.stride + 1, 0)
        count = ceil_div(slack, self.stride) + 1
        partial = slack % self.stride != 0
        return max(count - (partial and self.start(count - 1) >= cells), 0)

    def start(self, window: Index) -> Index:
        return window * self.stride - self.before

    def span(self, windows: range) -> range:
        """The cells from the first window's start to the last one's end, padding included."""
        return range(self.start(windows.start), self.start(windows.stop - 1) + self.window)

    def starting_in(self, cells: range) -> range:
        first, stop = (ceil_div(i + self.before, self.stride) for i in (cells.start, cells.stop))
        return range(first, max(stop, first))

    def inside(self, cells: range) -> range:
        """Returns the windows that lie entirely within these cells."""
        return self.starting_in(range(cells.start, cells.stop - self.window + 1))

    def exclusive(self, windows: range) -> range:
        """Returns the cells, up to the next window's start, that no other window covers."""
        after_previous = self.start(windows.start - 1) + self.window if windows.start else 0
        first = max(after_previous, self.start(windows.start))
        return range(first, max(self.start(windows.stop), first))

    def held(self, windows: Array, cells: int) -> Array:
        """Counts the cells, excluding padding, in each window. `cells` is the side's length."""
        starts = self.start(windows)
        return np.clip(starts + self.window, 0, cells) - np.clip(starts, 0, cells)

    def then(self, later: "Axis") -> "Axis":
        """Composes this axis with a later layer's. The result's `count` may be wrong."""
        return Axis(
            (later.window - 1) * self.stride + self.window,
            self.stride * later.stride,
            self.before + self.stride * later.before,
            self.after + self.stride * later.after,
            self.ceil and later.ceil,
        )
