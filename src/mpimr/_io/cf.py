"""The conventions that netCDF, Zarr and HDF5 files share: variables, with axes and attributes."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error, warn
from mpimr._base.types import Array, Shape
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._io.arrays import PACKING, with_markers
from mpimr._io.form import Form
from mpimr._io.grids import coordinates_of
from mpimr._io.labels import Attributes, Coordinate, Labels
from mpimr._io.source import ArraySource

_MARKERS = "_FillValue", "missing_value"
# These describe the stored values, or name variables that a result does not have.
_OUTDATED = {*_MARKERS, "valid_range", "valid_min", "valid_max", "actual_range", "coordinates"}
_OUTDATED |= {"bounds", "climatology", "ancillary_variables", "cell_measures", "GeoTransform"}


@quick_dataclass
class Variable:
    name: str  # its path in the file
    shape: Shape
    axes: tuple[str, ...]  # empty if they have no names
    attributes: Attributes
    load: Callable[[], Array]

    def __str__(self) -> str:
        named = map("{}={}".format, self.axes, self.shape)
        return f"{self.name} ({', '.join(named) or show_shape(self.shape)})"

    def refers_to(self, *keys: str) -> Iterator[str]:
        return (name for key in keys for name in str(self.attributes.get(key, "")).split())


Variables = dict[str, Variable]  # by name


def plain(attributes: Any) -> Attributes:
    """Those that are text or numbers, in one form whichever library read them."""
    found: Attributes = {}
    for name, value in attributes:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.ravel()[0]
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            value = np.array(value)
        if isinstance(value, str) or getattr(value, "dtype", np.dtype(type(value))).kind in "iuf":
            found[name] = value
    return found


def choose(path: str, variables: Variables, name: str | None, context: Context) -> Variable:
    """The named variable, or else the only one that suits the job's windows."""
    if name in variables:
        return variables[name]
    arrays = [each for each in data_variables(variables) if _is_matrix(each)]
    wanted, names = context.window_axes, {axis.casefold() for axis in context.window_axes if axis}
    if names:
        suited = [each for each in arrays if names <= {*map(str.casefold, each.axes)}]
    elif len(wanted) > 2:
        suited = [each for each in arrays if len(each.shape) >= len(wanted)]
    else:
        fewest = min((len(each.shape) for each in arrays), default=0)
        suited = [each for each in arrays if len(each.shape) == fewest]
    if not name and len(suited or arrays) == 1:
        (chosen,) = suited or arrays
        if deeper := [each for each in arrays if len(each.shape) > len(chosen.shape)]:
            others = ", ".join(f"{path}:{each.name}" for each in deeper[:5])
            warn(note := f"read {path}:{chosen.name}; for more axes, name {others}")
            context.notes.append(note)
        return chosen
    if name:
        fault = f"no dataset {name}"
    elif names:
        fault = f"{len(suited) or 'no'} datasets with the axes {', '.join(filter(None, wanted))}"
    else:
        axes = len(suited[0].shape) if suited else max(len(wanted), 2)
        fault = f"{len(suited) or 'no'} {axes}-D datasets"
    if arrays:
        fault += f"; name one as {path}:/path, from {', '.join(map(str, arrays[:20]))}"
    elif variables:
        fault += f"; it holds {', '.join(map(str, [*variables.values()][:20]))}"
    raise Error(f"{path} has {fault}")


def data_variables(variables: Variables) -> list[Variable]:
    """Those that are no coordinate of another, nor the edges of its cells."""
    keys = "coordinates", "bounds", "climatology", "grid_mapping"
    helpers = {name for each in variables.values() for name in (*each.axes, *each.refers_to(*keys))}
    return [each for each in variables.values() if posixpath.basename(each.name) not in helpers]


def _is_matrix(variable: Variable) -> bool:
    is_coordinate = variable.attributes.get("standard_name") in ("latitude", "longitude")
    is_edges = variable.name.endswith(("_bnds", "_bounds"))
    return len(variable.shape) > 1 and not is_coordinate and not is_edges


def decode(
    stored: ArraySource,
    variable: Variable,
    variables: Variables,
    file_attributes: Attributes,
    fill: float = 0,
) -> ArraySource:
    """Applies the attributes. `fill` is the value of a cell that was never written."""
    attributes = variable.attributes
    given = [np.ravel(attributes.get(name, [])) for name in _MARKERS]
    markers = [value for values in given if values.dtype.kind in "iuf" for value in values.tolist()]
    if "_FillValue" not in attributes and stored.dtype.kind == "f" and fill > 9e36:  # netCDF's own
        markers.append(fill)
    # NaN differs from itself, so the markers are told apart as text.
    source = with_markers(stored, [*{repr(each): each for each in markers}.values()], attributes)
    if variable.axes:
        coordinates = dict(_coordinates(variable, variables))
        dropped = [*PACKING] + ["grid_mapping"] * (
            attributes.get("grid_mapping") not in coordinates
        )
        own = {name: value for name, value in _current(attributes).items() if name not in dropped}
        name = posixpath.basename(variable.name) or "result"
        source.labels = Labels(variable.axes, name, own, _current(file_attributes), coordinates)
    return source


def _coordinates(variable: Variable, variables: Variables) -> Iterator[tuple[str, Coordinate]]:
    sizes = dict(zip(variable.axes, variable.shape, strict=True))
    for name in (*variable.axes, *variable.refers_to("coordinates", "grid_mapping")):
        group, found = variable.name, None
        while group != "/" and not found:
            found = variables.get(posixpath.join(group := posixpath.dirname(group), name))
        if found and found is not variable and (*map(sizes.get, found.axes),) == found.shape:
            yield name, Coordinate(found.axes, found.load, _current(found.attributes))


def _current(attributes: Attributes) -> Attributes:
    return {k: v for k, v in attributes.items() if k not in _OUTDATED and not k.startswith("_")}


def complete_labels(form: Form) -> Labels:
    """All that a result needs as a variable. A raster's place and scale take that form too."""
    unnamed = (*(f"axis_{number}" for number in range(len(form.shape) - 2)), "y", "x")
    labels = form.labels or Labels(unnamed)
    attributes, coordinates = dict(labels.attributes), dict(labels.coordinates)
    if form.place:
        coordinates |= coordinates_of(form.place, labels.axes, form.shape)
        attributes |= {"grid_mapping": "crs"} if "crs" in coordinates else {}
    if labels.bands and len(form.shape) > 2:
        coordinates[labels.axes[-3]] = Coordinate(
            labels.axes[-3:-2], lambda: np.array(labels.bands), {}
        )
    if len(labels.scaling) > 1:
        raise Error("the bands have scales of their own, which only a .tif can hold")
    attributes |= dict(zip(PACKING, *labels.scaling, strict=True)) if labels.scaling else {}
    if others := [name for name in coordinates if name not in labels.axes]:
        attributes["coordinates"] = " ".join(others)
    name = "result" if labels.name in (*labels.axes, *coordinates) else labels.name
    return replace(labels, name=name, attributes=attributes, coordinates=coordinates)
