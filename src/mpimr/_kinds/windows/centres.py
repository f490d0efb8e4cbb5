"""A coordinate's value at the centre of each window."""

from collections.abc import Callable

import numpy as np

from mpimr._base.types import Array
from mpimr._kinds.windows.axis import Axis


def centres(load: Callable[[], Array], axes: dict[int, Axis], is_longitude: bool) -> Array:
    """`axes` are the windows along some of its axes, by their numbers. NaN is left out."""
    given = load()
    if given.dtype.kind not in "iuf":  # such as the names of stations
        for number, axis in axes.items():
            middles = _starts(axis, given.shape[number]) + (axis.window - 1) // 2
            given = given.take(middles, number, mode="clip")
        return given
    # Floats hold the distances from an integer, where they might round the integer itself.
    origin = 0 if given.dtype.kind == "f" or is_longitude else int(given.flat[0])
    values = (given.astype(np.int64) - origin if origin else given).astype(float)
    weights = (~np.isnan(values)).astype(float)
    for number, axis in axes.items():
        values, weights = (np.moveaxis(each, number, -1) for each in (values, weights))
        values, weights = (_on_a_circle if is_longitude else _on_a_line)(values, weights, axis)
        values, weights = (np.moveaxis(each, -1, number) for each in (values, weights))
    if given.dtype.kind == "f":
        return values.astype(given.dtype)
    return origin + (values if (values % 1).any() else values.astype(np.int64))


def _starts(axis: Axis, length: int) -> Array:
    return axis.start(np.arange(axis.count(length)))


def _on_a_line(values: Array, weights: Array, axis: Axis) -> tuple[Array, Array]:
    """Along the last axis. Also gives the number of cells that each centre stands for."""
    starts = _starts(axis, length := values.shape[-1])
    if axis.stride == axis.window and not axis.before:  # the mean, as in xarray's `coarsen`
        held = np.s_[..., : starts[-1] + axis.window]
        counts = np.add.reduceat(weights[held], starts, -1)
        totals = np.add.reduceat(np.where(weights, values * weights, 0)[held], starts, -1)
        with np.errstate(invalid="ignore"):
            return totals / counts, counts
    places = starts + (axis.window - 1) / 2
    below = np.clip(places, 0, max(length - 2, 0)).astype(np.int64)
    low, high = values[..., below], values[..., np.minimum(below + 1, length - 1)]
    share = places - below
    between = low + share * (high - low)  # which runs on into the padding
    between = np.where((share > 0) & (share < 1) & np.isnan(between), np.fmax(low, high), between)
    found = np.where(share == 0, low, np.where(share == 1, high, between))
    return found, (~np.isnan(found)).astype(float)


def _on_a_circle(degrees: Array, weights: Array, axis: Axis) -> tuple[Array, Array]:
    """A window across the seam, as from 179 to -179, has its centre on the short way round."""
    length = degrees.shape[-1]
    known = np.maximum.accumulate(np.where(weights, np.arange(length), 0), -1)
    jumps = np.nan_to_num(np.diff(np.take_along_axis(degrees, known, -1), prepend=np.nan))
    turns = np.cumsum(np.round(jumps / -360), -1)
    found, counts = _on_a_line(degrees + 360 * turns, weights, axis)
    if not turns.any():
        return found, counts
    starts = _starts(axis, length)
    first, last = (
        turns[..., np.clip(at, 0, length - 1)] for at in (starts, starts + axis.window - 1)
    )
    least, greatest = np.nanmin(degrees), np.nanmax(degrees)
    seam = 0 if least >= 0 and greatest <= 360 else -180 if max(-least, greatest) <= 180 else least
    found -= 360 * first
    is_astray = (first != last) | (np.abs(found - seam - 180) > 180)
    return np.where(is_astray, (found - seam) % 360 + seam, found), counts
