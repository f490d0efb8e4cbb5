"""Opens a matrix in whatever form it was saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from mpimr._engine.context import Context
from mpimr._errors import Error, UsageError
from mpimr._ext.parse import MAX_SIDE
from mpimr._formats.arrays import open_hdf5, open_npy
from mpimr._formats.cells import CellText
from mpimr._formats.paths import binary_format, split_dataset
from mpimr._formats.source import ArraySource, CellSource
from mpimr._options import convert_fields
from mpimr._types import Pair
from mpimr._units import parse_pair, show_shape

FORMATS = ("cells", "npy", "hdf5")


def parse_shape(value: Any) -> Pair:
    if not all(0 < side <= MAX_SIDE for side in parse_pair(value)):
        raise ValueError(f"ROWSxCOLS, each from 1 to {MAX_SIDE}")
    return parse_pair(value)


def parse_dtype(value: Any) -> str:
    try:
        dtype = np.dtype(value)
    except (TypeError, SyntaxError, ValueError):
        dtype = np.dtype(object)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise ValueError("an integer or float type, such as int32 or float32")
    return dtype.name


def _number(value: Any) -> float:
    try:
        return int(str(value))  # exactly, where float would round
    except ValueError:
        try:
            return float(value)
        except (TypeError, ValueError):
            raise ValueError("a number, or nan") from None


@dataclass(frozen=True, kw_only=True)
class MatrixOptions:
    """The options of every job that takes a matrix and gives one."""

    shape: Annotated[Pair | None, parse_shape, "the input's ROWSxCOLS (default: inferred)"] = None
    index_base: Annotated[Literal[0, 1], "the index of the first row and column"] = 0
    missing: Annotated[Literal["zero", "skip", "error"], "what an unlisted cell means"] = "zero"
    duplicates: Annotated[
        Literal["error", "sum"] | None, "what a cell listed twice means (default: error)"
    ] = None
    nodata: Annotated[float | None, _number, "the value that marks a cell with no data"] = None
    dtype: Annotated[str | None, parse_dtype, "the result's type; a value must fit it"] = None

    def __post_init__(self) -> None:
        convert_fields(self)


def open_matrix(
    paths: Sequence[str], options: MatrixOptions, context: Context
) -> CellSource | ArraySource:
    """The source, with the options that override what the file says applied to it."""
    source = _open(paths, options, context)
    if options.nodata is not None:
        source.nodata = options.nodata
    if isinstance(source, CellSource):
        source.duplicates = options.duplicates or source.duplicates
    elif options.shape not in (None, source.shape[-2:]):
        given, found = show_shape(options.shape or ()), show_shape(source.shape)
        raise Error(f"--shape is {given}, but {paths[0]} is {found}")
    return source


def _open(
    paths: Sequence[str], options: MatrixOptions, context: Context
) -> CellSource | ArraySource:
    stated = context.engine.input_format
    if stated not in (None, *FORMATS):
        raise UsageError(f"--input-format takes one of {', '.join(FORMATS)}, not {stated!r}")
    if not paths:
        raise Error("the input holds no files")
    kinds = {stated or binary_format(path) or "cells" for path in paths}
    if kinds == {"cells"}:
        return CellText(paths, options.shape, options.index_base, context)
    if len(paths) > 1:
        raise UsageError("a matrix is one array file, or any number of files of cells")
    if kinds == {"npy"}:
        return open_npy(paths[0])
    if kinds == {"hdf5"}:
        return open_hdf5(*split_dataset(paths[0]))
    raise Error(f"{paths[0]} is a table, not a matrix")
