"""Parquet tables."""

from mpimr._base.types import Pair
from mpimr._engine.context import Context
from mpimr._formats.format import Format, TableSink
from mpimr._formats.parquet.reader import ParquetTable
from mpimr._output.file import Output


def _open_sink(output: Output, context: Context, shape: Pair | None) -> TableSink:
    from mpimr._formats.parquet.writer import ParquetSink

    return ParquetSink(output, context, shape)


FORMAT = Format(
    name="parquet",
    read=lambda path, hints: ParquetTable(path),
    reading_library="pyarrow.parquet",
    suffixes=(".parquet",),
    table_sink=_open_sink,
    library="pyarrow",
)
