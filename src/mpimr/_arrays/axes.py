"""An array's axes by their names, and what users say of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array

if TYPE_CHECKING:
    from mpimr._arrays.labels import Coordinate, Labels

STATISTIC = "statistic"  # the first axis of a result that has several
ALL = 1 << 62


def axes_of(form: ArrayForm) -> tuple[str, ...]:
    if form.labels:
        return form.labels.axes
    return (*(f"axis{n}" for n in range(len(form.shape) - 2)), "row", "col")[: len(form.shape)]


def spelled_out(form: ArrayForm) -> "Labels":
    """Labels with coordinates for a raster's place and bands, and with no scale or picture."""
    from mpimr._arrays.cf_results import complete_labels
    from mpimr._arrays.labels import Labels

    if not form.labels:
        return Labels(axes_of(form))
    labels = complete_labels(replace(form, labels=replace(form.labels, scaling=())))
    labels.attributes.pop("coordinates", None)
    return replace(labels, bands=(), picture=None)


def coordinates_of(form: ArrayForm) -> dict[str, "Coordinate"]:
    return spelled_out(form).coordinates


def find_axis(name: str, axes: Sequence[str], whose: str) -> str:
    for axis in sorted(axes, key=name.__ne__):
        if axis.casefold() == name.casefold():
            return axis
    raise UsageError(f"{whose} names the axis {name}, but the array has {', '.join(axes)}")


def find_axes(names: str | Sequence[str], axes: Sequence[str], whose: str) -> tuple[str, ...]:
    """From a list, or from text such as lat,lon."""
    listed = re.findall(r"[^,\s]+", names) if isinstance(names, str) else names
    found = tuple(find_axis(str(name), axes, whose) for name in listed)
    if len({*found}) < len(found):
        raise UsageError(f"{whose} names an axis twice")
    return found


def by_axis(sizes: str | Mapping[str, Any], axes: Sequence[str], whose: str) -> dict[str, int]:
    """From a dict, or from text such as time=all,lat=20."""
    pairs = (
        sizes.items()
        if isinstance(sizes, Mapping)
        else (p.partition("=")[::2] for p in sizes.split(","))
    )
    found = {}
    for name, size in pairs:
        if not re.fullmatch(r"all|[1-9]\d*", text := str(size).strip()):
            raise UsageError(f"{whose} takes sizes by axis, as in time=all,lat=20, not {sizes!r}")
        found[find_axis(name.strip(), axes, whose)] = ALL if text == "all" else int(text)
    return found


def readable(coordinate: "Coordinate") -> Array:
    """Its values, with dates in place of numbers: as text, if NumPy lacks their calendar."""
    if " since " not in coordinate.units:
        return np.asarray(coordinate.load())
    from mpimr._arrays.times import dates_of

    dates = dates_of(coordinate)
    texts = np.array([date.isoformat() for date in dates])
    calendar = dates[0].calendar
    is_usual = calendar == "proleptic_gregorian" or (
        calendar == "standard" and min(dates).year > 1582
    )
    return texts.astype("M8[us]") if is_usual else texts


def bounds_of(coordinate: "Coordinate") -> Array:
    """The two edges of each cell along an axis: the file's, or else halfway to its neighbours."""
    if coordinate.load_bounds:
        return np.asarray(coordinate.load_bounds(), float)
    if len(centres := np.asarray(coordinate.load(), float)) < 2:
        raise Error(
            f"{coordinate.name} has one value and no bounds, so its cells have no known size"
        )
    centres = np.unwrap(centres, period=360) if coordinate.role == "longitude" else centres
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.column_stack([edges[:-1], edges[1:]])
