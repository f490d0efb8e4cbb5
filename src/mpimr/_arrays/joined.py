"""Several files as one array: they are compared, put in order, and joined or stacked."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

import numpy as np

from mpimr._arrays.axes import bounds_of
from mpimr._arrays.grids import check_alike, difference_in_units, has_same_values
from mpimr._arrays.labels import Attributes, Gap, Labels
from mpimr._arrays.source import ArraySource
from mpimr._arrays.times import in_units_of
from mpimr._base.boxes import overlap, shape_of, within
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box

# An array whose first axis is one of these is a whole frame, which another file does not continue.
_OF_A_FRAME = "y", "lat", "latitude", "band", "channel", "z", "page"
_OF_MEANING = "units", "standard_name", "cell_methods"  # the attributes that must agree
_LONGEST_STEP = 1.5  # times the usual one, between files with no gap. Months differ by less


class Joined(ArraySource):
    """Arrays that follow one another along their first axis, or else along a new one."""

    def __init__(self, parts: list[ArraySource], stacks: bool, labels: Labels | None) -> None:
        first, self._parts, self._stacks = parts[0], parts, stacks
        self._open = -1, first
        self._starts = [0, *accumulate(1 if stacks else part.shape[0] for part in parts)]
        shape = self._starts[-1], *first.shape[not stacks :]
        super().__init__(first.path, shape, np.result_type(*{part.dtype for part in parts}))
        self.grain, self.labels = (1,) * stacks + first.grain, labels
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


def join(parts: list[ArraySource], is_by_file: bool, notes: list[str]) -> Joined:
    """They come in the order of their names, which holds unless a coordinate gives another."""
    labelled = [part for part in parts if part.labels]
    if len(labelled) < len(parts):
        for part in parts[1:]:
            check_alike(parts[0], part, first_axis=1)
        return Joined(parts, False, None)
    files = _Files(parts)
    labels = files.combine(is_by_file)
    if files.parts != parts:
        notes.append(f"the files were put in order of {files.key}")
    place = None if not files.stacks and len(parts[0].shape) == 2 else parts[0].place
    for part in parts:  # every rank gets a copy of the parts
        part.labels = part.place = None
    joined = Joined(files.parts, files.stacks, labels)
    joined.place = place
    return joined


def _labels(part: ArraySource) -> Labels:
    assert part.labels
    return part.labels


class _Files:
    """Finds how files with labels fit together."""

    def __init__(self, parts: list[ArraySource]) -> None:
        self.parts, self._first = parts, _labels(parts[0])
        own, originals = self._first.coordinates, dict(self._first.coordinates)
        # The first file's coordinates are cached while the others are compared with them.
        own.update({name: replace(c, load=cache(c.load)) for name, c in own.items()})
        # The values in each file, of the scalars that vary and of what lies along the first axis.
        self._scalars = {
            name: values
            for name, c in own.items()
            if not c.axes and name not in self._first.mappings
            if (values := self._gather(name)) and len({*map(_hashable, values)}) > 1
        }
        self.key, self.stacks = self._choose_axis()
        for part in parts[1:]:
            check_alike(parts[0], part, first_axis=int(not self.stacks))
            self._check_meaning(parts[0], part)
        own.update(originals)

    def _gather(self, name: str) -> list[Array] | None:
        """A coordinate's values in every file, in the first one's units. None if one lacks it."""
        wanted, values = self._first.coordinates[name], []
        for part in self.parts:
            own = _labels(part).coordinates.get(name)
            if not own or own.axes != wanted.axes:
                return None
            if fault := difference_in_units(wanted, own):
                raise self._error(self.parts[0], part, fault)
            values.append(in_units_of(wanted, own.load(), own))
        return values

    def _choose_axis(self) -> tuple[str | None, bool]:
        """The coordinate that orders the files, if any, and whether they make a new axis."""
        first, second = self._first, _labels(self.parts[1])
        along = [c for c in first.coordinates.values() if c.axes == first.axes[:1]]
        key = first.along(0) or next((c for c in along if c.role == "time"), None)
        # A scalar that is a time comes before one such as a height.
        scalars = sorted(self._scalars, key=lambda name: first.coordinates[name].role != "time")
        distinct = [
            n for n in scalars if len({*map(_hashable, self._scalars[n])}) == len(self.parts)
        ]
        scalar = next(iter(distinct + scalars), None)
        if not key:
            has_map = any(c.axes == first.axes for c in first.coordinates.values())
            is_frame = first.axes[0].lower() in _OF_A_FRAME or (has_map and len(first.axes) == 2)
            return scalar, is_frame or bool(scalar)
        theirs = second.coordinates.get(key.name)
        is_same = theirs and not difference_in_units(key, theirs) and has_same_values(key, theirs)
        if is_same and (scalar or key.role != "time"):
            return scalar, True
        for name in (name for name in scalars if first.coordinates[name].role != "time"):
            ours, *others = map(_hashable, self._scalars[name])
            other = self.parts[1 + [value != ours for value in others].index(True)]
            raise self._error(
                self.parts[0], other, f"differ in their {name}, and in their {key.name}"
            )
        return key.name, False

    def _check_meaning(self, one: ArraySource, other: ArraySource) -> None:
        a, b = _labels(one), _labels(other)
        for what, ours, theirs in [
            ("their variables", a.name, b.name),
            *((f"their {it}", a.attributes.get(it), b.attributes.get(it)) for it in _OF_MEANING),
            ("their scales and offsets", a.scaling or "none", b.scaling or "none"),
            ("the order of their bands", *_band_orders(a, b)),
        ]:
            if ours != theirs and None not in (ours, theirs):
                raise self._error(one, other, f"differ in {what}: {ours} and {theirs}")
        if bool(one.place) != bool(other.place):
            placed = one if one.place else other
            raise self._error(
                one, other, f"cannot be joined: only {placed.path} has a place on the map"
            )

    @staticmethod
    def _error(one: ArraySource, other: ArraySource, fault: str) -> Error:
        return Error(f"{one.path} and {other.path} {fault}")

    def combine(self, is_by_file: bool) -> Labels:
        """Puts the parts in order, and returns the labels of the whole."""
        first, key = self._first, self.key
        axis = (key if key and not is_by_file else "file") if self.stacks else first.axes[0]
        if self.stacks:
            varying = {name: [each[None] for each in it] for name, it in self._scalars.items()}
        else:
            found = {n: self._gather(n) for n, c in first.coordinates.items() if axis in c.axes}
            varying = {name: values for name, values in found.items() if values}
            if key and key not in varying:
                lacking = next(p for p in self.parts if key not in _labels(p).coordinates)
                raise self._error(self.parts[0], lacking, f"cannot be joined: only one has {key}")
        order = self._order(varying[key]) if key else [*range(len(self.parts))]
        self.parts = [self.parts[number] for number in order]

        kept = {
            name: c
            for name, c in first.coordinates.items()
            if name not in self._scalars and (self.stacks or axis not in c.axes)
        }
        for name, values in varying.items():
            axes = first.coordinates[name].axes or (axis,)
            whole = np.concatenate([values[number] for number in order], axes.index(axis))
            kept[name] = replace(
                first.coordinates[name],
                axes=axes,
                load=partial(np.asarray, whole),
                load_bounds=self._bounds(name),
            )
        all_labels = [*map(_labels, self.parts)]
        return replace(
            first,
            axes=(axis, *first.axes) if self.stacks else first.axes,
            coordinates=kept,
            attributes=_common(labels.attributes for labels in all_labels) | _mapping_of(first),
            file_attributes=_common(labels.file_attributes for labels in all_labels),
            bands=first.bands
            * all(len(first.axes) > 2 and it.bands == first.bands for it in all_labels),
            gaps=tuple(self._gaps(axis, [varying[key][number] for number in order])) if key else (),
        )

    def _bounds(self, name: str) -> Callable[[], Array] | None:
        """Of a coordinate that the files continue, if all have them. No job needs those of time."""
        each = [_labels(part).coordinates[name] for part in self.parts]
        if len(each[0].axes) != 1 or each[0].role == "time" or not all(c.load_bounds for c in each):
            return None
        return partial(np.asarray, np.concatenate([*map(bounds_of, each)]))

    def _order(self, values: list[Array]) -> list[int]:
        """Refuses files that overlap. They run the way that each runs within, and else upward."""
        order, whole = [*range(len(values))], np.concatenate(values)
        signs = {0.0}
        if whole.dtype.kind in "iuf":
            signs = {s for each in values for s in np.unique(np.sign(_steps(each))).tolist()} or {
                1.0
            }
        if signs in ({1}, {-1}):
            order.sort(key=lambda number: values[number][0], reverse=signs == {-1})
            clashes = (
                (a, b)
                for a, b in pairwise(order)
                if np.sign(_steps(np.array([values[a][-1], values[b][0]])))[0] not in signs
            )
        else:  # such as the names of stations, which have no order
            owners: dict[object, int] = {}
            pairs = ((owners.setdefault(v, n), n) for n in order for v in values[n].tolist())
            clashes = ((a, b) for a, b in pairs if a != b)
        for a, b in clashes:
            fault = f"overlap in {self.key}, so a step would count twice; leave one out"
            raise self._error(self.parts[a], self.parts[b], fault)
        return order

    def _gaps(self, axis: str, values: list[Array]) -> Iterable[Gap]:
        if values[0].dtype.kind not in "iuf":
            return
        steps, starts = np.abs(_steps(np.concatenate(values))), [*accumulate(map(len, values))][:-1]
        inner = np.delete(steps, np.subtract(starts, 1))
        usual = inner.max() if inner.size else steps.min()
        for (before, after), start in zip(pairwise(self.parts), starts, strict=True):
            if steps[start - 1] > _LONGEST_STEP * usual:
                yield Gap(axis, start, f"{before.path} and {after.path}")


def _steps(values: Array) -> Array:
    """Exact for integers of any size, and negative also where they are unsigned."""
    return np.diff(values if values.dtype.kind == "f" else values.astype(np.int64))


def _hashable(scalar: Array) -> str:
    return str(scalar.item() + 0.0 if scalar.dtype.kind == "f" else scalar.item()).removesuffix(
        ".0"
    )


def _band_orders(a: Labels, b: Labels) -> Sequence[tuple[str, ...] | None]:
    """Other names may be those of other scenes, but the same names must be in the same order."""
    return (a.bands, b.bands) if sorted(a.bands) == sorted(b.bands) else (None, None)


def _common(each: Iterable[Attributes]) -> Attributes:
    """The attributes that all the files have alike."""
    first, *others = each
    return {
        name: value
        for name, value in first.items()
        if all(name in other and str(other[name]) == str(value) for other in others)
    }


def _mapping_of(labels: Labels) -> Attributes:
    return {"grid_mapping": labels.attributes["grid_mapping"]} if labels.mappings else {}
