"""Pooling, as PyTorch defines it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._base.boxes import shape_of
from mpimr._base.errors import UsageError
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._ext import kernels
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.layer import Layer, PaddingMode, float_type
from mpimr._kinds.windows.meaning import Meaning
from mpimr._kinds.windows.sums import add_exactly, as_signed, from_wide, group_sums, narrowed

_UFUNCS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "sum": np.add}
_HALF = 0xFFFFFFFF


class Partial(NamedTuple):
    """What some of the cells of each window come to."""

    total: Array  # their sum, or their extreme
    absent: Array | None  # how many have no data, unless none do


class Pool(Layer):
    """A layer for `mr.windows`: the max, min, mean or sum of each window, as `how` says.

    window: its size. Like the next two, it is an `mr.Size`: 5, "5x3", (3, 5, 5) or "lat=4,lon=4".
    stride: the step between windows; by default, the window.
    padding: the cells added on each side; at most half of the window.
    ceil: keep the partial windows at the end of each axis.
    padding_mode: "zeros"; "nodata", the default for an input with coordinates or a place; or
        "reflect", "replicate" or "circular" for the array's own cells.

    >>> layer = mr.Pool("mean", window=3, stride=2, padding=1)
    """

    def __init__(
        self,
        how: Literal["max", "min", "mean", "sum"],
        window: Any = 2,
        stride: Any = None,
        padding: Any = 0,
        ceil: bool = False,
        padding_mode: PaddingMode | None = None,
    ) -> None:
        if how not in ("max", "min", "mean", "sum"):
            raise UsageError(f"pooling takes the max, min, mean or sum, not {how!r}")
        self.how = how
        self._set_extent(Extent.parse(window, stride, padding, ceil, True), padding_mode)

    def _set_axes(self, axes: tuple[Axis, ...]) -> None:
        if any(axis.after > axis.window // 2 for axis in axes):
            raise UsageError("--padding is at most half of --window")
        self.axes = axes

    def dtype(self, form: ArrayForm) -> DType:
        if form.nodata or self.how == "mean":
            return float_type(form.dtype)
        return np.dtype(np.int64) if self.how == "sum" and form.dtype.kind != "f" else form.dtype

    @property
    def pads_with_gaps(self) -> bool:
        return False  # it leaves them out, and every window has a cell of the array

    @property
    def meaning(self) -> Meaning:  # type: ignore[override]
        """How much of what the input's values mean holds for the result's."""
        if math.prod(self.window) == 1:
            return Meaning.VALUES
        return {"mean": Meaning.QUANTITY, "sum": Meaning.UNITS}.get(self.how, Meaning.VALUES)

    @property
    def cell_method(self) -> str:  # type: ignore[override]
        """CF's word for what it does."""
        return {"max": "maximum", "min": "minimum"}.get(self.how, self.how)

    def keeps_scaling(self, scaling: Sequence[tuple[float, float]]) -> bool:
        if self.how == "mean":
            return not (self.padding_mode in (None, "zeros") and self.is_padded)
        is_rising = self.how != "sum" and all(scale > 0 for scale, _ in scaling)
        return is_rising or math.prod(self.window) == 1

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        return self.apply_box(block, (rows, cols))

    def apply_box(self, block: Block, windows: Box) -> Array:
        given = ArrayForm(block.shape, block.values.dtype, block.valid is not None)
        return self.finish(self.gather(block, windows), windows, given)

    def gather(self, block: Block, windows: Box) -> Partial:
        """The first half of `apply`. A long window is gathered in parts, which `merge` joins."""
        spans, counts, dtype = self.cover(windows), shape_of(windows), block.values.dtype
        absent = None
        if block.valid is None or block.valid.all():
            block = replace(block, valid=None)
        else:
            absent = self._pool("sum", (~block.mask(spans, True)).astype(np.int32), counts)
        if self.how in ("max", "min"):
            return Partial(
                self._pool(self.how, block.tile(spans, *self._identity(dtype)), counts), absent
            )
        if dtype.kind == "f":
            return Partial(self._pool("sum", block.tile(spans, dtype, 0), counts), absent)
        return Partial(self._integer_sums(as_signed(block.tile(spans, dtype, 0)), counts), absent)

    def merge(self, first: Partial, second: Partial) -> Partial:
        """Joins what two parts of the same windows come to."""
        if self.how in ("max", "min"):
            total = _UFUNCS[self.how](first.total, second.total)
        elif self.how == "sum" and first.total.dtype.kind != "f":
            total = add_exactly(first.total, second.total)
        else:
            with np.errstate(all="ignore"):
                total = np.add(first.total, second.total, dtype=np.float64)
        counts = [part.absent for part in (first, second) if part.absent is not None]
        return Partial(total, reduce(partial(np.add, dtype=np.int64), counts) if counts else None)

    def finish(self, whole: Partial, windows: Box, given: ArrayForm) -> Array:
        """The second half of `apply`, for an input of the form `given`."""
        (out, absent), present = whole, np.array(True) if given.nodata else None
        if self.how != "mean" and absent is None:
            return _finish(out, present, given.dtype)
        numbers = [np.arange(side.start, side.stop) for side in windows]
        areas = _product(self._sides(numbers, given.shape))
        if absent is not None:
            held = [*map(Axis.held, self.axes, numbers, given.shape)]
            present = absent < (areas if self.repeats_cells else _product(held))
        if self.how == "mean":
            with np.errstate(invalid="ignore"):
                out = out / (areas if absent is None else areas - absent)
        return _finish(out, present, given.dtype)

    def fold(self, listed: Listed) -> Array:
        dtype = listed.values.dtype
        inside, zeros, present = listed.cell_counts(self.axes)
        if self.how in ("max", "min"):
            best = _UFUNCS[self.how]
            out = best.reduceat(listed.filled(*self._identity(dtype)), listed.bounds[:-1])
            best(out, 0, out=out, where=zeros > 0)
        else:
            values = listed.filled(np.dtype(np.float64) if dtype.kind == "f" else dtype, 0)
            out = group_sums(listed.bounds, values, exact=self.how == "sum")

        if self.how == "mean":
            down, across = self._sides([listed.rows, listed.cols], listed.shape)
            with np.errstate(invalid="ignore"):
                out = out / (down * across - (inside - present))
        return _finish(out, None if listed.valid is None else present, dtype)[None]

    def _pool(self, how: str, tile: Array, counts: Shape) -> Array:
        """Axis by axis, in a fixed order. Floats are summed in float64."""
        is_real_sum = how == "sum" and tile.dtype.kind == "f"
        dtype = np.dtype(np.float64) if is_real_sum else tile.dtype
        for number, axis in enumerate(self.axes[:-2]):
            if (axis.window, axis.stride) != (1, 1):
                tile = _fold_along(_UFUNCS[how], tile, number + 1, axis, counts[number], dtype)
        window, stride = self.window[-2:], self.stride[-2:]
        if window == stride == (1, 1):
            return tile.astype(dtype, order="C")
        out, ones = np.empty((len(tile), *counts), dtype), np.ones((1, 1, *window) * is_real_sum)
        for plane in np.ndindex(out.shape[:-2]):
            if is_real_sum:  # row by row, as PyTorch does, so that the results are bit-identical
                values = tile[plane].astype(dtype, copy=False)
                kernels.correlate(values[None], ones, stride, out[plane][None])
            else:
                kernels.pool(how, tile[plane], window, stride, out[plane])
        return out

    def _identity(self, dtype: DType) -> tuple[DType, float]:
        """Returns a dtype that the kernels accept, and the identity of max or min in it."""
        if dtype.kind == "f":
            return np.promote_types(dtype, np.float32), np.inf if self.how == "min" else -np.inf
        dtype = np.promote_types(dtype, np.uint8) if dtype.kind == "b" else dtype
        return dtype, np.iinfo(dtype).max if self.how == "min" else np.iinfo(dtype).min

    def _integer_sums(self, tile: Array, counts: Shape) -> Array:
        if (narrow := narrowed(tile, math.prod(self.window))) is not None:
            return self._pool("sum", narrow, counts)
        # The sums of the low halves, and of the high halves, cannot overflow.
        low, high = (self._pool("sum", half, counts) for half in (tile & _HALF, tile >> 32))
        high += low >> 32
        return from_wide(high << 32 | low & _HALF, high >> 32, True, exact=self.how == "sum")

    def _sides(self, windows: list[Array], shape: Shape) -> list[Array]:
        """The window sides for a mean: with any padding that is data, but not --ceil's overhang."""
        if self.padding_mode == "nodata":
            return [*map(Axis.held, self.axes, windows, shape)]
        return [
            np.minimum(cells + axis.after + axis.before - numbers * axis.stride, axis.window)
            for axis, numbers, cells in zip(self.axes, windows, shape, strict=True)
        ]


def _fold_along(
    join: np.ufunc, tile: Array, number: int, axis: Axis, count: int, dtype: DType
) -> Array:
    """Joins the cells of each window along the axis of this number, first to last."""
    reach, before = (count - 1) * axis.stride + 1, (slice(None),) * number
    first, *rest = (tile[*before, tap : tap + reach : axis.stride] for tap in range(axis.window))
    out = first.astype(dtype, order="C")
    with np.errstate(all="ignore"):
        for tap in rest:
            join(out, tap, out=out)
    return out


def _product(sides: list[Array]) -> Array:
    """The cells in each window of a grid, from its side along each axis. It may only broadcast."""
    return reduce(np.multiply, np.ix_(*(s[:1] if (s == s[0]).all() else s for s in sides)))


def _finish(out: Array, present: Array | None, given: DType) -> Array:
    if present is not None:
        out = fit(out if present.all() else np.where(present, out, 0), float_type(out.dtype))
        out = out if present.all() else np.where(present, out, np.nan)
    with np.errstate(over="ignore"):
        return out.astype(given, copy=False) if given.kind == "f" else out
