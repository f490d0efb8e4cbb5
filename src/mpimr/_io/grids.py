"""A grid is a raster's placement, or an array's coordinates. This compares and converts them."""

import re
from functools import partial

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import show_shape
from mpimr._io.form import Form
from mpimr._io.labels import Coordinate, Labels
from mpimr._io.placement import Placement
from mpimr._io.source import ArraySource

CLOSE = 1e-3  # of a cell's size, since coordinates are often rounded to float32


def check_alike(one: ArraySource, other: ArraySource, first_axis: int = 0) -> None:
    """Refuses arrays that differ in shape or grid, along the axes from `first_axis` on."""
    if fault := _difference(one.form, other.form, first_axis):
        raise Error(f"{one.path} and {other.path} {fault}")


def _difference(a: Form, b: Form, first_axis: int) -> str | None:
    if len(a.shape) != len(b.shape) or a.shape[first_axis:] != b.shape[first_axis:]:
        return f"differ in shape: {show_shape(a.shape)} and {show_shape(b.shape)}"
    if a.place and b.place and not _is_same_place(a.place, b.place, a.shape):
        return f"lie on different grids: {_show(a.place)}, and {_show(b.place)}"
    if not (a.labels and b.labels):
        return None
    if a.labels.axes != b.labels.axes and {*a.labels.axes} == {*b.labels.axes}:
        ours, theirs = (", ".join(labels.axes) for labels in (a.labels, b.labels))
        return f"have their axes in different orders: ({ours}) and ({theirs})"
    for axis in range(first_axis, len(a.shape)):
        if not is_same_coordinate(a.labels.along(axis), b.labels.along(axis)):
            return f"lie on different grids: their values of {a.labels.axes[axis]} differ"
    return None


def is_same_coordinate(one: Coordinate | None, other: Coordinate | None) -> bool:
    """True also if that cannot be told."""
    if not (one and other):
        return True
    a, b = one.load(), other.load()
    if a.dtype.kind not in "iuf" or b.dtype.kind not in "iuf":
        return np.array_equal(a, b)
    b = in_units_of(one, b, other)
    step = np.ptp(a.astype(float)) / len(a)
    return a.shape == b.shape and np.allclose(
        a, b, 2e-7 if "f4" in a.dtype.str + b.dtype.str else 0, CLOSE * step
    )


def in_units_of(wanted: Coordinate, values: Array, given: Coordinate) -> Array:
    """Each file may count its times from another date."""
    old, new = (str(each.attributes.get("units", "")) for each in (given, wanted))
    if old == new or " since " not in old or " since " not in new:
        return values
    try:
        import cftime
    except ImportError:
        raise Error(
            f"one file has {old} and another {new}; to convert them, pip install 'mpimr[netcdf]'"
        ) from None
    calendar = given.attributes.get("calendar", "standard")
    return cftime.date2num(cftime.num2date(values, old, calendar), new, calendar)


def _is_same_place(one: Placement, other: Placement, shape: tuple[int, ...]) -> bool:
    a, b = one.affine, other.affine
    if a is None or b is None:
        return one.tags == other.tags
    corners = np.array([[0, shape[-1], 0], [0, 0, shape[-2]], [1, 1, 1]])
    is_near = np.abs((a - b) @ corners).max() <= CLOSE * np.abs(a[:, :2]).max()
    return is_near and len({one.system, other.system} - {None}) < 2


def _show(place: Placement) -> str:
    if (affine := place.affine) is None:
        return "control points"
    (width, _, x), (_, height, y) = affine.tolist()
    system = f" in EPSG:{place.system}" if place.system else ""
    return f"pixels of {width:.10g} by {-height:.10g} from ({x:.10g}, {y:.10g}){system}"


def coordinates_of(
    place: Placement, axes: tuple[str, ...], shape: tuple[int, ...]
) -> dict[str, Coordinate]:
    """Those of the pixels' centres, and a grid mapping named `crs`. A turned raster has none."""
    affine = place.affine
    if affine is None or affine[0, 1] or affine[1, 0]:
        return {}
    found = {}
    for row, (name, word, way) in enumerate(
        [("x", "longitude", "east"), ("y", "latitude", "north")]
    ):
        values = affine[row, 2] + affine[row, row] * (np.arange(shape[-1 - row]) + 0.5)
        attributes = {"axis": name.upper(), "standard_name": f"projection_{name}_coordinate"}
        if place.is_geographic:
            attributes |= {"standard_name": word, "units": f"degrees_{way}"}
        found[axes[-1 - row]] = Coordinate(
            (axes[-1 - row],), partial(np.asarray, values), attributes
        )
    if place.system:
        found["crs"] = Coordinate(
            (), partial(np.zeros, (), np.int32), {"spatial_ref": f"EPSG:{place.system}"}
        )
    return found


def placement_of(labels: Labels) -> Placement | None:
    """That of an array whose last two axes have evenly spaced coordinates."""
    affine, across = np.zeros((2, 3)), labels.along(-1)
    for row, coordinate in enumerate([across, labels.along(-2)]):
        values = coordinate.load() if coordinate else np.empty(0)
        if len(values) < 2 or values.dtype.kind not in "iuf":
            return None
        step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
        if np.abs(np.diff(values.astype(float)) - step).max() >= 10 * CLOSE * abs(step):
            return None
        affine[row, [row, 2]] = step, values[0] - step / 2
    assert across
    mapping = labels.coordinates.get(labels.attributes.get("grid_mapping", ""))
    text = str(
        mapping and (mapping.attributes.get("crs_wkt") or mapping.attributes.get("spatial_ref"))
    )
    code = re.search(r"EPSG\W+(\d+)\W*$", text)
    is_geographic = bool(re.fullmatch("degrees?_?(east|E)", str(across.attributes.get("units"))))
    system = int(code[1]) if code else 4326 if is_geographic else None
    return Placement.of_grid(affine, system, is_geographic)
