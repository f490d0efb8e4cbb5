"""The georeferencing of a GeoTIFF, and of the result of a window job on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Pair

SCALE, TIE_POINTS, TRANSFORM, KEYS, KEY_NUMBERS, KEY_TEXT = 33550, 33922, 34264, 34735, 34736, 34737
TAG_TYPES = {
    SCALE: "d",
    TIE_POINTS: "d",
    TRANSFORM: "d",
    KEYS: "H",
    KEY_NUMBERS: "d",
    KEY_TEXT: "s",
}
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2


@quick_dataclass
class Placement:
    tags: tuple[tuple[int, Any], ...]  # each TIFF tag's code and value

    def windowed(self, window: Pair, stride: Pair, padding: Pair) -> "Placement":
        """Returns the result's placement: each pixel is a stride wide and centred on its window."""
        tags = dict(self.tags)
        keys = np.reshape(tags.get(KEYS, ()), (-1, 4))[1:].tolist()
        # Raster coordinates count from a pixel's corner, or else from its centre.
        centre = 0 if [_RASTER_TYPE, 0, 1, _PIXEL_IS_POINT] in keys else 0.5
        size, step, before = (np.array(pair[::-1], float) for pair in (window, stride, padding))
        origin = (size - 1) / 2 - before + centre * (1 - step)  # old = origin + step * new

        if TRANSFORM in tags:
            to_old = np.diag([*step, 1, 1])
            to_old[:2, 3] = origin
            tags[TRANSFORM] = np.reshape(tags[TRANSFORM], (4, 4)) @ to_old
        if TIE_POINTS in tags:
            ties = tags[TIE_POINTS] = np.array(tags[TIE_POINTS], float).reshape(-1, 6)
            if SCALE in tags:  # the tie stays at its pixel, where readers expect it
                scale = tags[SCALE] = np.array(tags[SCALE], float)
                ties[:, 3:5] += (origin + (step - 1) * ties[:, :2]) * scale[:2] * [1, -1]
                scale[:2] *= step
            else:
                ties[:, :2] = (ties[:, :2] - origin) / step
        for code in tags.keys() & {TRANSFORM, TIE_POINTS, SCALE}:
            tags[code] = tuple(np.ravel(tags[code]).tolist())
        return replace(self, tags=tuple(tags.items()))
