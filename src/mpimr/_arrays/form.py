"""What a matrix or a result is, apart from its values."""

import math
from typing import TYPE_CHECKING

import numpy as np

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Array, DType, Shape
from mpimr._base.units import show_shape

if TYPE_CHECKING:
    from mpimr._arrays.labels import Labels
    from mpimr._arrays.placement import Placement


@quick_dataclass
class ArrayForm(Value):
    """The shape and type of an array, and what its file says of it."""

    shape: tuple[int, ...]
    dtype: DType
    nodata: bool = False  # whether some cells may have none; in a result, those are NaN
    place: "Placement | None" = None  # on a map
    labels: "Labels | None" = None
    marker: float | None = None  # the input's for no data, which a result in integers keeps
    chunks: Shape | None = None  # of a result that is written chunk by chunk
    is_marked: bool = False  # whether a result has `marker` for no data even in floats

    @property
    def fill(self) -> float | None:
        """The value that stands for no data in a result."""
        if not self.nodata:
            return None
        return math.nan if self.dtype.kind == "f" and not self.is_marked else self.marker

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{show_shape(self.shape)} {self.dtype}"


def fit(values: Array, dtype: DType) -> Array:
    """The values as `dtype`. Floats may be rounded to a narrower float, but nothing else lost."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if np.can_cast(values.dtype, dtype) and (values.itemsize < 8 or dtype.kind != "f"):
            return cast
        if values.dtype.kind == dtype.kind == "f":
            lost = np.isinf(cast) & ~np.isinf(values)
        else:
            lost = (cast.astype(values.dtype) != values) | (cast != values)
    if lost.any():
        value, way = values[lost][0], "see --dtype"
        if values.dtype.kind == "f" and dtype.kind != "f" and not np.isinf(value):
            ways = "--output-nodata names a value for it", "--round rounds it"
            way = ways[0] if np.isnan(value) else ways[1] if value % 1 else way
        raise Error(f"the result's value {value} does not fit {dtype}; {way}")
    return cast
