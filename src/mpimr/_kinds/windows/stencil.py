"""A user's own function of windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr._base.errors import Error, blame
from mpimr._base.types import Array, DType, Pair
from mpimr._base.units import show_shape
from mpimr._io.form import Form, fit
from mpimr._kinds.windows.axis import ceil_div, within
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.layer import Layer, float_type, make_axes

# User functions often copy every window, so one call's windows total about this many cells.
CELLS_PER_CALL = 1 << 20


class Stencil(Layer):
    """`function` takes a tile of whole windows, and returns a value for each. No-data is NaN."""

    can_skip = False

    def __init__(
        self, function: Callable[[Array], Any], window: Any, stride: Any = 1, padding: Any = 0
    ) -> None:
        self.function = function
        self.axes = make_axes(window, stride, padding, ceil=False)

    def dtype(self, form: Form) -> DType:
        """Finds the result's dtype by calling the function on a small tile of ones."""
        given = float_type(form.dtype) if form.nodata else form.dtype
        shape = [axis.window + (axis.stride if axis.stride < 64 else 0) for axis in self.axes]
        counts = [
            (n - axis.window) // axis.stride + 1 for n, axis in zip(shape, self.axes, strict=True)
        ]
        with np.errstate(all="ignore"):
            dtype = self._call(
                np.ones(shape, given), (counts[0], counts[1]), "a trial tile of ones"
            ).dtype
        return float_type(dtype) if form.nodata else dtype

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        dtype = block.values.dtype if block.valid is None else float_type(block.values.dtype)
        spans = self.spans(rows, cols)
        tile = block.tile(*spans, dtype, 0, np.nan)
        windows = max(CELLS_PER_CALL // math.prod(self.window), 1)
        width = min(len(cols), max(math.isqrt(windows), windows // len(rows)))
        height = windows // width

        def compute(plane: Array, down: range, across: range) -> Array:
            held = self.spans(down, across)
            part = plane[within(held[0], spans[0]), within(held[1], spans[1])].copy()
            where = f"the tile at row {held[0].start}, column {held[1].start}"
            return self._call(part, (len(down), len(across)), where)

        strips = [rows[top : top + height] for top in range(0, len(rows), height)]
        pieces = [cols[left : left + width] for left in range(0, len(cols), width)]
        out = np.stack(
            [np.block([[compute(p, r, c) for c in pieces] for r in strips]) for p in tile]
        )
        return out if block.valid is None else fit(out, float_type(out.dtype))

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
            out = self._call(tile, (1, (count - 1) * every + 1), "a row of sparse windows")
            results.append(out[:, ::every])
        return np.concatenate(results, axis=1)

    def background(self, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return self._call(np.zeros(self.window, dtype), (1, 1), "a trial tile of zeros")[0]

    def _call(self, tile: Array, counts: Pair, where: str) -> Array:
        try:
            out = np.asarray(self.function(tile))
        except (Exception, SystemExit) as error:
            raise blame(error, f"the stencil failed on {where}") from error
        if out.shape != counts or out.dtype.kind not in "biuf":
            raise Error(
                f"the stencil returned {out.dtype} values of shape {out.shape} for a tile of "
                f"{show_shape(tile.shape)}; it must return a number for each of its "
                f"{show_shape(counts)} windows"
            )
        return out
