"""What the engine needs to know of a window operation."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self, get_args

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import show_shape
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.edges import FOLDS
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.meaning import Meaning

PaddingMode = Literal["zeros", "reflect", "replicate", "circular", "nodata"]


class Layer(ABC):
    """A function of each window of an array.

    Its windows cover the array's last axes: two, or more. To `apply`, all others are one axis of
    channels.
    """

    axes: tuple[Axis, ...] = (Axis(1, 1), Axis(1, 1))
    extent: Extent | None = None  # set while `axes` cannot be known without the array: see `bind`
    whole: tuple[bool, ...] = (False, False)  # which of them a window of `all` covers
    padding_mode: PaddingMode | None = None  # by default it suits the input: see `padded_for`
    meaning = Meaning.NONE  # how much of what the input's values mean holds for the result's
    cell_method = ""  # CF's word for what it does, if there is one
    arity = 1  # the number of its inputs
    mixes = False  # whether it takes the axis before its own whole, and replaces it
    depth = 1  # the largest number of channels that it then produces
    can_skip = True  # whether `fold` can treat unlisted cells as no-data
    kernel_records: Array | None = None  # weights that are to be sent under each window's key

    def _set_extent(self, extent: Extent, padding_mode: PaddingMode | None) -> None:
        if padding_mode not in (None, *get_args(PaddingMode)):
            modes = ", ".join(get_args(PaddingMode))
            raise UsageError(f"--padding-mode is one of {modes}, not {padding_mode!r}")
        # A checkpoint's fingerprint has an instance's own attributes, so defaults are left unset.
        if padding_mode:
            self.padding_mode = padding_mode
        if extent.is_planar:
            self._set_axes(extent.fit((0, 0), ())[0])
        else:
            self.extent = extent

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes

    def bind(self, form: ArrayForm, *others: ArrayForm) -> Self:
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
        return not (self.extent or self.repeats_cells or self.pads_with_gaps) and self.arity == 1

    @property
    def repeats_cells(self) -> bool:
        """Whether it pads with the array's own cells."""
        return self.padding_mode in FOLDS

    @property
    def is_padded(self) -> bool:
        """Whether a window may pass the array's edge."""
        return any(axis.before or axis.after or axis.ceil for axis in self.axes)

    @property
    def pads_with_gaps(self) -> bool:
        """Whether a window that passes the array's edge meets cells with no data."""
        return self.padding_mode == "nodata" and self.is_padded

    def padded_for(self, form: ArrayForm) -> "Layer":
        """Past the edge of a map or a series there is no data. A bare matrix has zeros there."""
        if self.padding_mode or not (form.place or (form.labels and form.labels.coordinates)):
            return self
        layer = copy.copy(self)
        layer.padding_mode = "nodata"
        return layer

    @abstractmethod
    def dtype(self, form: ArrayForm) -> DType:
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

    def keeps_scaling(self, scaling: Sequence[tuple[float, float]]) -> bool:
        """Whether the result of a raster's counts has the same scales and offsets."""
        return False

    @property
    def parts(self) -> tuple["Layer", ...]:
        """The single layers that this one consists of, in order."""
        return (self,)

    def result(self, form: ArrayForm) -> ArrayForm:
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
        if labels := form.labels:
            from mpimr._kinds.windows.relabel import redescribe, relabel

            whole = self.whole if len(self.whole) == len(self.axes) else (False,) * len(self.axes)
            labels = relabel(labels, self.axes, whole, form.shape, shape, self.mixes)
            labels = redescribe(labels, self.axes, self.meaning, self.cell_method)
            if not self.keeps_scaling(labels.scaling):
                labels = replace(labels, scaling=())
            if form.labels.scaling and not labels.scaling:  # the units were those of the values
                labels = redescribe(labels, self.axes, Meaning.NONE, "")
        form = replace(form, nodata=True) if self.pads_with_gaps else form
        place = form.place and form.place.windowed(*pairs)
        return replace(form, shape=shape, dtype=self.dtype(form), place=place, labels=labels)

    def _channels(self, given: Shape, form: ArrayForm) -> Shape:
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

    def cover(self, windows: Box) -> Box:
        """The cells of the input that these windows cover."""
        return tuple(map(Axis.span, self.axes, windows))


def float_type(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def windows_per_cell(layer: Layer) -> float:
    return math.prod(max(axis.window / axis.stride, 1) for axis in layer.axes)
