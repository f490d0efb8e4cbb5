"""Exact sums and dot products of integers, in the narrowest type that is sure to hold them."""

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._ext import kernels
from mpimr._ext.pairs import dots, dots_wide


class Overflow(Error):
    def __init__(self, *message: str) -> None:
        super().__init__(*message or ["a result overflows int64; give the input as floats"])


def as_signed(values: Array) -> Array:
    """Casts integers to int32 or int64, and raises if a value does not fit."""
    if values.dtype == np.uint64 and values.max(initial=0) >> 63:
        raise Overflow
    return values.astype(np.int32 if np.can_cast(values.dtype, np.int32) else np.int64, copy=False)


def narrowed(tile: Array, weight: int) -> Array | None:
    """Casts the tile so that a sum of `weight` values cannot overflow, or returns None."""
    bound = kernels.magnitude(tile.reshape(-1, *tile.shape[-2:])) * weight
    return None if bound >> 63 else tile.astype(np.int64 if bound >> 31 else np.int32, copy=False)


def from_wide(low: Array, high: Array, in_range: bool, exact: bool) -> Array:
    fits = high == low >> 63
    if not in_range or (exact and not fits.all()):
        raise Overflow
    return low if exact else np.where(fits, low, high * 2.0**64 + low.view(np.uint64))


def group_sums(bounds: Array, left: Array, right: Array | None = None, exact: bool = True) -> Array:
    """Sums `left`, or `left * right`, in order between each pair of consecutive bounds."""
    if right is None:
        right = np.broadcast_to(left.dtype.type(1), left.shape)
    if left.dtype.kind == "f":
        out = np.empty(len(bounds) - 1, left.dtype)
        dots(bounds, left, right, out)
        return out
    low, high = np.empty((2, len(bounds) - 1), np.int64)
    left, right = (as_signed(side).astype(np.int64, copy=False) for side in (left, right))
    return from_wide(low, high, dots_wide(bounds, left, right, low, high), exact)


def add_exactly(values: Array, addend: Array) -> Array:
    total = values.astype(np.int64) + addend
    if (((values ^ total) & (addend ^ total)) < 0).any():  # overflow flips the sign
        raise Overflow
    return total
