"""NumPy's .npy files."""

from functools import partial

from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import RawArray
from mpimr._base.errors import Error
from mpimr._base.types import Pair
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.format import Format, RawSink, TableSink
from mpimr._formats.npy.header import read_header, write_header
from mpimr._output.file import Output
from mpimr._output.written import Written
from mpimr._storage.access import open_input


def open_npy(path: str) -> ArraySource:
    with open_input(path) as file:
        try:
            shape, by_column, dtype = read_header(file)
        except ValueError as error:
            raise Error(f"{path} is not a sound .npy file: {error}") from error
        return RawArray(path, file.tell(), shape, dtype, by_column)


def _column_sink(output: Output, context: Context, shape: Pair | None) -> TableSink:
    from mpimr._formats.npy.column import ColumnSink

    return ColumnSink(output, context, shape)


def _read_back(path: str, written: Written) -> Source:
    from mpimr._formats.npy.column import StoredColumn

    return StoredColumn(path, [*written.columns]) if written.columns else open_npy(path)


FORMAT = Format(
    name="npy",
    read=lambda path, hints: open_npy(path),
    suffixes=(".npy",),
    matrix_sink=lambda output, form, context: RawSink(output, form, partial(write_header, form)),
    column_sink=_column_sink,
    read_back=_read_back,
)
