"""What Parquet's types become: the stored values, in the form that converts best."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from mpimr._base.types import Column, with_mask
from mpimr._ext.json_values import number
from mpimr._ext.text import Text
from mpimr._tables.arrow import from_arrow, objects_of, values_of

_ENDLESS = {2**31 - 1, 2**63 - 1}  # as DuckDB and PostgreSQL store a date or a time of infinity


def column_for(array: Any, kind: str | None) -> Column:
    """`kind` is the declared one. With none, a decimal is a float unless that would change it."""
    type, test = array.type, pa.types
    if isinstance(array, pa.ExtensionArray):
        if type.extension_name == "arrow.uuid" and kind != "bytes":
            return Text.of([it and str(UUID(bytes=it)) for it in array.storage.to_pylist()], True)
        if type.extension_name == "arrow.json" and kind not in ("text", "bytes"):
            return objects_of(
                [it and json.loads(it, parse_float=number) for it in array.storage.to_pylist()]
            )
        return column_for(array.storage, kind)
    if kind == "text" and (test.is_date(type) or test.is_timestamp(type)):
        return _times_as_text(array)
    if kind == "text" and test.is_integer(type):
        return from_arrow(array.cast(pa.string()))
    if test.is_decimal(type) and kind in ("float", None):
        floats = _floats(array)
        return floats if kind or not changed_rows(array, floats) else from_arrow(array)
    if test.is_decimal(type) and kind == "int":
        with suppress(ValueError):
            return from_arrow(array.cast(pa.int64()))
    return from_arrow(array)


def changed_rows(decimals: Any, floats: Any) -> list[int]:
    """Those in which the float has lost digits of the decimal. It keeps any 15."""
    large = np.flatnonzero(np.abs(np.asarray(floats)) >= 10.0 ** (15 - decimals.type.scale))
    exact = ((row, decimals[row].as_py()) for row in large.tolist())
    return [row for row, value in exact if value and Decimal(str(floats[row])) != value]


def _times_as_text(times: Any) -> Column:
    """Arrow spells a time that is out of its range as a message in angle brackets."""

    def spelled(text: str | None) -> str | None:
        if not text or not (found := re.fullmatch(r"<.*?(-?\d+)>", text)):
            return text
        if abs(number := int(found[1])) in _ENDLESS:
            return "-" * (number < 0) + "infinity"
        return str(np.datetime64(number, getattr(times.type, "unit", "D")))

    text = from_arrow(times.cast(pa.string()))
    assert isinstance(text, Text)
    return Text.of([*map(spelled, text)], True) if (text.data == ord("<")).any() else text


def _floats(decimals: Any) -> Column:
    """The nearest floats, which PyArrow's own cast does not always give."""
    if decimals.type.bit_width == 128 and 0 <= decimals.type.scale <= 22:
        low, high = values_of(decimals, (np.int64, 2)).T
        if ((high == low >> 63) & (low < 2**53) & (low > -(2**53))).all():
            # Both numbers are exact as floats, so their quotient is rounded just once.
            nulls = np.asarray(from_arrow(decimals.is_null())) if decimals.null_count else None
            return with_mask(low / float(10**decimals.type.scale), nulls)
    return from_arrow(decimals.cast(pa.string()).cast(pa.float64()))
