"""Filter kernels: by name, from an array, or from a small file."""

import math
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr._errors import Error
from mpimr._formats.paths import binary_format
from mpimr._types import Array
from mpimr._units import MIB

MAX_WEIGHTS = 1 << 22
MAX_FILE = 64 * MIB

_SOBEL, _PREWITT = np.outer([1, 2, 1], [-1, 0, 1]), np.outer([1, 1, 1], [-1, 0, 1])
_FIXED = {
    "sobel-x": _SOBEL,
    "sobel-y": _SOBEL.T,
    "prewitt-x": _PREWITT,
    "prewitt-y": _PREWITT.T,
    "laplacian": np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]),
    "sharpen": np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]),
}
# One side of a separable kernel that sums to 1. The Gaussian is the binomial one.
_SIZED: dict[str, Callable[[int], list[float]]] = {
    "box": lambda n: [1 / n] * n,
    "gaussian": lambda n: [math.comb(n - 1, i) / 2 ** (n - 1) for i in range(n)],
}
NAMES = ", ".join([*_FIXED, *(f"{name}:N" for name in _SIZED)])


def load_kernel(kernel: Any) -> Array:
    """The weights, from a name, a path or anything that NumPy makes an array of."""
    named = isinstance(kernel, str | os.PathLike)
    label = os.fspath(kernel) if named else "the kernel"
    try:
        weights = np.asarray(_load(label) if named else kernel)
    except (ValueError, EOFError) as error:
        raise Error(f"{label}: {error}") from error
    if weights.dtype.kind not in "biuf" or weights.dtype.itemsize > 8:
        raise Error(f"{label} holds {weights.dtype.name} values, not integers or floats")
    if weights.ndim not in (2, 3, 4) or not 0 < weights.size <= MAX_WEIGHTS:
        raise Error(
            f"{label} has the shape {weights.shape}; a kernel has rows and columns, "
            f"and 1 to {MAX_WEIGHTS:,} weights"
        )
    return weights.astype(weights.dtype.newbyteorder("="))


def _load(name: str) -> Array:
    if os.path.isfile(name):
        if os.path.getsize(name) > MAX_FILE:
            raise ValueError(f"a kernel file is at most {MAX_FILE // MIB} MiB")
        return np.load(name) if binary_format(name) == "npy" else _read_text(name)
    if name in _FIXED:
        return _FIXED[name]
    family, _, size = name.partition(":")
    if family not in _SIZED:
        raise ValueError(f"no such file, and no such kernel; the named ones are {NAMES}")
    if not size.isdecimal() or not 0 < int(size) <= math.isqrt(MAX_WEIGHTS):
        raise ValueError(f"give a size from 1 to {math.isqrt(MAX_WEIGHTS)}, as in {family}:5")
    side = _SIZED[family](int(size))
    return np.outer(side, side)


def _read_text(path: str) -> Array:
    """Cells if the lines list a full grid once each, and else a row on each line."""
    with open(path, encoding="utf-8-sig") as file:
        lines = [re.split(r"[,;\s]+", line.strip()) for line in file if line.strip()]
    rows = [[int(f) if re.fullmatch(r"[-+]?\d+", f) else float(f) for f in line] for line in lines]
    if len({*map(len, rows)}) > 1:
        raise ValueError("its rows differ in length")
    if rows and len(rows[0]) == 3:
        cells = {(row, col): value for row, col, value in rows}
        height, width = (len({place[axis] for place in cells}) for axis in (0, 1))
        if height * width == len(rows) and all(
            place in cells for place in np.ndindex(height, width)
        ):
            return np.array([[cells[row, col] for col in range(width)] for row in range(height)])
    return np.array(rows)
