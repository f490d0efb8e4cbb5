"""What the engine needs to know of a window operation."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, DType, Pair
from mpimr._base.units import parse_pair, show_shape
from mpimr._ext.parse import MAX_SIDE
from mpimr._io.form import Form
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed

MAX_PADDING = 1024  # or the window, if that is larger


class Layer(ABC):
    """A function of each window of a matrix."""

    axes: tuple[Axis, Axis]
    depth = 1  # the largest number of channels that it produces
    can_skip = True  # whether `fold` can treat unlisted cells as no-data
    kernel_records: Array | None = None  # weights that are to be sent under each window's key

    @abstractmethod
    def dtype(self, form: Form) -> DType:
        """The type of the result for such an input. It does not depend on the shape."""

    @abstractmethod
    def apply(self, block: Block, rows: range, cols: range) -> Array:
        """The values of these windows, shaped (channels, rows, cols), in a type that holds them.

        The block has every cell of the matrix that the windows hold.
        """

    @abstractmethod
    def fold(self, listed: Listed) -> Array:
        """Like `apply`, for sparse windows. Returns an array shaped (channels, windows)."""

    def background(self, dtype: DType) -> Array | None:
        """Each channel's value for a window of zeros, or None if `fold` cannot leave zeros out."""
        return np.zeros(1, dtype)

    def keeps_zeros(self, dtype: DType) -> bool:
        """Whether a window of zeros of this `dtype` gives zero in every channel."""
        background = self.background(dtype)
        return background is not None and not background.any()

    @property
    def parts(self) -> tuple["Layer", ...]:
        """The single layers that this one consists of, in order."""
        return (self,)

    def result(self, form: Form) -> Form:
        """The shape, type and placement of the result for an input of this `form`."""
        *channels, height, width = form.shape
        counts = self.axes[0].count(height), self.axes[1].count(width)
        if not all(counts):
            window = show_shape([axis.window for axis in self.axes])
            raise Error(
                f"the window {window} does not fit in the matrix, which is {height}x{width}"
            )
        padding = self.axes[0].before, self.axes[1].before
        place = form.place and form.place.windowed(self.window, self.stride, padding)
        return replace(form, shape=(*channels, *counts), dtype=self.dtype(form), place=place)

    @property
    def window(self) -> Pair:
        """The window's height and width."""
        return self.axes[0].window, self.axes[1].window

    @property
    def stride(self) -> Pair:
        """The step between windows, down and across."""
        return self.axes[0].stride, self.axes[1].stride

    def spans(self, rows: range, cols: range) -> tuple[range, range]:
        """The input rows and columns that the windows in `rows` and `cols` cover."""
        return self.axes[0].span(rows), self.axes[1].span(cols)


def make_axes(window: Any, stride: Any, padding: Any, ceil: bool) -> tuple[Axis, Axis]:
    """Validates the user's window options and returns both axes. `padding` may be "same"."""
    window, stride = _pair("--window", window, 1), _pair("--stride", stride, 1)
    if isinstance(padding, str) and padding == "same":
        if stride != (1, 1):
            raise UsageError("--padding same needs --stride 1; give the padding as a number")
        before, after = [(k - 1) // 2 for k in window], [k // 2 for k in window]
    else:
        before = after = [*_pair("--padding", padding, 0)]
    if any(pad > max(k, MAX_PADDING) for pad, k in zip(before, window, strict=True)):
        raise UsageError(f"--padding is at most {MAX_PADDING}, or the window if that is larger")
    down, across = (Axis(*sides, ceil) for sides in zip(window, stride, before, after, strict=True))
    return down, across


def _pair(flag: str, value: Any, least: int) -> Pair:
    try:
        pair = parse_pair(value)
    except ValueError as expected:
        raise UsageError(f"{flag} takes {expected}, not {value!r}") from None
    if min(pair) < least or max(pair) > MAX_SIDE:
        raise UsageError(f"{flag} is from {least} to {MAX_SIDE}, not {show_shape(pair)}")
    return pair


def float_type(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)
