"""Coordinate systems, between WKT and the grid mappings of CF, through pyproj."""

import re
from dataclasses import replace
from typing import Any

from mpimr._arrays.labels import Attributes
from mpimr._arrays.placement import Placement
from mpimr._base.errors import Error
from mpimr._base.extras import needing

_METRES = {  # in one of these units
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1000.0,
    r"ft|foot|feet": 0.3048,
    r"us[-_ ](survey[-_ ])?(ft|foot|feet)": 1200 / 3937,
}
_AS_TEXT = "crs_wkt", "spatial_ref"
_ALSO_AS_TEXT = "proj4", "proj4_params", "proj4text", "epsg_code", "EPSG_code"  # outside CF


def _pyproj() -> Any:
    with needing("a coordinate system", "tiff"):
        import pyproj
    return pyproj


def wkt_in(mapping: Attributes) -> str | None:
    return next((str(mapping[name]) for name in _AS_TEXT if name in mapping), None)


def resolved(place: Placement) -> Placement:
    """The same place, with its system as text, and its transform in the units of that."""
    if not isinstance(place.system, dict):
        return place
    crs, factor = _crs(place.system, place.units), 1.0
    if crs is None:
        return replace(place, system=None, units="")
    if crs.is_projected and place.units.startswith("degree"):  # the axes are not the projection's
        crs = crs.geodetic_crs
    elif crs.is_projected and place.units:
        factor = _metres(place.units, place.system) / crs.axis_info[0].unit_conversion_factor
    assert place.affine is not None
    return Placement(place.affine * (1 if abs(factor - 1) < 1e-12 else factor), crs.to_wkt())


def _crs(mapping: Attributes, units: str) -> Any:
    pyproj = _pyproj()
    try:
        if text := wkt_in(mapping):
            return pyproj.CRS(text)
        if "grid_mapping_name" not in mapping:
            return next((pyproj.CRS(mapping[it]) for it in _ALSO_AS_TEXT if it in mapping), None)
        # CF has these two in the units of the coordinates, and pyproj takes them in metres.
        shifts = {n: float(mapping.get(n, 0)) for n in ("false_easting", "false_northing")}
        is_scaled = units and not units.startswith("degree")
        shifts = {n: v * _metres(units, mapping) for n, v in shifts.items() if v and is_scaled}
        return pyproj.CRS.from_cf(mapping | shifts)
    except (pyproj.exceptions.CRSError, KeyError, TypeError, ValueError) as error:
        raise Error(f"the input's grid mapping cannot be understood: {error}") from None


def _metres(units: str, mapping: Attributes) -> float:
    if re.fullmatch("rad(ians?)?", units) and "perspective_point_height" in mapping:
        return float(mapping["perspective_point_height"])  # a satellite's angles of view
    for pattern, metres in _METRES.items():
        if found := re.fullmatch(rf"([\d.]+(?:e[-+]?\d+)?)? ?(?:{pattern})", units, re.I):
            return float(found[1] or 1) * metres
    raise Error(f"the input's coordinates are in {units!r}, which is no known unit of length")


def is_same_system(one: str | None, other: str | None) -> bool:
    """True also if one is not known."""
    if not (one and other) or one == other:
        return True
    a, b = map(_pyproj().CRS, (one, other))
    if a.equals(b, ignore_axis_order=True):
        return True
    # Programs name one system differently, so PROJ is asked whether any step lies between.
    a, b = (crs.to_2d() for crs in (a, b))
    try:
        return _pyproj().Transformer.from_crs(a, b, always_xy=True).name == "noop"
    except _pyproj().exceptions.ProjError:
        return False


def name_of(system: str | None) -> str:
    crs = _pyproj().CRS(system)
    return (
        crs.name if crs.name not in ("unknown", "undefined", "unnamed") else crs.to_string()[:200]
    )


def as_cf(system: str | None) -> tuple[Attributes, dict[str, Attributes]]:
    """The attributes of a grid mapping, and those of the coordinates X and Y."""
    axes = {a: {"axis": a, "standard_name": f"projection_{a.lower()}_coordinate"} for a in "XY"}
    if not system:
        return {}, axes
    crs = _pyproj().CRS(system)
    axes |= {each["axis"]: each for each in crs.cs_to_cf() if each.get("axis") in axes}
    mapping = crs.to_cf()
    return mapping | {"spatial_ref": mapping["crs_wkt"]}, axes
