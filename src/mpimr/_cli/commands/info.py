"""Say how a result was made, or how an input will be read.

The options are those of a job, and override what is judged from the file.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from mpimr._arrays.hints import Hints
from mpimr._arrays.options import ArrayOptions, MatrixOptions
from mpimr._arrays.roles import ROLES
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.options import Parameters, options_of
from mpimr._base.reading import TABLE_FLAGS, table_flags
from mpimr._base.settings import Engine, engine_options
from mpimr._base.types import Column, Field
from mpimr._base.units import show_shape, show_size
from mpimr._cli.invocation import with_formats
from mpimr._cli.parser import Parser, given
from mpimr._engine.context import Context, replanning
from mpimr._formats.csv.layout import CsvFile, judge_table
from mpimr._formats.csv.table import CsvProbe, CsvTable
from mpimr._formats.format import Format
from mpimr._formats.matrix_text.layout import Layout, judge
from mpimr._formats.registry import binary_format, open_binary, text_formats
from mpimr._inputs import readers as inputs
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix
from mpimr._storage.paths import expand, folder_values, size_of, split_dataset
from mpimr._storage.streams import TextFile
from mpimr._tables.convert import type_of
from mpimr._tables.declared import Declared, Types, show_declaration
from mpimr._tables.probe import Query
from mpimr._tables.spelling import Misfit
from mpimr._tables.table import Table
from mpimr._tables.values import convert_value
from mpimr._text.dialect import MIXED, Dialect
from mpimr._text.keyed import KeyedTable, inner_names

Facts = dict[str, Any]
_OF_RESULTS = "dtype", "round", "output_nodata", "compress", "chunks"  # options
_ANY = Parameters(("row",))  # of a mapper for which no table is in doubt of being a matrix
_MARKS = {",": "comma", ";": "semicolon", "\t": "tab", " ": "blanks", MIXED: "comma and tab"}


def main(arguments: list[str]) -> None:
    parser = Parser("info", __doc__)
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_options(
        "matrix", (o for o in options_of(MatrixOptions) if o.name not in _OF_RESULTS)
    )
    shared = {option.name for option in options_of(MatrixOptions)} - {"separator"}
    own = (name for name in TABLE_FLAGS if name not in shared)
    reading = engine_options("input_format", "encoding", "encoding_errors", *own)
    parser.add_options("engine", with_formats(reading))
    parsed = parser.parse(arguments)
    options = ArrayOptions(**given(parsed, "matrix"))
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
    hints = Hints.of(context)._replace(takes_vectors=True, variable=options.variables)
    if isinstance(table := open_binary(path, hints, format), Table):
        facts = {"rows": table.rows, "columns": table.names} | _stored_types(path, context)
        facts["shape"] = table.shape and show_shape(table.shape)
    else:
        context.notes.clear()
        facts = _matrix(path, options, context) | {"note": context.notes}
    return {"format": format.name} | facts | format.facts(path)


def _text(path: str, options: MatrixOptions, context: Context) -> Facts:
    file = TextFile.of_text(path, context.engine)
    stored = {"compression": file.codec, "encoding": context.engine.encoding}
    for format in text_formats()[:-1]:  # the last is CSV, which may be a matrix too
        if format.probe and format.probe(file, Query(context.engine)):
            return {"format": format.name} | stored | _stored_types(path, context)
    if table_flags(context.engine).keys() - {option.name for option in options_of(MatrixOptions)}:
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
        if any(row.words > 1 for row in judge_table(file, {}, (), context.engine).regular):
            return found | stored  # only the first column of a matrix may have words
        facts |= {"as a table": found.get("columns"), "to declare": found.get("to declare")}
    return facts


def _with_separator(options: MatrixOptions, separator: str | None) -> MatrixOptions:
    try:
        return replace(options, separator=separator)
    except UsageError as fault:  # it may yet suit a table
        raise Error(str(fault)) from None


def _dialect(dialect: Dialect, decimal: str) -> Facts:
    return {
        "separator": _MARKS.get(dialect.separator, dialect.separator),
        "decimal": decimal or ".",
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
        **_dialect(layout.dialect, layout.dialect.decimal),
        "columns": ",".join(names[role] for role in layout.roles) or layout.width,
        "row labels": None if layout.roles else "yes" if layout.labels else "none",
        "tags": [*layout.tags],
        "note": layout.note,
    }


def _matrix(path: str, options: MatrixOptions, context: Context) -> Facts:
    source = open_matrix([File(path)], replace(options, scale="raw"), context)
    if isinstance(source, ArraySource):
        facts = {"shape": show_shape(source.shape), "type": source.dtype, "no data": source.nodata}
        if labels := source.labels:
            scaling = [f"{scale:g} * value + {offset:g}" for scale, offset in labels.scaling]
            facts |= {"axes": [*labels.axes], "bands": [*labels.bands], "scale": scaling}
            facts |= {"variable": labels.name} if labels.name != "result" else {}
            facts |= {"units": labels.attributes.get("units"), "coordinates": [*labels.coordinates]}
        return facts | {"map": source.place}
    with suppress(Replan):  # a first batch shows whether the layout holds
        for split in islice(source.splits(context), 1):
            next(source.cells(split, context), None)
    shape = ("" if source.shape else "about ") + show_shape(source.estimate)
    return {"shape": shape, "type": source.dtype, "no data": source.nodata}


def _table(path: str, context: Context) -> Facts:
    file = TextFile.of_text(path, context.engine)
    head = judge_table(file, {}, (), context.engine)
    if head.dialect.width < 2 or any(row.width != head.dialect.width for row in head.rows[-10:]):
        return {"format": "lines of text"}
    try:
        table = CsvProbe.open(
            [probe := CsvProbe(file, Query(context.engine, parameters=_ANY))], {}, context
        )
    except Error as fault:
        return {"format": "table", **_dialect(head.dialect, ""), "in doubt": fault}
    assert isinstance(table, CsvTable)
    (layout,) = table.tables
    pairs = zip(table.types.items(), layout.places, strict=True)
    best = {name: _best_type(probe.column(place), type, layout) for (name, type), place in pairs}
    facts = {"format": "table", **_dialect(layout.dialect, layout.spelling.decimal)}
    return facts | _typed({name: type.field for name, type in table.types.items()}, best)


def _best_type(fields: list[str], guess: Declared, layout: CsvFile) -> Declared:
    """The narrowest type that these fields fit, with None for those that are missing."""
    kinds = {"float": ["int", "float"], "text": ["date", "datetime", "bool", "ints", "floats"]}
    for type in (Declared(Field(kind)) for kind in kinds.get(guess.kind, [guess.kind])):
        values = [layout.read(field, type) for field in fields]
        with suppress(Misfit):
            if [convert_value(it, type, layout.spelling) for it in values if it is not None]:
                return type._replace(optional=None in values)
    return Declared(Field("text"), "" in fields)


def _stored_types(path: str, context: Context) -> Facts:
    """Those that suit the first batch."""
    try:
        (source,) = inputs.table().open([File(path)], context)
        columns = replanning(partial(_first_columns, path), context)
    except Error as fault:
        return {"in doubt": fault}
    best = {name: _declarable(column) for name, column in columns.items()}
    facts = _typed({name: type.field for name, type in best.items()}, best)
    objects = (name for name, type in best.items() if type.kind == "dict")
    records = ({name: value} for name in objects for value in columns[name][:100].tolist())
    facts["inner fields"] = [*dict.fromkeys(chain(*map(inner_names, records)))][:40] or None
    return facts if isinstance(source, KeyedTable) else {"types": facts.pop("columns")} | facts


def _first_columns(path: str, context: Context) -> dict[str, Column]:
    (source,) = inputs.table().open([File(path)], context)
    batches = islice(source.read_all(context), 1)
    return {n: c for batch in batches for n, c in zip(source.names, batch.columns, strict=True)}


def _declarable(column: Column) -> Declared:
    """`str` takes any value."""
    field, optional = type_of(column)
    if field.shape:
        field = Field("floats" if field.dtype.kind == "f" else "ints")
    elif field.kind == "json":
        values = [value for value in column.tolist() if value is not None]
        fitting = (k for k in ("dict", "texts") if values and all(_fits(v, k) for v in values))
        field = Field(next(fitting, "text"))
    return Declared(field, optional)


def _fits(value: Any, kind: str) -> bool:
    with suppress(Misfit):
        return (
            not isinstance(value, str) and convert_value(value, Declared(Field(kind))) is not None
        )
    return False


def _typed(plain: dict[str, Field], best: Types) -> Facts:
    """What `mr.table()` gives a mapper, and a declaration to copy."""
    columns = {name: str(field) for name, field in plain.items()}
    return {"columns": columns, "to declare": show_declaration(best) if best else None}
