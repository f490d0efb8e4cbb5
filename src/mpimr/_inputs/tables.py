"""Opens files of any format as one table, with the columns that a job declares or its mapper names.

Files are matched by the names of their columns. A column that a file lacks may come from its
folders, as in year=2020, or be missing there if it is optional.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Self

from mpimr._arrays.hints import Hints
from mpimr._base.errors import Error
from mpimr._base.options import Parameters
from mpimr._base.types import Field
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.registry import (
    identify,
    open_binary,
    output_format,
    stated_format,
    text_formats,
)
from mpimr._inputs.files import Input, paths_of, probe_all
from mpimr._inputs.kept import KeptSource, KeptTable
from mpimr._inputs.values import Values, ValueSource
from mpimr._storage.paths import folder_values, is_integer
from mpimr._storage.streams import TextFile
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.names import find_names, fold
from mpimr._tables.probe import Probe, Query
from mpimr._tables.spelling import Spelling
from mpimr._tables.table import Table
from mpimr._tables.views import Converted, Filled, Refused, picked
from mpimr._text.keyed import KeyedProbe, KeyedTable

_JUDGED = 16  # files, whose heads show the types. Later ones with the same header are like them


def open_table(
    inputs: Sequence[Input],
    wanted: Wanted,
    parameters: Parameters,
    context: Context,
    is_csv: bool = False,
) -> list[Source]:
    """With `is_csv`, all are delimited text, and declared columns may be found by position."""
    probes = _probe_all(inputs, Query(context.engine, wanted, parameters, is_csv), context)
    paths = paths_of(inputs)
    filled = [probe for probe in probes if probe.names]
    if not wanted and filled:
        wanted = _choose(filled, parameters)
    fixed = [] if wanted else [probe for probe in filled if not probe.is_keyed]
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

    def plan_splits(self, tables: int, context: Context) -> None:
        if isinstance(self._source, Table):
            self._source.plan_splits(tables, context)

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
        if isinstance(probe._source, ValueSource) and not any(columns.values()):
            return source  # a mapper gets each item as it was given
        source = Converted(source, columns, Spelling(dates=context.engine.date_format or ""))
        source.obeys = ("date_format",)
        return source


def _probe_all(inputs: Sequence[Input], query: Query, context: Context) -> list[Probe]:
    stated_format(query.options.input_format)  # which refuses an unknown one
    probe, probes = partial(_probe, query, Hints.of(context)), list[Probe]()
    for each in inputs[:_JUDGED]:
        probes.append(probe(probes[-1] if probes else None, False, each))
        if probes[-1].is_matrix and not isinstance(probes[-1], _Array):
            return [_cells(inputs, context)]
    if rest := inputs[_JUDGED:]:
        probes += probe_all(partial(probe, probes[-1], True), rest, context)
    for number, (each, found) in enumerate(zip(inputs, probes, strict=True)):
        if isinstance(found, _Array):
            probes[number] = _cells([each], context)
        elif found.is_matrix:
            return [_cells(inputs, context)]
        elif isinstance(found, _SourceProbe):
            found.plan_splits(len(inputs), context)
    return probes


def _probe(query: Query, hints: Hints, before: Probe | None, may_twin: bool, given: Input) -> Probe:
    """`before` is the probe of an earlier file."""
    if isinstance(given, Values) and given.is_table:
        from mpimr._inputs.held import HeldTable

        return _SourceProbe(HeldTable(given))
    if isinstance(given, Values):
        names = [*query.wanted] or query.parameters.names[: query.parameters.required]
        return _SourceProbe(ValueSource(given, names))
    if isinstance(given, KeptTable):
        return _SourceProbe(KeptSource(given))
    path, written = given.name, given.written
    is_known = written and written.columns and not written.has_documents
    if written and is_known and (format := output_format(path)) and format.read_back:
        # Its layout and types are known, so nothing is judged.
        by_position = query.is_csv or not path.endswith((".csv", ".jsonl"))
        return _SourceProbe(format.read_back(path, written), by_position)
    if isinstance(found := identify(path), TextFile):
        return _probe_text(found.decoded(query.options), query, before, may_twin)
    if query.is_csv:
        raise Error(f"{path} is {found}, but this job reads text")
    source = open_binary(path, hints, found)
    return _SourceProbe(source) if isinstance(source, Table) else _Array(source)


def _probe_text(file: TextFile, query: Query, before: Probe | None, may_twin: bool) -> Probe:
    if before and may_twin and (twin := before.twin(file, query)):
        return twin
    if isinstance(before, KeyedProbe) and not file.peek(4096)[file.start :].strip():
        return before.empty_like(file, query)
    offers = (
        format.probe(file, query)
        for format in text_formats(query.options.input_format)
        if format.probe
    )
    return next(filter(None, offers))


def _cells(inputs: Sequence[Input], context: Context) -> Probe:
    from mpimr._inputs.matrix import open_for_mapper

    return _SourceProbe(open_for_mapper(inputs, context))


class _Array(_SourceProbe):
    """It is opened again as a matrix, which gives its cells."""

    is_matrix = True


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
    sparse = all(probe.is_keyed for probe in probes)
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
            are_whole = all(map(is_integer, given))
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
        may_miss = type.optional if type else first.is_keyed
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
    for name in own.keys() & unseen.keys() if isinstance(source, KeyedTable) else ():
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
