"""Times as CF has them: numbers of some unit since a date, in a calendar."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache

import numpy as np

from mpimr._arrays.labels import Attributes, Coordinate
from mpimr._base.errors import Error
from mpimr._base.extras import needing
from mpimr._base.types import Array

_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def calendar_of(time: Coordinate) -> str:
    name = str(time.attributes.get("calendar", "standard")).lower()
    year = re.search(r" since +(\d+)", time.units)
    if name == "proleptic_gregorian" and year and int(year[1]) > 1582:
        return "standard"  # the two agree from then on
    return _SYNONYMS.get(name, name)


def is_of_time(units: str) -> bool:
    """Whether they are those of a date or a duration."""
    return " since " in units or units in _UNITS.values()


def are_convertible(one: Coordinate, other: Coordinate) -> bool:
    are_alike = (" since " in one.units) == (" since " in other.units)
    return are_alike and is_of_time(one.units) and is_of_time(other.units)


def in_units_of(wanted: Coordinate, values: Array, given: Coordinate) -> Array:
    """Each file may count its times in another unit, or from another date."""
    if given.units == wanted.units or not are_convertible(given, wanted):
        return values
    old, new = (
        it.units + " since 2000-01-01" * (" since " not in it.units) for it in (given, wanted)
    )
    ratio, shift = _conversion(old, new, calendar_of(given))
    if values.dtype.kind in "iu":  # exactly, since a float cannot hold nanoseconds
        exact = [value * ratio + shift for value in values.ravel().tolist()]
        if all(each.denominator == 1 and abs(each) < 2**63 for each in exact):
            return np.array([*map(int, exact)], np.int64).reshape(values.shape)
    return values.astype(float) * ratio.numerator / ratio.denominator + float(shift)


@lru_cache(64)
def _conversion(old: str, new: str, calendar: str) -> tuple[Fraction, Fraction]:
    """new = old * ratio + shift"""
    with needing(f"converting {old} to {new}", "netcdf"):
        import cftime
    steps, origins, tick = [], [], timedelta(microseconds=1)
    for units in (old, new):
        coarse = _for_cftime(units)
        try:
            origin, next_one = cftime.num2date([0, 1], coarse, calendar)
        except ValueError as error:
            raise Error(f"the time in {units!r} cannot be decoded: {error}") from None
        steps.append(Fraction((next_one - origin) // tick, 1 if coarse == units else 1000))
        origins.append(origin)
    return steps[0] / steps[1], (origins[0] - origins[1]) // tick / steps[1]


def _for_cftime(units: str) -> str:
    """Puts microseconds, which are cftime's finest unit, in place of nanoseconds."""
    return re.sub(r"(?i)^(nanoseconds?|ns) ", "microseconds ", units)


def as_numbers(dtype: np.dtype) -> Attributes:
    """The attributes under which NumPy's times or durations mean the same as their integers."""
    unit, count = np.datetime_data(dtype)
    if unit not in _UNITS or count != 1:
        raise Error(f"a coordinate is in {dtype}, which CF has no unit for")
    if dtype.kind == "m":
        return {"units": _UNITS[unit]}
    return {"units": f"{_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}


def dates_of(time: Coordinate) -> Array:
    """As cftime's dates, which know every calendar."""
    with needing("a date", "netcdf"):
        import cftime
    values, units = np.asarray(time.load()), time.units
    if (coarse := _for_cftime(units)) != units:
        values = values // 1000
    try:
        if " since " not in units or not np.isfinite(values).all():
            raise ValueError("it needs units such as 'days since 2000-01-01', and no gaps")
        return np.asarray(
            cftime.num2date(values, coarse, time.attributes.get("calendar", "standard"))
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise Error(f"{time.name}, in {units!r}, cannot be decoded as dates: {error}") from None
