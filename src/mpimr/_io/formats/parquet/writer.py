"""Writes Parquet tables."""

from collections.abc import Callable
from itertools import chain

from mpimr._base.types import Field
from mpimr._base.units import show_shape
from mpimr._io.formats.hdf5.sink import Hdf5TableSink
from mpimr._io.formats.hdf5.tables import Draft
from mpimr._io.tables.arrow import arrow_schema, record_batch


class ParquetSink(Hdf5TableSink):
    """The ranks write an HDF5 table in parallel, which is then converted."""

    is_final = False

    def convert(self, draft: Draft, target: str, poll: Callable[[], None]) -> None:
        import pyarrow.parquet as pq

        groups = ([draft.read(name, rows) for name in draft.names] for rows in draft.ranges())
        first = next(groups)
        schema = arrow_schema(zip(draft.names, map(Field.of, first), strict=True))
        if (shape := draft.file["result"].attrs.get("shape")) is not None:
            schema = schema.with_metadata({"shape": show_shape(shape)})
        with pq.ParquetWriter(target, schema) as writer:
            for columns in chain([first], groups):
                writer.write_batch(record_batch(columns, schema))
                poll()
