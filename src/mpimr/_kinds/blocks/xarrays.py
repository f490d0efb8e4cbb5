"""Between blocks and xarray's objects."""

import json
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mpimr._arrays.axes import axes_of, spelled_out
from mpimr._arrays.cf import plain, public
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import slices
from mpimr._base.errors import UsageError
from mpimr._base.extras import needing
from mpimr._base.types import Array, Box


def import_xarray() -> Any:
    with needing("a function of blocks", "xarray"):
        import xarray
    return xarray


class Wrapper:
    """Makes a `DataArray` of any box of an array. It is made on rank 0, and sent to the others."""

    def __init__(self, source: ArraySource) -> None:
        self.labels, self._source = spelled_out(source.form), source
        self._loaded = {
            name: (c.axes, np.asarray(c.load()), c.attributes)
            for name, c in self.labels.coordinates.items()
        }

    @cached_property
    def coordinates(self) -> Any:
        """A `Dataset` of them, with dates decoded."""
        xarray = import_xarray()
        try:
            return xarray.decode_cf(xarray.Dataset(coords=self._loaded), mask_and_scale=False)
        except ValueError as error:
            raise UsageError(f"{self._source.path}: {str(error).partition('. Try')[0]}") from None

    def wrap(self, values: Array, box: Box) -> Any:
        source, axes = self._source, axes_of(self._source.form)
        selection = dict(zip(axes, slices(box), strict=True))
        part = self.coordinates.isel(selection, missing_dims="ignore")
        indices = {
            a: np.arange(r.start, r.stop)
            for a, r in zip(axes, box, strict=True)
            if a not in part.coords
        }
        values = source.with_nan(values)
        name = self.labels.name if source.labels else None
        return import_xarray().DataArray(
            values, part.assign_coords(indices).coords, axes, name, dict(self.labels.attributes)
        )


def describe(result: Any, block: Any, cut: tuple[str, ...]) -> str:
    """What a result says of itself, besides the axes that are cut, as JSON.

    A coordinate is None if it is the block's own.
    """
    xarray, coordinates = import_xarray(), dict[str, Any]()
    for name, coordinate in result.coords.items():
        if name in block.coords and coordinate.variable.equals(block.coords[name].variable):
            coordinates[name] = None
        elif not {*coordinate.dims} & {*cut}:
            variable = coordinate.variable.to_base_variable()
            stored = xarray.conventions.encode_cf_variable(variable, name=name)
            coordinates[name] = stored.dims, stored.values, stored.dtype.str, public(stored.attrs)
    said = {
        "name": result.name,
        "attributes": plain(result.attrs.items()),
        "coordinates": coordinates,
    }
    return json.dumps(said, default=lambda value: value.tolist())


def labels_of(
    description: str, axes: tuple[str, ...], given: Labels, cut: tuple[str, ...]
) -> Labels:
    """The result's labels, from what `describe` said of a block and from the input's labels."""
    said = json.loads(description)
    coordinates = {
        name: c for name, c in given.coordinates.items() if c.axes and {*c.axes} <= {*cut}
    }
    for name, own in said["coordinates"].items():
        if own:
            dims, values, dtype, attrs = own
            load = partial(np.array, values, dtype)
            coordinates[name] = Coordinate(name, tuple(dims), load, plain(attrs.items()))
        elif name in given.coordinates:
            coordinates[name] = given.coordinates[name]
    attributes = public(said["attributes"])
    attributes.pop("grid_mapping", None)
    if given.mappings and {*given.axes[-2:]} <= {*cut, *said["coordinates"]} & {*axes}:
        coordinates |= {name: given.coordinates[name] for name in given.mappings}
        attributes["grid_mapping"] = given.attributes["grid_mapping"]
    name = str(said["name"] or given.name)
    return replace(
        given, axes=axes, name=name, attributes=attributes, coordinates=coordinates, gaps=()
    )
