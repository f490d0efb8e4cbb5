"""Between PyArrow's arrays and columns, by their buffers: `to_numpy` and `array` import pandas."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mpimr._base.types import Array, Column, Field, mask_of, widened, with_mask
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text


def from_arrow(array: Any) -> Column:
    """Keeps every value and null. What no column type can hold comes as Python objects.

    The column may share the array's memory, and a job may change it.
    """
    import pyarrow as pa

    kind, test, nulls = array.type, pa.types, _nulls(array)
    if test.is_null(kind):
        return objects_of([None] * len(array))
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
    if test.is_string_view(kind) or test.is_decimal(kind) or test.is_time(kind):
        return from_arrow(array.cast(pa.large_string()))
    if test.is_duration(kind):  # in nanoseconds, each would be one of pandas
        return objects_of(array.cast(pa.duration("us")).to_pylist())
    if test.is_fixed_size_list(kind) and (arrays := _arrays(array, nulls)) is not None:
        return arrays
    if hasattr(array, "value_lengths") and not test.is_map(kind):
        flat = from_arrow(array.flatten())
        if type(flat) is np.ndarray and flat.ndim == 1 and widened(flat).dtype in ("i8", "f8"):
            sizes = np.where(False if nulls is None else nulls, 0, _sizes(array))
            return Lists.packed(widened(flat), sizes, nulls)
    return objects_of(array.to_pylist(maps_as_pydicts="strict"))


def objects_of(items: Sequence[Any]) -> Column:
    return with_mask(np.fromiter(items, object, len(items)), np.array([i is None for i in items]))


def _arrays(lists: Any, nulls: Array | None) -> Column | None:
    """Lists of one size as an array, if they hold only numbers."""
    flat = from_arrow(lists.flatten())
    if type(flat) is not np.ndarray or flat.dtype.kind not in "biuf" or not lists.type.list_size:
        return None
    rows = flat.reshape(-1, lists.type.list_size, *flat.shape[1:])
    if nulls is None:
        return rows
    spread = np.zeros((len(lists), *rows.shape[1:]), rows.dtype)
    spread[~nulls] = rows
    return with_mask(spread, nulls)


def values_of(array: Any, dtype: Any) -> Array:
    """A view of an array of fixed width, whose items are each a `dtype`."""
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return values[array.offset :]


def _writable(array: Any, dtype: str) -> Array:
    return np.require(values_of(array, dtype), requirements="W")


def arrow_type(field: Field) -> Any:
    import pyarrow as pa

    if field.is_string:
        return pa.large_string() if field.kind == "text" else pa.large_binary()
    if field.is_object:
        return pa.large_list(pa.large_string()) if field.kind == "texts" else pa.json_()
    kind = pa.from_numpy_dtype(field.dtype)
    for length in reversed(field.shape):
        kind = pa.list_(kind, length)
    return pa.large_list(kind) if field.is_list else kind


def arrow_schema(
    fields: Iterable[tuple[str, Field]], metadata: dict[str, str] | None = None
) -> Any:
    import pyarrow as pa

    return pa.schema([(name, arrow_type(field)) for name, field in fields], metadata)


def record_batch(columns: Sequence[Column], fields: Sequence[Field], schema: Any) -> Any:
    import pyarrow as pa

    pairs = zip(columns, fields, strict=True)
    typed = (Objects.of(c.tolist(), f.kind) if f.is_object else c for c, f in pairs)
    return pa.RecordBatch.from_arrays([*map(to_arrow, typed)], schema=schema)


def to_arrow(column: Column) -> Any:
    """The encoding of text is not checked."""
    import pyarrow as pa

    field, mask = Field.of(column), mask_of(column)
    if isinstance(column, Objects) and field.kind != "texts":
        strings = to_arrow(Field("text").column(column.raw)).cast(pa.string())
        return pa.ExtensionArray.from_storage(pa.json_(), strings)
    buffers: list[Any] = [None if mask is None else np.packbits(~mask, bitorder="little")]
    inner = None
    if isinstance(column, Text):
        buffers += [np.append(0, column.sizes().cumsum()), column.joined()]
    elif not isinstance(column, np.ndarray):
        items, sizes = flattened(column)
        buffers, inner = [*buffers, np.append(0, sizes.cumsum())], [to_arrow(items)]
    elif field.shape:
        inner = [to_arrow(np.asarray(column).reshape(-1, *field.shape[1:]))]
    elif field.kind == "bool":
        buffers.append(np.packbits(np.asarray(column), bitorder="little"))
    else:
        values = np.ascontiguousarray(column, field.dtype)
        buffers.append((values.astype(np.int32) if field.kind == "date" else values).view(np.uint8))
    buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(arrow_type(field), len(column), buffers, children=inner)


def flattened(lists: Lists | Objects) -> tuple[Array | Text, Array]:
    """The numbers or strings of all the lists, and how many each has. A missing one has none."""
    if isinstance(lists, Objects):
        items = [texts or [] for texts in lists]
        return Text.of([*chain.from_iterable(items)], True), np.array([*map(len, items)], np.int64)
    if (mask := mask_of(lists)) is not None:
        lists = lists.with_raw(Text(lists.raw.data, lists.raw.spans * ~mask[:, None]))
    return lists.joined(), lists.sizes()


def _sizes(lists: Any) -> Array:
    return np.asarray(from_arrow(lists.value_lengths()))


def _nulls(array: Any) -> Array | None:
    return ~_bits(array, 0) if array.null_count and array.buffers()[0] else None


def _bits(array: Any, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset :][: len(array)].view(bool)
