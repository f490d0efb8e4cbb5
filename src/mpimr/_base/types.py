"""Columns and their types.

A column is a NumPy array, `Text` or `Lists`. One with missing values is a masked array, or has a
`mask`. What lies under a mask means nothing.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mpimr._ext.lists import Lists
from mpimr._ext.text import Text, gather

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Pair: TypeAlias = tuple[int, int]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[range, ...]  # the indices along each axis
Column: TypeAlias = Array | Text | Lists

MAX_LIST = 1 << 20  # the most numbers in one list
DATE, DATETIME = np.dtype("M8[D]"), np.dtype("M8[us]")
_DTYPES = {"float": "f8", "floats": "f8", "date": DATE.str, "datetime": DATETIME.str}
_NAMES = {"text": "str", "ints": "list[int]", "floats": "list[float]", "none": "None"}


class Field(NamedTuple):
    """The type of a column. Any may have missing values. Numbers may be arrays of one shape.

    "list" and "none" stand for a type that is not known yet, since every value so far has been an
    empty list, or missing. No reader or sink meets those two.
    """

    kind: Literal[
        "int", "float", "text", "bytes", "date", "datetime", "ints", "floats", "list", "none"
    ]
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "Field":
        if isinstance(column, Text):
            return cls("text" if column.utf8 else "bytes")
        if isinstance(column, Lists):
            return cls("floats" if column.dtype.kind == "f" else "ints")
        if column.dtype.kind == "M":
            return cls("date" if column.dtype == DATE else "datetime")
        return cls("float" if column.dtype.kind == "f" else "int", column.shape[1:])

    @property
    def is_string(self) -> bool:
        return self.kind in ("text", "bytes")

    @property
    def is_list(self) -> bool:
        return self.kind in ("ints", "floats", "list")

    @property
    def is_number(self) -> bool:
        return self.kind in ("int", "float", "none")

    @property
    def dtype(self) -> DType:
        """Of its array, or of the numbers in its lists."""
        return np.dtype(_DTYPES.get(self.kind, "i8"))

    def missing(self, count: int) -> Column:
        """A column in which every value is missing."""
        mask = np.ones(count, bool)
        if not (self.is_string or self.is_list):
            return with_mask(np.zeros((count, *self.shape), self.dtype), mask)
        text = Text(b"", np.zeros((count, 2)), self.kind == "text", mask if count else None)
        return Lists(text, self.dtype) if self.is_list else text

    def __str__(self) -> str:
        name = _NAMES.get(self.kind, self.kind)
        return f"{name} array of shape {self.shape}" if self.shape else name


def mask_of(column: Column) -> Array | None:
    """Which rows are missing, or None if none is. An array is missing if any element is masked."""
    mask = getattr(column, "mask", None)
    if mask is None or not mask.any():
        return None
    return mask.reshape(len(mask), -1).any(axis=1) if mask.ndim > 1 else mask


def with_mask(column: Any, mask: Array | None) -> Column:
    """The same values, of which just these rows are missing."""
    mask = mask if mask is not None and mask.any() else None
    if isinstance(column, Text):
        return Text(column.data, column.spans, column.utf8, mask)
    if isinstance(column, Lists):
        return Lists(Text(column.raw.data, column.raw.spans, False, mask), column.dtype)
    values = np.asarray(column)
    if mask is None:  # so that a job with no missing values never imports numpy.ma
        return values
    lanes = mask.repeat(values[0].size).reshape(values.shape) if values.ndim > 1 else mask
    return np.ma.MaskedArray(values, lanes)


def as_list(column: Column) -> list[Any]:
    """Its rows as Python objects, with None for a missing one."""
    if not isinstance(column, np.ndarray) or column.ndim == 1:
        return column.tolist()
    rows: list[Any] = list(np.array(column))
    for row in () if (mask := mask_of(column)) is None else np.flatnonzero(mask):
        rows[row] = None
    return rows


def concatenate(parts: Sequence[Any]) -> Any:
    """Columns of one type, end to end, in memory of their own."""
    first, masks = parts[0], [*map(mask_of, parts)]
    if isinstance(first, np.ndarray):
        column: Column = np.concatenate([*map(np.asarray, parts)])
    else:
        data = np.concatenate([part.joined() for part in parts])
        sizes = np.concatenate([part.sizes() for part in parts])
        is_text = isinstance(first, Text)
        column = Text.packed(data, sizes, first.utf8) if is_text else Lists.packed(data, sizes)
    if all(mask is None for mask in masks):
        return column
    filled = [np.zeros(len(p), bool) if m is None else m for p, m in zip(parts, masks, strict=True)]
    return with_mask(column, np.concatenate(filled))


def joined(parts: Sequence[Any]) -> Any:
    """As `concatenate`, but the result may share the parts' memory."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    if isinstance(first, Text) and all(p.data is first.data and p.mask is None for p in parts):
        return Text(first.data, np.concatenate([part.spans for part in parts]), first.utf8)
    return concatenate(parts)


def take(column: Any, rows: Array) -> Any:
    """`column[rows]` for an array of positions, but faster where the rows are far apart."""
    if type(column) is np.ndarray and column.flags.c_contiguous and column.dtype != object:
        return gather(column, rows)
    return column[rows]
