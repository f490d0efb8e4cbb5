"""Converts a column to a declared type: in its buffers, or else value by value."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.types import DATE, DATETIME, MAX_LIST, Array, Column, as_list, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text
from mpimr._io.tables.arrow import from_arrow, to_arrow
from mpimr._io.tables.declared import Declared, Types
from mpimr._io.tables.values import Misfit, convert_value

_DTYPES: dict[Any, Any] = {int: "i8", float: "f8", bool: "?", date: DATE, datetime: DATETIME}
_YEARS = np.array(["0001-01-01", "10000-01-01"], DATE)  # those that Python has


def convert_batch(batch: Batch, types: Types, context: Context) -> Batch:
    """Rejects each record that has a value which does not convert."""
    columns, faults = [], dict[int, str]()
    for column, (name, type) in zip(batch.columns, types.items(), strict=True):
        if (whole := convert_whole(column, type)) is None:
            values = _objects(column)
            for row, value in enumerate(values):
                try:
                    values[row] = convert_value(value, type)
                except Misfit as fault:
                    shown = "" if value is None else f": {repr(value)[:100]}"
                    faults.setdefault(row, f"{name} {fault}{shown}")
                    values[row] = None
            whole = column_of(values, type)
        columns.append(whole)
    batch = without(replace(batch, columns=columns), faults, context)
    return replace(batch, columns=with_nans(batch.columns, types.values(), context))


def without(batch: Batch, faults: dict[int, str], context: Context) -> Batch:
    """Rejects the records that have a fault."""
    if not faults:
        return batch
    for row in sorted(faults):
        context.reject(partial(lambda row: f"{batch.describe(row)}: {faults[row]}", row))
    kept = np.delete(np.arange(len(batch)), [*faults])
    columns = [column[kept] for column in batch.columns]
    return Batch(columns, batch.path, lambda record: batch.describe(int(kept[record])))


def with_nans(columns: list[Any], types: Iterable[Declared], context: Context) -> list[Column]:
    """Puts NaN for what is missing in a float that is not optional, and counts it."""
    filled = []
    for column, type in zip(columns, types, strict=True):
        if (mask := mask_of(column)) is not None and not type.optional:
            context.counters["missing_floats"] += int(mask.sum())
            column = column.filled(np.nan)
        has_mask = getattr(column, "mask", None) is not None
        filled.append(with_mask(column, mask) if has_mask else column)
    return filled


def column_of(values: Sequence[Any], type: Declared) -> Column:
    """Of what `convert_value` gave."""
    if type.kind in (str, bytes):
        return Text.of(values, type.kind is str)
    if type.item:
        return Lists.of(values, _DTYPES[type.item])
    filled = np.array([0 if value is None else value for value in values], _DTYPES[type.kind])
    return with_mask(filled, np.array([value is None for value in values], bool))


def convert_whole(column: Column, type: Declared) -> Column | None:
    """What `convert_value` would make of each value, or None if that takes a closer look."""
    if _is_as_declared(column, type):
        return column
    if (mask := mask_of(column)) is not None and not type.may_miss:
        return None
    with suppress(ValueError):
        return with_mask(_cast(column, type, mask), mask)
    return None


def _is_as_declared(column: Column, type: Declared) -> bool:
    """A quick test for the commonest columns."""
    if isinstance(column, Text):
        return type.kind is str and column.utf8 and column.mask is None
    is_plain = isinstance(column, np.ndarray) and not hasattr(column, "mask") and column.ndim == 1
    return is_plain and type.kind in (int, float) and column.dtype == _DTYPES[type.kind]


def _cast(column: Column, type: Declared, mask: Array | None) -> Column:
    if isinstance(column, Text):
        return _parse(column, type, mask)
    if isinstance(column, Lists):
        if not type.item or column.sizes().max(initial=0) > MAX_LIST:
            raise ValueError
        return Lists.packed(_exactly(column.joined(), type.item), column.sizes())
    values = np.asarray(column)
    if mask is not None:
        values = values.copy()
        values[mask] = 0
    if type.item and values.ndim == 2 and values.shape[1] <= MAX_LIST:
        sizes = np.full(len(values), values.shape[1])
        return Lists.packed(_exactly(values.ravel(), type.item), sizes)
    return _exactly(values, type.kind)


def _exactly(values: Array, kind: Any) -> Array:
    sources = "M" if kind in (date, datetime) else "biuf"
    if kind not in _DTYPES or values.ndim > 1 or values.dtype.kind not in sources:
        raise ValueError
    if sources == "M":
        ticks = values.view(np.int64)  # of which the least stands for no time at all
        days = np.array([ticks.min(initial=0), ticks.max(initial=0)], values.dtype).astype(DATE)
        if not _YEARS[0] <= days[0] <= days[1] < _YEARS[1]:
            raise ValueError
        if values.dtype == _DTYPES[kind]:
            return values
    elif values.dtype.kind == np.dtype(_DTYPES[kind]).kind:
        return values.astype(_DTYPES[kind], copy=False)
    elif not (np.abs(values.astype("f8")) < 2**53).all():
        raise ValueError
    cast = values.astype(_DTYPES[kind], copy=False)
    if not (cast == values).all():
        raise ValueError
    return cast


def _parse(text: Text, type: Declared, mask: Array | None) -> Column:
    if type.kind in (str, bytes):
        if type.kind is str and not text.utf8:
            to_arrow(Text(text.data, text.spans, True, mask)).validate(full=True)
        return Text(text.data, text.spans, type.kind is str)
    if type.item or not text.utf8 or (type.kind is int and (text.data | 32 == ord("x")).any()):
        raise ValueError  # PyArrow would take 0x10
    import pyarrow as pa
    import pyarrow.compute as pc

    strings = to_arrow(text)
    if type.kind is int and (text.data == ord(".")).any():  # as pandas writes one, 17.0
        strings = pc.replace_substring_regex(strings, r"\.0*$", "")
    moments = [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    targets = {int: [pa.int64()], float: [pa.float64()], bool: [pa.bool_()], date: [pa.date32()]}
    for target in targets.get(type.kind, moments):
        with suppress(ValueError):
            parsed = _cast(from_arrow(strings.cast(target)), type, mask)
            if not may_be_rounded(parsed):
                return parsed
    raise ValueError


def may_be_rounded(column: Column) -> bool:
    """Whether it has a float so large that its text may have been an integer with more digits."""
    if isinstance(column, Text) or column.dtype.kind != "f":
        return False
    return bool((np.abs(column.joined() if isinstance(column, Lists) else column) >= 2**53).any())


def _objects(column: Column) -> list[Any]:
    if not isinstance(column, np.ndarray):
        return column.tolist()
    if column.dtype.kind == "M":  # as text, since NumPy gives an integer for what Python lacks
        return as_list(with_mask(np.asarray(column).astype(str), mask_of(column)))
    return [row.tolist() if isinstance(row, np.ndarray) else row for row in as_list(column)]


def type_of(column: Column) -> Declared:
    """The declaration that suits a column."""
    kind: Any
    if isinstance(column, Text):
        kind = str if column.utf8 else bytes
    elif isinstance(column, Lists) or column.ndim == 2:
        kind = list[float] if column.dtype.kind == "f" else list[int]
    elif column.ndim == 1:
        moment = date if column.dtype == DATE else datetime
        kind = {"b": bool, "i": int, "u": int, "f": float, "M": moment}.get(column.dtype.kind, str)
    else:
        kind = str
    return Declared(kind, mask_of(column) is not None)
