"""What the engine needs to know of a window operation."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Literal, Self, get_args

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import show_shape
from mpimr._io.form import Form
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.relabel import relabel

PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]


class Layer(ABC):
    """A function of each window of an array.

    Its windows cover the array's last axes: two, or more. To `apply`, all others are one axis of
    channels.
    """

    axes: tuple[Axis, ...] = (Axis(1, 1), Axis(1, 1))
    extent: Extent | None = None  # set while `axes` cannot be known without the array: see `bind`
    whole: tuple[bool, ...] = (False, False)  # which of them a window of `all` covers
    padding_mode: PaddingMode = "zeros"
    arity = 1  # the number of its inputs
    mixes = False  # whether it takes the axis before its own whole, and replaces it
    depth = 1  # the largest number of channels that it then produces
    can_skip = True  # whether `fold` can treat unlisted cells as no-data
    kernel_records: Array | None = None  # weights that are to be sent under each window's key

    def _set_extent(self, extent: Extent, padding_mode: PaddingMode) -> None:
        if padding_mode not in get_args(PaddingMode):
            modes = ", ".join(get_args(PaddingMode))
            raise UsageError(f"--padding-mode is one of {modes}, not {padding_mode!r}")
        # A checkpoint's fingerprint has an instance's own attributes, so defaults are left unset.
        if padding_mode != "zeros":
            self.padding_mode = padding_mode
        if extent.is_planar:
            self._set_axes(extent.fit((0, 0), ())[0])
        else:
            self.extent = extent

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes

    def bind(self, form: Form, *others: Form) -> Self:
        """This layer for inputs of these forms, which give meaning to names and to `all`."""
        bound = copy.copy(self)
        if self.extent:
            axes, bound.whole = self.extent.fit(form.shape, form.labels.axes if form.labels else ())
            bound.extent = None
            bound._set_axes(axes)
        return bound

    @property
    def is_plain(self) -> bool:
        """Whether it can work on listed cells, and be fused. Any other layer needs an array."""
        return not self.extent and self.padding_mode == "zeros" and self.arity == 1

    @abstractmethod
    def dtype(self, form: Form) -> DType:
        """The type of the result for such an input. It does not depend on the shape."""

    @abstractmethod
    def apply(self, block: Block, rows: range, cols: range) -> Array:
        """The values of these windows, shaped (channels, rows, cols), in a type that holds them.

        The block has every cell of the array that the windows hold.
        """

    def apply_box(self, block: Block, windows: Box) -> Array:
        """The same for windows of more axes than two, if the layer can have such."""
        raise NotImplementedError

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

    def keeps_scaling(self, has_offset: bool) -> bool:
        """Whether a raster's scale, and its offset if it has one, also hold for the result."""
        return False

    @property
    def parts(self) -> tuple["Layer", ...]:
        """The single layers that this one consists of, in order."""
        return (self,)

    def result(self, form: Form) -> Form:
        """The form of the result for an input of this `form`."""
        if self.extent:
            return self.bind(form).result(form)
        kept, sides = form.shape[: -len(self.axes)], form.shape[-len(self.axes) :]
        counts = tuple(map(Axis.count, self.axes, sides))
        if not all(counts):
            window = show_shape(self.window)
            raise Error(
                f"the window {window} does not fit in the matrix, which is {show_shape(sides)}"
            )
        shape, (down, across) = (*self._channels(kept, form), *counts), self.axes[-2:]
        pairs = [
            (getattr(down, name), getattr(across, name)) for name in ("window", "stride", "before")
        ]
        labels = form.labels and relabel(form.labels, self.axes, form.shape, shape, self.mixes)
        if labels and not self.keeps_scaling(any(offset for _, offset in labels.scaling)):
            labels = replace(labels, scaling=())
        place = form.place and form.place.windowed(*pairs)
        return replace(form, shape=shape, dtype=self.dtype(form), place=place, labels=labels)

    def _channels(self, given: Shape, form: Form) -> Shape:
        """The result's sides before those of the windows, if the input's are `given`."""
        return given

    @property
    def window(self) -> Shape:
        """The window's size along each of its axes."""
        return tuple(axis.window for axis in self.axes)

    @property
    def stride(self) -> Shape:
        """The step between windows along each."""
        return tuple(axis.stride for axis in self.axes)

    def spans(self, rows: range, cols: range) -> Box:
        """The input rows and columns that the windows in `rows` and `cols` cover."""
        return self.cover((rows, cols))

    def cover(self, windows: Box) -> Box:
        """The same along all of its axes."""
        return tuple(map(Axis.span, self.axes, windows))


def float_type(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def windows_per_cell(layer: Layer) -> float:
    return math.prod(max(axis.window / axis.stride, 1) for axis in layer.axes)
