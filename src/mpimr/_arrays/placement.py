"""Where an array's last two axes lie on a map: an affine transform and a coordinate system."""

from dataclasses import replace

import numpy as np

from mpimr._arrays.labels import Attributes, Coordinate, Labels
from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array, Pair

EVEN = 0.01  # of a cell's size: how far a coordinate may stray, and still be evenly spaced
_Y_NAMES = "y", "rlat", "northing", "projection_y_coordinate", "grid_latitude"


@quick_dataclass
class Placement:
    # (x, y) = affine @ (col, row, 1), where (0, 0) is the outer corner of the first cell.
    affine: Array | None
    system: str | Attributes | None = None  # as WKT, or as a grid mapping of CF
    points: Array | None = None  # in place of `affine`: rows of col, row, x, y and z
    units: str = ""  # of x and y, where those may not be the system's own

    def windowed(self, window: Pair, stride: Pair, padding: Pair) -> "Placement":
        """In the result, each cell is a stride wide and centred on its window."""
        size, step, before = (np.array(pair[::-1], float) for pair in (window, stride, padding))
        origin = (size - step) / 2 - before  # old = origin + step * new
        if self.affine is not None:
            to_old = np.array([[step[0], 0, origin[0]], [0, step[1], origin[1]], [0, 0, 1]])
            return replace(self, affine=self.affine @ to_old)
        assert self.points is not None
        moved = (self.points[:, :2] - origin) / step
        return replace(self, points=np.hstack([moved, self.points[:, 2:]]))

    @property
    def is_upright(self) -> bool:
        """Whether x follows the columns alone, and y the rows."""
        return self.affine is not None and not self.affine[0, 1] and not self.affine[1, 0]

    @property
    def geotransform(self) -> str:
        """As GDAL spells it in an attribute."""
        assert self.affine is not None
        return " ".join(map(repr, np.roll(self.affine, 1, axis=1).ravel().tolist()))

    def __str__(self) -> str:
        if self.affine is None:
            return "control points"
        (width, _, x), (_, height, y) = self.affine.tolist()
        return f"pixels of {width:.10g} by {-height:.10g} from ({x:.10g}, {y:.10g})"


def place_of(labels: Labels) -> Placement | None:
    """The placement of an array whose last two axes have evenly spaced coordinates."""
    if len(labels.axes) < 2:
        return None
    names = [name for name in labels.mappings[:1] if name in labels.coordinates]
    mapping = labels.coordinates[names[0]].attributes if names else {}
    stated = _stated(mapping)
    system = {name: value for name, value in mapping.items() if name != "GeoTransform"} or None
    across, down = labels.along(-1), labels.along(-2)
    if not (across and down):
        return Placement(stated, system) if stated is not None and not (across or down) else None
    pair = (down, across) if is_northward(across) and not is_northward(down) else (across, down)
    affine = np.zeros((2, 3))
    for row, coordinate in enumerate(pair):
        column = int(coordinate is down)
        if not (line := _line(coordinate, None if stated is None else stated[row, column])):
            return None
        affine[row, [column, 2]] = line
    if [coordinate.role for coordinate in pair] == ["longitude", "latitude"]:
        return Placement(affine, system or "EPSG:4326", units="degrees_east")
    return Placement(affine, system, units=pair[0].units)


def _stated(mapping: Attributes) -> Array | None:
    try:
        return np.roll(np.array(str(mapping["GeoTransform"]).split(), float).reshape(2, 3), -1, 1)
    except (KeyError, ValueError):
        return None


def is_northward(coordinate: Coordinate) -> bool:
    said = coordinate.name, *map(coordinate.attributes.get, ("axis", "standard_name"))
    return coordinate.role == "latitude" or any(str(word).lower() in _Y_NAMES for word in said)


def _line(coordinate: Coordinate, stated_step: float | None) -> tuple[float, float] | None:
    """The step between evenly spaced cells, and where the first one starts."""
    if coordinate.role == "time" or (given := coordinate.load()).dtype.kind not in "iuf":
        return None
    values = given.astype(float)
    values = np.unwrap(values, period=360) if coordinate.role == "longitude" else values
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else stated_step or 0
    strays = np.abs(values - values[0] - step * np.arange(len(values)))
    rounding = 2 * np.spacing(np.abs(given).max()) if given.dtype.kind == "f" else 0
    is_even = step and strays.max() <= EVEN * abs(step) + rounding
    return (step, values[0] - step / 2) if is_even else None
