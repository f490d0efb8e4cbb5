"""Filtering, as PyTorch's conv2d defines it: cross-correlation, with zero padding."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, DType
from mpimr._base.units import show_count
from mpimr._ext import kernels
from mpimr._io.form import Form, fit
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.kernel import load_bias, load_kernel
from mpimr._kinds.windows.layer import Layer, float_type, make_axes
from mpimr._kinds.windows.sums import add_exactly, as_signed, group_sums, narrowed, wide_sums


class Conv2d(Layer):
    """A layer for `mr.windows`: the dot product of each window with a kernel, as in PyTorch.

    kernel: a name such as "sobel-x", a file or an array. A bank, shaped (filters, height, width)
        or (filters, channels, height, width), gives a stack.
    stride, padding, ceil: as in `mr.Pool`. Padding is zeros, and "same" keeps the shape.
    flip: turn the kernel round, for a true convolution.
    bias: added to the results: a number, one for each filter, or a file.
    via: "broadcast" sends each rank the kernel once; "mapper" shuffles a copy for every window.

    >>> layer = mr.Conv2d([[0, 1, 0], [1, -4, 1], [0, 1, 0]], padding="same")
    """

    def __init__(
        self,
        kernel: Any,
        stride: Any = 1,
        padding: Any = 0,
        ceil: bool = False,
        flip: bool = False,
        bias: Any = None,
        via: Literal["broadcast", "mapper"] = "broadcast",
    ) -> None:
        if via not in ("broadcast", "mapper"):
            raise UsageError(f"a kernel comes by broadcast or mapper, not {via!r}")
        weights = load_kernel(kernel)
        self._stacked, window = weights.ndim > 2, weights.shape[-2:]
        self.depth = len(weights) if self._stacked else 1
        self.axes = make_axes(window, stride, padding, ceil)
        self.bias = None if bias is None else load_bias(bias, self.depth)
        if weights.dtype.kind != "f" and self.bias is not None and self.bias.dtype.kind == "f":
            weights = weights.astype(np.float64)
        self.bank = (weights[..., ::-1, ::-1] if flip else weights).reshape(self.depth, -1, *window)
        if weights.dtype.kind != "f":
            filters = as_signed(self.bank).reshape(self.depth, -1).tolist()
            self._weight = max(1, *(sum(map(abs, taps)) for taps in filters))
        if via == "mapper":
            self.kernel_records = self.bank.reshape(-1)

    def dtype(self, form: Form) -> DType:
        dtype = self._promoted(form.dtype)
        return float_type(dtype) if form.nodata else dtype

    def result(self, form: Form) -> Form:
        if (channels := math.prod(form.shape[:-2])) != self.bank.shape[1]:
            raise Error(
                f"the input has {show_count(channels, 'channel')}, but the kernel has "
                f"{self.bank.shape[1]}; it must be shaped (filters, {channels}, height, width)"
            )
        return super().result(replace(form, shape=(self.depth,) * self._stacked + form.shape[-2:]))

    def background(self, dtype: DType) -> Array | None:
        if not np.isfinite(self.bank).all():
            return None
        return self._biased(np.zeros(self.depth, self._promoted(dtype)))

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        spans, shape = self.spans(rows, cols), (self.depth, len(rows), len(cols))
        dtype = self._promoted(block.values.dtype)
        if dtype.kind == "f":
            out = self._correlate(block.tile(*spans, np.promote_types(dtype, np.float32), 0), shape)
        else:
            tile = as_signed(block.tile(*spans, block.values.dtype, 0))
            if (narrow := narrowed(tile, self._weight)) is not None:
                out = self._correlate(narrow, shape)
            else:
                out = wide_sums(tile, self.bank.astype(np.int64, "C"), self.stride, shape, True)
        if block.valid is None:
            return self._finish(out, None, dtype)
        whole = np.empty(shape[1:], np.uint8)
        valid = block.mask(*spans, True).view(np.uint8).min(axis=0)
        kernels.pool("min", valid, self.window, self.stride, whole)
        return self._finish(out, whole, dtype)

    def fold(self, listed: Listed) -> Array:
        dtype, area = self._promoted(listed.values.dtype), math.prod(self.window)
        real = dtype.kind == "f"
        values = listed.filled(
            np.promote_types(dtype, np.float32) if real else listed.values.dtype, 0
        )
        weights, places = self.bank.reshape(-1), listed.places
        if listed.kernels is not None:
            weights, places = listed.kernels.reshape(-1), places + listed.windows() * weights.size
        taps = (weights[places + area * number] for number in range(self.depth))
        out = np.stack(
            [group_sums(listed.bounds, values, w.astype(values.dtype) if real else w) for w in taps]
        )
        if listed.valid is None:
            return self._finish(out, None, dtype)
        inside, _, present = listed.cell_counts(self.axes)
        return self._finish(out, present == inside, dtype)

    def _promoted(self, dtype: DType) -> DType:
        real = "f" in (dtype.kind, self.bank.dtype.kind)
        return np.promote_types(dtype, self.bank.dtype) if real else np.dtype(np.int64)

    def _correlate(self, tile: Array, shape: tuple[int, ...]) -> Array:
        out = np.empty(shape, tile.dtype)
        kernels.correlate(tile, np.ascontiguousarray(self.bank, tile.dtype), self.stride, out)
        return out

    def _biased(self, out: Array) -> Array:
        if self.bias is None:
            return out
        bias = self.bias.reshape(-1, *[1] * (out.ndim - 1))
        if out.dtype.kind != "f":
            return add_exactly(out, as_signed(bias))
        return np.add(out, bias.astype(out.dtype), out=out)

    def _finish(self, out: Array, whole: Array | None, dtype: DType) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            out = self._biased(out)
            out = out.astype(dtype, copy=False) if dtype.kind == "f" else out
        return out if whole is None else np.where(whole, fit(out, float_type(dtype)), np.nan)
