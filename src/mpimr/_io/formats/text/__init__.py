"""Results as text: .csv, .tsv and .txt. Inputs in text are read by the package `_io.text`."""

from mpimr._io.format import Format
from mpimr._io.formats.text.results import read_back
from mpimr._io.formats.text.sinks import TextMatrixSink, TextTableSink

FORMAT = Format(
    name="text",
    suffixes=(".csv", ".tsv", ".txt"),
    compresses=True,
    holds_stacks=False,
    matrix_sink=TextMatrixSink,
    table_sink=TextTableSink,
    read_back=read_back,
)
