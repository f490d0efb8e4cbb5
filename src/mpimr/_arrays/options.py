"""What a user may say of a matrix, over what its files say."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from mpimr._base.options import convert_fields
from mpimr._base.reading import CommonReading, matching
from mpimr._base.types import Pair
from mpimr._base.units import parse_pair
from mpimr._ext.parse import MAX_SIDE, MOST_FIELDS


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


def _pairs(value: Any) -> str:
    return (
        ",".join(map("{0[0]}={0[1]}".format, value.items()))
        if isinstance(value, dict)
        else str(value)
    )


def with_commas(value: Any) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


# The parsers of cells take a separator of one byte.
_separator = matching(r"[\t !$&*,/:;=@^|~]", "tab, space, or one mark such as ; or |")


def _columns(value: Any) -> str:
    names = value if isinstance(value, list | tuple) else str(value).split(",")
    named = sorted(name for name in names if name != "-")
    if len(names) > MOST_FIELDS or not re.fullmatch("col row( tag)?( value)?", " ".join(named)):
        raise ValueError("a list such as -,col,row,value, with perhaps a tag; - is passed over")
    return ",".join(names)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MatrixOptions(CommonReading):
    """The options of every job that takes a matrix and gives one."""

    shape: Annotated[Pair | None, parse_shape, "the input's ROWSxCOLS (default: inferred)"] = None
    index_base: Annotated[
        Literal[0, 1] | None, "the first row's and column's index (default: 0, unless in doubt)"
    ] = None
    missing: Annotated[Literal["zero", "skip", "error"], "what an unlisted cell means"] = "zero"
    duplicates: Annotated[
        Literal["error", "sum"] | None, "what a cell listed twice means (default: error)"
    ] = None
    nodata: Annotated[float | None, _number, "the value that marks a cell with no data"] = None
    dtype: Annotated[str | None, parse_dtype, "the result's type; a value must fit it"] = None
    round: Annotated[bool, "round each result to the nearest whole number, as for --dtype"] = False
    output_nodata: Annotated[
        float | None, _number, "the value that marks no data in the result"
    ] = None
    compress: Annotated[bool, "write netCDF, Zarr or TIFF in compressed chunks"] = False
    chunks: Annotated[str | None, _pairs, "the chunks of netCDF or Zarr, as in time=all,lat=20"] = (
        None
    )
    select: Annotated[list[str] | None, _pairs, "a range of an axis, as in lat=30:70"] = None
    variables: Annotated[str | None, with_commas, "those to take, as in tas,pr; or all"] = None
    transpose: Annotated[str | None, with_commas, "the order in which to take the input's axes"] = (
        None
    )
    symmetric: Annotated[bool, "the cells list one triangle of a symmetric matrix"] = False

    separator: Annotated[str | None, _separator, "between fields: tab, space, or a mark"] = None
    columns: Annotated[str | None, _columns, "the fields of a cell, as in -,col,row,value"] = None
    tag: Annotated[str | None, "read only the cells with this tag"] = None

    takes_vectors: ClassVar[bool] = False  # whether an input may have one axis

    def __post_init__(self) -> None:
        convert_fields(self)
        if self.nodata == 0 and self.missing == "zero":  # an unlisted cell holds the marker
            object.__setattr__(self, "missing", "skip")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ArrayOptions(MatrixOptions):
    """Those of a job that takes an array of any number of axes."""

    takes_vectors: ClassVar[bool] = True
