"""Writes Parquet tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr._base.units import show_shape
from mpimr._ext.text import Text
from mpimr._io.formats.hdf5.files import open_file
from mpimr._io.formats.hdf5.tables import Hdf5TableSink, column_names, read_column, row_ranges


def _to_parquet(source: str, target: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def to_arrow(column: Any) -> Any:
        if isinstance(column, Text):
            offsets = np.append(0, column.sizes().cumsum())
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(column.joined())]
            kind = pa.large_string() if column.utf8 else pa.large_binary()
            return pa.Array.from_buffers(kind, len(column), buffers)
        array = pa.array(column.reshape(-1))
        for length in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, length)
        return array

    with open_file(source) as draft:
        tables = (
            pa.table(
                {n: to_arrow(read_column(draft["result"][n], *rows)) for n in column_names(draft)}
            )
            for rows in row_ranges(draft)
        )
        first, shape = next(tables), draft["result"].attrs.get("shape")
        if shape is not None:
            first = first.replace_schema_metadata({"shape": show_shape(shape)})
        with pq.ParquetWriter(target, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


class ParquetSink(Hdf5TableSink):
    """The ranks write an HDF5 table in parallel, and rank 0 converts it."""

    def _converter(self, ragged: list[str]) -> Callable[[str, str], object]:
        return _to_parquet
