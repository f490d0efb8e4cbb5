"""Text with separators: .csv, .tsv and .txt. It has no magic, and is judged from its head."""

from mpimr._engine.source import Source
from mpimr._formats.csv.sinks import TextMatrixSink, TextTableSink
from mpimr._formats.format import Format
from mpimr._output.written import Written


def _read_back(path: str, written: Written) -> Source:
    from mpimr._formats.csv.results import read_back

    return read_back(path, written)


FORMAT = Format(
    name="text",
    suffixes=(".csv", ".tsv", ".txt"),
    compresses=True,
    holds_stacks=False,
    matrix_sink=TextMatrixSink,
    table_sink=TextTableSink,
    read_back=_read_back,
)
