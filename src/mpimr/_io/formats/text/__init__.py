"""Results as text: .csv, .tsv and .txt. Inputs in text are read by the package `_io.text`."""

from mpimr._engine.source import Source
from mpimr._io.form import Written
from mpimr._io.format import Format
from mpimr._io.formats.text.sinks import TextMatrixSink, TextTableSink


def _read_back(path: str, written: Written) -> Source:
    from mpimr._io.formats.text.results import read_back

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
