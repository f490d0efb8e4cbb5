"""Turns what a user's function yields into columns. Nothing is cast, except to a wider type."""

import reprlib
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from mpimr._base.types import DATE, DATETIME, MAX_LIST, Array, Column, Field, mask_of, with_mask
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text
from mpimr._kinds.tables.schema import UNKNOWN, Mistyped, Part, Schema

_KINDS: dict[str, Any] = {
    "str": str,
    "bytes": bytes,
    "int": int | np.integer | np.bool_,
    "float": float | np.floating,
    "datetime": datetime,  # before date, of which it is a subclass
    "date": date,
    "datetime64": np.datetime64,
    "list": list,
}


def record_of(pair: Any) -> tuple[Schema, Any]:
    """The schema of one record, and the record in Python's own types."""
    typed = [_typed([item]) for item in _items(pair)]
    schema = _schema(pair, [field for field, _ in typed])
    columns, width = [column for _, column in typed], len(schema.key.fields)
    return schema, (
        schema.key.objects(columns[:width], 1)[0],
        schema.value.objects(columns[width:], 1)[0],
    )


def columns_of(pair: Any) -> tuple[Schema, list[Column]] | None:
    """What a batch function yielded, with single values repeated; None if it has no rows."""
    items = _items(pair)
    many = [isinstance(item, Text | Lists | list) or np.ndim(item) > 0 for item in items]
    lengths = {len(item) for item, is_many in zip(items, many, strict=True) if is_many} or {1}
    if len(lengths) > 1:
        raise Mistyped(f"it yielded columns of different lengths, {sorted(lengths)}")
    if not (count := lengths.pop()):
        return None
    typed = [_typed(item if is_many else [item]) for item, is_many in zip(items, many, strict=True)]
    return _schema(pair, [field for field, _ in typed]), [_repeated(c, count) for _, c in typed]


def _items(pair: Any) -> list[Any]:
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise Mistyped(f"it gave {reprlib.repr(pair)}; it must `yield key, value`")
    if any(isinstance(part, tuple) and not part for part in pair):
        raise Mistyped("it yielded an empty tuple; for no value, yield None")
    parts = [part for part in pair if part is not None] or [None]  # a row needs one field
    return [item for part in parts for item in (part if isinstance(part, tuple) else [part])]


def _schema(pair: Any, fields: list[Field]) -> Schema:
    key, value = (isinstance(part, tuple) for part in pair)
    width = len(pair[0]) if key else int(pair[0] is not None)
    if any(field.shape or field.is_list for field in fields[:width]):
        raise Mistyped("it yielded a list or an array as a key; make it a tuple")
    return Schema(Part(tuple(fields[:width]), key), Part(tuple(fields[width:]), value))


def _repeated(column: Column, count: int) -> Column:
    if len(column) == count:
        return column
    if type(column) is np.ndarray:
        return np.broadcast_to(column, (count, *column.shape[1:]))
    return column[np.zeros(count, np.intp)]


def _typed(items: Any) -> tuple[Field, Column]:
    if isinstance(items, Text | Lists):
        return Field.of(items), items
    if not isinstance(items, list):
        items = _as_array(items)
        if items.dtype.kind not in "OSUT":
            return Field.of(column := _from_array(items)), column
        items = items.tolist()
    kinds = {_kind(item) for item in items} - {"None"}
    if len(kinds) > 1:
        raise Mistyped(f"it yielded a column that mixes {' and '.join(sorted(kinds))}")
    if not kinds:
        return UNKNOWN, UNKNOWN.missing(len(items))
    try:
        if (kind := kinds.pop()) == "list":
            return _from_lists(items)
        is_string = kind in ("str", "bytes")
        column = Text.of(items, kind == "str") if is_string else _from_objects(items, kind)
    except OverflowError:
        raise Mistyped("it yielded an integer that does not fit in 64 bits") from None
    except ValueError as error:
        raise Mistyped(f"it yielded what cannot be stored: {error}") from None
    return Field.of(column), column


