"""Opens files of any format as tables, with the columns that a job declares or its mapper names."""

from collections.abc import Sequence
from itertools import groupby

from mpimr._base.errors import Error
from mpimr._base.options import Parameters
from mpimr._base.settings import table_flags
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.paths import Items, folder_values
from mpimr._io.registry import binary_format, open_binary
from mpimr._io.source import Table
from mpimr._io.tables.declared import Declared, Lacks, Types
from mpimr._io.tables.views import Arranged, Converted, Refused
from mpimr._io.text.columns import narrowest
from mpimr._io.text.csv_table import CsvTable
from mpimr._io.text.json_table import JsonTable, is_json
from mpimr._io.text.layout import is_matrix
from mpimr._io.text.streams import TextFile


def open_declared(
    paths: Sequence[str], types: Types, context: Context, is_csv: bool = False
) -> list[Source]:
    """With `is_csv`, every file is taken for CSV, and its columns may be found by position."""
    groups = [("csv", [*paths])] if is_csv else _by_format(paths, context)

    def open_group(format: str, group: list[str], types: Types) -> list[Source]:
        try:
            if format == "csv":
                return [CsvTable(group, types, context, by_name=not is_csv)]
            if format == "json":
                return [JsonTable(_texts(group, context), types, (), context)]
            source = _shared(_open(format, group, [*types], context), paths, context)
            return [Converted(_narrowed(source, [*types], types), types)]
        except Lacks as lack:
            if format == "csv" and len(group) > 1:  # each has a header of its own
                return [source for path in group for source in open_group(format, [path], types)]
            if folders := {name: types[name] for name in _folders(group, lack.names)}:
                own = {name: type for name, type in types.items() if name not in folders}
                inner = (
                    open_group(format, group, own) if own else [_open(format, group, (), context)]
                )
                return [Arranged(source, [*types], folders) for source in inner]
            if not context.engine.max_bad_records:
                raise
            return [Refused(_open(format, group, (), context), str(lack))]

    return [source for format, group in groups for source in open_group(format, group, types)]


def open_named(paths: Sequence[str], names: Sequence[str], context: Context) -> list[Source]:
    """These columns, each in the type that it has when all are read."""
    sources = []
    for format, group in _by_format(paths, context):
        source = _shared(_open(format, group, names, context), paths, context)
        if not isinstance(source, Table | JsonTable):
            way = "declare its columns' types in mr.table or mr.csv, as in city=str"
            raise Error(f"{group[0]} is no HDF5 or Parquet table, nor JSON lines; {way}")
        sources.append(_chosen(source, names, _folders(paths, names)))
    return sources


def open_plain(paths: Sequence[str], parameters: Parameters, context: Context) -> list[Source]:
    """Every column, in order; but if the mapper cannot take that many, those that it names."""
    names, folders = parameters.names, _folders(paths, parameters.names)
    wanted = [name for name in names if name not in folders]
    sources = [
        _open(format, group, names[: parameters.required] if format == "items" else wanted, context)
        for format, group in _by_format(paths, context)
    ]
    sources = _in_one_order([_shared(s, paths, context) for s in sources], names, context.notes)
    for number, source in enumerate(sources):
        outer = {name: type for name, type in folders.items() if name not in source.names}
        if not source.names or parameters.takes(len(source.names)):
            way = "to read the folders, declare it in mr.table"
            taken = [*outer.keys() & names[: len(source.names)]]
            context.notes += [
                f"{name} is a column of the files, by position; {way}" for name in taken
            ]
        elif {*names} <= {*source.names, *outer}:
            sources[number] = _chosen(source, names, outer)
        elif outer and len(names) == len(source.names) + len(outer):
            rest = iter(source.names)
            sources[number] = Arranged(
                source, [n if n in outer else next(rest) for n in names], outer
            )
    return sources


