"""What CF's conventions ask of a result: a variable with axes, coordinates and a grid mapping."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpimr._arrays import crs
from mpimr._arrays.cf import add_mapping
from mpimr._arrays.decoding import PACKING
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._base.errors import Error
from mpimr._base.types import Array


def complete_labels(form: ArrayForm) -> Labels:
    """All that a result needs as a variable. A raster's place and scale take that form too."""
    unnamed = (*(f"axis_{number}" for number in range(len(form.shape) - 2)), "y", "x")
    given = form.labels or Labels(unnamed)
    labels = replace(given, attributes={**given.attributes}, coordinates={**given.coordinates})
    _add_place(labels, form)
    if labels.bands and len(form.shape) > 2:
        axis = labels.axes[-3]
        labels.coordinates[axis] = Coordinate.of(axis, labels.bands)
    if len(labels.scaling) > 1:
        raise Error("the bands have scales of their own, which only a .tif can hold")
    labels.attributes.update(zip(PACKING, *labels.scaling, strict=True) if labels.scaling else ())
    if others := [name for name in labels.coordinates if name not in labels.axes]:
        labels.attributes["coordinates"] = " ".join(others)
    is_taken = labels.name in (*labels.axes, *labels.coordinates)
    return replace(labels, name="result") if is_taken else labels


def _add_place(labels: Labels, form: ArrayForm) -> None:
    """Gives a raster its coordinates and its grid mapping, and any mapping its transform."""
    place = form.place if form.place and form.place.affine is not None else None
    if place and not isinstance(place.system, dict) and not labels.along(-1):
        assert place.affine is not None
        mapping, axes = crs.as_cf(place.system)
        for row, axis in enumerate(labels.axes[:-3:-1] if place.is_upright else ()):
            centres = np.arange(form.shape[-1 - row]) + 0.5
            load = partial(np.asarray, place.affine[row, 2] + place.affine[row, row] * centres)
            labels.coordinates[axis] = Coordinate(axis, (axis,), load, axes["XY"[row]])
        add_mapping(labels, mapping | {"GeoTransform": ""})
    for number, name in enumerate(labels.mappings):
        attributes = dict(labels.coordinates[name].attributes)
        if attributes.pop("GeoTransform", None) is not None and place and not number:
            attributes["GeoTransform"] = place.geotransform
        labels.coordinates[name] = replace(labels.coordinates[name], attributes=attributes)


def check_shared(name: str, one: Array, other: Array) -> None:
    """Results that go into one file may have a coordinate in common, but nothing else."""
    if not np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f"):
        raise Error(f"the results differ in {name}, so they cannot share a file")
