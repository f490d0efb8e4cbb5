"""Reads a Parquet file as it was written, for `Result` and the tools.

A job that declares no types gets a date as text and a missing float as NaN instead.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from mpimr._base.types import Column, mask_of, with_mask
from mpimr._ext.text import Text
from mpimr._io.formats.parquet.reader import ParquetTable, footer_of
from mpimr._io.tables.arrow import from_arrow


class ExactTable(ParquetTable):
    format = "parquet"

    def has_missing(self) -> bool:
        footer, _ = footer_of(self)
        groups = map(footer.row_group, range(footer.num_row_groups))
        found = (g.column(i).statistics for g in groups for i in range(g.num_columns))
        return any(statistics and statistics.null_count for statistics in found)

    def convert(self, array: Any, name: str, faults: dict[int, str]) -> Column:
        return _column(array)


def _column(array: Any) -> Column:
    """A type that no result has comes as the nearest that one may have, or else as text."""
    import pyarrow as pa

    kind, test = array.type, pa.types
    if test.is_dictionary(kind):
        return _column(array.dictionary_decode())
    if test.is_decimal(kind):
        return from_arrow(array.cast(pa.string()).cast(pa.float64()))
    if test.is_timestamp(kind):
        with suppress(ValueError):  # if it has nanoseconds
            return from_arrow(array.cast(pa.timestamp("us")))
        return from_arrow(array.cast(pa.string()))
    if test.is_fixed_size_list(kind):
        flat = _column(array.values[array.offset * kind.list_size :][: len(array) * kind.list_size])
        if isinstance(flat, np.ndarray):
            arrays = flat.reshape(len(array), kind.list_size, *flat.shape[1:])
            return with_mask(arrays, mask_of(arrays))
    column = from_arrow(array)
    if isinstance(column, np.ndarray) and column.dtype == object:
        return Text.of([None if item is None else str(item) for item in column], True)
    return column
