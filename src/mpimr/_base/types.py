"""Columns and their types.

A column is a NumPy array, `Text`, `Lists` or `Objects`. One with missing values is a masked array,
or has a `mask`. What lies under a mask means nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text, gather

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Pair: TypeAlias = tuple[int, int]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[range, ...]  # the indices along each axis
Order: TypeAlias = tuple[int, ...]  # says where rows go in a result, among those of all ranks
Column: TypeAlias = Array | Text | Lists | Objects

MAX_LIST = 1 << 20  # the most numbers in one list
DOCUMENT = "document"  # names a column of dicts that are whole rows, if a table has no other
DATE, DATETIME = np.dtype("M8[D]"), np.dtype("M8[us]")
NARROW = "int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32"
_NUMBERS = {kind: np.dtype(kind) for kind in ("bool", "uint64", *NARROW)}
_NUMBERS |= {"int": np.dtype("i8"), "float": np.dtype("f8")}
_ARRAYS = _NUMBERS | {"date": DATE, "datetime": DATETIME}
_KINDS = {dtype: kind for kind, dtype in _ARRAYS.items()}
_DTYPES = _ARRAYS | {"floats": _NUMBERS["float"]}
_NAMES = {"text": "str", "ints": "list[int]", "floats": "list[float]", "texts": "list[str]"}
_NAMES |= {"json": "JSON value", "none": "None"}


class Field(NamedTuple):
    """The type of a column. Any may have missing values. Numbers may be arrays of one shape.

    Its kind is "int", "float", "bool", "uint64" or one of NARROW; "date" or "datetime"; "text" or
    "bytes"; "ints", "floats" or "texts" for lists; "dict", or "json" for any value that JSON has.

    "list" and "none" stand for a type that is not known yet, since every value so far has been an
    empty list, or missing. No sink meets those two.
    """

    kind: str
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "Field":
        if isinstance(column, Text):
            return cls("text" if column.utf8 else "bytes")
        if isinstance(column, Lists):
            return cls("floats" if column.dtype.kind == "f" else "ints")
        if isinstance(column, Objects):
            return cls(column.kind)
        other = "datetime" if column.dtype.kind == "M" else "json"
        return cls(_KINDS.get(column.dtype, other), column.shape[1:])

    @property
    def is_string(self) -> bool:
        return self.kind in ("text", "bytes")

    @property
    def is_list(self) -> bool:
        """Whether its column is `Lists`."""
        return self.kind in ("ints", "floats", "list")

    @property
    def is_object(self) -> bool:
        return self.kind in ("texts", "dict", "json")

    @property
    def is_array(self) -> bool:
        """Whether its column is a NumPy array, so that every row has one size."""
        return self.kind in _ARRAYS or self.kind == "none"

    @property
    def is_number(self) -> bool:
        return self.kind in _NUMBERS or self.kind == "none"

    @property
    def dtype(self) -> DType:
        """Of its array, or of the numbers in its lists."""
        return _DTYPES.get(self.kind, _NUMBERS["int"])

    def widened(self) -> "Field":
        """With int64 or float64 in place of narrow numbers."""
        if self.kind not in NARROW:
            return self
        return Field("float" if self.dtype.kind == "f" else "int", self.shape)

    def joined(self, other: "Field") -> "Field | None":
        """The type that takes the values of both, or None if they are too different."""
        for vague, exact in ((self, other), (other, self)):
            is_listed = exact.is_list or exact.kind in ("texts", "json")
            if vague in (exact, Field("none")) or (vague.kind == "list" and is_listed):
                return exact
        kinds = {self.widened().kind, other.widened().kind}
        if self.shape != other.shape:
            return None
        if self.is_number and other.is_number:
            return Field(next(k for k in ("float", "uint64", "int") if k in kinds), self.shape)
        if kinds == {"ints", "floats"}:
            return Field("floats")
        is_nested = kinds & {"dict", "json"} or kinds <= {"ints", "floats", "texts"}
        return Field("json") if is_nested and not kinds & {"bytes", "date", "datetime"} else None

    def column(self, raw: Text) -> Column:
        """The column whose rows have these bytes, for a type that is no array."""
        if self.is_list:
            return Lists(raw, self.dtype)
        if self.is_object:
            return Objects(raw, self.kind)
        return Text(raw.data, raw.spans, self.kind == "text", raw.mask)

    def missing(self, count: int) -> Column:
        """A column in which every value is missing."""
        mask = np.ones(count, bool)
        if self.is_array:
            return with_mask(np.zeros((count, *self.shape), self.dtype), mask)
        return self.column(Text(b"", np.zeros((count, 2)), False, mask if count else None))

    def __str__(self) -> str:
        name = _NAMES.get(self.kind, self.kind)
        return f"{name} array of shape {self.shape}" if self.shape else name


def are_documents(names: Iterable[str], fields: Iterable[Field]) -> bool:
    return [*names] == [DOCUMENT] and [*fields] == [Field("dict")]


def raw_of(column: Text | Lists | Objects) -> Text:
    """The bytes of each row."""
    return column if isinstance(column, Text) else column.raw


def widened(column: Any) -> Any:
    """With int64 or float64 in place of narrow numbers, which is how a user's function gets it."""
    if not isinstance(column, np.ndarray) or column.itemsize >= 8 or column.dtype.kind == "b":
        return column
    return column.astype(np.float64 if column.dtype.kind == "f" else np.int64)


def as_objects(column: Lists | Objects) -> Array:
    """A NumPy array of Python's lists and dicts."""
    return np.asanyarray(with_mask(np.fromiter(column, object, len(column)), column.mask))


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
    if isinstance(column, Lists | Objects):
        return column.with_raw(Text(column.raw.data, column.raw.spans, False, mask))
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
        data = np.concatenate([raw_of(part).joined() for part in parts])
        sizes = np.concatenate([raw_of(part).sizes() for part in parts])
        raw = Text.packed(data, sizes)
        column = first.with_raw(raw) if isinstance(first, Objects) else Field.of(first).column(raw)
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
