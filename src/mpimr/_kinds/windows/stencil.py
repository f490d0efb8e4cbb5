"""A user's own function of windows."""

import math
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.source import as_array
from mpimr._base.boxes import ceil_div, grid, shape_of, slices
from mpimr._base.errors import Error, UsageError, blame
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import show_shape
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.layer import Layer, PaddingMode, float_type
from mpimr._kinds.windows.tiling import BYTES_PER_CELL

# User functions often copy every window, so one call's windows total about this many cells.
CELLS_PER_CALL = 1 << 20
_FIRST_CHECKS, _CHECK_EVERY = 2, 128  # calls, each of which is then made three times


class Stencil(Layer):
    """`function` takes a tile of whole windows of each input, and returns a value for each window.

    No-data is NaN. With `stack`, a tile has all the bands, and the result may have bands too.
    """

    can_skip = False
    _others: tuple[ArrayForm, ...] = ()  # of the inputs after the first
    _calls = _checks = 0  # on this rank, so far

    def __init__(
        self,
        function: Callable[..., Any],
        extent: Extent,
        padding_mode: PaddingMode | None = None,
        stack: bool = False,
        arity: int = 1,
    ) -> None:
        self.function, self.mixes, self.arity = function, stack, arity
        self._set_extent(extent, padding_mode)

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        if self.mixes and len(axes) > 2:
            raise UsageError("with stack=True, a window covers only the last two axes")
        self.axes = axes

    def bind(self, form: ArrayForm, *others: ArrayForm) -> Self:
        bound = super().bind(form)
        bound._others = others
        if self.mixes:
            bound.depth = math.prod(bound._try(form).shape[:-2])
        return bound

    @property
    def is_plain(self) -> bool:
        return super().is_plain and not self.mixes

    def dtype(self, form: ArrayForm) -> DType:
        dtype = self._try(form).dtype
        return float_type(dtype) if self._has_gaps(form) else dtype

    def result(self, form: ArrayForm) -> ArrayForm:
        result = super().result(form)
        return replace(result, nodata=result.nodata or self._has_gaps(form))

    def _has_gaps(self, form: ArrayForm) -> bool:
        return self.pads_with_gaps or any(each.nodata for each in (form, *self._others))

    def _channels(self, given: Shape, form: ArrayForm) -> Shape:
        return (*given[:-1], *self._try(form).shape[:-2]) if self.mixes else given

    def _try(self, form: ArrayForm) -> Array:
        """Calls the function on a small tile of ones, to learn the result's type and bands."""
        counts = [
            2 - (axis.stride >= 64 or whole)
            for axis, whole in zip(self.axes, self.whole, strict=True)
        ]
        shape = (1, *form.shape)[-3:-2] * self.mixes + shape_of(self.cover((*map(range, counts),)))
        forms = [form, *(self._others or [form] * (self.arity - 1))]
        gaps = self.pads_with_gaps
        tiles = [
            np.ones(shape, float_type(f.dtype) if f.nodata or gaps else f.dtype) for f in forms
        ]
        with np.errstate(all="ignore"):
            return self._call(tiles, tuple(counts), "a trial tile of ones")

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        return self.apply_box(block, (rows, cols))

    def apply_box(self, block: Block, windows: Box) -> Array:
        spans, blocks = self.cover(windows), (block, *block.others)
        padding = np.nan if self.pads_with_gaps else 0
        tiles = [
            each.tile(spans, dtype if each.valid is None else float_type(dtype), padding, np.nan)
            for each in blocks
            for dtype in [each.values.dtype]
        ]

        def compute(channel: int | slice, part: Box) -> Array:
            held = self.cover(part)
            where = f"the tile at row {held[-2].start}, column {held[-1].start}"
            own = [tile[channel, *slices(held, spans)] for tile in tiles]
            return self._compute(own, shape_of(part), where)

        channels: Any = [slice(None)] if self.mixes else range(len(block.values))
        steps = self._steps(
            windows, partial(compute, channels[0]), sum(tile[channels[0]].size for tile in tiles)
        )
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

    _most, _is_at_limit = 1, False  # what the trials have shown of the windows for one call

    def _steps(self, windows: Box, compute: Callable[[Box], Array], cells: int) -> Shape:
        """The windows for one call. They are few, in case the function copies each one's cells.

        While the halos are much of such a tile, trials show whether it has the memory for more.
        """
        while True:
            steps = [*shape_of(windows)]
            while math.prod(steps) > max(CELLS_PER_CALL // math.prod(self.window), self._most):
                longest = steps.index(max(steps))
                steps[longest] = ceil_div(steps[longest], 2)
            first = next(grid(windows, steps))
            shares = [
                math.prod(shape_of(self.cover(b))) / math.prod(shape_of(b))
                for b in (first, windows)
            ]
            if self._is_at_limit or shares[0] < 1.2 * shares[1]:
                return tuple(steps)
            room = max(2 * BYTES_PER_CELL * cells, 8 * CELLS_PER_CALL)
            growth = min(room // max(_peak_memory(partial(compute, first)), 1), 16)
            self._most, self._is_at_limit = max(math.prod(steps) * growth, self._most), growth < 2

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
            out = self._compute([tile], (1, (count - 1) * every + 1), "a row of sparse windows")
            results.append(out[:, ::every])
        return np.concatenate(results, axis=1)

    def background(self, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return self._call([np.zeros(self.window, dtype)], (1, 1), "a trial tile of zeros")[0]

    def _compute(self, tiles: list[Array], counts: Shape, where: str) -> Array:
        """Calls the function on real data, and now and then makes sure that it keeps to windows."""
        out = self._call([tile.copy() for tile in tiles], counts, where)
        self._calls += 1
        if self._checks < _FIRST_CHECKS or self._calls % _CHECK_EVERY == 0:
            self._check_cuts(tiles, out, counts, where)
        return out

    def _check_cuts(self, tiles: list[Array], out: Array, counts: Shape, where: str) -> None:
        """Two overlapping cuts of a tile must give what the whole did.

        They leave out an odd number of windows, which upsets anything that pools its tile.
        """
        dropped = [(count // 4 | 1) * (count > 1) for count in counts]
        if not any(dropped) or not _varies(out):
            return
        self._checks += 1
        late = tuple(map(range, dropped, counts))
        early = tuple(range(count - n) for count, n in zip(counts, dropped, strict=True))
        for windows in (late, early):
            cells: Any = [
                slice(side.start * axis.stride, (side.stop - 1) * axis.stride + axis.window)
                for side, axis in zip(windows, self.axes, strict=True)
            ]
            inside: Any = ..., *slices(windows)
            again = self._call([t[..., *cells].copy() for t in tiles], shape_of(windows), where)
            if not _agree(out[inside], again):
                raise Error(
                    f"the stencil gave other values for the same windows when {where} was cut in "
                    "another way, so its result would change with the ranks and the memory. A "
                    "value must depend only on the cells of its window: widen `window` to all "
                    "that it looks at, and do not label, normalise or pool over the tile"
                )

    def _call(self, tiles: list[Array], counts: Shape, where: str) -> Array:
        try:
            out = as_array(self.function(*tiles))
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


def _peak_memory(call: Callable[[], object]) -> int:
    """The bytes that a call takes: from Python and NumPy, or from a library of its own."""
    import tracemalloc

    def resident() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 * (sys.platform != "darwin")

    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    try:
        before = tracemalloc.get_traced_memory()[0], resident()
        call()
        return max(tracemalloc.get_traced_memory()[1] - before[0], resident() - before[1])
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _varies(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size) and known.min() != known.max()


def _agree(whole: Array, cut: Array) -> bool:
    """To rounding, which in a running sum or a Fourier transform depends on the tile."""
    if whole.shape != cut.shape or "f" not in (whole.dtype.kind, cut.dtype.kind):
        return np.array_equal(whole, cut)
    largest = float(np.abs(whole[np.isfinite(whole)]).max(initial=0))
    slack = 1e-6 if min(whole.itemsize, cut.itemsize) == 8 else 1e-3
    return np.allclose(whole, cut, 0, slack * largest, equal_nan=True)
