"""The conventions that netCDF, Zarr and HDF5 files share: variables, with axes and attributes."""

import math
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpimr._arrays import times
from mpimr._arrays.decoding import MARKERS, PACKING, Decoding, Unbroken, decoded
from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Attributes, Coordinate, Labels
from mpimr._arrays.source import ArraySource
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Array, DType, Shape
from mpimr._base.units import show_shape

# The attributes by which a variable names those that describe it.
_REFERENCES = "coordinates", "bounds", "climatology", "ancillary_variables", "cell_measures"
_REFERENCES_TOO = "grid_mapping", "formula_terms"
# These describe the stored values, or name variables that a result does not have.
_OUTDATED = {
    *MARKERS,
    *PACKING,
    *_REFERENCES,
    "formula_terms",
    "actual_range",
    "unpacked_valid_range",
}
_OUTDATED |= {"valid_range", "valid_min", "valid_max"}
_MOST_DEGREES = 1000  # a latitude or longitude beyond this is a marker that no attribute names

# What netCDF leaves in a cell that was never written. In one byte, any value may be data.
_INTEGER_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_INTEGER_FILLS |= {"i8": -9223372036854775806, "u8": 18446744073709551614}
_FLOAT_FILL = 9.969209968386869e36


@quick_dataclass
class Variable:
    name: str  # its path in the file
    shape: Shape
    dtype: DType
    axes: tuple[str, ...]  # empty if they have no names
    attributes: Attributes
    load: Callable[[], Array]
    is_netcdf: bool = False  # whether a cell that was never written has netCDF's own marker

    def __str__(self) -> str:
        named = map("{}={}".format, self.axes, self.shape)
        return f"{self.name} ({', '.join(named) or show_shape(self.shape)})"

    def refers_to(self, *keys: str) -> Iterator[str]:
        texts = (str(self.attributes.get(key, "")) for key in keys)
        return (name for text in texts for name in re.findall(r"[^\s:]+", text))

    @property
    def unwritten(self) -> float | None:
        """The value of a cell that was left empty, if no attribute gives it."""
        if "_FillValue" in self.attributes:
            return None
        if self.dtype.str[1:] == "i8" and times.is_of_time(str(self.attributes.get("units"))):
            return -(2**63)  # as xarray writes NaT
        return default_fill(self.dtype) if self.is_netcdf else None


def default_fill(dtype: DType) -> float | None:
    return _FLOAT_FILL if dtype.str[1:] in ("f4", "f8") else _INTEGER_FILLS.get(dtype.str[1:])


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


def public(attributes: Any) -> Attributes:
    """The plain ones of a mapping, without those such as _FillValue that say how it is stored."""
    return {name: value for name, value in plain(attributes.items()).items() if name[0] != "_"}


def choose(path: str, variables: Variables, name: str | None, hints: Hints) -> Variable:
    """The named variable, or else the only one that suits the job's windows."""
    if not name and hints.variable not in (None, "all"):
        name = "/" + str(hints.variable).lstrip("/")
    if name in variables:
        return variables[name]
    arrays = [each for each in data_variables(variables) if _is_matrix(each)]
    if hints.takes_vectors and not arrays:
        arrays = [each for each in data_variables(variables) if len(each.shape) == 1]
    if hints.variable == "all" and arrays and not name:
        return arrays[0]
    wanted, names = hints.window_axes, {axis.casefold() for axis in hints.window_axes if axis}
    if names:
        suited = [each for each in arrays if names <= {*map(str.casefold, each.axes)}]
    else:
        suited = [each for each in arrays if len(each.shape) >= len(wanted)]
    if not name and len(suited or arrays) == 1:
        return (suited or arrays)[0]
    if name:
        fault = f"no dataset {name}"
    elif names:
        fault = f"{len(suited) or 'no'} datasets with the axes {', '.join(filter(None, wanted))}"
    else:
        fault = f"{len(suited) or 'no'} arrays of numbers with {max(len(wanted), 2)} axes or more"
    if arrays:
        fault += f"; name one as {path}:/path, from {', '.join(map(str, arrays[:20]))}"
    elif variables:
        fault += f"; it holds {', '.join(map(str, [*variables.values()][:20]))}"
    raise Error(f"{path} has {fault}")


def data_variables(variables: Variables) -> list[Variable]:
    """Those that are there for their own sake, and not to describe another."""
    keys = *_REFERENCES, *_REFERENCES_TOO
    helpers = {name for each in variables.values() for name in (*each.axes, *each.refers_to(*keys))}
    return [each for each in variables.values() if posixpath.basename(each.name) not in helpers]


