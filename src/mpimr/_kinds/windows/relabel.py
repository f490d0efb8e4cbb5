"""The names and coordinates of a window job's result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mpimr._base.types import Array, Shape
from mpimr._io.labels import Labels
from mpimr._kinds.windows.axis import Axis


def relabel(
    labels: Labels, axes: tuple[Axis, ...], given: Shape, shape: Shape, mixes: bool
) -> Labels:
    """For windows along the last `axes` of an array, which turn the shape `given` into `shape`."""
    names, lost = labels.axes, set[str]()
    if mixes or len(shape) != len(given):
        lost, kept = {*names[-3:-2]}, names[:-3]
        names = (*kept, *["channel"] * (len(shape) - len(kept) - 2), *names[-2:])
    moved = {
        name: axis
        for name, axis in zip(names[::-1], axes[::-1], strict=False)
        if not _is_identity(axis)
    }
    coordinates = {}
    for name, coordinate in labels.coordinates.items():
        if not lost & {*coordinate.axes}:
            load = coordinate.load
            for number, along in enumerate(coordinate.axes):
                load = partial(_centres, load, number, moved[along]) if along in moved else load
            coordinates[name] = replace(coordinate, load=load)
    labels = replace(labels, axes=names, coordinates=coordinates)
    if mixes or len(shape) != len(given) or {*names[:-2]} & moved.keys():  # the bands are new
        return replace(labels, bands=(), scaling=labels.scaling * (len(labels.scaling) == 1))
    return labels


def _is_identity(axis: Axis) -> bool:
    return (axis.window, axis.stride, axis.before, axis.after) == (1, 1, 0, 0)


def _centres(load: Callable[[], Array], number: int, axis: Axis) -> Array:
    """A coordinate at the centre of each window, along the axis of this number."""
    values = np.moveaxis(load(), number, -1)
    length = values.shape[-1]
    starts = axis.start(np.arange(axis.count(length)))
    if values.dtype.kind not in "iuf":  # such as the names of stations
        centres = values[..., np.clip(starts + (axis.window - 1) // 2, 0, length - 1)]
        return np.moveaxis(centres, -1, number)
    # Floats hold the distances from the first value, where they might round the values themselves.
    exact = values.astype(float if values.dtype.kind == "f" else np.int64)
    origin, offsets = exact[..., :1], (exact - exact[..., :1]).astype(float)
    if axis.stride == axis.window and not axis.before:
        # The mean of each window, as xarray's `coarsen` has.
        held = offsets[..., : starts[-1] + axis.window]
        offsets = np.add.reduceat(held, starts, -1) / axis.held(np.arange(len(starts)), length)
    else:
        places = starts + (axis.window - 1) / 2
        below = np.clip(places, 0, max(length - 2, 0)).astype(np.int64)
        low, high = offsets[..., below], offsets[..., np.minimum(below + 1, length - 1)]
        offsets = low + (places - below) * (high - low)  # which runs on into the padding
    if values.dtype.kind == "f":
        centres = (origin + offsets).astype(values.dtype)
    else:
        centres = origin + (offsets if (offsets % 1).any() else offsets.astype(np.int64))
    return np.moveaxis(centres, -1, number)
