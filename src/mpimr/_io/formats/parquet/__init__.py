"""Parquet tables."""

from mpimr._io.format import Format
from mpimr._io.formats.parquet.exact import ExactTable
from mpimr._io.formats.parquet.reader import ParquetTable
from mpimr._io.formats.parquet.writer import ParquetSink

FORMAT = Format(
    name="parquet",
    magic=rb"PAR1\x15",
    read=lambda path, context: ParquetTable(path),
    suffixes=(".parquet",),
    table_sink=ParquetSink,
    read_back=lambda path, written: ExactTable(path),
)