def _by_format(paths: Sequence[str], context: Context) -> list[tuple[str, list[str]]]:
    """The files of each source: a binary file is one, and so is a run of texts of one format."""
    formats = ["csv"]
    for path in paths:
        if isinstance(path, Items) or binary_format(path):
            formats.append("items" if isinstance(path, Items) else "binary")
        elif (file := TextFile.of_text(path, context.engine)).peek(4096)[file.start :].strip():
            formats.append("json" if not context.engine.separator and is_json(file) else "csv")
        else:  # an empty file goes with those before it
            formats.append("json" if formats[-1] == "json" else "csv")
    groups = []
    for format, pairs in groupby(zip(formats[1:], paths, strict=True), lambda pair: pair[0]):
        group = [path for _, path in pairs]
        groups += [(format, group)] if format in ("csv", "json") else [(format, [p]) for p in group]
    return groups


def _open(format: str, paths: list[str], wanted: Sequence[str], context: Context) -> Source:
    if isinstance(paths[0], Items):
        from mpimr._io.items import ItemSource

        return ItemSource(paths[0], wanted)
    if format == "binary":
        return open_binary(paths[0], context)
    if format == "json":
        return JsonTable(_texts(paths, context), None, wanted, context)
    (file,), flagged = _texts(paths[:1], context), bool(table_flags(context.engine))
    # Flags say that it is a table, unless the file itself says otherwise.
    if is_matrix(file, only_declared=flagged):
        return open_matrix(paths, MatrixOptions(), context)
    return CsvTable(paths, None, context)


def _shared(source: Source, paths: Sequence[str], context: Context) -> Source:
    # A checkpoint's splits must not depend on the number of ranks.
    if isinstance(source, Table) and not context.engine.checkpoint:
        source.share_among(len(context.mappers) // len(paths))
    return source


def _texts(paths: Sequence[str], context: Context) -> list[TextFile]:
    return [TextFile.of_text(path, context.engine) for path in paths]


def _narrowed(source: Source, names: Sequence[str], types: Types | None = None) -> Source:
    """Checks that it has these columns. A binary table then reads no others."""
    present = [*source.names, *(source.nested if isinstance(source, Table) else ())]
    if absent := [name for name in names if name not in present]:
        raise Lacks.of(source.path, absent, present)
    if twice := [name for name in names if present.count(name) > 1]:
        raise Error(f"{source.path} has two columns named {twice[0]}; rename one")
    if isinstance(source, Table):
        source.narrow(names, types)
    return source


def _chosen(source: Source, names: Sequence[str], folders: Types) -> Source:
    folders = {name: type for name, type in folders.items() if name not in source.names}
    _narrowed(source, [name for name in names if name not in folders] or source.names[:1])
    return source if [*source.names] == [*names] else Arranged(source, names, folders)


def _folders(paths: Sequence[str], names: Sequence[str]) -> Types:
    """Those of the names that every file's path gives, as integers if they all are."""
    found, types = [*map(folder_values, paths)], {}
    for name in names:
        if found and all(name in values for values in found):
            given = [text for values in found if (text := values[name]) is not None]
            types[name] = Declared(int if narrowest(given) is int else str, optional=True)
    return types


def _in_one_order(
    sources: list[Source], parameters: Sequence[str], notes: list[str]
) -> list[Source]:
    """Puts the columns of files that have the same names in one order."""
    named = [source for source in sources if source.names]
    if not (first := min(named, key=lambda each: [*each.names] != [*parameters], default=None)):
        return sources
    order, ours = [*first.names], sorted(first.names)
    others = [s for s in named if len(s.names) == len(order) and sorted(s.names) != ours]
    for other in others[:1]:
        theirs, own = (", ".join(names)[:100] for names in (other.names, order))
        notes.append(f"took the columns {theirs} of {other.path} by position, for {own}")
    return [
        _chosen(s, order, {}) if sorted(s.names) == ours and [*s.names] != order else s
        for s in sources
    ]
