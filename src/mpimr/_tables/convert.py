"""Converts a column to a declared type: in its buffers, or else value by value."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import (
    DATE,
    DATETIME,
    MAX_LIST,
    Array,
    Column,
    Field,
    as_list,
    as_objects,
    mask_of,
    widened,
    with_mask,
)
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._tables.arrow import from_arrow, to_arrow
from mpimr._tables.declared import Declared, Wanted
from mpimr._tables.spelling import Misfit, Spelling
from mpimr._tables.values import PLAIN, convert_value

Faults = dict[int, str]  # what is wrong with each bad row
_YEARS = np.array(["0001-01-01", "10000-01-01"], DATE)  # those that Python has


def convert_batch(batch: Batch, wanted: Wanted, spelling: Spelling, context: Context) -> Batch:
    """Rejects each record that has a value which does not convert."""
    columns, faults = [], Faults()
    for stored, (name, type) in zip(batch.columns, wanted.items(), strict=True):
        column, own = convert_column(stored, type, spelling) if type else _as_stored(stored)
        faults = {row: f"{name} {fault}" for row, fault in own.items()} | faults
        columns.append(column)
    return without(replace(batch, columns=columns), faults, context)


def _as_stored(column: Column) -> tuple[Column, Faults]:
    """Narrow numbers widen, and a time must be one that Python has."""
    if isinstance(column, Objects):
        return as_objects(column), {}
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return convert_column(column, type_of(column), PLAIN)
    return widened(column), {}


def convert_column(column: Column, type: Declared, spelling: Spelling) -> tuple[Column, Faults]:
    """A value that does not convert is left missing."""
    if _is_as_declared(column, type):
        return column, {}
    if (mask := mask_of(column)) is None or type.optional:
        with suppress(ValueError):
            return with_mask(_cast(column, type.field, spelling, mask), mask), {}
    convert = partial(convert_value, type=type, spelling=spelling)
    # Dates repeat, and are slow to parse.
    once = cache(convert) if isinstance(column, Text) and type.field.is_array else convert
    values, faults = _objects(column), Faults()
    for row, value in enumerate(values):
        try:
            values[row] = once(value)
        except Misfit as fault:
            values[row], faults[row] = None, f"{fault}: {repr(value)[:100]}".removesuffix(": None")
    return column_of(values, type.field), faults


def without(batch: Batch, faults: Faults, context: Context) -> Batch:
    """Rejects the records that have a fault."""
    if not faults:
        return batch
    for row in sorted(faults):
        context.reject(partial(lambda row: f"{batch.describe(row)}: {faults[row]}", row))
    return batch.only(np.delete(np.arange(len(batch)), [*faults]))


def column_of(values: Sequence[Any], field: Field) -> Column:
    """Of what `convert_value` gave."""
    if field.is_string:
        return Text.of(values, field.kind == "text")
    if field.is_list:
        return Lists.of(values, field.dtype)
    zero = np.zeros(field.shape, field.dtype) if field.shape else 0
    filled = [zero if value is None else value for value in values]
    if field.is_object or field.kind == "none":
        array = np.fromiter(filled, object, len(filled))
    else:
        array = np.array(filled, field.dtype)
    return with_mask(array, np.array([value is None for value in values], bool))


def _is_as_declared(column: Column, type: Declared) -> bool:
    """A quick test for the commonest columns."""
    if isinstance(column, Text):
        return type.kind == "text" and column.utf8 and (type.optional or column.mask is None)
    is_plain = type.kind in ("int", "float") and not hasattr(column, "mask")
    return is_plain and Field.of(column) == type.field


def _cast(column: Column, field: Field, spelling: Spelling, mask: Array | None) -> Column:
    """What `convert_value` would make of each value. Raises ValueError if that needs a look."""
    if isinstance(column, Text):
        return _parse(column, field, spelling, mask)
    if isinstance(column, Objects):
        if field.kind not in ("json", column.kind):
            raise ValueError
        return as_objects(column)
    if isinstance(column, Lists):
        if not field.is_list or column.sizes().max(initial=0) > MAX_LIST:
            raise ValueError
        return Lists.packed(_exactly(column.joined(), field.dtype), column.sizes())
    values = np.asarray(column)
    if mask is not None:
        values = values.copy()
        values[mask] = 0
    if field.is_list and values.ndim == 2 and values.shape[1] <= MAX_LIST:
        sizes = np.full(len(values), values.shape[1])
        return Lists.packed(_exactly(values.ravel(), field.dtype), sizes)
    if not field.is_array or field.kind == "none" or values.shape[1:] != field.shape:
        raise ValueError
    return _exactly(values, field.dtype)


def _exactly(values: Array, dtype: Any) -> Array:
    if values.dtype.kind not in ("M" if dtype.kind == "M" else "biuf"):
        raise ValueError
    if dtype.kind == "M":
        ticks = values.view(np.int64)  # of which the least stands for no time at all
        days = np.array([ticks.min(initial=0), ticks.max(initial=0)], values.dtype).astype(DATE)
        if not _YEARS[0] <= days[0] <= days[1] < _YEARS[1]:
            raise ValueError
    if values.dtype == dtype or (values.dtype.kind == dtype.kind != "M" and values.dtype < dtype):
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if values.dtype.kind == dtype.kind == "f":  # which may be rounded, but must not overflow
        is_kept = np.isinf(cast) == np.isinf(values)
    elif "f" in (values.dtype.kind, dtype.kind):
        is_kept = (cast == values) & (np.abs(values.astype("f8")) < 2**53)
    else:
        is_kept = cast == values
    if not is_kept.all():
        raise ValueError
    return cast


def _parse(text: Text, field: Field, spelling: Spelling, mask: Array | None) -> Column:
    if field.is_string:
        if field.kind == "text" and not text.utf8:
            to_arrow(Text(text.data, text.spans, True, mask)).validate(full=True)
        return field.column(text)
    is_usual = field.is_array and field.kind != "none" and not field.shape and text.utf8
    is_whole = field.dtype.kind in "iu"
    if not is_usual or not spelling.has_points or (spelling.dates and field.dtype.kind == "M"):
        raise ValueError
    if is_whole and (text.joined() | 32 == ord("x")).any():  # PyArrow would take 0x10
        raise ValueError
    import pyarrow as pa
    import pyarrow.compute as pc

    strings = to_arrow(text)
    if is_whole and (text.data == ord(".")).any():  # as pandas writes one, 17.0
        strings = pc.replace_substring_regex(strings, r"\.0*$", "")
    targets = [
        pa.from_numpy_dtype(field.dtype if field.kind == "uint64" else field.widened().dtype)
    ]
    for target in targets + [pa.timestamp("us", "UTC")] * (field.kind == "datetime"):
        with suppress(ValueError):
            parsed = from_arrow(strings.cast(target))
            if not _may_be_rounded(parsed, field):
                return _cast(parsed, field, spelling, mask)
    raise ValueError


def _may_be_rounded(parsed: Any, field: Field) -> bool:
    """Whether it has a float so large that its text may have been an integer with more digits."""
    if field.dtype.kind != "f":
        return False
    return bool((np.abs(parsed) >= 2 ** (np.finfo(field.dtype).nmant + 1)).any())


def _objects(column: Column) -> list[Any]:
    if not isinstance(column, np.ndarray):
        return column.tolist()
    if column.dtype.kind == "M":  # as text, since NumPy gives an integer for what Python lacks
        return as_list(with_mask(np.asarray(column).astype(str), mask_of(column)))
    return [row.tolist() if isinstance(row, np.ndarray) else row for row in as_list(column)]


def type_of(column: Column) -> Declared:
    return Declared(Field.of(column), mask_of(column) is not None)


def printable(column: Column) -> Column:
    """Text in place of what no result holds, such as a struct or a time in nanoseconds."""
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "MO":
        return column
    if column.dtype in (DATE, DATETIME):
        return column
    with suppress(ValueError):
        return with_mask(_cast(column, Field("datetime"), PLAIN, mask := mask_of(column)), mask)
    return convert_column(column, Declared(Field("text"), True), Spelling(replaces=True))[0]


def as_text(column: Column) -> Column:
    """Each value spelled so that it converts back: a list, a dict or an array as JSON."""
    text, faults = convert_column(column, Declared(Field("text"), True), PLAIN)
    for fault in faults.values():
        raise Error(f"a value cannot be written as text: it {fault}")
    return text
