"""Filtering, as PyTorch's conv2d defines it: cross-correlation, with zero padding."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._errors import Error
from mpimr._ext import kernels
from mpimr._formats.kernel import load_kernel
from mpimr._formats.matrix_sink import Form, fit
from mpimr._grids.block import Block
from mpimr._grids.layer import Layer, float_type, make_axes
from mpimr._grids.sums import as_signed, narrowed, wide_sums
from mpimr._types import Array, DType


class Conv2d(Layer):
    """The dot product of each window with a kernel: a name, a file or an array."""

    def __init__(
        self, kernel: Any, stride: Any = 1, padding: Any = 0, ceil: bool = False, flip: bool = False
    ) -> None:
        weights = load_kernel(kernel)
        if weights.ndim > 2:
            raise Error(f"the kernel has the shape {weights.shape}; it must have two dimensions")
        self.bank = (weights[::-1, ::-1] if flip else weights)[None, None]
        self.axes = make_axes(weights.shape[-2:], stride, padding, ceil)
        if weights.dtype.kind != "f":
            self._weight = max(sum(map(abs, as_signed(weights).ravel().tolist())), 1)

    def dtype(self, form: Form) -> DType:
        dtype = self._promoted(form.dtype)
        return float_type(dtype) if form.nodata else dtype

    def result(self, form: Form) -> Form:
        if form.shape[:-2] not in ((), (1,)):
            raise Error(f"the input has {form.shape[0]} channels, but the kernel has one")
        return super().result(replace(form, shape=form.shape[-2:]))

    def _promoted(self, dtype: DType) -> DType:
        real = "f" in (dtype.kind, self.bank.dtype.kind)
        return np.promote_types(dtype, self.bank.dtype) if real else np.dtype(np.int64)

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        spans, shape = self.spans(rows, cols), (len(self.bank), len(rows), len(cols))
        dtype = self._promoted(block.values.dtype)
        if dtype.kind == "f":
            tile = block.tile(*spans, np.promote_types(dtype, np.float32), 0)
            out = self._correlate(tile, shape).astype(dtype, copy=False)
        else:
            tile = as_signed(block.tile(*spans, block.values.dtype, 0))
            if (narrow := narrowed(tile, self._weight)) is not None:
                out = self._correlate(narrow, shape)
            else:
                out = wide_sums(tile, self.bank.astype(np.int64, "C"), self.stride, shape, True)
        if block.valid is None:
            return out
        whole = np.empty(shape[1:], np.uint8)
        valid = block.mask(*spans, True).view(np.uint8).min(axis=0)
        kernels.pool("min", valid, self.window, self.stride, whole)
        return np.where(whole, fit(out, float_type(dtype)), np.nan)

    def _correlate(self, tile: Array, shape: tuple[int, ...]) -> Array:
        out = np.empty(shape, tile.dtype)
        kernels.correlate(tile, np.ascontiguousarray(self.bank, tile.dtype), self.stride, out)
        return out
