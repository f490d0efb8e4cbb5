"""The job `aggregate`: from its options to a question, and the labels of its result."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from mpimr._arrays.axes import STATISTIC, axes_of, find_axes, spelled_out
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.grids import difference, plane_of
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._arrays.options import ArrayOptions, with_commas
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array
from mpimr._base.urls import refuse_url
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._inputs.files import find_files, flatten
from mpimr._inputs.matrix import open_array
from mpimr._kinds.blocks.aggregation import AggregateStage, Question
from mpimr._kinds.blocks.cutting import Cutting
from mpimr._kinds.blocks.groups import Grouping, areas, by_part, by_period
from mpimr._kinds.blocks.statistics import NAMES, Statistics
from mpimr._kinds.job import Inputs, MatrixJob, Planner
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.relabel import without_grid
from mpimr._output.file import Output

_METHODS = {"min": "minimum", "max": "maximum", "std": "standard_deviation"}  # as CF names them


def _statistics(value: Any) -> str:
    names = [*map(str.strip, value.split(",") if isinstance(value, str) else value)]
    if not names or len({*names} & {*NAMES}) < len(names):
        raise ValueError(f"one or several of {', '.join(NAMES)}")
    return ",".join(names)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Asked:
    """Statistics of an array: by a part of the date, by period, over whole axes, or by zone."""

    by: Annotated[str | None, "group by time.month, .dayofyear, .season, .year or .hour"] = None
    per: Annotated[Literal["day", "month", "year"] | None, "group by calendar periods"] = None
    over: Annotated[str | None, with_commas, "reduce these axes whole, as in lat,lon"] = None
    zones: Annotated[Path | None, "group by this raster of integers, on the same grid"] = None
    stat: Annotated[str, _statistics, "mean, sum, min, max, std or count, or several"] = "mean"
    weights: Annotated[str | None, "area, none, or a file of weights"] = None


class AggregateJob(MatrixJob):
    _common, _is_cut_by_budget = ArrayOptions, True

    def __init__(self) -> None:
        super().__init__(Asked)
        self.name = "aggregate"

    def _planner(self, options: dict[str, Any]) -> Planner:
        own, common = self._divide(options)
        asked = Asked(**own)
        groupings = [each for each in (asked.by, asked.per, asked.zones) if each]
        if len(groupings) > 1 or not (groupings or asked.over):
            raise UsageError("aggregate takes one of --by, --per and --zones, or --over, or both")
        return partial(_plan, asked, common)


def _plan(
    asked: Asked, options: ArrayOptions, inputs: Inputs, output: Output, context: Context
) -> Plan:
    (target := Destination(output, context, options)).expect(True, True)
    files = flatten(inputs)

    def look() -> tuple[Question, Labels, Grouping | None]:
        source = open_array(files, options, context, "apply")
        return _question(source, asked, options, context)

    question, labels, grouping = context.world.once(look)
    source, names = question.source, tuple(asked.stat.split(","))
    has_gaps = source.nodata is not None or (
        question.groups is not None and len(np.unique(question.groups)) < question.count
    )
    statistics = Statistics(names, source.dtype, bool(question.weights), has_gaps)
    form_for = partial(_form, question, labels, grouping, statistics)
    stage = AggregateStage(question, statistics, form_for, target, context)
    return Plan([stage], lambda: [f"{source.form} -> {target.form}"])


def _question(
    source: ArraySource, asked: Asked, options: ArrayOptions, context: Context
) -> tuple[Question, Labels, Grouping | None]:
    labels, zones, grouping = spelled_out(source.form), None, None
    over = find_axes(asked.over or (), labels.axes, "--over")
    if asked.by or asked.per:
        grouping = by_part(labels, asked.by) if asked.by else by_period(labels, str(asked.per))
    own = labels.axes[-2:] if asked.zones else (grouping.axis,) if grouping else ()
    for axis in {*own} & {*over}:
        raise UsageError(f"the axis {axis} is grouped, so --over cannot take it too")
    if asked.zones:
        zones = _open_beside(str(asked.zones), options, context)
        if fault := difference(plane_of(source.form), plane := plane_of(zones.form)):
            raise Error(f"{source.path} and {zones.path} {fault}")
        if zones.count > plane.shape[0] * plane.shape[-1]:
            raise Error(f"{source.path} and {zones.path} differ: zones are one band")
    reduced = sorted(map(labels.axes.index, over))
    grouped = [*map(labels.axes.index, own)]
    weights = _weights(source, labels, asked, over + own if zones else over, options, context)
    if zones:
        question = Question(source, (*reduced, *grouped), None, 0, zones, weights, 0)
    elif grouping:
        place = grouped[0] - sum(at < grouped[0] for at in reduced)
        axes = (*grouped, *reduced)
        question = Question(source, axes, grouping.groups, grouping.count, None, weights, place)
    else:
        question = Question(source, tuple(reduced), None, 1, None, weights, None)
    return question, labels, grouping


def _open_beside(path: str, options: ArrayOptions, context: Context) -> ArraySource:
    """Opens zones or weights, and applies --select along those axes that they have."""
    refuse_url(path, "a file of weights")
    source = open_array(find_files(path), ArrayOptions(), context, "apply")
    own = {axis.casefold() for axis in axes_of(source.form)}
    items = (item for text in options.select or () for item in text.split(","))
    if wanted := [item for item in items if item.partition("=")[0].strip().casefold() in own]:
        from mpimr._arrays.views import Selected

        return Selected(source, wanted)
    return source


def _weights(
    source: ArraySource,
    labels: Labels,
    asked: Asked,
    reduced: tuple[str, ...],
    options: ArrayOptions,
    context: Context,
) -> list[tuple[tuple[int, ...], Array | ArraySource]]:
    if asked.weights is None and {"mean", "std"} & {*asked.stat.split(",")}:
        for each in labels.coordinates.values():
            is_rotated = each.attributes.get("standard_name") == "grid_latitude"
            if (each.role == "latitude" or is_rotated) and {*each.axes} & {*reduced}:
                raise UsageError(
                    "cells shrink toward the poles, so a mean over latitude needs --weights: "
                    "area, as CDO has it; none, as xarray has it; or a file"
                )
    if asked.weights in (None, "none"):
        return []
    if asked.weights == "area":
        return [((labels.axes.index(axis),), factor) for axis, factor in areas(labels).items()]
    weights = _open_beside(str(asked.weights), options, context)
    own = axes_of(weights.form)
    if not {*own} <= {*labels.axes}:
        raise Error(
            f"{weights.path} has the axes {', '.join(own)}, but {source.path} has "
            f"{', '.join(labels.axes)}"
        )
    Cutting([source, weights]).check_alike()
    return [(tuple(map(labels.axes.index, own)), weights)]


def _form(
    question: Question,
    given: Labels,
    grouping: Grouping | None,
    statistics: Statistics,
    groups: Array,
) -> ArrayForm:
    source, names = question.source, statistics.names
    lost = [given.axes[at] for at in question.reduced]
    sizes = [
        (axis, n) for axis, n in zip(given.axes, source.shape, strict=True) if axis not in lost
    ]
    has_grid = not {*lost} & {*given.axes[-2:]}
    coordinates = {
        n: c
        for n, c in given.coordinates.items()
        if not {*c.axes} & {*lost} and (has_grid or n not in given.mappings)
    }
    added = []
    if question.place is not None:
        added.append(grouping.coordinate if grouping else Coordinate.of("zone", groups))
        sizes.insert(question.place, (added[0].name, len(groups)))
    if len(names) > 1 or not sizes:
        added.append(Coordinate.of(STATISTIC, names))
        sizes.insert(0, (STATISTIC, len(names)))
    axes, shape = zip(*sizes, strict=True)
    if len({*axes}) < len(axes):
        raise Error(f"the result would have two axes of one name: {', '.join(axes)}")
    is_quantity = {*names} <= {"mean", "min", "max"}
    attributes = {
        key: value
        for key, value in without_grid(given.attributes).items()
        if (key == "grid_mapping" and has_grid)
        or (key == "units" and "count" not in names and not (question.weights and "sum" in names))
        or (is_quantity and not key.startswith(("flag_", "grid_mapping", "cell_methods", "dtype")))
    }
    if len(names) == 1 and names[0] != "count":
        method = "".join(f"{axis}: " for axis in lost) + _METHODS.get(names[0], names[0])
        attributes["cell_methods"] = f"{given.attributes.get('cell_methods', '')} {method}".strip()
    name = names[0] if given.name == "result" or question.zones else given.name
    coordinates |= {coordinate.name: coordinate for coordinate in added}
    labels = Labels(axes, name, attributes, without_grid(given.file_attributes), coordinates)
    dtype, place = statistics.dtype, source.place if has_grid else None
    return ArrayForm(shape, dtype, dtype.kind == "f", place, labels)
