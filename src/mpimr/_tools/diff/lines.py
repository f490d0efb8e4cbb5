"""A table's rows as lines of fields between tabs, whatever form it was saved in."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._io.source import Table
from mpimr._tools.diff.operand import Operand

_FORMULA_GUARD = re.compile(rb"(?<![^\t])'+(?= *[-=+@\t\r])")
_DEFAULT_NAME = re.compile(r"(key|value)[\d_]*")


def line_sources(side: Operand, other: Operand) -> list[Source]:
    """Sources whose batches `as_lines` takes."""
    if not is_csv(side):
        return side.sources
    names = {name for s in other.sources if isinstance(s, Table) for name in s.names}
    return [_CsvRows(source, names) for source in side.sources]


def is_csv(side: Operand) -> bool:
    """Spark names its parts .csv whatever separates their fields."""
    if not (side.is_text and side.head and re.search(r"\.csv(\.\w+)?$", side.paths[0].lower())):
        return False
    return b"\t" not in bytes(side.head[0][0]).partition(b'"')[0]


def as_lines(columns: list[Column], is_text: bool) -> Text:
    if is_text and isinstance(columns[0], Text):
        return columns[0]
    try:
        data, _ = render(columns, b"\t", refuse=b"\n")
    except ValueError:
        return as_lines([*map(_escaped, columns)], False)
    ends = np.flatnonzero(data == ord("\n"))
    return Text(data, np.stack([np.append(0, ends + 1)[:-1], ends], axis=1))


def unguarded(line: bytes) -> bytes:
    """Without the apostrophes that keep a spreadsheet from running a field of a .csv."""
    return _FORMULA_GUARD.sub(b"", line)


def _escaped(column: Column) -> Column:
    if not isinstance(column, Text):
        return column
    return Text.of([item.replace(b"\n", b"\\n") for item in Text(column.data, column.spans)])


class _CsvRows(Source):
    """One rank reads it all, as a quoted field may hold a newline. A known header is dropped."""

    def __init__(self, lines: Source, names: set[str]) -> None:
        self._lines, self._names, self.size = lines, names, lines.size

    def splits(self, context: Context) -> Iterator[Split]:
        yield Split(0, 0, self.size, self.size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        csv.field_size_limit(1 << 30)
        for path, some in itertools.groupby(
            self._lines.read_all(context), lambda batch: batch.path
        ):
            rows = csv.reader(line.decode("latin-1") + "\n" for b in some for line in b.columns[0])
            try:
                first = [row for row in itertools.islice(rows, 1) if not self._is_header(row)]
                while held := first + list(itertools.islice(rows, 1024)):
                    lines = ["\t".join(row).replace("\n", "\\n").encode("latin-1") for row in held]
                    yield Batch([Text.of(lines)], path, str)
                    first = []
            except csv.Error as error:
                raise Error(f"{path}:{rows.line_num}: not CSV: {error}") from None

    def _is_header(self, row: list[str]) -> bool:
        names = [re.sub(r"(_\d+)+$", "", name) for name in row]  # an array has a field for each
        return self._names in ({*row}, {*names}) or all(map(_DEFAULT_NAME.fullmatch, row))
