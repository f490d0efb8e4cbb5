"""Reads Parquet tables. A split is a row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column
from mpimr._base.units import MIB, parse_pair
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._io.access import open_input
from mpimr._io.source import Table


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{path} cannot be read as Parquet: {error}") from error


def from_arrow(array: Any) -> Column:
    """A missing float is NaN. Raises ValueError for any other value that a column cannot hold."""
    import pyarrow as pa

    kind, test = array.type, pa.types
    if test.is_dictionary(kind):
        return from_arrow(array.dictionary_decode())
    if array.null_count and not test.is_floating(kind):
        raise ValueError("has a missing value, which only a float can be")
    if test.is_floating(kind) or test.is_integer(kind):
        # From the buffers, as `to_numpy` would import pandas, if it is installed.
        dtype = f"{'f' if test.is_floating(kind) else str(kind)[0]}{kind.bit_width // 8}"
        valid, data = array.buffers()
        rows = slice(array.offset, array.offset + len(array))
        values = np.frombuffer(data or b"", dtype, rows.stop)[rows].copy()
        if array.null_count:
            values[np.unpackbits(np.frombuffer(valid, "u1"), bitorder="little")[rows] == 0] = np.nan
        return values
    if test.is_boolean(kind):
        return from_arrow(array.cast(pa.int64()))
    if test.is_temporal(kind):
        return from_arrow(array.cast(pa.string()))
    if test.is_decimal(kind):
        return from_arrow(array.cast(pa.string()).cast(pa.float64()))
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        _, offsets, data = array.buffers()
        width = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
        ends = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
        spans = np.stack([ends[:-1], ends[1:]], 1)
        return Text(data or b"", spans, kind in (pa.string(), pa.large_string()))
    if test.is_fixed_size_list(kind) and isinstance(
        flat := from_arrow(array.flatten()), np.ndarray
    ):
        return flat.reshape(len(array), kind.list_size, *flat.shape[1:])
    raise ValueError(f"holds {kind}, which is not a number, a string or an array of fixed shape")


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        with open_parquet(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._groups = [(group.num_rows, group.total_byte_size) for group in groups]
        self.names = [name for name in schema.names if not name.startswith("__index_level_")]
        self.rows, self.size = metadata.num_rows, sum(size for _, size in self._groups)
        if shape := (schema.metadata or {}).get(b"shape"):
            self.shape = parse_pair(shape.decode())

    def splits(self, context: Context) -> Iterator[Split]:
        for number, (rows, size) in enumerate(self._groups):
            if rows:
                yield Split(0, number, number + 1, size, whole=True)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        row = sum(rows for rows, _ in self._groups[: split.start])
        rows, size = self._groups[split.start]
        step = max(4 * context.budget.chunk // max(size // rows, 8 * len(self.names)), 1)
        with open_parquet(self.path) as file:
            for batch in file.iter_batches(step, [split.start], self.names, use_threads=False):
                columns = [self._column(batch, name) for name in self.names]
                yield Batch(columns, self.path, partial(self.describe, row))
                row += len(batch)
                context.trace.advance(size * len(batch) // rows)
                context.poll()

    def _column(self, batch: Any, name: str) -> Column:
        try:
            return from_arrow(batch.column(name))
        except ValueError as fault:
            raise Error(f"{self.path}: the column {name} {fault}") from None
