"""Draws a matrix of any size in bounded memory. A pixel is the mean of the cells that it covers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from mpimr._arrays.labels import Coordinate
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.placement import is_northward
from mpimr._arrays.source import ArraySource, CellSource
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error, UsageError
from mpimr._base.settings import Engine
from mpimr._base.types import Array, Pair
from mpimr._engine.context import Context, replanning
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix
from mpimr._report import png

BLOCK = 1 << 18  # cells, read at a time
THINNEST = 24  # the minimum length of a picture's shorter side, in pixels
MAX_MAGNITUDE = 1e280  # values are clipped to this, so that their sums stay finite

# Both colour maps vary evenly in lightness, so they suit greyscale and colour-blind readers.
SEQUENTIAL = ("#1b1149", "#34489a", "#1f8a9a", "#5cc36e", "#f8ec5a")
AROUND_ZERO = ("#14407f", "#5f9fd6", "#f6f4f0", "#ea8c5c", "#8f1622")
_X_NAMES = {"x", "rlon", "easting", "projection_x_coordinate", "grid_longitude"}


class Orientation(NamedTuple):
    """How a matrix is turned for its picture. The reversals are of the picture's sides."""

    is_transposed: bool = False
    is_down_reversed: bool = False
    is_across_reversed: bool = False

    def apply(self, pixels: Array) -> Array:
        pixels = pixels.T if self.is_transposed else pixels
        return pixels[
            :: -1 if self.is_down_reversed else 1, :: -1 if self.is_across_reversed else 1
        ]


_AS_STORED = Orientation()


@dataclass(frozen=True)
class Picture:
    png: bytes
    shape: tuple[int, ...]  # of the matrix
    colours: Sequence[str]  # evenly spaced, from the value `low` to `high`
    low: float
    high: float
    sampled: bool
    orientation: Orientation


