"""Text with separators: .csv, .tsv and .txt. It has no magic, and is judged from its head."""

from typing import TYPE_CHECKING

from mpimr._engine.source import Source
from mpimr._formats.csv.sinks import TextMatrixSink, TextTableSink
from mpimr._formats.format import Format
from mpimr._output.written import Written
from mpimr._storage.streams import TextFile

if TYPE_CHECKING:
    from mpimr._tables.probe import Probe, Query


def _read_back(path: str, written: Written) -> Source:
    from mpimr._formats.csv.results import read_back

    return read_back(path, written)


def _probe(file: TextFile, query: "Query") -> "Probe":
    from mpimr._formats.csv.table import CsvProbe

    return CsvProbe(file, query)


FORMAT = Format(
    name="text",
    probe=_probe,
    suffixes=(".csv", ".tsv", ".txt"),
    compresses=True,
    holds_stacks=False,
    matrix_sink=TextMatrixSink,
    table_sink=TextTableSink,
    read_back=_read_back,
)
