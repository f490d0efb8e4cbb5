"""A user's own function of windows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mpimr._base.boxes import ceil_div, grid, shape_of, slices
from mpimr._base.errors import Error, UsageError, blame
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import show_shape
from mpimr._io.form import Form, fit
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.layer import Layer, PaddingMode, float_type

# User functions often copy every window, so one call's windows total about this many cells.
CELLS_PER_CALL = 1 << 20


class Stencil(Layer):
    """`function` takes a tile of whole windows of each input, and returns a value for each window.

    No-data is NaN. With `stack`, a tile has all the bands, and the result may have bands too.
    """

    can_skip = False
    _others: tuple[Form, ...] = ()  # of the inputs after the first

    def __init__(
        self,
        function: Callable[..., Any],
        extent: Extent,
        padding_mode: PaddingMode = "zeros",
        stack: bool = False,
        arity: int = 1,
    ) -> None:
        self.function, self.mixes, self.arity = function, stack, arity
        self._set_extent(extent, padding_mode)

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        if self.mixes and len(axes) > 2:
            raise UsageError("with stack=True, a window covers only the last two axes")
        self.axes = axes

    def bind(self, form: Form, *others: Form) -> Self:
        bound = super().bind(form)
        bound._others = others
        if self.mixes:
            bound.depth = math.prod(bound._try(form).shape[:-2])
        return bound

    @property
    def is_plain(self) -> bool:
        return super().is_plain and not self.mixes

    def dtype(self, form: Form) -> DType:
        dtype = self._try(form).dtype
        return float_type(dtype) if any(each.nodata for each in (form, *self._others)) else dtype

    def result(self, form: Form) -> Form:
        nodata = any(each.nodata for each in (form, *self._others))
        return replace(super().result(form), nodata=nodata)

    def _channels(self, given: Shape, form: Form) -> Shape:
        return (*given[:-1], *self._try(form).shape[:-2]) if self.mixes else given

    def _try(self, form: Form) -> Array:
        """Calls the function on a small tile of ones, to learn the result's type and bands."""
        counts = [
            2 - (axis.stride >= 64 or whole)
            for axis, whole in zip(self.axes, self.whole, strict=True)
        ]
        shape = (1, *form.shape)[-3:-2] * self.mixes + shape_of(self.cover((*map(range, counts),)))
        forms = [form, *(self._others or [form] * (self.arity - 1))]
        tiles = [np.ones(shape, float_type(f.dtype) if f.nodata else f.dtype) for f in forms]
        with np.errstate(all="ignore"):
            return self._call(tiles, tuple(counts), "a trial tile of ones")

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        return self.apply_box(block, (rows, cols))

    def apply_box(self, block: Block, windows: Box) -> Array:
        spans, blocks = self.cover(windows), (block, *block.others)
        tiles = [
            each.tile(spans, dtype if each.valid is None else float_type(dtype), 0, np.nan)
            for each in blocks
            for dtype in [each.values.dtype]
        ]
        steps = [*shape_of(windows)]
        while math.prod(steps) > max(CELLS_PER_CALL // math.prod(self.window), 1):
            longest = steps.index(max(steps))
            steps[longest] = ceil_div(steps[longest], 2)

        def compute(channel: int | slice, part: Box) -> Array:
            held = self.cover(part)
            where = f"the tile at row {held[-2].start}, column {held[-1].start}"
            own = [tile[channel, *slices(held, spans)].copy() for tile in tiles]
            return self._call(own, shape_of(part), where)

        channels: Any = [slice(None)] if self.mixes else range(len(block.values))
        places = [(channel, part) for channel in channels for part in grid(windows, steps)]
        results = [compute(*place) for place in places]
        shape = self.depth if self.mixes else len(channels), *shape_of(windows)
        out = np.empty(shape, np.result_type(*{result.dtype for result in results}))
        for (channel, part), result in zip(places, results, strict=True):
            if self.mixes and math.prod(result.shape[:-2]) != self.depth:
                raise Error(f"the stencil returned {self.depth} bands at first, and later others")
            out[channel, *slices(part, windows)] = result
        return (
            out if all(each.valid is None for each in blocks) else fit(out, float_type(out.dtype))
        )

    def fold(self, listed: Listed) -> Array:
        """Lays the windows side by side, each at a multiple of the stride."""
        dtype = listed.values.dtype if listed.valid is None else float_type(listed.values.dtype)
        (height, width), across = self.window, self.axes[1]
        every = ceil_div(width, across.stride)
        pitch = every * across.stride
        rows, cols = np.divmod(listed.places, width)
        cols += listed.windows() * pitch
        values, results = listed.filled(dtype, np.nan), []
        step = max(CELLS_PER_CALL // (height * max(width * every, pitch)), 1)
        for first in range(0, len(listed.rows), step):
            count = min(step, len(listed.rows) - first)
            part = slice(listed.bounds[first], listed.bounds[first + count])
            tile = np.zeros((height, (count - 1) * pitch + width), dtype)
            tile[rows[part], cols[part] - first * pitch] = values[part]
            out = self._call([tile], (1, (count - 1) * every + 1), "a row of sparse windows")
            results.append(out[:, ::every])
        return np.concatenate(results, axis=1)

    def background(self, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return self._call([np.zeros(self.window, dtype)], (1, 1), "a trial tile of zeros")[0]

    def _call(self, tiles: list[Array], counts: Shape, where: str) -> Array:
        try:
            out = np.asarray(self.function(*tiles))
        except (Exception, SystemExit) as error:
            raise blame(error, f"the stencil failed on {where}") from error
        sides = out.shape[self.mixes and out.ndim == 3 :]
        if sides != counts or out.dtype.kind not in "biuf":
            raise Error(
                f"the stencil returned {out.dtype} values of shape {out.shape} for a tile of "
                f"{show_shape(tiles[0].shape)}; it must return a number for each of its "
                f"{show_shape(counts)} windows"
            )
        return out
