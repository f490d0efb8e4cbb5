"""A filter's kernel and bias: by name, from an array, or from a small file."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import Any

import numpy as np

from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.source import ArraySource, Matrix
from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.types import Array
from mpimr._base.units import MIB, show_count
from mpimr._base.urls import refuse_url
from mpimr._engine.context import Context, replanning
from mpimr._ext.parse import CELL
from mpimr._formats.matrix_text.layout import Ambiguous, judge
from mpimr._formats.registry import binary_format
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix
from mpimr._storage.access import is_file, open_input, original
from mpimr._storage.paths import split_dataset
from mpimr._storage.streams import TextFile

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
    label, weights = _numbers(kernel, "kernel", _load)
    if weights.ndim not in (2, 3, 4) or not 0 < weights.size <= MAX_WEIGHTS:
        raise Error(
            f"{label} has the shape {weights.shape}; a kernel has rows and columns, "
            f"and 1 to {MAX_WEIGHTS:,} weights"
        )
    return weights


def separate(kernel: Array) -> tuple[Array, Array] | None:
    """A column and a row whose product is the kernel, if it has such, and is large."""
    if kernel.size < 4 * sum(kernel.shape) or not np.isfinite(kernel).all() or not kernel.any():
        return None
    if kernel.dtype.kind != "f" and np.abs(kernel.astype(float)).max() >= 1 << 31:
        return None
    weights = kernel.astype(np.float64 if kernel.dtype.kind == "f" else np.int64)
    top, left = np.unravel_index(np.abs(weights).argmax(), weights.shape)
    if kernel.dtype.kind != "f":
        row = weights[top] // np.gcd.reduce(weights[top])
        column = weights[:, left] // row[left]
        return (column, row) if (np.outer(column, row) == weights).all() else None
    column = weights[:, left] / weights[top, left]
    row = weights[top]
    limits = np.finfo(kernel.dtype)
    is_product = np.allclose(np.outer(column, row), weights, 4 * limits.eps, limits.tiny)
    return (column, row) if is_product and limits.bits > 16 else None


def load_bias(bias: Any, filters: int) -> Array:
    """A number for each filter, from numbers, from text that lists them, or from a file."""
    label, values = _numbers(bias, "bias", _load_list)
    if values.size not in (1, filters):
        raise Error(
            f"{label} has {show_count(values.size, 'value')}, "
            f"but the kernel has {show_count(filters, 'filter')}"
        )
    return values.reshape(-1)


def _numbers(given: Any, role: str, load: Callable[[str], Any]) -> tuple[str, Array]:
    """Returns a label for error messages, and the numbers. A string is passed to `load`."""
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    refuse_url(name, f"--{role}")
    label = f"the {role}" if name is None else f"--{role} {name}"
    if name and (found := original(split_dataset(name)[0])) and found.size > MAX_FILE:
        raise Error(f"{label}: a {role} file is at most {MAX_FILE // MIB} MiB")
    try:
        values = np.asarray(given if name is None else load(name))
    except (ValueError, EOFError) as error:
        raise Error(f"{label}: {error}") from error
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        raise Error(f"{label} holds {values.dtype.name} values, not integers or floats")
    return label, values.astype(values.dtype.newbyteorder("="))


def _load_list(text: str) -> Any:
    if is_file(text):
        if binary_format(text):
            return _read_file(text)
        with BufferedReader(open_input(text)) as file:
            text = file.read().decode("utf-8-sig")
    words = re.findall(r"[^,\s]+", re.sub("#.*", "", text))
    try:
        return [int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word) for word in words]
    except ValueError as error:
        raise ValueError(f"it is neither numbers nor a file of them: {error}") from None


def _load(name: str) -> Array:
    if is_file(split_dataset(name)[0]):
        return _read_file(name)
    if name in _FIXED:
        return _FIXED[name]
    family, _, size = name.partition(":")
    if family not in _SIZED:
        raise ValueError(f"no such file, and no such kernel; the named ones are {NAMES}")
    if not size.isdecimal() or not 0 < int(size) <= math.isqrt(MAX_WEIGHTS):
        raise ValueError(f"give a size from 1 to {math.isqrt(MAX_WEIGHTS)}, as in {family}:5")
    side = _SIZED[family](int(size))
    return np.outer(side, side)


def _read_file(path: str) -> Array:
    kind = binary_format(path)
    if kind and kind.name == "npy":  # only .npy may have four axes
        with open_input(path) as file:
            return np.load(BufferedReader(file))
    if kind or _has_named_cells(path):
        return _read_matrix(path, Engine())
    dense = Engine(input_format="dense")
    try:
        table = _read_matrix(path, dense)
    except Ambiguous:  # such as 0,1,2 / -1,0,1 / -2,-1,0, whose first row looks like a header
        table = _read_matrix(path, dense, header=False, row_labels=False)
        headed = len(table) == table.shape[1] + 1 or _as_grid(table[1:]) is not None
        if headed and _as_grid(table) is None:
            table = table[1:]
    grid = _as_grid(table)
    return table if grid is None else grid


def _has_named_cells(path: str) -> bool:
    with suppress(Ambiguous):
        layout = judge(TextFile.of_text(path, Engine()), MatrixOptions())
        plain = layout.format == "dense" or layout.roles.lstrip("-") == "rcv"
        return bool(layout.market or layout.shape or not plain or len({*layout.separators}) > 1)
    return False


def _as_grid(table: Array) -> Array | None:
    """Reads the rows as (row, col, value). Returns None unless they fill a grid exactly once."""
    if table.shape[1] != 3 or not np.isin(places := table[:, :2], range(len(table) + 1)).all():
        return None
    # Indices may start at 1, but up to 3 rows could be a dense filter, such as 1,1,1 / 1,2,1.
    rows, cols = (places - (len(table) > 3 and places.min() == 1)).astype(np.int64).T
    height, width = rows.max() + 1, cols.max() + 1
    if not height * width == len(np.unique(rows * width + cols)) == len(table):
        return None
    return table[np.lexsort((cols, rows)), 2].reshape(height, width)


def _read_matrix(path: str, engine: Engine, **options: Any) -> Array:
    def read(context: Context) -> Array:
        return _gather(open_matrix([File(path)], MatrixOptions(**options), context), context)

    return replanning(read, Context.alone(engine))


def _gather(source: Matrix, context: Context) -> Array:
    too_many = ValueError(f"a kernel has 1 to {MAX_WEIGHTS:,} weights")
    if math.prod(source.shape or ()) > MAX_WEIGHTS:
        raise too_many
    if isinstance(source, ArraySource):
        return source.read_whole()
    parts, count = [np.empty(0, CELL)], 0
    for part in (part for split in source.splits(context) for part in source.cells(split, context)):
        parts.append(part.copy())
        if (count := count + len(part)) > MAX_WEIGHTS:
            raise too_many
    source.verify(context)
    cells = np.concatenate(parts)
    places = cells["row"], cells["col"]
    shape = source.shape or tuple(int(side.max()) + 1 if count else 0 for side in places)
    if not 0 < math.prod(shape) <= MAX_WEIGHTS:
        raise too_many
    weights = np.zeros(shape, source.dtype)
    if not source.shape and not source.full:
        grid = _as_grid(np.stack([*places, np.arange(count)], 1))
        if grid is None:
            raise ValueError("its cells do not list a full grid once each")
        return cells["value"].view(source.dtype)[grid]
    np.add.at(weights, places, cells["value"].view(source.dtype))
    return weights
