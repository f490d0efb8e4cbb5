"""The georeferencing of a GeoTIFF, and of the result of a window job on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array, Pair

SCALE, TIE_POINTS, TRANSFORM, KEYS, KEY_NUMBERS, KEY_TEXT = 33550, 33922, 34264, 34735, 34736, 34737
TAG_TYPES = {
    SCALE: "d",
    TIE_POINTS: "d",
    TRANSFORM: "d",
    KEYS: "H",
    KEY_NUMBERS: "d",
    KEY_TEXT: "s",
}
_MODEL, _RASTER_TYPE, _GEOGRAPHIC, _PROJECTED = 1024, 1025, 2048, 3072  # keys
_PIXEL_IS_POINT, _OWN_SYSTEM = 2, 32767


@quick_dataclass
class Placement:
    tags: tuple[tuple[int, Any], ...]  # each TIFF tag's code and value

    @classmethod
    def of_grid(cls, affine: Array, system: int | None, is_geographic: bool) -> "Placement":
        """From what `affine` and `system` would give."""
        transform = np.diag([0.0, 0, 0, 1])
        transform[:2, [0, 1, 3]] = affine
        keys = [_MODEL, 0, 1, 1 + is_geographic, _RASTER_TYPE, 0, 1, 1]
        keys += [_GEOGRAPHIC if is_geographic else _PROJECTED, 0, 1, system or 0]
        tags = [(TRANSFORM, tuple(transform.ravel().tolist())), (KEYS, (1, 1, 0, 3, *keys))]
        return cls(tuple(tags[: 1 + bool(system)]))

    def _key(self, code: int) -> int | None:
        keys = np.reshape(dict(self.tags).get(KEYS, ()), (-1, 4))[1:].tolist()
        return next((value for *key, value in keys if key == [code, 0, 1]), None)

    @property
    def system(self) -> int | None:
        """The EPSG code of its coordinate system, if that has one."""
        code = self._key(_GEOGRAPHIC if self.is_geographic else _PROJECTED)
        return None if code == _OWN_SYSTEM else code

    @property
    def is_geographic(self) -> bool:
        return self._key(_MODEL) == 2

    @property
    def affine(self) -> Array | None:
        """(x, y) = affine @ (col, row, 1), where (0, 0) is the first pixel's outer corner."""
        tags = dict(self.tags)
        if TRANSFORM in tags:
            affine = np.reshape(tags[TRANSFORM], (4, 4))[:2, [0, 1, 3]]
        elif SCALE in tags and TIE_POINTS in tags:
            (width, height, *_), (col, row, _, x, y, *_) = tags[SCALE], tags[TIE_POINTS]
            affine = np.array([[width, 0, x - col * width], [0, -height, y + row * height]])
        else:
            return None
        if self._key(_RASTER_TYPE) == _PIXEL_IS_POINT:
            affine[:, 2] -= affine[:, :2].sum(axis=1) / 2
        return affine

    def windowed(self, window: Pair, stride: Pair, padding: Pair) -> "Placement":
        """Returns the result's placement: each pixel is a stride wide and centred on its window."""
        tags = dict(self.tags)
        # Raster coordinates count from a pixel's corner, or else from its centre.
        centre = 0 if self._key(_RASTER_TYPE) == _PIXEL_IS_POINT else 0.5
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
