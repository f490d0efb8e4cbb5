"""A table's rows as lines of fields between tabs, whatever form it was saved in."""

import csv
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column
from mpimr._base.units import KIB
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._io.source import Table
from mpimr._io.text.streams import TextFile
from mpimr._tools.diff.operand import Operand

MISSING = b"\0\xff\0"  # in place of a missing value, where both sides can tell one
_FORMULA_GUARD = re.compile(rb"(?<![^\t])'+(?= *[-=+@\t\r])")
_DEFAULT_NAME = re.compile(r"(key|value)[\d_]*")


def line_sources(side: Operand, other: Operand) -> list[Source]:
    """Sources whose batches `as_lines` takes."""
    if is_csv(side):
        names = _names(other) or _names(side)
        return [_CsvRows(source, names) for source in side.sources]
    if _is_json(side) and not _is_json(other):
        return [_JsonRows(source, other) for source in side.sources]
    return side.sources


def _names(side: Operand) -> set[str]:
    """Those of its columns, if they are beyond doubt."""
    if _is_json(side):
        return {*_parse_json(side.head[0][0], side.paths[0])}
    if is_csv(side) and len(side.paths) > 1:  # parts that start with the same words
        firsts = {TextFile.of_bytes(p).peek(64 * KIB).partition(b"\n")[0] for p in side.paths[:2]}
        names = firsts.pop().decode("latin-1").split(",")
        return {*names} if not firsts and all(map(str.isidentifier, names)) else set()
    return {name for source in side.sources if isinstance(source, Table) for name in source.names}


def _is_json(side: Operand) -> bool:
    is_named = side.is_text and side.head and re.search(r"\.jsonl(\.\w+)?$", side.paths[0].lower())
    return bool(is_named) and bytes(side.head[0][0]).startswith(b"{")


def missing_mark(other: Operand) -> bytes:
    """What a missing value is spelt as, to compare it with this side. Most text has no way."""
    return b"" if other.is_text and not _is_json(other) else MISSING


def is_csv(side: Operand) -> bool:
    """Spark names its parts .csv whatever separates their fields."""
    if not (side.is_text and side.head and re.search(r"\.csv(\.\w+)?$", side.paths[0].lower())):
        return False
    return b"\t" not in bytes(side.head[0][0]).partition(b'"')[0]


def as_lines(columns: list[Column], is_text: bool, missing: bytes) -> Text:
    if is_text and isinstance(columns[0], Text):
        return columns[0]
    try:
        data, _ = render(columns, b"\t", refuse=b"\n", missing=missing)
    except ValueError:
        return as_lines([*map(_escaped, columns)], False, missing)
    ends = np.flatnonzero(data == ord("\n"))
    return Text(data, np.stack([np.append(0, ends + 1)[:-1], ends], axis=1))


def unguarded(line: bytes) -> bytes:
    """Without the apostrophes that keep a spreadsheet from running a field of a .csv."""
    return _FORMULA_GUARD.sub(b"", line)


def _escaped(column: Column) -> Column:
    if not isinstance(column, Text):
        return column
    items = Text(column.data, column.spans, False, column.mask)
    return Text.of([item and item.replace(b"\n", b"\\n") for item in items])


def _parse_json(line: bytes, path: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(line), dict):
            return row
    raise Error(f"{path} has a line that is not a JSON object: {line[:60]!r}")


class _JsonRows(Source):
    """The values of each object, in their order."""

    def __init__(self, lines: Source, other: Operand) -> None:
        self._lines, self._missing = lines, missing_mark(other)
        self.path, self.size = lines.path, lines.size
        # An array has a field for each element, but in JSON it looks like a list.
        self._lanes: dict[int | None, int] = {
            place: column[0].size
            for place, column in enumerate(other.head)
            if isinstance(column, np.ndarray) and column.ndim > 1
        }

    def splits(self, context: Context) -> Iterator[Split]:
        return self._lines.splits(context)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for batch in self._lines.batches(split, context):
            rows = (_parse_json(line, batch.path) for line in batch.columns[0] if line.strip())
            lines = [b"\t".join(map(self._field, row.values(), itertools.count())) for row in rows]
            yield Batch([Text.of(lines)], batch.path, str)

    def _field(self, value: Any, place: int | None = None) -> bytes:
        if value is None:
            return b"\t".join([self._missing] * self._lanes.get(place, 1))
        if isinstance(value, str):
            return value.replace("\n", "\\n").encode(errors="surrogatepass")
        if isinstance(value, list) and place in self._lanes:
            return b"\t".join(map(self._field, np.array(value, object).flat))
        return json.dumps(
            int(value) if type(value) is bool else value, separators=(",", ":")
        ).encode()


class _CsvRows(Source):
    """One rank reads it all, as a quoted field may hold a newline. A known header is dropped."""

    def __init__(self, lines: Source, names: set[str]) -> None:
        self._lines, self._names, self.path, self.size = lines, names, lines.path, lines.size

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
