"""What Parquet's types become, in a job that declares its columns and in one that does not."""

from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from mpimr._base.types import Column, mask_of, with_mask
from mpimr._ext.text import Text
from mpimr._io.tables.arrow import from_arrow, values_of


def declared_column(array: Any, kind: Any) -> Column:
    """The stored values, in the form from which they convert best to `kind`."""
    if isinstance(array, pa.ExtensionArray):
        if array.type.extension_name == "arrow.uuid" and kind is not bytes:
            return Text.of(
                [raw and str(UUID(bytes=raw)) for raw in array.storage.to_pylist()], True
            )
        return declared_column(array.storage, kind)
    if pa.types.is_duration(array.type):  # as a bare number, it would lose its unit
        return np.fromiter(array.cast(pa.duration("us")).to_pylist(), object, len(array))
    if kind is str and (pa.types.is_temporal(array.type) or pa.types.is_integer(array.type)):
        return from_arrow(array.cast(pa.string()))
    if pa.types.is_decimal(array.type) and kind is float:
        return _floats(array)
    if pa.types.is_decimal(array.type) and kind is int:
        with suppress(ValueError):
            return from_arrow(array.cast(pa.int64()))
    return from_arrow(array)


def plain_column(array: Any, name: str, faults: dict[int, str]) -> Column:
    """A time is text, a truth value is an integer, a decimal is a float, and a null float is NaN.

    Adds to `faults` the rows whose decimal a float cannot keep.
    """
    kind, test = array.type, pa.types
    if test.is_boolean(kind) or test.is_temporal(kind):
        return from_arrow(array.cast(pa.int64() if test.is_boolean(kind) else pa.string()))
    if test.is_fixed_size_list(kind) and not array.null_count:
        inner: dict[int, str] = {}
        if type(flat := plain_column(array.flatten(), name, inner)) is np.ndarray:
            faults |= {place // kind.list_size: fault for place, fault in inner.items()}
            return flat.reshape(len(array), kind.list_size, *flat.shape[1:])
    column: Any = declared_column(array, float)
    if test.is_decimal(kind) and kind.precision > 15:  # a float keeps any 15 digits
        for row in np.flatnonzero(np.abs(np.asarray(column)) >= 10.0 ** (15 - kind.scale)).tolist():
            if (exact := array[row].as_py()) and Decimal(str(column[row])) != exact:
                ways = f"mr.table({name}=str), or as {name}=float to round it"
                faults[row] = (
                    f"a float cannot keep the digits of {name}, {exact}; read it as {ways}"
                )
    is_float = test.is_floating(kind) or test.is_decimal(kind)
    return column.filled(np.nan) if is_float and mask_of(column) is not None else column


def _floats(decimals: Any) -> Column:
    """The nearest floats, which PyArrow's own cast does not always give."""
    if decimals.type.bit_width == 128 and 0 <= decimals.type.scale <= 22:
        low, high = values_of(decimals, (np.int64, 2)).T
        if ((high == low >> 63) & (low < 2**53) & (low > -(2**53))).all():
            # Both numbers are exact as floats, so their quotient is rounded just once.
            nulls = np.asarray(from_arrow(decimals.is_null())) if decimals.null_count else None
            return with_mask(low / float(10**decimals.type.scale), nulls)
    return from_arrow(decimals.cast(pa.string()).cast(pa.float64()))
