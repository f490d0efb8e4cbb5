"""What a window job's result says of itself: its axes and coordinates, and what still holds."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from mpimr._arrays.labels import Attributes, Gap, Labels, Picture
from mpimr._base.errors import Error
from mpimr._base.types import Shape
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.centres import centres
from mpimr._kinds.windows.meaning import Meaning

# The attributes that hold for a coordinate whose values have moved.
_OF_ANY_COORDINATE = "units", "calendar", "standard_name", "long_name", "axis", "positive"
# Those that describe the input's grid or steps, as CMIP, ACDD, WRF and cfgrib name them.
_OF_THE_GRID = (
    r"(?i)frequency|table_(id|info)|tracking_id|grid(_label)?|(geospatial|time_coverage)_.*"
    r"|.*resolution|d[xy]|interval_write|.*_(grid_dimension|patch_.*)"
    r"|grib_(n[xy]|numberofpoints|.*(increment|gridpoint).*)"
)


def _moved(labels: Labels, axes: tuple[Axis, ...]) -> dict[str, Axis]:
    pairs = zip(labels.axes[-len(axes) :], axes, strict=False)
    return {name: a for name, a in pairs if (a.window, a.stride, a.before, a.after) != (1, 1, 0, 0)}


def relabel(
    labels: Labels,
    axes: tuple[Axis, ...],
    whole: tuple[bool, ...],
    given: Shape,
    shape: Shape,
    mixes: bool,
) -> Labels:
    """For windows along the last `axes` of an array, which turn the shape `given` into `shape`."""
    names, lost, moved = labels.axes, set[str](), _moved(labels, axes)
    if is_mixed := mixes or len(shape) != len(given):
        lost, kept = {*names[-3:-2]}, names[:-3]
        names = (*kept, *["channel"] * (len(shape) - len(kept) - 2), *names[-2:])
    coordinates = {name: c for name, c in labels.coordinates.items() if not lost & {*c.axes}}
    for name, c in coordinates.items():
        if own := {n: moved[axis] for n, axis in enumerate(c.axes) if axis in moved}:
            load = partial(centres, c.load, own, c.role == "longitude")
            coordinates[name] = replace(
                c, load=load, attributes=_only(c.attributes, _OF_ANY_COORDINATE)
            )
    taken_whole = {
        name for name, is_whole in zip(labels.axes[::-1], whole[::-1], strict=False) if is_whole
    }
    sizes = dict(zip(labels.axes, given, strict=True))
    gaps = (gap for gap in labels.gaps if gap.axis not in lost | taken_whole)
    after = tuple(_after(g, moved[g.axis], sizes[g.axis]) if g.axis in moved else g for g in gaps)
    has_new_bands = is_mixed or "band" in moved
    return replace(
        labels,
        axes=names,
        coordinates=coordinates,
        gaps=after,
        bands=labels.bands * (not has_new_bands),
        scaling=labels.scaling * (not has_new_bands or len(labels.scaling) == 1),
        picture=None if is_mixed else labels.picture and _resized(labels.picture, moved),
    )


def _after(gap: Gap, axis: Axis, cells: int) -> Gap:
    """Where a gap is among the results. No window may have cells on both sides of it."""
    starts = axis.start(np.arange(axis.count(cells)))
    if ((starts < gap.index) & (gap.index < starts + axis.window)).any():
        raise Error(
            f"steps of {gap.axis} are missing between {gap.files}, and a window would span the "
            "gap. Add the files that are missing; or, to pool across it, first convert these to one"
        )
    return gap._replace(index=int((starts < gap.index).sum()))


def _resized(picture: Picture, moved: dict[str, Axis]) -> Picture:
    voxel = {
        name: (size * (moved[name].stride if name in moved else 1), unit)
        for name, (size, unit) in picture.voxel.items()
    }
    if "band" in moved and picture.colours:  # which no longer say how many bands a page has
        return Picture(voxel=voxel)
    return replace(picture, voxel=voxel)


def redescribe(labels: Labels, axes: tuple[Axis, ...], meaning: Meaning, method: str) -> Labels:
    """Keeps the attributes and the colours that are true of the result too."""
    moved, attributes, picture = _moved(labels, axes), labels.attributes, labels.picture
    if meaning == Meaning.VALUES and not moved:
        return labels
    if meaning < Meaning.QUANTITY:
        attributes = _only(attributes, ("grid_mapping", *["units"] * (meaning == Meaning.UNITS)))
    elif meaning == Meaning.QUANTITY:
        attributes = {k: v for k, v in attributes.items() if not k.startswith("flag_")}
        if attributes.get("dtype") == "bool":  # by which xarray would read the means as truths
            del attributes["dtype"]
    attributes = {k: v for k, v in attributes.items() if k != "cell_methods"}
    if "cell_methods" in labels.attributes and method:
        pooled = "".join(f"{name}: " for name, axis in moved.items() if axis.window > 1)
        attributes["cell_methods"] = (
            f"{labels.attributes['cell_methods']} {pooled and pooled + method}".strip()
        )
    if picture and meaning < Meaning.VALUES:
        colours = (
            picture.colours
            if meaning == Meaning.QUANTITY
            else ("undefined",) * len(picture.colours)
        )
        picture = replace(picture, colours=colours, palette=None)
    return replace(
        labels,
        attributes=without_grid(attributes),
        file_attributes=without_grid(labels.file_attributes),
        picture=picture,
    )


def _only(attributes: Attributes, names: tuple[str, ...]) -> Attributes:
    return {name: value for name, value in attributes.items() if name in names}


def without_grid(attributes: Attributes) -> Attributes:
    return {
        name: value for name, value in attributes.items() if not re.fullmatch(_OF_THE_GRID, name)
    }
