"""What `aggregate` groups an axis by, and what it weighs the cells with."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpimr._arrays.axes import bounds_of, find_axis
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._arrays.times import dates_of
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array

PARTS = {
    "year": "year",
    "season": "month",
    "month": "month",
    "dayofyear": "dayofyr",
    "hour": "hour",
}
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
RADIUS = 6_371_000  # of the Earth, in metres
MOST_PERIODS = 1 << 24


class Grouping(NamedTuple):
    axis: str
    groups: Array  # the number of the group that each step along the axis is in
    coordinate: Coordinate  # of the result's axis of groups, which replaces the axis
    count: int  # type: ignore[assignment]


def by_part(labels: Labels, said: str) -> Grouping:
    name, _, part = said.rpartition(".")
    if not name or part not in PARTS:
        raise UsageError(
            f"--by takes an axis and one of {', '.join(PARTS)}, as in time.month, not {said}"
        )
    axis = find_axis(name, labels.axes, "--by")
    if not (time := labels.along(labels.axes.index(axis))):
        raise Error(f"--by needs dates, but the axis {axis} has no coordinate")
    keys = np.array([getattr(date, PARTS[part]) for date in dates_of(time)])
    if part == "season":
        keys = _SEASONS[keys % 12 // 3]
    values, groups = np.unique(keys, return_inverse=True)
    return Grouping(axis, groups, Coordinate.of(part, values), len(values))


def by_period(labels: Labels, period: str) -> Grouping:
    """Every period from the first to the last, named by its start."""
    times = [c for at in range(len(labels.axes)) if (c := labels.along(at)) and c.role == "time"]
    if len(times) != 1:
        raise Error(f"--per needs one axis of time, but the array has {', '.join(labels.axes)}")
    dates, (time,) = dates_of(times[0]), times
    first = min(dates).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        groups = np.array([(date - first).days for date in dates])
    else:
        months = 1 if period == "month" else 12
        numbers = np.array([(12 * date.year + date.month - 1) // months for date in dates])
        groups = numbers - numbers.min()
    if (count := int(groups.max()) + 1) > MOST_PERIODS:
        raise Error(
            f"{time.name} goes from {min(dates)} to {max(dates)}: over {MOST_PERIODS:,} {period}s"
        )
    if period == "day":
        days = np.arange(count)
    else:
        first = first.replace(day=1, month=1 if period == "year" else first.month)
        steps = (divmod(first.month - 1 + n * months, 12) for n in range(count))
        days = np.array(
            [(first.replace(year=first.year + y, month=m + 1) - first).days for y, m in steps]
        )
    kept = "calendar", "standard_name", "long_name", "axis"
    attributes = {name: value for name, value in time.attributes.items() if name in kept}
    attributes["units"] = f"days since {first.isoformat()[:-9]}"
    coordinate = replace(Coordinate.of(time.name, days), attributes=attributes)
    return Grouping(time.name, groups, coordinate, count)


def areas(labels: Labels) -> dict[str, Array]:
    """Factors by axis, whose product is a cell's area in square metres."""
    along = {c.role: c for at in range(len(labels.axes)) if (c := labels.along(at))}
    if not (latitude := along.get("latitude")):
        raise Error(
            "--weights area needs an axis of latitude; for another grid, give a file of weights"
        )
    edges = np.radians(bounds_of(latitude).clip(-90, 90))
    factors = {latitude.name: RADIUS**2 * abs(np.diff(np.sin(edges))[:, 0])}
    if longitude := along.get("longitude"):
        widths = abs(np.diff(bounds_of(longitude))[:, 0])
        # A cell whose edges are 359.5 and 0.5 is one degree wide.
        factors[longitude.name] = np.radians(
            np.where((widths > 180) & (widths < 360), 360 - widths, widths)
        )
    return factors
