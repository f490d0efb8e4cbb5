"""Turns what a user's function yields into columns. Nothing is cast, except to a wider type."""

import reprlib
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from mpimr._base.types import (
    DATE,
    DATETIME,
    MAX_LIST,
    NARROW,
    Array,
    Column,
    Field,
    as_list,
    concatenate,
    mask_of,
    with_mask,
)
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._kinds.tables.schema import UNKNOWN, Mistyped, Part, Schema, retyped

_NUMPY_SCALARS = np.number, np.bool_, np.datetime64
_KINDS: dict[str, Any] = {  # a subclass comes before its base
    "text": str,
    "bytes": bytes,
    "bool": bool,
    "int": int,
    "float": float,
    "datetime": datetime,
    "date": date,
    "dict": dict,
}


def record_of(pair: Any) -> tuple[Schema, list[Column]]:
    """The schema of one record, and its columns."""
    typed = [_typed([item]) for item in _items(pair)]
    return _schema(pair, [field for field, _ in typed]), [column for _, column in typed]


def pair_of(schema: Schema, columns: list[Column]) -> tuple[Any, Any]:
    """The one record of these columns, in the types that the emitter takes."""
    items = [_emitted(column, f)[0] for column, f in zip(columns, schema.fields, strict=True)]
    own = items[: len(schema.key.fields)], items[len(schema.key.fields) :]
    key, value = (
        tuple(some) if part.is_tuple else some[0] if some else None
        for part, some in zip(schema, own, strict=True)
    )
    return key, value


def recast(column: Column, old: Field, new: Field) -> list[Any]:
    return _emitted(retyped(column, old, new), new)


def _emitted(column: Column, field: Field) -> list[Any]:
    items = as_list(column)
    if field.kind in NARROW and not field.shape:
        return [None if item is None else field.dtype.type(item) for item in items]
    return items


def columns_of(pair: Any) -> tuple[Schema, list[Column]] | None:
    """What a batch function yielded, with single values repeated; None if it has no rows."""
    items = _items(pair)
    many = [isinstance(item, Text | Lists | Objects | list) or np.ndim(item) > 0 for item in items]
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
    if any(field.shape or field.is_list or field.is_object for field in fields[:width]):
        raise Mistyped("it yielded a list, a dict or an array as a key; make it a tuple")
    return Schema(Part(tuple(fields[:width]), key), Part(tuple(fields[width:]), value))


def _repeated(column: Column, count: int) -> Column:
    if len(column) == count:
        return column
    if type(column) is np.ndarray:
        return np.broadcast_to(column, (count, *column.shape[1:]))
    return column[np.zeros(count, np.intp)]


def _typed(items: Any) -> tuple[Field, Column]:
    if isinstance(items, Objects):  # with any edits to its dicts
        return Field.of(items), Objects(items.raw, items.kind)
    if isinstance(items, Text | Lists):
        return Field.of(items), items
    if not isinstance(items, list):
        items = _as_array(items)
        if items.dtype.kind not in "OSUT":
            return Field.of(column := _from_array(items)), column
        items = items.tolist()
    items = [None if type(item).__name__ == "MaskedConstant" else item for item in items]
    try:
        return (field := _common_field(items)), _column(items, field)
    except OverflowError:
        raise Mistyped("it yielded integers that do not fit in 64 bits") from None
    except ValueError as error:
        raise Mistyped(f"it yielded what cannot be stored: {error}") from None


def _as_array(items: Any) -> Array:
    """NumPy would make NaN of the missing values of Arrow, Polars or pandas."""
    array = np.asanyarray(items)
    is_bare = isinstance(getattr(items, "dtype", None), np.dtype) and array.dtype.kind == "f"
    if array is not items and array.ndim == 1 and array.dtype.kind in "fO" and not is_bare:
        import pyarrow as pa

        with suppress(ValueError, TypeError):
            is_stream = hasattr(items, "__arrow_c_stream__")
            column = pa.chunked_array(items) if is_stream else pa.array(items)
            if column.null_count and array.dtype.kind == "f" and pa.types.is_floating(column.type):
                return np.ma.MaskedArray(array, np.asarray(column.is_null()))
            if column.null_count or pa.types.is_nested(column.type):
                return np.fromiter(column.to_pylist(), object, len(column))
    return array


