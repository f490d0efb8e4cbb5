"""Between PyArrow's arrays and columns, by their buffers: `to_numpy` and `array` import pandas."""

from typing import Any

import numpy as np

from mpimr._base.types import Array, Column, Field, mask_of, with_mask
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text


def from_arrow(array: Any) -> Column:
    """Keeps every value and null. What no column type can hold comes as Python objects."""
    import pyarrow as pa

    kind, test, nulls = array.type, pa.types, _nulls(array)
    if test.is_null(kind):
        return Field("text").missing(len(array))
    if test.is_boolean(kind):
        return with_mask(_bits(array, 1), nulls)
    if test.is_floating(kind) or test.is_integer(kind):
        letter = "f" if test.is_floating(kind) else str(kind)[0]
        return with_mask(values_of(array, f"{letter}{kind.bit_width // 8}").copy(), nulls)
    if test.is_date(kind):
        return with_mask(values_of(array.cast(pa.date32()), "i4").astype("M8[D]"), nulls)
    if test.is_timestamp(kind):  # one with a zone is stored in UTC
        return with_mask(values_of(array, f"M8[{kind.unit}]").copy(), nulls)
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


def to_arrow(text: Text) -> Any:
    """As strings, whose encoding is not checked."""
    import pyarrow as pa

    ends, mask = np.concatenate([[0], text.sizes().cumsum()]), mask_of(text)
    valid = None if mask is None else pa.py_buffer(np.packbits(~mask, bitorder="little"))
    buffers = [valid, pa.py_buffer(ends), pa.py_buffer(text.joined())]
    return pa.Array.from_buffers(pa.large_string(), len(text), buffers)


def _sizes(lists: Any) -> Array:
    return np.asarray(from_arrow(lists.value_lengths()))


def _nulls(array: Any) -> Array | None:
    return ~_bits(array, 0) if array.null_count and array.buffers()[0] else None


def _bits(array: Any, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset :][: len(array)].view(bool)
