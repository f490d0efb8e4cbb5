"""Columns as Arrow's arrays. They are made from buffers, as `pyarrow.array` imports pandas."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpimr._base.types import Column, Field, mask_of


def arrow_type(field: Field) -> Any:
    import pyarrow as pa

    if field.is_string:
        return pa.large_string() if field.kind == "text" else pa.large_binary()
    kind = pa.from_numpy_dtype(field.dtype)
    for length in reversed(field.shape):
        kind = pa.list_(kind, length)
    return pa.large_list(kind) if field.is_list else kind


def arrow_schema(fields: Iterable[tuple[str, Field]]) -> Any:
    import pyarrow as pa

    return pa.schema([(name, arrow_type(field)) for name, field in fields])


def to_arrow(columns: Sequence[Column], schema: Any) -> Any:
    """A record batch."""
    import pyarrow as pa

    return pa.RecordBatch.from_arrays([*map(_array, columns)], schema=schema)


def _array(column: Column) -> Any:
    import pyarrow as pa

    field, mask = Field.of(column), mask_of(column)
    buffers: list[Any] = [None if mask is None else np.packbits(~mask, bitorder="little")]
    inner = None
    if not isinstance(column, np.ndarray):
        buffers.append(np.append(0, column.sizes().cumsum()))
        if field.is_list:
            inner = [_array(column.joined())]
        else:
            buffers.append(column.joined())
    elif field.shape:
        inner = [_array(np.asarray(column).reshape(-1, *field.shape[1:]))]
    else:
        values = np.ascontiguousarray(column, field.dtype).view(np.int64)
        buffers.append(values.astype(np.int32) if field.kind == "date" else values)
    buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(arrow_type(field), len(column), buffers, children=inner)
