"""Compares the grids of two arrays: their shapes, their places and their coordinates."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from mpimr._arrays import crs
from mpimr._arrays.axes import axes_of, coordinates_of
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.labels import Attributes, Coordinate, Labels
from mpimr._arrays.placement import Placement
from mpimr._arrays.source import ArraySource
from mpimr._arrays.times import are_convertible, calendar_of, in_units_of
from mpimr._base.errors import Error
from mpimr._base.types import Shape
from mpimr._base.units import show_shape

CLOSE = 1e-3  # of a cell's size, since coordinates are often rounded to float32


def check_alike(one: ArraySource, other: ArraySource, first_axis: int = 0) -> None:
    """Refuses arrays that differ in shape or grid, along the axes from `first_axis` on."""
    if fault := difference(one.form, other.form, first_axis):
        raise Error(f"{one.path} and {other.path} {fault}")


def difference(a: ArrayForm, b: ArrayForm, first_axis: int = 0) -> str | None:
    if len(a.shape) != len(b.shape) or a.shape[first_axis:] != b.shape[first_axis:]:
        return f"differ in shape: {show_shape(a.shape)} and {show_shape(b.shape)}"
    if a.labels and b.labels and (fault := _of_labels(a.labels, b.labels, first_axis)):
        return fault
    return _of_places(a.place, b.place, a.shape) if a.place and b.place else None


def difference_by_axes(one: ArrayForm, other: ArrayForm) -> str | None:
    """Compares along the axes that they share, in any order. One must have all of the other's."""
    ours, theirs = (dict(zip(axes_of(it), it.shape, strict=True)) for it in (one, other))
    if not (ours.keys() <= theirs.keys() or theirs.keys() <= ours.keys()):
        listed = f"({', '.join(ours)}) and ({', '.join(theirs)})"
        return f"have the axes {listed}; one must have all of the other's"
    if [*ours] == [*theirs]:
        return difference(one, other)
    along = coordinates_of(one), coordinates_of(other)
    for axis in (axis for axis in ours if axis in theirs):
        if ours[axis] != theirs[axis]:
            return f"differ in the length of {axis}: {ours[axis]:,} and {theirs[axis]:,}"
        if (a := along[0].get(axis)) and (b := along[1].get(axis)):
            if fault := difference_in_units(a, b):
                return fault
            if not has_same_values(a, b):
                return f"lie on different grids: their values of {axis} differ"
    if len(grid := [*ours][-2:]) == 2 and grid == [*theirs][-2:]:
        return difference(plane_of(one), plane_of(other))
    return None


def plane_of(form: ArrayForm) -> ArrayForm:
    """The form of its last two axes."""
    if labels := form.labels:
        own = {n: c for n, c in labels.coordinates.items() if {*c.axes} <= {*labels.axes[-2:]}}
        labels = replace(labels, axes=labels.axes[-2:], coordinates=own)
    return replace(form, shape=form.shape[-2:], labels=labels)


def _of_labels(a: Labels, b: Labels, first_axis: int) -> str | None:
    if a.axes != b.axes and {*a.axes} == {*b.axes}:
        return (
            f"have their axes in different orders: ({', '.join(a.axes)}) and ({', '.join(b.axes)})"
        )
    pairs = {name: (c, b.coordinates.get(name)) for name, c in a.coordinates.items() if c.axes}
    pairs |= {n: (c, b.along(at)) for at, n in enumerate(a.axes) if (c := a.along(at))}
    for name, (ours, theirs) in pairs.items():
        if theirs and (fault := difference_in_units(ours, theirs)):
            return fault
        is_joined = any(axis in ours.axes for axis in a.axes[:first_axis])
        if theirs and not is_joined and not has_same_values(ours, theirs):
            way = f". Files are joined along their first axis, {a.axes[0]}" * (ours.role == "time")
            return f"lie on different grids: their values of {name} differ{way}"
    voxels = [labels.picture.voxel if labels.picture else {} for labels in (a, b)]
    for axis in voxels[0].keys() & voxels[1].keys() & {*"xy"}:
        if not np.isclose((sizes := [voxel[axis][0] for voxel in voxels])[0], sizes[1], CLOSE, 0):
            return f"differ in the size of a pixel: {sizes[0]:g} and {sizes[1]:g}"
    ours_, theirs_ = _mapping(a), _mapping(b)
    if ours_ and theirs_ and not _is_same_mapping(ours_, theirs_):
        return _of_systems(*(crs.resolved(Placement(np.eye(2, 3), m)) for m in (ours_, theirs_)))
    return None


def difference_in_units(one: Coordinate, other: Coordinate) -> str | None:
    """Times may count from other dates, and degrees have several spellings."""
    if one.role == other.role == "time" and calendar_of(one) != calendar_of(other):
        return f"differ in their calendars: {calendar_of(one)} and {calendar_of(other)}"
    are_times = are_convertible(one, other)
    are_degrees = one.role == other.role and one.role in ("latitude", "longitude")
    if one.units == other.units or not (one.units and other.units) or are_times:
        return None
    if are_degrees and all(each.units.lower().startswith("deg") for each in (one, other)):
        return None
    if {one.units, other.units} <= {"m", "meter", "meters", "metre", "metres"}:
        return None
    return f"differ in the units of {one.name}: {one.units} and {other.units}"


def has_same_values(one: Coordinate, other: Coordinate) -> bool:
    a, b = one.load(), other.load()
    if a.shape != b.shape or a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return np.array_equal(a, b)
    if np.array_equal(a, b := in_units_of(one, b, other), equal_nan=True):
        return True
    known = a[~np.isnan(a)].astype(float)
    step = np.ptp(known) / max(a.shape, default=1) if known.size else 0
    rounding = 2e-7 if "f4" in a.dtype.str + b.dtype.str else 0
    return np.allclose(a, b, rounding, CLOSE * step, equal_nan=True)


def _mapping(labels: Labels) -> Attributes | None:
    return next((labels.coordinates[name].attributes for name in labels.mappings), None)


def _is_same_mapping(a: Attributes, b: Attributes, but: Container[str] = ("GeoTransform",)) -> bool:
    return all(
        np.array_equal(a.get(name, ()), b.get(name, ())) for name in {*a, *b} if name not in but
    )


def _of_places(one: Placement, other: Placement, shape: Shape) -> str | None:
    ours, theirs = one.system, other.system
    are_mappings = isinstance(ours, dict) and isinstance(theirs, dict)  # which have been compared
    if not are_mappings or one.units != other.units:
        one, other = crs.resolved(one), crs.resolved(other)
        if fault := _of_systems(one, other):
            return fault
    if one.affine is None or other.affine is None:
        is_near = np.array_equal(one.points, other.points)  # type: ignore[arg-type]
    else:
        corners = np.array([[0, shape[-1], 0], [0, 0, shape[-2]], [1, 1, 1]])
        reach = np.abs(one.affine @ corners).max()
        slack = max(
            CLOSE * np.abs(one.affine[:, :2]).max(), 2e-7 * reach * bool(one.units or other.units)
        )
        is_near = np.abs((one.affine - other.affine) @ corners).max() <= slack
    return None if is_near else f"lie on different grids: {one}, and {other}"


def _of_systems(one: Placement, other: Placement) -> str | None:
    ours, theirs = one.system, other.system
    assert not isinstance(ours, dict) and not isinstance(theirs, dict)
    if crs.is_same_system(ours, theirs):
        return None
    return f"differ in their coordinate systems: {crs.name_of(ours)}, and {crs.name_of(theirs)}"
