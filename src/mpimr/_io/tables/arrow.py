"""Between PyArrow's arrays and columns, by their buffers: `to_numpy` and `array` import pandas."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpimr._base.types import Array, Column, Field, mask_of, with_mask
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text


def from_arrow(array: Any) -> Column:
    """Keeps every value and null. What no column type can hold comes as Python objects.

    The column may share the array's memory, and a job may change it.
    """
    import pyarrow as pa

    kind, test, nulls = array.type, pa.types, _nulls(array)
    if test.is_null(kind):
        return Field("text").missing(len(array))
    if test.is_boolean(kind):
        return with_mask(_bits(array, 1), nulls)
    if test.is_floating(kind) or test.is_integer(kind):
        letter = "f" if test.is_floating(kind) else str(kind)[0]
        return with_mask(_writable(array, f"{letter}{kind.bit_width // 8}"), nulls)
    if test.is_date(kind):
        return with_mask(values_of(array.cast(pa.date32()), "i4").astype("M8[D]"), nulls)
    if test.is_timestamp(kind):  # one with a zone is stored in UTC
        return with_mask(_writable(array, f"M8[{kind.unit}]"), nulls)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        _, offsets, data = array.buffers()
        width = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
        ends = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
        spans = np.stack([ends[:-1], ends[1:]], 1)
        return Text(data or b"", spans, kind in (pa.string(), pa.large_string()), nulls)
    if test.is_binary_view(kind) or test.is_fixed_size_binary(kind):
        return from_arrow(array.cast(pa.large_binary()))
    if test.is_string_view(kind) or test.is_decimal(kind) or test.is_temporal(kind):
        return from_arrow(array.cast(pa.large_string()))
    if hasattr(array, "value_lengths") and not test.is_map(kind):
        flat = from_arrow(array.flatten())
        if type(flat) is np.ndarray and flat.ndim == 1 and np.can_cast(flat.dtype, "f8"):
            sizes = np.where(False if nulls is None else nulls, 0, _sizes(array))
            if flat.dtype != np.uint64:
                return Lists.packed(
                    flat.astype("f8" if flat.dtype.kind == "f" else "i8"), sizes, nulls
                )
    return np.fromiter(array.to_pylist(), object, len(array))


def values_of(array: Any, dtype: Any) -> Array:
    """A view of an array of fixed width, whose items are each a `dtype`."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[
        array.offset :
    ]


def _writable(array: Any, dtype: str) -> Array:
    return np.require(values_of(array, dtype), requirements="W")


def arrow_type(field: Field) -> Any:
    import pyarrow as pa

    if field.is_string:
        return pa.large_string() if field.kind == "text" else pa.large_binary()
    kind = pa.from_numpy_dtype(field.dtype)
    for length in reversed(field.shape):
        kind = pa.list_(kind, length)
    return pa.large_list(kind) if field.is_list else kind


def arrow_schema(
    fields: Iterable[tuple[str, Field]], metadata: dict[str, str] | None = None
) -> Any:
    import pyarrow as pa

    return pa.schema([(name, arrow_type(field)) for name, field in fields], metadata)


def record_batch(columns: Sequence[Column], schema: Any) -> Any:
    import pyarrow as pa

    return pa.RecordBatch.from_arrays([*map(to_arrow, columns)], schema=schema)


def to_arrow(column: Column) -> Any:
    """The encoding of text is not checked."""
    import pyarrow as pa

    field, mask = Field.of(column), mask_of(column)
    buffers: list[Any] = [None if mask is None else np.packbits(~mask, bitorder="little")]
    inner = None
    if not isinstance(column, np.ndarray):
        buffers.append(np.append(0, column.sizes().cumsum()))
        if field.is_list:
            inner = [to_arrow(column.joined())]
        else:
            buffers.append(column.joined())
    elif field.shape:
        inner = [to_arrow(np.asarray(column).reshape(-1, *field.shape[1:]))]
    else:
        values = np.ascontiguousarray(column, field.dtype).view(np.int64)
        buffers.append(values.astype(np.int32) if field.kind == "date" else values)
    buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(arrow_type(field), len(column), buffers, children=inner)


def _sizes(lists: Any) -> Array:
    return np.asarray(from_arrow(lists.value_lengths()))


def _nulls(array: Any) -> Array | None:
    return ~_bits(array, 0) if array.null_count and array.buffers()[0] else None


def _bits(array: Any, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset :][: len(array)].view(bool)
