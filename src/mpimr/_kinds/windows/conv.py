"""Filtering, as PyTorch's conv2d defines it: cross-correlation."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._base.boxes import shape_of
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import show_count
from mpimr._ext import kernels
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.kernel import load_bias, load_kernel, separate
from mpimr._kinds.windows.layer import Layer, PaddingMode, float_type
from mpimr._kinds.windows.meaning import Meaning
from mpimr._kinds.windows.sums import add_exactly, as_signed, from_wide, group_sums, narrowed


class Conv2d(Layer):
    """A layer for `mr.windows`: the dot product of each window with a kernel, as in PyTorch.

    kernel: a name such as "sobel-x", a file or an array. A bank, shaped (filters, height, width)
        or (filters, channels, height, width), gives a stack. One kernel filters each matrix of one.
    stride, padding, ceil, padding_mode: as in `mr.Pool`. The padding "same" keeps the shape.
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
        padding_mode: PaddingMode | None = None,
    ) -> None:
        if via not in ("broadcast", "mapper"):
            raise UsageError(f"a kernel comes by broadcast or mapper, not {via!r}")
        weights = load_kernel(kernel)
        self._stacked, window = weights.ndim > 2, weights.shape[-2:]
        self.depth = len(weights) if self._stacked else 1
        self._set_extent(Extent.parse(window, stride, padding, ceil, False), padding_mode)
        self.bias = None if bias is None else load_bias(bias, self.depth)
        if weights.dtype.kind != "f" and self.bias is not None and self.bias.dtype.kind == "f":
            weights = weights.astype(np.float64)
        self.bank = (weights[..., ::-1, ::-1] if flip else weights).reshape(self.depth, -1, *window)
        if weights.dtype.kind != "f":
            filters = as_signed(self.bank).reshape(self.depth, -1).tolist()
            self._weight = max(1, *(sum(map(abs, taps)) for taps in filters))
        self._factors = None if self._stacked or via == "mapper" else separate(self.bank[0, 0])
        if via == "mapper":
            self.kernel_records = self.bank.reshape(-1)

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        if len(axes) > 2:
            raise UsageError(
                "a kernel covers the last two axes, and so must --stride and --padding"
            )
        self.axes = axes

    @property
    def mixes(self) -> bool:  # type: ignore[override]
        """Whether it is a bank, which takes all the channels at once."""
        return self._stacked

    @property
    def meaning(self) -> Meaning:  # type: ignore[override]
        """A blur is a weighted mean. What any other kernel gives is not known."""
        is_mean = (self.bank >= 0).all() and np.isclose(self.bank.sum(), 1) and self.bias is None
        return Meaning.QUANTITY if is_mean and not self._stacked else Meaning.NONE

    def dtype(self, form: ArrayForm) -> DType:
        dtype = self._promoted(form.dtype)
        return float_type(dtype) if form.nodata else dtype

    def _channels(self, given: Shape, form: ArrayForm) -> Shape:
        if not self._stacked:
            return given
        if (channels := math.prod(given[-1:])) != self.bank.shape[1]:
            raise Error(
                f"the input has {show_count(channels, 'channel')}, but the kernel has "
                f"{self.bank.shape[1]}; it must be shaped (filters, {channels}, height, width)"
            )
        return (*given[:-1], self.depth)

    def background(self, dtype: DType) -> Array | None:
        if not np.isfinite(self.bank).all():
            return None
        return self._biased(np.zeros(self.depth, self._promoted(dtype)))

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        windows = rows, cols
        spans, dtype = self.cover((rows, cols)), self._promoted(block.values.dtype)
        if dtype.kind == "f":
            tile = block.tile(spans, np.promote_types(dtype, np.float32), 0)
            out = self._each(self._correlate, tile, windows)
        else:
            tile = as_signed(block.tile(spans, block.values.dtype, 0))
            if (narrow := narrowed(tile, self._weight)) is not None:
                out = self._each(self._correlate, narrow, windows)
            else:
                out = self._each(self._correlate_wide, tile, windows)
        if block.valid is None:
            return self._finish(out, None, dtype)
        whole = self._each(
            self._is_whole, block.mask(spans, not self.pads_with_gaps).view(np.uint8), windows
        )
        return self._finish(out, whole, dtype)

    def _each(self, compute: Callable[[Array, Shape], Array], tile: Array, windows: Box) -> Array:
        """A bank takes the channels together, and a single kernel takes each alone."""
        if self._stacked or len(tile) == 1:
            return compute(tile, shape_of(windows))
        return np.concatenate([compute(plane[None], shape_of(windows)) for plane in tile])

    def fold(self, listed: Listed) -> Array:
        dtype, area = self._promoted(listed.values.dtype), math.prod(self.window)
        real = dtype.kind == "f"
        values = listed.filled(
            np.promote_types(dtype, np.float32) if real else listed.values.dtype, 0
        )
        weights, places = self.bank.reshape(-1), listed.places
        if listed.kernels is not None:
            weights, places = listed.kernels.reshape(-1), places + listed.windows() * weights.size
        if real and self._factors:
            out = self._fold_separately(listed, values, *self._factors)[None]
        else:
            taps = (weights[places + area * number] for number in range(self.depth))
            cast = (w.astype(values.dtype) if real else w for w in taps)
            out = np.stack([group_sums(listed.bounds, values, w) for w in cast])
        if listed.valid is None:
            return self._finish(out, None, dtype)
        inside, _, present = listed.cell_counts(self.axes)
        return self._finish(out, present == inside, dtype)

    def _promoted(self, dtype: DType) -> DType:
        real = "f" in (dtype.kind, self.bank.dtype.kind)
        return np.promote_types(dtype, self.bank.dtype) if real else np.dtype(np.int64)

    def _correlate(self, tile: Array, counts: Shape) -> Array:
        if not self._factors:
            return _correlate(tile, self.bank, self.stride, counts)
        (down, across), (column, row) = self.stride, self._factors
        lines = _correlate(tile, row[None, None, None], (1, across), (tile.shape[1], counts[1]))
        return _correlate(lines, column[None, None, :, None], (down, 1), counts)

    def _fold_separately(self, listed: Listed, values: Array, column: Array, row: Array) -> Array:
        """In the order of `_correlate`: along each row of a window, and then down those."""
        rows, cols = np.divmod(listed.places, len(row))
        firsts = np.flatnonzero(np.diff(listed.windows() * len(column) + rows, prepend=-1))
        lines = group_sums(np.append(firsts, len(rows)), values, row[cols].astype(values.dtype))
        return group_sums(
            firsts.searchsorted(listed.bounds), lines, column[rows[firsts]].astype(values.dtype)
        )

    def _correlate_wide(self, tile: Array, counts: Shape) -> Array:
        """In 128 bits, so that only a result can overflow, and not a sum on the way to it."""
        bank = self.bank.astype(np.int64, "C")
        low, high = np.empty((2, self.depth, *counts), np.int64)
        in_range = kernels.correlate_wide(tile.astype(np.int64), bank, self.stride, low, high)
        return from_wide(low, high, in_range, exact=True)

    def _is_whole(self, valid: Array, counts: Shape) -> Array:
        whole = np.empty((1, *counts), np.uint8)
        kernels.pool("min", valid.min(axis=0), self.window, self.stride, whole[0])
        return whole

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


def _correlate(tile: Array, bank: Array, stride: Shape, counts: Shape) -> Array:
    out = np.empty((len(bank), *counts), tile.dtype)
    kernels.correlate(tile, np.ascontiguousarray(bank, tile.dtype), stride, out)
    return out
