"""Lays out a result's heat map or line, with ticks at the cells that they name."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpimr._base.types import Array
from mpimr._report.picture import MAX_MAGNITUDE, Picture
from mpimr._web.arrays import Axis

WIDTH, HEIGHT = 800, 420  # the most that a figure takes, in pixels
THINNEST = 120
_DOWN, _ACROSS = 45, 150  # the pixels that a tick needs


class Ruler(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]  # each at a fraction of the way down or across


@dataclass(frozen=True)
class Plot:
    width: int
    height: int
    down: Ruler
    across: Ruler
    picture: Picture | None = None
    path: str = ""  # of a line, as SVG spells it

    @property
    def image(self) -> str:
        assert self.picture
        return "data:image/png;base64," + base64.b64encode(self.picture.png).decode()


def heat_map(picture: Picture, rows: Axis, cols: Axis) -> Plot:
    turn = picture.orientation
    down, across = (cols, rows) if turn.is_transposed else (rows, cols)
    scale = min(WIDTH / across.size, HEIGHT / down.size)
    width, height = (max(round(axis.size * scale), THINNEST) for axis in (across, down))
    return Plot(
        width,
        height,
        _ruler(down, height // _DOWN, turn.is_down_reversed),
        _ruler(across, width // _ACROSS, turn.is_across_reversed),
        picture,
    )


def line(title: str, values: Array, axis: Axis, height: int) -> Plot | None:
    """None if there is nothing to draw. The line breaks where there is no data."""
    if not (known := np.isfinite(values)).any():
        return None
    values = values.astype(float).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    low, high = values[known].min(), values[known].max()

    def depth(value: Array) -> Array:
        return 0.95 - 0.9 * (value - low) / (high - low) if high > low else np.full_like(value, 0.5)

    xs, ys = (np.arange(axis.size) + 0.5) / axis.size * WIDTH, depth(values) * height
    # A stretch starts with a step of no length, so that a lone value shows as a dot.
    steps = (
        f"L{xs[at]:.1f} {ys[at]:.1f}" if at and known[at - 1] else f"M{xs[at]:.1f} {ys[at]:.1f}h0"
        for at in np.flatnonzero(known)
    )
    levels = np.unique(np.linspace(low, high, 3))
    ticks = [(at, f"{level:.6g}") for at, level in zip(depth(levels), levels, strict=True)]
    across = _ruler(axis, WIDTH // _ACROSS, False)
    return Plot(WIDTH, height, Ruler(title, ticks), across, path="".join(steps))


def _ruler(axis: Axis, most: int, is_reversed: bool) -> Ruler:
    """Each tick is in the middle of a cell, and so is true however the coordinates are spaced."""
    indices = np.unique(np.linspace(0, axis.size - 1, min(max(most, 2), 5)).round().astype(int))
    places = (indices + 0.5) / axis.size
    ticks = zip((1 - places if is_reversed else places).tolist(), axis.marks(indices), strict=True)
    return Ruler(axis.title, sorted(ticks))
