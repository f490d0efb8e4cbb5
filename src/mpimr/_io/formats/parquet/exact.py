"""Reads a Parquet file as it was written, with its nulls, dates and lists."""

from typing import Any

import numpy as np

from mpimr._base.types import DATE, DATETIME, Array, Column, with_mask
from mpimr._ext.lists import Lists
from mpimr._io.formats.parquet.reader import ParquetTable, from_arrow


class ExactTable(ParquetTable):
    """`mr.table()` gives a date as text and a missing float as NaN. This does not."""

    def _column(self, batch: Any, name: str) -> Column:
        try:
            return _exact(batch.column(name))
        except ValueError:  # a type that no result has
            return super()._column(batch, name)


def _exact(array: Any) -> Column:
    import pyarrow as pa

    kind, test, count = array.type, pa.types, len(array)
    if test.is_dictionary(kind):
        return _exact(array.dictionary_decode())
    if test.is_list(kind) or test.is_large_list(kind):
        ends = _numbers(array.offsets)
        values = _numbers(array.values[ends[0] : ends[-1]])
        wide = values.astype("f8" if values.dtype.kind == "f" else "i8", casting="same_kind")
        column: Column = Lists.packed(wide, np.diff(ends))
    elif test.is_fixed_size_list(kind):
        flat = _exact(array.values.slice(array.offset * kind.list_size, count * kind.list_size))
        column = np.asarray(flat).reshape(count, kind.list_size, *np.shape(flat)[1:])
    else:
        bare = pa.Array.from_buffers(kind, count, [None, *array.buffers()[1:]], 0, array.offset)
        if kind == pa.date32():
            column = _numbers(bare.view(pa.int32())).astype(DATE)
        elif test.is_timestamp(kind):
            column = _numbers(bare.cast(pa.timestamp("us")).view(pa.int64())).view(DATETIME)
        else:
            column = from_arrow(bare)
    if not array.null_count:
        return column
    valid = np.unpackbits(np.frombuffer(array.buffers()[0], "u1"), bitorder="little")
    return with_mask(column, valid[array.offset : array.offset + count] == 0)


def _numbers(array: Any) -> Array:
    if not isinstance(values := from_arrow(array), np.ndarray) or values.ndim > 1:
        raise ValueError("not numbers")
    return values