def _as_array(items: Any) -> Array:
    """NumPy would make floats of the integers of Arrow, Polars or pandas, if one were missing."""
    array = np.asanyarray(items)
    if array is not items and array.ndim == 1 and array.dtype.kind in "fO":
        import pyarrow as pa

        with suppress(ValueError, TypeError):
            is_stream = hasattr(items, "__arrow_c_stream__")
            column = pa.chunked_array(items) if is_stream else pa.array(items)
            if column.null_count and not pa.types.is_floating(column.type):
                return np.fromiter(column.to_pylist(), object, len(column))
    return array


def _from_objects(items: list[Any], kind: str) -> Column:
    mask = np.array([_is_missing(item) for item in items])
    if mask.any():
        filler = items[int(mask.argmin())]
        items = [filler if missing else item for item, missing in zip(items, mask, strict=True)]
    if kind == "datetime":
        items = [_in_utc(item) for item in items]
    dtypes: dict[str, Any] = {"int": np.int64, "date": DATE}
    column = _from_array(np.array(items, dtypes.get(kind)))
    return with_mask(column, mask if (own := mask_of(column)) is None else mask | own)


def _in_utc(time: Any) -> np.datetime64:
    if getattr(time, "nanosecond", 0):  # as one of pandas may have
        raise ValueError(f"{time} is finer than a microsecond")
    return np.datetime64(time.replace(tzinfo=None) - (time.utcoffset() or timedelta()), "us")


def _from_array(array: Array) -> Column:
    mask, values = mask_of(array), np.asarray(array)
    if values.dtype.kind == "M" and values.ndim == 1:
        unit = np.datetime_data(values.dtype)[0]
        times, absent = values.astype(DATE if unit in "YMWD" else DATETIME), np.isnat(values)
        mask = absent if mask is None else mask | absent
        if ((times != values) & ~mask).any():
            raise Mistyped("it yielded a time that is finer than a microsecond")
        return with_mask(times, mask)
    if values.dtype.kind not in "biuf" or values.itemsize > 8 or not values.size:
        raise Mistyped(f"it yielded an array of {values.dtype} and shape {values.shape[1:]}")
    if mask is not None and array.ndim > 1 and not np.ma.getmaskarray(array)[mask].all():
        raise Mistyped("it yielded an array that is partly masked; yield its `filled()` values")
    if (
        values.dtype == np.uint64
        and (values if mask is None else values[~mask]).max(initial=0) >> 63
    ):
        raise Mistyped("it yielded an integer that does not fit in 64 bits")
    wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    return with_mask(wide, mask)


def _from_lists(items: list[Any]) -> tuple[Field, Column]:
    lists = [*filter(None, items)]
    if (longest := max(map(len, lists), default=0)) > MAX_LIST:
        raise Mistyped(f"it yielded a list of {longest:,} numbers; the limit is {MAX_LIST:,}")
    kinds = {_kind(number) for numbers in lists for number in numbers}
    if kinds not in (set(), {"int"}, {"float"}):
        raise Mistyped(
            f"it yielded a list of {' and '.join(sorted(kinds))}. A list holds only integers or "
            "only floats; for several fields, yield a tuple"
        )
    field = Field("floats" if kinds == {"float"} else "ints" if kinds else "list")
    return field, Lists.of(items, field.dtype)


def _is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "MaskedConstant"


def _kind(item: Any) -> str:
    if _is_missing(item):
        return "None"
    for name, kind in _KINDS.items():
        if isinstance(item, kind):
            return name
    if type(item).__name__ == "MaskedArray":
        raise Mistyped("it yielded a masked array; yield its `compressed()` or `filled()` values")
    if isinstance(item, np.ndarray) and item.ndim:
        return f"{item.dtype} array"
    raise Mistyped(
        f"it yielded {reprlib.repr(item)}, a {type(item).__name__}. A field is an int, a float, a "
        "str, bytes, a date, a datetime or None; in a value, also a list of numbers or a NumPy "
        "array. Several fields go in flat tuples"
    )
