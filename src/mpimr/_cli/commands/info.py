"""Say how a result was made, or how an input will be read.

The options are those of a job, and override what is judged from the file.
"""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.options import options_of
from mpimr._base.settings import Engine, engine_options
from mpimr._base.units import show_shape, show_size
from mpimr._cli.invocation import with_formats
from mpimr._cli.parser import Parser, given
from mpimr._engine.context import Context
from mpimr._io.format import Format
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.paths import expand, split_dataset
from mpimr._io.registry import binary_format, open_binary
from mpimr._io.source import ArraySource, Table
from mpimr._io.text.columns import infer
from mpimr._io.text.dialect import Dialect
from mpimr._io.text.layout import ROLES, Layout, judge
from mpimr._io.text.sniff import sniff
from mpimr._io.text.streams import TextFile

Facts = dict[str, Any]
_MARKS = {",": "comma", ";": "semicolon", "\t": "tab", " ": "blanks"}


def main(arguments: list[str]) -> None:
    parser = Parser("info", __doc__)
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_options("matrix", (o for o in options_of(MatrixOptions) if o.name != "dtype"))
    parser.add_options(
        "engine", with_formats(engine_options("input_format", "encoding", "encoding_errors"))
    )
    parsed = parser.parse(arguments)
    options = MatrixOptions(**given(parsed, "matrix"))
    context = Context.alone(Engine(**given(parsed, "engine")))
    for path in expand(parsed.files):
        format = binary_format(path)
        facts = _binary(format, path, options, context) if format else _text(path, options, context)
        print(f"{path} ({show_size(os.path.getsize(split_dataset(path)[0]))})")
        for name, value in facts.items():
            if text := _show(value):
                print(f"  {name + ':':14}{text if text.isprintable() else repr(text)}")


def _show(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items() if item is not None]
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)


def _binary(format: Format, path: str, options: MatrixOptions, context: Context) -> Facts:
    if isinstance(table := open_binary(path, context), Table):
        facts = {"rows": table.rows, "columns": table.names}
        facts["shape"] = table.shape and show_shape(table.shape)
    else:
        context.notes.clear()
        facts = _matrix(path, options, context) | {"note": context.notes}
    return {"format": format.name} | facts | format.facts(path)


def _text(path: str, options: MatrixOptions, context: Context) -> Facts:
    file = TextFile.of_text(path, context.engine)
    stored = {"compression": file.codec, "encoding": context.engine.encoding}
    try:
        layout = judge(file, options, context.engine.input_format)
        if layout.format == "empty":
            return {"format": "empty", "shape": layout.shape and show_shape(layout.shape)} | stored
        tagged = replace(options, tag=options.tag or min(layout.tags, default=None))
        facts = _layout(layout) | stored | _matrix(path, tagged, context)
    except UsageError:
        raise
    except Error as fault:
        return _table(file) | stored | {"as a matrix": fault}
    if layout.labels and layout.dialect.header:
        return {
            "as a table": _show(_table(file).get("columns"))[:200],
            "as a matrix": "as follows",
        } | facts
    return facts


def _dialect(dialect: Dialect) -> Facts:
    return {
        "separator": " and ".join(_MARKS.get(mark, mark) for mark in dialect.separator),
        "decimal": dialect.decimal or ".",
        "data starts": f"line {dialect.first_line}",
        "header": [*dialect.header[:12]] + ["..."] * (len(dialect.header) > 12) or "none",
    }


def _layout(layout: Layout) -> Facts:
    if market := layout.market:
        form = "array" if market.array else "coordinate"
        kind = f"Matrix Market, {form} {market.field} {market.symmetry}"
        return {"format": kind, "entries": market.entries}
    names = {role: name for name, role in ROLES.items()}
    return {
        "format": layout.format,
        **_dialect(layout.dialect),
        "columns": ",".join(names[role] for role in layout.roles) or layout.width,
        "row labels": None if layout.roles else "yes" if layout.labels else "none",
        "tags": [*layout.tags],
        "note": layout.note,
    }


def _matrix(path: str, options: MatrixOptions, context: Context) -> Facts:
    source = open_matrix([path], options, context)
    if isinstance(source, ArraySource):
        facts = {"shape": show_shape(source.shape), "type": source.dtype, "no data": source.nodata}
        return facts | {"map": "GeoTIFF" if source.place else None}
    with suppress(Replan):  # a first batch shows whether the layout holds
        for split in islice(source.splits(context), 1):
            next(source.cells(split, context), None)
    shape = ("" if source.shape else "about ") + show_shape(source.estimate)
    return {"shape": shape, "type": source.dtype, "no data": source.nodata}


def _table(file: TextFile) -> Facts:
    table = infer(head := sniff(file))
    if len(table.types) < 2 or any(row.width != len(table.types) for row in head.rows[-10:]):
        return {"format": "lines of text"}
    columns = {name: kind.__name__ for name, kind in table.types.items()}
    return {"format": "table", **_dialect(table.dialect), "columns": columns}
