"""A table's rows as lines of fields between tabs, whatever form it was saved in."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpimr._base.types import Column, Field
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._formats.csv.layout import CsvFile, judge_table
from mpimr._formats.csv.table import CsvTable
from mpimr._formats.jsonl.table import JsonTable, parse
from mpimr._storage.streams import TextFile
from mpimr._tables.convert import printable
from mpimr._tables.declared import Declared, Wanted
from mpimr._tables.probe import Query
from mpimr._tables.table import Table
from mpimr._text.head import Head
from mpimr._text.keyed import KeyedProbe
from mpimr._tools.diff.operand import Operand

MISSING = b"\0\xff\0"  # in place of a missing value, where both sides can tell one
_FORMULA_GUARD = re.compile(rb"(?<![^\t])'+(?= *[-=+@\t\r])")
_DEFAULT_NAME = re.compile(r"(key|value)[\d_]*")


def line_sources(side: Operand, other: Operand, context: Context) -> list[Source]:
    """Sources whose batches `as_lines` takes."""
    if is_csv(side):
        return [_csv_rows(side, _names(other, context) or _names(side, context), context)]
    if _is_json(side) and not _is_json(other):
        return [_json_rows(side, other, context)]
    return side.sources


def _names(side: Operand, context: Context) -> set[str]:
    """Those of its columns, if they are beyond doubt."""
    if _is_json(side):
        return {*_json_probes(side.paths[:1], context)[0].names}
    if is_csv(side) and len(side.paths) > 1:  # parts that start with the same words
        heads = [_csv_head(path, context) for path in side.paths[:2]]
        one, other = ([*head.rows[0].raw] if head.rows else [] for head in heads)
        return {*one} if one == other and all(map(str.isidentifier, one)) else set()
    return {name for source in side.sources if isinstance(source, Table) for name in source.names}


def _is_json(side: Operand) -> bool:
    return side.first_line.startswith(b"{") and _is_named(side, "jsonl")


def _is_named(side: Operand, suffix: str) -> bool:
    return side.is_text and bool(side.head) and TextFile(side.paths[0], 0).has_suffix(suffix)


def json_key(sides: Sequence[Operand]) -> str | None:
    """The first name in A, if both results are JSON lines."""
    found = all(map(_is_json, sides)) and re.match(rb'{\s*(".*?")\s*:', sides[0].first_line)
    return json.loads(found[1].decode(errors="replace")) if found else None


def respelled(line: bytes, key: str) -> bytes:
    """A JSON object as fields between tabs, whatever its spaces, escapes and order of names."""
    try:
        items = sorted(json.loads(line).items(), key=lambda item: (item[0] != key, item[0]))
    except (ValueError, AttributeError, RecursionError):
        return line
    return "\t".join(json.dumps(item, sort_keys=True) for item in items).encode()


def missing_mark(other: Operand) -> bytes:
    """What a missing value is spelt as, to compare it with this side. Most text has no way."""
    return b"" if other.is_text and not _is_json(other) else MISSING


def is_csv(side: Operand) -> bool:
    """Spark names its parts .csv whatever separates their fields."""
    return _is_named(side, "csv") and b"\t" not in side.first_line.partition(b'"')[0]


def as_lines(columns: list[Column], is_text: bool, missing: bytes) -> Text:
    if is_text:
        assert isinstance(columns[0], Text)
        return columns[0]
    columns = [*map(printable, columns)]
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


def _json_probes(paths: Sequence[str], context: Context) -> list[KeyedProbe]:
    files = (TextFile.of_text(path, context.engine) for path in paths)
    return [KeyedProbe(file, Query(context.engine), parse, JsonTable) for file in files]


def _json_rows(side: Operand, other: Operand, context: Context) -> Source:
    probes = _json_probes(side.paths, context)
    # An array has a field for each element, but in JSON it looks like a list.
    fields = dict(zip(probes[0].names, map(Field.of, other.head), strict=False))
    arrays = {name: Declared(field, True) for name, field in fields.items() if field.shape}
    wanted: Wanted = {name: arrays.get(name) for name in probes[0].names} if arrays else {}
    return KeyedProbe.open(probes, wanted, context)


def _csv_head(path: str, context: Context) -> Head:
    """With every line as a record."""
    plain = {"separator": ",", "quote": "double", "header": False, "skip_lines": 0}
    engine = replace(context.engine, **plain, comment="\0", short_rows=True)  # type: ignore[arg-type]
    file = TextFile.of_bytes(path)
    return judge_table(replace(file, start=3 * (file.peek(3) == BOM_UTF8)), {}, (), engine)


def _csv_rows(side: Operand, names: set[str], context: Context) -> Source:
    """Each field as it stands. Only a header that is known to be one is left out."""
    heads = [_csv_head(path, context) for path in side.paths]
    width = max(head.dialect.width for head in heads)
    tables = []
    for head in heads:
        first = head.rows[0].raw if head.rows else []
        stems = {re.sub(r"(_\d+)+$", "", name) for name in first}  # of an array's elements
        if first and (names in ({*first}, stems) or all(map(_DEFAULT_NAME.fullmatch, first))):
            head = head.below(1)
        dialect = replace(head.dialect, width=width, padded=False, sparse=True, commented=False)
        tables.append(CsvFile(head.file, replace(dialect, comment=""), tuple(range(width))))
    wanted: Wanted = {str(n): Declared(Field("bytes"), optional=True) for n in range(width)}
    return CsvTable(tables, wanted, {}, None)
