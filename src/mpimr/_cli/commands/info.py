"""Say how a result was made, or how an input will be read.

The options are those of a job, and override what is judged from the file.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from itertools import islice
from typing import Any

from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.options import options_of
from mpimr._base.settings import TABLE_FLAGS, Engine, engine_options, table_flags
from mpimr._base.units import show_shape, show_size
from mpimr._cli.invocation import with_formats
from mpimr._cli.parser import Parser, given
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._io.format import Format
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.paths import expand, folder_values, size_of, split_dataset
from mpimr._io.registry import binary_format, open_binary
from mpimr._io.source import ArraySource, Table
from mpimr._io.tables.convert import type_of
from mpimr._io.tables.declared import Declared, Types, show_declaration
from mpimr._io.tables.values import Misfit, convert_value
from mpimr._io.text.columns import Columns, infer, judge_table
from mpimr._io.text.dialect import MIXED, Dialect
from mpimr._io.text.json_table import JsonTable, is_json
from mpimr._io.text.layout import ROLES, Layout, judge
from mpimr._io.text.streams import TextFile

Facts = dict[str, Any]
_MARKS = {",": "comma", ";": "semicolon", "\t": "tab", " ": "blanks", MIXED: "comma and tab"}


def main(arguments: list[str]) -> None:
    parser = Parser("info", __doc__)
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_options(
        "matrix", (o for o in options_of(MatrixOptions) if o.name not in ("dtype", "compress"))
    )
    shared = {option.name for option in options_of(MatrixOptions)} - {"separator"}
    own = (name for name in TABLE_FLAGS if name not in shared)
    reading = engine_options("input_format", "encoding", "encoding_errors", *own)
    parser.add_options("engine", with_formats(reading))
    parsed = parser.parse(arguments)
    options = MatrixOptions(**given(parsed, "matrix"))
    stated = {name: getattr(options, name) for name in shared & {*TABLE_FLAGS}}
    context = Context.alone(Engine(**given(parsed, "engine"), **stated))
    for path in expand(parsed.files):
        format = binary_format(path)
        facts = _binary(format, path, options, context) if format else _text(path, options, context)
        print(f"{path} ({show_size(size_of(split_dataset(path)[0]))})")
        facts["folders"] = dict(folder_values(path))
        for name, value in facts.items():
            if text := _show(value):
                print(f"  {name + ':':14}{text if text.isprintable() else repr(text)}")


def _show(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items() if item is not None]
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)


def _binary(format: Format, path: str, options: MatrixOptions, context: Context) -> Facts:
    if isinstance(table := open_binary(path, context), Table):
        facts = {"rows": table.rows, "columns": table.names} | _stored_types(table, context)
        facts["shape"] = table.shape and show_shape(table.shape)
    else:
        context.notes.clear()
        facts = _matrix(path, options, context) | {"note": context.notes}
    return {"format": format.name} | facts | format.facts(path)


def _text(path: str, options: MatrixOptions, context: Context) -> Facts:
    file = TextFile.of_text(path, context.engine)
    stored = {"compression": file.codec, "encoding": context.engine.encoding}
    if not context.engine.separator and is_json(file):
        table = JsonTable([file], None, (), context)
        return (
            {"format": table.format}
            | stored
            | _typed(table.types, _first_types(table, context) or table.types)
        )
    if table_flags(context.engine).keys() - {"separator", "decimal", "skip_lines", "header"}:
        return _table(path, context) | stored  # no matrix is read with those
    try:
        options = _with_separator(options, context.engine.separator)
        layout = judge(file, options, context.engine.input_format)
        if layout.format == "empty":
            return {"format": "empty", "shape": layout.shape and show_shape(layout.shape)} | stored
        tagged = replace(options, tag=options.tag or min(layout.tags, default=None))
        facts = _layout(layout) | stored | _matrix(path, tagged, context)
    except UsageError:
        raise
    except Error as fault:
        return _table(path, context) | stored | {"as a matrix": fault}
    if layout.dialect.header and 1 < len(layout.dialect.header) <= 50:
        found = _table(path, context)
        if any(row.words > 1 for row in judge_table(path, {}, context.engine).regular):
            return found | stored  # only the first column of a matrix may have words
        facts |= {"as a table": found.get("columns"), "to declare": found.get("to declare")}
    return facts


def _with_separator(options: MatrixOptions, separator: str | None) -> MatrixOptions:
    try:
        return replace(options, separator=separator)
    except UsageError as fault:  # it may yet suit a table
        raise Error(str(fault)) from None


def _dialect(dialect: Dialect) -> Facts:
    return {
        "separator": _MARKS.get(dialect.separator, dialect.separator),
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
        if labels := source.labels:
            scaling = [f"{scale:g} * value + {offset:g}" for scale, offset in labels.scaling]
            facts |= {"axes": [*labels.axes], "bands": [*labels.bands], "scale": scaling}
            facts |= {"variable": labels.name} if labels.name != "result" else {}
            facts |= {"units": labels.attributes.get("units"), "coordinates": [*labels.coordinates]}
        return facts | {"map": "GeoTIFF" if source.place else None}
    with suppress(Replan):  # a first batch shows whether the layout holds
        for split in islice(source.splits(context), 1):
            next(source.cells(split, context), None)
    shape = ("" if source.shape else "about ") + show_shape(source.estimate)
    return {"shape": shape, "type": source.dtype, "no data": source.nodata}


def _table(path: str, context: Context) -> Facts:
    table = infer(head := judge_table(path, {}, context.engine))
    if len(table.types) < 2 or any(row.width != len(table.types) for row in head.rows[-10:]):
        return {"format": "lines of text"}
    pairs = zip(table.types.items(), table.places, strict=True)
    best = {name: _best_type(head.column(place), type, table) for (name, type), place in pairs}
    return {"format": "table", **_dialect(table.dialect)} | _typed(table.types, best)


def _best_type(fields: list[str], inferred: Declared, table: Columns) -> Declared:
    """The narrowest type that these fields fit, with None for those that are missing."""
    kinds = {float: [int, float], str: [date, datetime, bool, list[int], list[float]]}
    for kind in kinds.get(inferred.kind, []):
        values = [table.read(field, Declared(kind)) for field in fields]
        with suppress(Misfit):
            if [convert_value(value, Declared(kind)) for value in values if value is not None]:
                return Declared(kind, None in values)
    return Declared(inferred.kind, inferred.optional or "" in fields)


def _first_types(source: Source, context: Context) -> Types:
    """Those that suit the first batch."""
    with suppress(Error, Replan):
        for batch in islice(source.read_all(context), 1):
            return dict(zip(source.names, map(type_of, batch.columns), strict=True))
    return {}


def _stored_types(table: Table, context: Context) -> Facts:
    plain = _first_types(table, context)
    leaves = (
        name for name in table.names if not any(n.startswith(name + ".") for n in table.nested)
    )
    table.names = [*leaves, *table.nested]
    table.types = {name: Declared(float) for name in table.names}  # as stored, but for decimals
    facts = _typed(plain, _first_types(table, context))
    return {"types": facts["columns"], "to declare": facts["to declare"]}


def _typed(plain: Types, best: Types) -> Facts:
    """What `mr.table()` gives a mapper, and a declaration to copy."""
    columns = {name: str(type) for name, type in plain.items()}
    return {"columns": columns, "to declare": show_declaration(best) if best else None}
