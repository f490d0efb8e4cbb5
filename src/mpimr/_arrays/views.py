"""Part of an array, chosen by its coordinates; and an array with its axes in another order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpimr._arrays.axes import axes_of, bounds_of, coordinates_of, find_axes, find_axis, spelled_out
from mpimr._arrays.decoding import ArrayView
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._arrays.placement import place_of
from mpimr._arrays.source import ArraySource
from mpimr._arrays.times import dates_of
from mpimr._base.boxes import shape_of, slices
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Box, Shape

_DATE = r"\d{1,4}(?:-\d\d?(?:-\d\d?(?:[T ]\d\d?(?::\d\d(?![\d-])){0,2})?)?)?"


class _Reshaped(ArrayView):
    def __init__(self, source: ArraySource, shape: Shape) -> None:
        super().__init__(source)
        self.shape, self.count = shape, int(np.prod(shape))
        self.size = self.count * self.dtype.itemsize

    @property
    def stored(self) -> ArraySource:
        return self


class Selected(_Reshaped):
    def __init__(self, source: ArraySource, wanted: list[str]) -> None:
        """Each of `wanted` is such as lat=30:70, or several of those with commas."""
        axes, box = axes_of(source.form), [*map(range, source.shape)]
        coordinates = coordinates_of(source.form)
        for item in (item for text in wanted for item in text.split(",")):
            name, _, ends = map(str.strip, item.partition("="))
            at = axes.index(name := find_axis(name, axes, "--select"))
            if len(box[at]) < source.shape[at] or not ends:
                raise UsageError(
                    f"--select takes one range for an axis, as in lat=30:70, not {item}"
                )
            indices = Coordinate(name, (name,), partial(np.arange, source.shape[at]), {})
            along = coordinates.get(name, indices)
            box[at] = _find(along if along.axes == (name,) else indices, ends)
        super().__init__(source, shape_of(tuple(box)))
        self._box, self.grain = box, tuple(map(min, source.grain, self.shape))
        if source.labels:
            self.labels = _within(source.labels, dict(zip(axes, box, strict=True)))
        if source.place:
            self.place = source.place.windowed((1, 1), (1, 1), (-box[-2].start, -box[-1].start))

    def read_box(self, box: Box) -> Array:
        return self.source.read_box(
            tuple(own[r.start : r.stop] for own, r in zip(self._box, box, strict=True))
        )


def _find(coordinate: Coordinate, ends: str) -> range:
    """The indices whose values lie between two ends, of which either may be left out."""
    said, values = f"--select {coordinate.name}={ends}", np.asarray(coordinate.load())
    if " since " in coordinate.units:
        if not (found := re.fullmatch(rf"({_DATE})?\s*(?:(:)\s*({_DATE})?)?", ends)):
            raise UsageError(f"{said}: give dates, as in 2001:2010 or 2001-03-01:2001-06")
        # A date stands for all of its year, month or day.
        low, high = (
            [*map(int, re.findall(r"\d+", found[n] or ""))] for n in (1, 3 if found[2] else 1)
        )
        values = dates_of(coordinate)
        parts = [[it.year, it.month, it.day, it.hour, it.minute, it.second] for it in values]
        inside = np.array([low <= it[: len(low)] and it[: len(high)] <= high for it in parts])
    elif values.dtype.kind in "iuf":
        least, most = _numbers(ends, values.dtype, said)
        inside = (least <= values) & (values <= most)
        if coordinate.role == "longitude" and np.isfinite([least, most]).all():
            # An end of the grid may repeat the other, so only values strictly inside count.
            turned = np.append(values[~inside] + 360, values[~inside] - 360)
            if ((least < turned) & (turned < most)).any():
                raise UsageError(
                    f"{said}: keep within the file's longitudes, {values.min()} to {values.max()}"
                )
    else:
        inside = values.astype(str) == ends
    if not len(places := np.flatnonzero(inside)):
        raise Error(
            f"{said} selects nothing; {coordinate.name} goes from {values[0]} to {values[-1]}"
        )
    if places[-1] - places[0] >= len(places):
        raise Error(f"{said} is not one stretch of the axis, whose values are out of order")
    return range(int(places[0]), int(places[-1]) + 1)


def _numbers(ends: str, dtype: np.dtype[Any], said: str) -> tuple[float, float]:
    """Rounded as the coordinate is, so that 0.1 takes in a float32 of 0.1."""
    low, colon, high = ends.partition(":")
    try:
        pair = np.array([float(low or "-inf"), float((high or "inf") if colon else low)])
    except ValueError:
        raise UsageError(f"{said}: give numbers, as in 30:70") from None
    if pair[0] > pair[1]:
        raise UsageError(f"{said}: the lesser end comes first, however the axis runs")
    least, most = pair.astype(dtype if dtype.kind == "f" else float).tolist()
    return least, most


def _within(labels: Labels, box: dict[str, range]) -> Labels:
    coordinates = {}
    for name, whole in labels.coordinates.items():
        own = tuple(box[axis] for axis in whole.axes)
        bounds = partial(_part, partial(bounds_of, whole), own) if len(own) == 1 else None
        coordinates[name] = replace(whole, load=partial(_part, whole.load, own), load_bounds=bounds)
    gaps = (g for g in labels.gaps if g.index in box[g.axis][1:])
    bands = slices((box[labels.axes[-3]],))[0] if len(box) > 2 else slice(None)
    has_lost_bands = (
        "band" in box and labels.picture and len(labels.picture.colours) > len(box["band"])
    )
    return replace(
        labels,
        coordinates=coordinates,
        gaps=tuple(gap._replace(index=gap.index - box[gap.axis].start) for gap in gaps),
        bands=labels.bands[bands],
        scaling=labels.scaling[bands] if len(labels.scaling) > 1 else labels.scaling,
        picture=None if has_lost_bands else labels.picture,
    )


def _part(load: Any, box: Box) -> Array:
    return np.asarray(load())[slices(box)]


class Permuted(_Reshaped):
    def __init__(self, source: ArraySource, order: str | Sequence[str]) -> None:
        axes = axes_of(source.form)
        if len(names := find_axes(order, axes, "--transpose")) < len(axes):
            raise UsageError(
                f"--transpose takes all the axes in their new order: {', '.join(axes)}"
            )
        self._order = [*map(axes.index, names)]
        super().__init__(source, tuple(source.shape[at] for at in self._order))
        self.grain = tuple(source.grain[at] for at in self._order)
        if labels := source.labels:
            if len(labels.scaling) > 1:
                raise UsageError("the bands have scales of their own; pass --scale apply")
            self.labels = replace(spelled_out(source.form), axes=names, scaling=labels.scaling)
        if names[-2:] != axes[-2:]:
            self.place = (
                place_of(self.labels) if self.labels and {*names[-2:]} == {*axes[-2:]} else None
            )

    def read_box(self, box: Box) -> Array:
        own = tuple(box[self._order.index(at)] for at in range(len(box)))
        return np.ascontiguousarray(self.source.read_box(own).transpose(self._order))
