"""Pooling, as PyTorch defines it."""

import math
from typing import Any, Literal

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Array, DType, Pair
from mpimr._ext import kernels
from mpimr._io.form import Form, fit
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.layer import Layer, float_type, make_axes
from mpimr._kinds.windows.sums import as_signed, group_sums, narrowed, wide_sums


class Pool(Layer):
    """A layer for `mr.windows`: the max, min, mean or sum of each window, as `how` says.

    window: its size. Like the next two, it is an `mr.Size`: 5, "5x3" or (5, 3).
    stride: the step between windows; by default, the window.
    padding: the cells added on each side; at most half of the window.
    ceil: keep the partial windows at the bottom and on the right.

    >>> layer = mr.Pool("mean", window=3, stride=2, padding=1)
    """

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
                out = out / (self._areas(rows, cols, block.shape) - self._absent(block, rows, cols))
        if block.valid is None:
            return _finish(out, None, dtype)
        return _finish(
            out, self._pool("max", block.mask(*spans, False).view(np.uint8), counts), dtype
        )

    def fold(self, listed: Listed) -> Array:
        dtype = listed.values.dtype
        inside, zeros, present = listed.cell_counts(self.axes)
        if self.how in ("max", "min"):
            best = np.maximum if self.how == "max" else np.minimum
            out = best.reduceat(listed.filled(*self._identity(dtype)), listed.bounds[:-1])
            best(out, 0, out=out, where=zeros > 0)
        else:
            values = listed.filled(np.dtype(np.float64) if dtype.kind == "f" else dtype, 0)
            out = group_sums(listed.bounds, values, exact=self.how == "sum")

        if self.how == "mean":
            down, across = self._sides(listed.rows, listed.cols, listed.shape)
            with np.errstate(invalid="ignore"):
                out = out / (down * across - (inside - present))
        return _finish(out, None if listed.valid is None else present, dtype)[None]

    def _pool(self, how: str, tile: Array, counts: Pair) -> Array:
        out = np.empty((len(tile), *counts), tile.dtype)
        for plane, pooled in zip(tile, out, strict=True):
            kernels.pool(how, plane, self.window, self.stride, pooled)
        return out

    def _extremes(self, block: Block, spans: tuple[range, range], counts: Pair) -> Array:
        tile = block.tile(*spans, *self._identity(block.values.dtype))
        return (
            tile.copy()
            if self.window == self.stride == (1, 1)
            else self._pool(self.how, tile, counts)
        )

    def _identity(self, dtype: DType) -> tuple[DType, float]:
        """Returns a dtype that the kernels accept, and the identity of max or min in it."""
        if dtype.kind == "f":
            return np.promote_types(dtype, np.float32), np.inf if self.how == "min" else -np.inf
        dtype = np.promote_types(dtype, np.uint8) if dtype.kind == "b" else dtype
        return dtype, np.iinfo(dtype).max if self.how == "min" else np.iinfo(dtype).min

    def _float_sums(self, tile: Array, counts: Pair) -> Array:
        """Sums each window row by row, as PyTorch does, so that the results are bit-identical."""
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

    def _areas(self, rows: range, cols: range, shape: Pair) -> Array | int:
        down, across = self._sides(
            np.arange(rows.start, rows.stop), np.arange(cols.start, cols.stop), shape
        )
        whole = (down[-1], across[-1]) == self.window
        return math.prod(self.window) if whole else np.outer(down, across)

    def _sides(self, rows: Array, cols: Array, shape: Pair) -> list[Array]:
        """Returns the window sides for a mean: with padding, but not --ceil's overhang."""
        return [
            np.minimum(cells + axis.after + axis.before - windows * axis.stride, axis.window)
            for axis, windows, cells in zip(self.axes, (rows, cols), shape, strict=True)
        ]

    def _absent(self, block: Block, rows: range, cols: range) -> Array | int:
        if block.valid is None:
            return 0
        absent = ~block.mask(*self.spans(rows, cols), True)
        return self._pool("sum", absent.astype(np.int64), (len(rows), len(cols)))


def _finish(out: Array, present: Array | None, given: DType) -> Array:
    if present is not None:
        out = np.where(present, fit(np.where(present, out, 0), float_type(out.dtype)), np.nan)
    with np.errstate(over="ignore"):
        return out.astype(given, copy=False) if given.kind == "f" else out
