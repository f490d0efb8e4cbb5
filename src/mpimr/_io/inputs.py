"""How a job wants its input read: the public `mr.lines`, `mr.cells` and the like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpimr._base.errors import Error, UsageError
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.registry import binary_format, open_binary
from mpimr._io.source import Table
from mpimr._io.text.layout import is_matrix
from mpimr._io.text.lines import PlainText
from mpimr._io.text.streams import TextFile

_LAYOUT = (
    *("index_base", "shape", "symmetric", "separator", "decimal", "skip_lines", "header"),
    *("row_labels", "columns", "tag"),
)


@dataclass(frozen=True)
class Input:
    """A way to read files as records. Its sources are read one after another."""

    open: Callable[[Sequence[str], Context], list[Source]]


def lines(kind: type = str) -> Input:
    """Reads each line as a `kind`: str without its line end, or bytes less only the newline.

    >>> @mr.job(input=mr.lines(bytes), reduce=mr.count)
    ... def lengths(line):
    ...     yield len(line), None
    """
    return _plain(kind, words=False)


def words(kind: type = str) -> Input:
    """Reads each word, as `bytes.split` finds them, as a `kind`: str or bytes.

    >>> @mr.job(input=mr.words(), reduce=mr.count)
    ... def initials(word):
    ...     yield word[0], None
    """
    return _plain(kind, words=True)


def _plain(kind: type, words: bool) -> Input:
    if kind not in (str, bytes):
        raise UsageError(f"text is read as str or bytes, not as {kind!r}")

    def open_text(paths: Sequence[str], context: Context) -> list[Source]:
        _refuse_binary(paths if kind is str else ())
        files = [
            TextFile.of_text(path, context.engine) if kind is str else TextFile.of_bytes(path)
            for path in paths
        ]
        return [PlainText(files, words=words, utf8=kind is str)]

    return Input(open_text)


def cells(**layout: Any) -> Input:
    """Reads the listed cells of a matrix in any format: row, col and value, with indices from 0.

    layout: any of index_base, shape, symmetric, separator, decimal, skip_lines, header, row_labels,
        columns and tag. They mean what the flags in `mpimr run convert --help` do.

    >>> @mr.job(input=mr.cells(index_base=1), reduce=mr.sum)
    ... def row_sums(row, col, value):
    ...     yield row, value
    """
    if unknown := layout.keys() - {*_LAYOUT}:
        raise UsageError(f"mr.cells takes {', '.join(_LAYOUT)}, not {min(unknown)}")
    options = MatrixOptions(**layout)

    def open_cells(paths: Sequence[str], context: Context) -> list[Source]:
        return [open_matrix(paths, options, context)]

    return Input(open_cells)


def csv(**columns: type) -> Input:
    """Reads these `columns` of a CSV or TSV table, each as str, bytes, int or float.

    They are found by the names in the header, or else taken in order from the first.

    >>> @mr.job(input=mr.csv(city=str, amount=float), reduce=mr.sum)
    ... def totals(city, amount):
    ...     yield city, amount
    """
    if not columns or not {*columns.values()} <= {str, bytes, int, float}:
        raise UsageError("mr.csv takes columns such as city=str, each str, bytes, int or float")

    def open_csv(paths: Sequence[str], context: Context) -> list[Source]:
        _refuse_binary(paths)
        return [_csv_table(paths, columns, context)]

    return Input(open_csv)


def table(*names: str) -> Input:
    """Reads every column of an earlier result or a Parquet file. A matrix gives row, col and value.

    With `names`, only those columns of an HDF5 or Parquet table are read, in that order.

    >>> @mr.job(input=mr.table("value"), reduce=mr.count)
    ... def histogram(value):
    ...     yield value, None
    """

    def open_named(path: str, context: Context) -> Source:
        found = binary_format(path) and open_binary(path, context)
        if not isinstance(found, Table):
            raise Error(f"{path} is no HDF5 or Parquet table; name a text's columns with mr.csv")
        if absent := [name for name in names if name not in found.names]:
            raise Error(f"{path} has no column {absent[0]!r}; it has {', '.join(found.names)}")
        found.names = [*names]
        return found

    def open_tables(paths: Sequence[str], context: Context) -> list[Source]:
        if names:
            return [open_named(path, context) for path in paths]
        sources: list[Source] = []
        for binary, group in groupby(paths, lambda path: bool(binary_format(path))):
            if binary:
                sources += [open_binary(path, context) for path in group]
            elif is_matrix(TextFile.of_text((texts := [*group])[0], context.engine)):
                sources += cells().open(texts, context)
            else:
                sources.append(_csv_table(texts, None, context))
        return sources

    return Input(open_tables)


def natural(columns: int) -> Input:
    """For a mapper of so many columns: lines of text, or the columns of files that have them."""

    def open_any(paths: Sequence[str], context: Context) -> list[Source]:
        stored = columns > 1 or (paths and all(map(binary_format, paths)))
        return (table() if stored else lines()).open(paths, context)

    return Input(open_any)


def _csv_table(paths: Sequence[str], columns: dict[str, type] | None, context: Context) -> Source:
    from mpimr._io.text.csv_table import CsvTable

    return CsvTable(paths, columns, context)


def _refuse_binary(paths: Sequence[str]) -> None:
    for path in paths:
        if found := binary_format(path):
            raise Error(f"{path} is {found}, but this job reads text")
