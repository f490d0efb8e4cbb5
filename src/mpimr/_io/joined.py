"""Several files as one array."""

import copy
import math
from bisect import bisect_left, bisect_right
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from mpimr._base.boxes import overlap, shape_of, within
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box
from mpimr._io.grids import check_alike, in_units_of, is_same_coordinate
from mpimr._io.labels import Coordinate, Labels
from mpimr._io.source import ArraySource


class Joined(ArraySource):
    """They follow one another along their first axis. Maps on one grid make a stack instead."""

    def __init__(self, parts: list[ArraySource], notes: list[str]) -> None:
        first = parts[0]
        self._stacks = _is_map(first) and (bool(first.place) or _share_rows(first, parts[1]))
        for part in parts[1:]:
            check_alike(first, part, first_axis=int(not self._stacks))
            _check_scaling(first, part)
        if first.labels and self._stacks:
            self.labels = replace(first.labels, axes=("file", *first.labels.axes), bands=())
        elif first.labels:
            parts, self.labels = _in_order(parts, first.labels, notes)
        self._parts, self._open = parts, (-1, first)
        self._starts = [0, *accumulate(1 if self._stacks else part.shape[0] for part in parts)]
        shape = self._starts[-1], *first.shape[not self._stacks :]
        super().__init__(first.path, shape, np.result_type(*{part.dtype for part in parts}))
        self.grain = (1,) * self._stacks + first.grain
        self.format, self.files, self.place = first.format, len(parts), first.place
        self._choose_marker()

    def _choose_marker(self) -> None:
        """If the files' markers differ, each becomes NaN."""
        self._differ = len({str(part.nodata) for part in self._parts}) > 1
        self.nodata = math.nan if self._differ else self._parts[0].nodata
        self.marker = self._parts[0].form.marker
        if self._differ:
            self.dtype = np.result_type(self.dtype, np.float32)

    def mark(self, nodata: float) -> None:
        for part in self._parts:
            part.mark(nodata)
        self._choose_marker()

    def read_box(self, box: Box) -> Array:
        out, starts = np.empty(shape_of(box), self.dtype), self._starts
        for number in range(bisect_right(starts, box[0][0]) - 1, bisect_left(starts, box[0].stop)):
            if self._open[0] != number:  # a copy, which closes its file when it goes
                self._open = number, copy.deepcopy(self._parts[number])
            part, whole = self._open[1], range(starts[number], starts[number + 1])
            rows = overlap(box[0], whole)
            own = () if self._stacks else (range(len(whole))[within(rows, whole)],)
            values = part.read_box((*own, *box[1:]))
            out[within(rows, box[0])] = part.with_nan(values) if self._differ else values
        return out


def _is_map(array: ArraySource) -> bool:
    return len(array.shape) == 2 and bool(array.place or (array.labels and array.labels.along(0)))


def _share_rows(one: ArraySource, other: ArraySource) -> bool:
    a, b = (array.labels.along(0) if array.labels else None for array in (one, other))
    return bool(b) and is_same_coordinate(a, b)


def _check_scaling(one: ArraySource, other: ArraySource) -> None:
    a, b = (array.labels or Labels(()) for array in (one, other))
    for name, ours, theirs in [
        ("units", a.attributes.get("units"), b.attributes.get("units")),
        ("scales and offsets", a.scaling, b.scaling),
    ]:
        if ours != theirs and None not in (ours, theirs):
            raise Error(f"{one.path} and {other.path} differ in their {name}: {ours} and {theirs}")


def _in_order(
    parts: list[ArraySource], labels: Labels, notes: list[str]
) -> tuple[list[ArraySource], Labels]:
    """Joins the first axis's coordinate. By name, day10 would come before day2."""
    axis, wanted = labels.axes[0], labels.along(0)
    kept = {name: c for name, c in labels.coordinates.items() if axis not in c.axes}
    own = [c for part in parts if part.labels and (c := part.labels.along(0))]
    if wanted and len(own) == len(parts):
        values = [in_units_of(wanted, each.load(), each) for each in own]
        order = sorted(range(len(parts)), key=lambda number: values[number][0])
        given, arranged = np.concatenate(values), np.concatenate([values[n] for n in order])
        if given.dtype.kind in "iuf" and not _is_monotonic(given):
            if _is_monotonic(arranged):
                parts, given = [parts[number] for number in order], arranged
                notes.append(f"the files were put in order of {axis}")
            else:
                notes.append(f"the files overlap in {axis}, and were joined as they were named")
        kept[axis] = Coordinate(wanted.axes, partial(np.asarray, given), wanted.attributes)
    scaling = labels.scaling * (len(parts) if len(labels.scaling) > 1 else 1)
    return parts, replace(labels, coordinates=kept, bands=(), scaling=scaling)


def _is_monotonic(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())
