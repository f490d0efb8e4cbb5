"""Pooling, as PyTorch defines it."""

import math
from typing import Any, Literal

import numpy as np

from mpimr._errors import UsageError
from mpimr._ext import kernels
from mpimr._formats.matrix_sink import Form, fit
from mpimr._grids.block import Block
from mpimr._grids.layer import Layer, float_type, make_axes
from mpimr._grids.sums import as_signed, narrowed, wide_sums
from mpimr._types import Array, DType, Pair


class Pool(Layer):
    """The max, min, mean or sum of each window. The stride is the window unless it is given."""

    def __init__(
        self,
        how: Literal["max", "min", "mean", "sum"],
        window: Any = 2,
        stride: Any = None,
        padding: Any = 0,
        ceil: bool = False,
    ) -> None:
        if how not in ("max", "min", "mean", "sum"):
            raise UsageError(f"pooling takes the max, min, mean or sum, not {how!r}")
        self.how = how
        self.axes = make_axes(window, window if stride is None else stride, padding, ceil)
        if any(axis.after > axis.window // 2 for axis in self.axes):
            raise UsageError("--padding is at most half of --window")

    def dtype(self, form: Form) -> DType:
        if form.nodata or self.how == "mean":
            return float_type(form.dtype)
        return np.dtype(np.int64) if self.how == "sum" and form.dtype.kind != "f" else form.dtype

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        spans, counts = self.spans(rows, cols), (len(rows), len(cols))
        dtype = block.values.dtype
        if self.how in ("max", "min"):
            out = self._extremes(block, spans, counts)
        elif dtype.kind == "f":
            out = self._float_sums(block.tile(*spans, np.dtype(np.float64), 0), counts)
        else:
            out = self._integer_sums(as_signed(block.tile(*spans, dtype, 0)), counts)

        if self.how == "mean":
            with np.errstate(invalid="ignore"):
                out = out / self._divisors(block, rows, cols)
        if block.valid is not None:
            present = self._pool("max", block.mask(*spans, False).view(np.uint8), counts)
            out = np.where(present, fit(np.where(present, out, 0), float_type(out.dtype)), np.nan)
        with np.errstate(over="ignore"):
            return out.astype(dtype, copy=False) if dtype.kind == "f" else out

    def _pool(self, how: str, tile: Array, counts: Pair) -> Array:
        out = np.empty((len(tile), *counts), tile.dtype)
        for plane, pooled in zip(tile, out, strict=True):
            kernels.pool(how, plane, self.window, self.stride, pooled)
        return out

    def _extremes(self, block: Block, spans: tuple[range, range], counts: Pair) -> Array:
        dtype = block.values.dtype
        ends: tuple[float, float]
        if dtype.kind == "f":
            dtype, ends = np.promote_types(dtype, np.float32), (-np.inf, np.inf)
        else:
            dtype = np.promote_types(dtype, np.uint8) if dtype.kind == "b" else dtype
            ends = np.iinfo(dtype).min, np.iinfo(dtype).max
        return self._pool(self.how, block.tile(*spans, dtype, ends[self.how == "min"]), counts)

    def _float_sums(self, tile: Array, counts: Pair) -> Array:
        """Row by row through the window, which is PyTorch's order, so the bits are its bits."""
        out, ones = np.empty((len(tile), *counts)), np.ones((1, 1, *self.window))
        for channel in range(len(tile)):
            kernels.correlate(tile[channel, None], ones, self.stride, out[channel, None])
        return out

    def _integer_sums(self, tile: Array, counts: Pair) -> Array:
        if (narrow := narrowed(tile, math.prod(self.window))) is not None:
            return self._pool("sum", narrow, counts)
        ones, exact = np.ones((1, 1, *self.window), np.int64), self.how == "sum"
        return np.concatenate(
            [wide_sums(p[None], ones, self.stride, (1, *counts), exact) for p in tile]
        )

    def _divisors(self, block: Block, rows: range, cols: range) -> Array | int:
        """Padding counts, as in PyTorch; what --ceil reaches past it does not, nor does no-data."""
        sides = []
        for axis, windows, cells in zip(self.axes, (rows, cols), block.shape, strict=True):
            starts = axis.start(windows.start) + axis.stride * np.arange(len(windows))
            sides.append(np.minimum(cells + axis.after - starts, axis.window))
        whole = (sides[0][-1], sides[1][-1]) == self.window
        divisors = math.prod(self.window) if whole else np.outer(*sides)
        if block.valid is None:
            return divisors
        absent = ~block.mask(*self.spans(rows, cols), True)
        return divisors - self._pool("sum", absent.astype(np.int64), (len(rows), len(cols)))