def _common_field(items: list[Any]) -> Field:
    samples = {type(item): item for item in items}
    if int in samples:  # only the greatest can need an unsigned type
        samples[int] = max(item for item in items if type(item) is int)
    varies = any(issubclass(each, list | np.ndarray | np.datetime64) for each in samples)
    fields = {*map(_field, items if varies else samples.values())}
    # The most general comes first, since two that it takes may not take each other.
    common: Field | None = UNKNOWN
    for field in sorted(fields, key=lambda each: each.kind not in ("dict", "json")):
        common = common and common.joined(field)
    if not common:
        mixed = " and ".join(sorted(map(str, fields - {UNKNOWN})))
        raise Mistyped(f"it yielded a column that mixes {mixed}")
    return common


def _column(items: list[Any], field: Field) -> Column:
    if field == UNKNOWN:
        return UNKNOWN.missing(len(items))
    if field.is_string:
        return Text.of(items, field.kind == "text")
    if field.is_object:
        for texts in filter(None, items) if field.kind == "texts" else ():
            "".join(texts).encode()  # which refuses half of a surrogate pair
        return Objects.of(items, field.kind)
    if field.is_list:
        _check_exact([number for numbers in filter(None, items) for number in numbers], field)
        return Lists.of(items, field.dtype)
    if field.shape:
        parts = (field.missing(1) if it is None else _from_array(it[None]) for it in items)
        return concatenate([retyped(part, Field.of(part), field) for part in parts])
    mask = np.array([item is None for item in items])
    filler = items[int(mask.argmin())]
    items = [filler if item is None else item for item in items] if mask.any() else items
    if field.is_number:
        _check_exact(items, field)
        items = [*map(int, items)] if field.kind == "uint64" else items
        return with_mask(np.array(items, field.dtype), mask)
    times = np.array([_in_utc(it) if isinstance(it, datetime) else it for it in items], "M8")
    column = _from_array(times)
    return with_mask(column, mask if (own := mask_of(column)) is None else mask | own)


def _check_exact(numbers: list[Any], field: Field) -> None:
    for number in numbers if field.dtype == np.float64 else ():
        if isinstance(number, int | np.integer) and float(number) != int(number):
            raise Mistyped(f"it yielded {number} among floats, which would round it")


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
    return with_mask(values.astype(values.dtype.newbyteorder("="), copy=False), mask)


def _field(item: Any) -> Field:
    if item is None:
        return UNKNOWN
    if isinstance(item, list):
        return _list_field(item)
    if type(item).__name__ == "MaskedArray":
        raise Mistyped("it yielded a masked array; yield its `compressed()` or `filled()` values")
    if isinstance(item, _NUMPY_SCALARS) or (isinstance(item, np.ndarray) and item.ndim):
        return Field.of(_from_array(np.asarray(item)[None]))
    for kind, type_ in _KINDS.items():
        if isinstance(item, type_):
            return Field("uint64" if kind == "int" and item >> 63 == 1 else kind)
    raise Mistyped(
        f"it yielded {reprlib.repr(item)}, a {type(item).__name__}. A field is a number, a bool, a "
        "str, bytes, a date, a datetime or None; in a value, also a list, a dict or a NumPy "
        "array. Several fields go in flat tuples"
    )


def _list_field(items: list[Any]) -> Field:
    types = {*map(type, items)}
    if all(issubclass(each, str) for each in types):
        return Field("texts" if types else "list")
    if bool in types or not all(
        issubclass(t, int | float | np.integer | np.floating) for t in types
    ):
        return Field("json")
    if len(items) > MAX_LIST:
        raise Mistyped(f"it yielded a list of {len(items):,} numbers; the limit is {MAX_LIST:,}")
    return Field("ints" if all(issubclass(each, int | np.integer) for each in types) else "floats")
