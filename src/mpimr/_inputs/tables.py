"""Opens files of any format as one table, with the columns that a job declares or its mapper names.

Files are matched by the names of their columns. A column that a file lacks may come from its
folders, as in year=2020, or be missing there if it is optional.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Self

from mpimr._base.errors import Error
from mpimr._base.options import Parameters
from mpimr._base.settings import Engine, table_flags
from mpimr._base.types import Field
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.csv.table import CsvProbe
from mpimr._formats.jsonl.table import JsonProbe, JsonTable, is_json
from mpimr._formats.registry import binary_format, open_binary, output_format, read_back
from mpimr._storage.paths import Items, folder_values
from mpimr._storage.streams import TextFile
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.names import find_names, fold
from mpimr._tables.probe import Probe
from mpimr._tables.spelling import Spelling
from mpimr._tables.table import Table
from mpimr._tables.views import Converted, Filled, Refused, picked
from mpimr._text.dialect import BLANKS, declares_matrix

_JUDGED = 16  # files, whose heads show the types. Later ones with the same header are like them


def open_table(
    paths: Sequence[str],
    wanted: Wanted,
    parameters: Parameters,
    context: Context,
    is_csv: bool = False,
) -> list[Source]:
    """With `is_csv`, text is never JSON, and declared columns may be found by position."""
    probes = _probe(paths, wanted, parameters, context, is_csv)
    filled = [probe for probe in probes if probe.names]
    if not wanted and filled:
        wanted = _choose(filled, parameters)
    fixed = [] if wanted else [probe for probe in filled if not isinstance(probe, JsonProbe)]
    for probe in fixed:
        _places(probe.path, probe.names, fixed[0].path, fixed[0].names)
    folders, unseen = _folder_types(paths, wanted), _unseen(filled, wanted, context)

    def found(probe: Probe) -> Wanted:
        has = probe.find(wanted) if probe.names else wanted
        return {name: type for name, type in wanted.items() if name in has}

    sources = []
    for _, pairs in groupby(((p, found(p)) for p in probes), lambda it: it[0].group(it[1])):
        group, owns = zip(*pairs, strict=True)
        sources.append(_open_group(group, owns[0], wanted, folders, unseen, context))
    return sources if wanted else _in_one_order(sources)


class _SourceProbe(Probe):
    """A file whose columns have types of their own."""

    def __init__(self, source: Source, by_position: bool = False) -> None:
        self._source, self._by_position = source, by_position
        self.path, self.names = source.path, [*source.names]
        self.nested = source.nested if isinstance(source, Table) else ()

    def find(self, wanted: Wanted) -> dict[str, str]:
        found = super().find(wanted)
        if self._by_position and not found and all(wanted.values()):
            return dict(zip(wanted, self.names, strict=False))
        return found

    @classmethod
    def open(cls, probes: Sequence[Self], wanted: Wanted, context: Context) -> Source:
        (probe,) = probes
        source, own = probe._source, [*probe.find(wanted).values()] if wanted else probe.names
        columns = wanted or dict.fromkeys(own)
        if len(columns) < len(own):
            raise Error(f"{probe.path} has two columns of one name; rename one")
        if isinstance(source, Table):  # which then reads no others
            source.narrow(dict(zip(own, columns.values(), strict=True)))
        source = picked(source, [[*source.names].index(name) for name in own])
        if isinstance(probe.path, Items) and not any(columns.values()):
            return source  # a mapper gets each item as it was given
        context.honoured.add("date_format")
        return Converted(source, columns, Spelling(dates=context.engine.date_format or ""))


def _probe(
    paths: Sequence[str], wanted: Wanted, parameters: Parameters, context: Context, is_csv: bool
) -> list[Probe]:
    probes: list[Probe] = []
    engine, written = context.engine, context.results
    for path in paths:
        if isinstance(path, Items):
            from mpimr._inputs.items import ItemSource

            source = ItemSource(path, [*wanted] or parameters.names[: parameters.required])
            probes.append(_SourceProbe(source))
            probes[-1].path = path
        elif path in written and written[path].columns and _is_text_result(path):
            # Its layout and types are known, so nothing is judged.
            by_position = is_csv or not path.endswith((".csv", ".jsonl"))
            probes.append(_SourceProbe(read_back(path, context, written[path]), by_position))
        elif binary_format(path):
            if isinstance(table := open_binary(path, context), Table) and not engine.checkpoint:
                table.share_among(len(context.mappers) // len(paths))  # a save needs fixed splits
            probes.append(
                _SourceProbe(table) if isinstance(table, Table) else _cells([path], context)
            )
        elif twin := _twin(file := TextFile.of_text(path, engine), probes, engine):
            probes.append(twin)
        elif not is_csv and _holds_json(file, probes, context):
            probes.append(JsonProbe(file, wanted, engine))
        else:
            hints = () if parameters.is_variadic else parameters.names
            probes.append(probe := CsvProbe(file, wanted, hints, engine, is_csv))
            if not wanted and _is_matrix(file, probe, parameters, context):
                return [_cells(paths, context)]
    return probes


def _twin(file: TextFile, before: list[Probe], engine: Engine) -> Probe | None:
    last = before[-1] if len(before) >= _JUDGED else None
    return last.twin(file, engine) if isinstance(last, CsvProbe) else None


def _cells(paths: Sequence[str], context: Context) -> Probe:
    from mpimr._inputs.matrix import open_for_mapper

    return _SourceProbe(open_for_mapper(paths, context))


def _is_text_result(path: str) -> bool:
    return bool((format := output_format(path)) and format.read_back)


def _holds_json(file: TextFile, before: list[Probe], context: Context) -> bool:
    """An empty file goes with those before it."""
    if not file.peek(4096)[file.start :].strip():
        return bool(before) and isinstance(before[-1], JsonProbe)
    return not context.engine.separator and is_json(file)


def _is_matrix(file: TextFile, probe: CsvProbe, parameters: Parameters, context: Context) -> bool:
    """Whether it says so, or else is rows of numbers for a mapper of row, col and value."""
    if declares_matrix(file.peek(256).decode("utf-8-sig", "replace")):
        return True
    head, width = probe.head, probe.head.dialect.width
    if table_flags(context.engine) or head.dialect.separator != BLANKS or head.header:
        return False
    if width < 4 or not head.regular or head.regular[0].words:
        return False
    if parameters.is_variadic:
        raise Error(
            f"{file.path} may be a matrix or a table. Read its cells with mr.cells(), or its "
            "columns with --separator space"
        )
    return not parameters.takes(width)


def _choose(probes: Sequence[Probe], parameters: Parameters) -> Wanted:
    """The columns that the parameters name, if all do. With none, a mapper gets every column."""
    names = parameters.names

    def lacking(probe: Probe) -> set[str]:
        found = find_names(probe.names, names)
        found = (
            found if len(found) == len(names) else find_names([*probe.names, *probe.nested], names)
        )
        return {*names} - found.keys()

    folders = [{*folder_values(probe.path)} for probe in probes]
    absent = [lacking(probe) - own for probe, own in zip(probes, folders, strict=True)]
    # Some line of JSON may lack a key, and so may all the lines of one file.
    sparse = all(isinstance(probe, JsonProbe) for probe in probes)
    if unseen := set.intersection(*absent):  # they may come late, if the others are too few
        sparse &= unseen < {*names} and parameters.required > len(probes[0].names)
        sparse &= any(probe.may_have_more for probe in probes)
    if not parameters.is_variadic and (sparse or not any(absent)):
        return dict.fromkeys(names)
    first = probes[0]
    if not (outer := set.intersection(*folders) & lacking(first)):
        return {}
    # The other parameters take the files' own columns, by position.
    rest = Parameters(
        tuple(name for name in names if name not in outer), function=parameters.function
    )
    if len(rest.names) != len(first.names) or parameters.is_variadic:
        raise Error(
            f"{parameters.function} takes ({parameters}), but the columns of {first.path} are "
            f"({', '.join(first.names)[:300]}) and its folders give {', '.join(sorted(outer))}. "
            "Name each parameter after its column, or declare the columns in the job's `input`"
        )
    own = iter(first.names)
    return dict.fromkeys(name if name in outer else next(own) for name in names)


def _folder_types(paths: Sequence[str], wanted: Wanted) -> Types:
    """Of the columns that folders may give: as declared, or integers if they all are."""
    values, types = [folder_values(path) for path in paths if "=" in path], {}
    for name, type in wanted.items():
        if given := [own[name] or "0" for own in values if name in own]:
            are_whole = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text) for text in given)
            types[name] = type or Declared(Field("int" if are_whole else "text"), optional=True)
    return types


def _unseen(probes: Sequence[Probe], wanted: Wanted, context: Context) -> dict[str, str]:
    """Refuses a column that no file has. Returns those that only a late line of JSON may have."""
    absent = dict(wanted)
    for probe in probes:
        if not absent:
            break
        seen = Probe.find(probe, wanted) if probe.may_have_more else probe.find(wanted)
        absent = {n: t for n, t in absent.items() if n not in {*seen, *folder_values(probe.path)}}
    faults = {name: probes[0].lacks(name) for name in absent if probes}
    if not any(probe.may_have_more for probe in probes) and not context.engine.max_bad_records:
        for fault in faults.values():
            raise Error(fault)
    return faults


def _open_group(
    probes: Sequence[Probe],
    own: Wanted,
    wanted: Wanted,
    folders: Types,
    unseen: dict[str, str],
    context: Context,
) -> Source:
    """`own` are those of the wanted columns that these files have."""
    first, others, fault = probes[0], {}, ""
    for name, type in wanted.items():
        if name in own:
            continue
        may_miss = type.optional if type else isinstance(first, JsonProbe)
        may_miss &= name not in unseen or any(probe.may_have_more for probe in probes)
        bare = next((p for p in probes if name not in folder_values(p.path)), None)
        if bare and not may_miss:
            way = f"; declare it `{type} | None` if it is missing there" if type else ""
            fault = fault or bare.lacks(name) + way * (name not in unseen)
        others[name] = folders.get(name) or type or Declared(Field("none"), optional=True)
    if fault and not context.engine.max_bad_records:
        raise Error(fault)
    # Even a file that has none of the columns has records to count.
    counted: Wanted = dict.fromkeys(first.names[:1])
    if not isinstance(first, _SourceProbe):
        counted = dict.fromkeys(counted, Declared(Field("bytes"), optional=True))
    source = first.open(probes, counted if wanted and (fault or not own) else own, context)
    if fault:
        return Refused(source, fault)
    for name in own.keys() & unseen.keys() if isinstance(source, JsonTable) else ():
        source.require(name, unseen[name])  # type: ignore[attr-defined]
    return Filled(source, [*wanted], others) if others else source


def _in_one_order(sources: list[Source]) -> list[Source]:
    """Gives all the order of the first one's columns, which must be theirs too."""
    if not (first := next((source for source in sources if source.names), None)):
        return sources
    return [
        picked(each, _places(each.path, each.names, first.path, first.names))
        if each.names
        else each
        for each in sources
    ]


def _places(path: str, names: Sequence[str], first: str, order: Sequence[str]) -> list[int]:
    if [*names] == [*order]:
        return [*range(len(order))]
    if sorted(map(fold, names)) != sorted(map(fold, order)) or len({*map(fold, order)}) < len(
        order
    ):
        raise Error(
            f"{path} has the columns {', '.join(names)[:300]}, but {first} has "
            f"{', '.join(order)[:300]}. Declare those to read in mr.table, with `| None` for any "
            "that a file lacks"
        )
    return [[*map(fold, names)].index(fold(name)) for name in order]