class _Canvas:
    def __init__(self, shape: Pair, side: int, nodata: float | None) -> None:
        self.shape, self._nodata = shape, nodata
        scale = side / max(shape)
        self.size = [max(round(length * scale), min(THINNEST, side)) for length in shape]
        self.height, self.width = map(min, self.size, shape)  # in bins, each a pixel or more
        self._sums, self._counts, self._nodata_counts = np.zeros((3, self.height, self.width))
        self.firsts = [self._first_cells(axis) for axis in (0, 1)]

    def _first_cells(self, axis: int) -> Array:
        """Returns the index of each bin's first cell, followed by the length of the axis."""
        bins = self._sums.shape[axis]
        return -(-np.arange(bins + 1) * self.shape[axis] // bins)

    def add_block(self, top: int, left: int, block: Array) -> None:
        (rows, down), (cols, across) = map(self._cut, (0, 1), (top, left), block.shape)

        def add_up(values: Array) -> Array:
            return np.add.reduceat(np.add.reduceat(values, across[:-1], 1, float), down[:-1], 0)

        values, gaps = self._separate(block)
        self._sums[rows, cols] += add_up(values)
        self._counts[rows, cols] += np.outer(np.diff(down), np.diff(across))
        if gaps.any():
            self._counts[rows, cols] -= add_up(gaps)

    def _cut(self, axis: int, start: int, length: int) -> tuple[slice, Array]:
        """Returns the bins that `length` cells from `start` fall in, and their relative bounds."""
        first, last = self.firsts[axis].searchsorted([start, start + length - 1], "right") - 1
        return slice(first, last + 1), (self.firsts[axis][first : last + 2] - start).clip(0, length)

    def add_cells(self, rows: Array, cols: Array, values: Array) -> None:
        bins = rows.astype(np.int64) * self.height // self.shape[0] * self.width
        bins += cols.astype(np.int64) * self.width // self.shape[1]
        values, gaps = self._separate(values)
        np.add.at(self._sums.reshape(-1), bins, values.astype(float))
        np.add.at(self._counts.reshape(-1), bins, 1.0 - gaps)
        np.add.at(self._nodata_counts.reshape(-1), bins[gaps], 1.0)

    def fill_with_zeros(self) -> None:
        """Counts the cells that were not listed."""
        heights, widths = (np.diff(firsts).astype(float) for firsts in self.firsts)
        self._counts = np.outer(heights, widths) - self._nodata_counts

    def means(self, sampled: bool) -> Array:
        """Returns each bin's mean, or NaN. If `sampled`, unread rows copy the nearest read row."""
        with np.errstate(invalid="ignore"):
            means = self._sums / self._counts
        read = np.flatnonzero((self._counts + self._nodata_counts).all(axis=1))
        if not sampled or not len(read):
            return means
        nearest = np.interp(range(self.height), read, range(len(read))).round()
        return means[read[nearest.astype(int)]]

    def _separate(self, values: Array) -> tuple[Array, Array]:
        """Returns the values with no-data replaced by 0, and a mask of the no-data."""
        gaps = ~np.isfinite(values)
        if self._nodata is not None:
            gaps |= values == self._nodata
        if values.dtype == np.float64:
            values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        return np.where(gaps, 0, values) if gaps.any() else values, gaps


def draw(
    paths: Sequence[str],
    side: int,
    *,
    channel: int = 0,
    shape: Pair | None = None,
    budget: int | None = None,
) -> Picture:
    """A picture whose longer edge is `side`. Past `budget` bytes, only some rows are read."""

    def attempt(context: Context) -> Picture:
        source = open_matrix([*map(File, paths)], MatrixOptions(shape=shape), context)
        channels = math.prod(source.shape[:-2]) if isinstance(source, ArraySource) else 1
        if not 0 <= channel < channels:
            raise UsageError(f"{paths[0]} has no channel {channel}; its last is {channels - 1}")
        if isinstance(source, ArraySource):
            return _draw_array(source, side, channel, budget)
        return _draw_cells(source, side, budget, context)

    return replanning(attempt, Context.alone())


def _draw_array(source: ArraySource, side: int, channel: int, budget: int | None) -> Picture:
    height, width = source.shape[-2:]
    canvas = _Canvas((height, width), side, source.nodata)
    sampled = height * width * source.dtype.itemsize > (budget or math.inf)
    if sampled:
        tall, wide = 1, min(BLOCK // 4 + 1, width)
        tops, lefts = canvas.firsts[0][:-1], range(0, width, max(wide, width // canvas.width))
    else:
        grain = [
            min(g, length) for g, length in zip(source.grain[-2:], (height, width), strict=True)
        ]
        tall, wide = grain if math.prod(grain) <= 16 * BLOCK else (1, 1)
        wide *= max(min(BLOCK // tall, width) // wide, 1)
        tall *= max(BLOCK // wide // tall, 1)
        tops, lefts = np.arange(0, height, tall), range(0, width, wide)
    for top in tops.tolist():
        for left in lefts:
            rows, cols = range(top, min(top + tall, height)), range(left, min(left + wide, width))
            canvas.add_block(top, left, source.read_channel(channel, rows, cols))
    return _paint(canvas.means(False), canvas.size, source.shape, sampled, _orient(source))


def _orient(source: ArraySource) -> Orientation:
    """Puts north at the top and east at the right, if the array says where those are."""
    east, north = _slopes(source)
    is_transposed = abs(east[0] * north[1]) > abs(east[1] * north[0])
    down, across = (1, 0) if is_transposed else (0, 1)
    return Orientation(bool(is_transposed), bool(north[down] > 0), bool(east[across] < 0))


def _slopes(source: ArraySource) -> Array:
    """How far east, and how far north, a step down and a step across each lead."""
    slopes, labels, place = np.zeros((2, 2)), source.labels, source.place
    if place and not (labels and labels.along(-1)):  # a raster
        if place.affine is not None:
            return place.affine[:, 1::-1]
        assert place.points is not None
        centred = place.points - place.points.mean(axis=0)
        return np.linalg.lstsq(centred[:, 1::-1], centred[:, 2:4], rcond=None)[0].T
    plane = labels.axes[-2:] if labels else ()
    # A coordinate of one axis comes first, since latitude has no one direction on a polar grid.
    for each in sorted(labels.coordinates.values() if labels else (), key=lambda c: len(c.axes)):
        way = _way(each)
        if way is None or slopes[way].any() or not {*each.axes} & {*plane}:
            continue
        if (values := np.asarray(each.load())).dtype.kind in "iuf":
            for side, axis in enumerate(plane):
                if axis in each.axes:
                    steps = np.diff(values.astype(float), axis=each.axes.index(axis))
                    steps = (steps + 180) % 360 - 180 if each.role == "longitude" else steps
                    slopes[way, side] = np.nansum(steps) / max(steps.size, 1)
    return slopes


def _way(coordinate: Coordinate) -> int | None:
    """0 if it grows to the east, and 1 if to the north."""
    said = coordinate.name, *map(coordinate.attributes.get, ("axis", "standard_name"))
    if coordinate.role == "longitude" or _X_NAMES & {str(word).lower() for word in said}:
        return 0
    return 1 if is_northward(coordinate) else None


def _draw_cells(source: CellSource, side: int, budget: int | None, context: Context) -> Picture:
    shape = source.shape or _extent(source, context)
    canvas, cutter, skip = _Canvas(shape, side, source.nodata), context, 1
    if budget and source.size > budget:  # stripes, each long enough to hold a whole row
        stripe = min(max(5 * source.size // (4 * shape[0]), budget // canvas.height), budget)
        cutter, skip = Context.alone(Engine(split_size=stripe)), ceil_div(source.size, budget)
    for split in islice(source.splits(cutter), 0, None, skip):
        for cells in source.cells(split, context):
            canvas.add_cells(cells["row"], cells["col"], cells["value"].view(source.dtype))
    if skip == 1:
        canvas.fill_with_zeros()
    return _paint(canvas.means(skip > 1), canvas.size, shape, skip > 1)


def _extent(source: CellSource, context: Context) -> Pair:
    rows = cols = 0
    for split in source.splits(context):
        for cells in source.cells(split, context):
            rows = max(rows, int(cells["row"].max(initial=0)) + 1)
            cols = max(cols, int(cells["col"].max(initial=0)) + 1)
    if not rows:
        raise Error("the matrix has no cells to draw")
    return rows, cols


def _paint(
    means: Array,
    size: list[int],
    shape: tuple[int, ...],
    sampled: bool,
    orientation: Orientation = _AS_STORED,
) -> Picture:
    known = np.isfinite(means)
    low, high = _range(means[known])
    colours = SEQUENTIAL
    if low < 0 < high and max(-low, high) < 4 * min(-low, high):
        colours, low, high = AROUND_ZERO, min(low, -high), max(-low, high)
    levels = (means.clip(low, high) - low) / (high - low or 1) * 254
    pixels = np.where(known, levels.round(), 255).astype(np.uint8)
    spread = (np.arange(n) * bins // n for n, bins in zip(size, means.shape, strict=True))

    stops = np.array([[*bytes.fromhex(colour[1:]), 255] for colour in colours])
    ramp = [np.interp(np.linspace(0, 4, 255), range(5), part) for part in stops.T]
    palette = np.vstack([np.transpose(ramp).round(), [0, 0, 0, 0]])
    image = png.encode(orientation.apply(pixels[np.ix_(*spread)]), palette)
    return Picture(image, shape, colours, low, high, sampled, orientation)


def _range(values: Array) -> tuple[float, float]:
    """Returns the colour range. It drops 0.5% at each end, so outliers do not flatten it."""
    if not len(values):
        return 0, 0
    ordered, rare = np.sort(values), len(values) // 200
    rare *= bool(ordered[rare] < ordered[-1 - rare])
    return float(ordered[rare]), float(ordered[-1 - rare])