def _is_matrix(variable: Variable) -> bool:
    is_coordinate = variable.attributes.get("standard_name") in ("latitude", "longitude")
    is_edges = variable.name.endswith(("_bnds", "_bounds"))
    is_numeric = variable.dtype.kind not in "OSUT"
    return len(variable.shape) > 1 and is_numeric and not is_coordinate and not is_edges


def decode(
    stored: ArraySource,
    variable: Variable,
    variables: Variables,
    file_attributes: Attributes,
    hints: Hints,
) -> ArraySource:
    """Applies the variable's attributes, and finds its coordinates."""
    try:
        decoding = Decoding.of(variable.attributes, stored.dtype)
    except Error as error:
        raise Error(f"{stored.path}:{variable.name}: {error}") from None
    markers, unwritten = [*decoding.markers], variable.unwritten
    stays_whole = stored.dtype.kind != "f" and decoding.is_only_marker and not markers
    if unwritten is not None and stays_whole and hints.may_be_unbroken:
        source: ArraySource = Unbroken(stored, marker=unwritten)
    else:
        markers += [] if unwritten is None else [unwritten]
        if variable.axes and stored.dtype.kind == "f" and not np.isnan(markers).any():
            markers.append(math.nan)  # as xarray has it
        source = decoded(stored, replace(decoding, markers=tuple(markers)))
    source.siblings = tuple(it.name for it in data_variables(variables) if _is_matrix(it))
    if variable.axes:
        name = posixpath.basename(variable.name) or "result"
        labels = Labels(variable.axes, name, current(variable.attributes), current(file_attributes))
        labels.coordinates.update(
            (c.name, c) for c in _coordinates(variable, labels.mappings, variables)
        )
        if not labels.coordinates.keys() >= {*labels.mappings}:
            del labels.attributes["grid_mapping"]
        if not labels.mappings and "_CRS" in variable.attributes:  # as GDAL has it in Zarr
            add_mapping(labels, {"crs_wkt": variable.attributes["_CRS"]})
        source.labels = labels
    return source


def _coordinates(
    variable: Variable, mappings: list[str], variables: Variables
) -> Iterator[Coordinate]:
    sizes = dict(zip(variable.axes, variable.shape, strict=True))
    for name in (*variable.axes, *variable.refers_to("coordinates"), *mappings):
        group, found = variable.name, None
        while group != "/" and not found:
            found = variables.get(posixpath.join(group := posixpath.dirname(group), name))
        if found and name in mappings:  # only its attributes matter
            yield Coordinate(name, (), _nothing, current(found.attributes))
        elif found and found is not variable and (*map(sizes.get, found.axes),) == found.shape:
            attributes = current(found.attributes)
            attributes |= times.as_numbers(found.dtype) if found.dtype.kind in "mM" else {}
            coordinate = Coordinate(posixpath.basename(name), found.axes, found.load, attributes)
            is_in_degrees = coordinate.role in ("latitude", "longitude") and name not in sizes
            beside = (posixpath.join(group, it) for it in found.refers_to("bounds"))
            bounds = variables.get(next(beside, ""))
            if bounds and bounds.shape == (*found.shape, 2):
                coordinate = replace(coordinate, load_bounds=partial(_values, bounds, False))
            yield replace(coordinate, load=partial(_values, found, is_in_degrees))


def _nothing() -> Array:
    return np.zeros((), np.int32)


def _values(coordinate: Variable, is_in_degrees: bool) -> Array:
    """Decoded as data is. Integers stay so unless they are packed, or one is missing."""
    stored = np.asarray(coordinate.load())
    if stored.dtype.kind in "mM":
        return stored.view(np.int64)
    if stored.dtype.kind not in "iuf":
        return stored
    stored = stored.astype(stored.dtype.newbyteorder("="))
    decoding = Decoding.of(coordinate.attributes, stored.dtype)
    if coordinate.axes == (posixpath.basename(coordinate.name),):  # CF allows such a one no gap
        decoding = Decoding(packing=decoding.packing, is_unsigned=decoding.is_unsigned)
    elif (unwritten := coordinate.unwritten) is not None:
        decoding = replace(decoding, markers=(*decoding.markers, unwritten))
    values = decoding(stored.copy())
    if is_in_degrees:
        np.copyto(values, np.nan, where=np.abs(values) > _MOST_DEGREES)
    is_changed = decoding.packing or decoding.is_unsigned or np.isnan(values).any()
    return values if is_changed else stored


def current(attributes: Attributes) -> Attributes:
    """Those that still hold once the values are decoded."""
    return {k: v for k, v in attributes.items() if k not in _OUTDATED and not k.startswith("_")}


def add_mapping(labels: Labels, attributes: Attributes) -> None:
    labels.coordinates["crs"] = Coordinate("crs", (), _nothing, attributes)
    labels.attributes["grid_mapping"] = "crs"
