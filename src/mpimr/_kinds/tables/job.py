"""The decorator `mr.job`, and the plan of such a job: the user's stage, and perhaps a sort."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NoReturn

from mpimr._base.errors import UsageError
from mpimr._base.options import Option
from mpimr._base.reading import TABLE_FLAGS, table_flags
from mpimr._base.settings import Engine
from mpimr._base.types import DOCUMENT
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.source import FirstRecords, Source
from mpimr._inputs.files import Access, Input, flatten, paths_of
from mpimr._inputs.readers import Reader, fit, natural
from mpimr._kinds.job import Inputs, Job, Planner, output_names
from mpimr._kinds.provided import Function, Provided, name_of
from mpimr._kinds.tables import folds
from mpimr._kinds.tables.folds import Fold, Join, Largest
from mpimr._kinds.tables.mappers import Mappers
from mpimr._kinds.tables.ordering import Sort
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.spec import Mapper, Reduce, TableSpec, parameters_of
from mpimr._kinds.tables.stage import SortedReduceStage, TableStage
from mpimr._output.file import Output
from mpimr._output.written import Content
from mpimr._storage.changes import check_distinct
from mpimr._tables.views import bound

MAX_TOP = 1_000_000
MAX_PARTITIONS = 1 << 16
_COMBINERS = folds.sum, folds.min, folds.max


class TableJob(Job):
    _has_records = True

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec.mappers[0].function)
        self._spec, self._outputs = spec, spec.outputs

    def also(
        self, *, input: Reader | None = None, batch: bool = False, batch_size: int | None = None
    ) -> Callable[[Function], Function]:
        """Decorates the mapper of the job's next input.

        `input`, `batch` and `batch_size` are as in `mr.job`. A reducer with one parameter of
        values for each input, as here, makes the job a join.

        >>> @mr.job(reduce=lambda line, first, second: [(line, len(first) - len(second))])
        ... def surplus(line):
        ...     yield line, 1
        >>> @surplus.also()
        ... def other(line):
        ...     yield line.lower(), 1
        """

        def add(function: Function) -> Function:
            self._spec.mappers.append(_mapper(function, input, batch, batch_size))
            return function

        return add

    @property
    def _is_cut_by_budget(self) -> bool:  # type: ignore[override]
        return any(mapper.input.is_cut_by_budget for mapper in self._spec.mappers)

    @property
    def _only_maps(self) -> bool:
        spec = self._spec
        is_ordered = spec.sort or spec.top or spec.shuffle is not None
        return len(spec.mappers) == 1 and not (spec.reduce or is_ordered)

    def _options(self) -> tuple[Option, ...]:
        return self._spec.options()

    def _ignores(self) -> set[str]:
        inputs = [mapper.input for mapper in self._spec.mappers]
        has_columns = any(it.is_matrix or it.columns is not None for it in inputs)
        return set() if has_columns else {*TABLE_FLAGS, "scale", "input_format"}

    def _functions(self) -> list[Function]:
        return [*self._spec.functions()]

    def _writes(self, options: dict[str, Any]) -> Content:
        return "table"

    def _access(self, number: int) -> Access:
        mappers = self._spec.mappers
        return mappers[min(number, len(mappers) - 1)].input.takes

    def _planner(self, options: dict[str, Any]) -> Planner:
        _check(self._spec)
        return partial(plan_table, self._spec, options)


def job(
    *uncalled: NoReturn,
    input: Reader | None = None,
    batch: bool = False,
    reduce: Reduce | None = None,
    combine: Fold | Function | None = None,
    batch_reduce: bool = False,
    partition: Function | None = None,
    partitions: int | None = None,
    sort: bool = True,
    sort_values: bool = False,
    top: int | None = None,
    columns: Sequence[str] | None = None,
    side: Mapping[str, Function] | None = None,
    setup: Mapping[str, Function] | None = None,
    suffix: str = ".h5",
    stream_values: bool = False,
    descending: bool = False,
    batch_size: int | None = None,
    shuffle: int | None = None,
    outputs: Sequence[str] = (),
) -> Callable[[Function], TableJob]:
    """Makes a job of a mapper: a generator of keys and values.

    The mapper's positional parameters are the input's columns. The keyword-only parameters of
    any function given here are the job's options.

    input: how to read, such as `mr.cells()`. By default, a mapper of one parameter gets lines of
        text, and one of several gets a table's columns.
    batch: the mapper takes and yields whole columns, not one record.
    reduce: a compiled reducer such as `mr.sum`, a tuple of those, `mr.join(...)`, or a generator
        of `(key, values)`. With none, the mapper's records are the result.
    combine: a generator like `reduce`, run on parts of a key's values any number of times;
        or `mr.sum`, `mr.min` or `mr.max`.
    batch_reduce: `reduce` and `combine` take `(keys, values, starts)`, columns of many groups.
    partition: `partition(key, partitions)` gives a key's partition, in place of its hash.
    partitions: how many there are. By default, many more than the ranks.
    sort: the result is sorted by key. If not, it is in order of partition, or of the input.
    sort_values: a reducer gets each key's values in ascending order.
    top: keep only this many rows, those with the greatest values first.
    columns: the names of the result's columns.
    side: keyword arguments to provide, each by a function that runs once, and is broadcast.
    setup: the same, by functions that run once on each rank.
    suffix: that of the default output.
    stream_values: `reduce` gets an iterator and not a list, so a key may have any number of values.
    descending: the result's keys go from greatest to least.
    batch_size: as `batch`, with so many records in each but the last of a split.
    shuffle: a seed. The result's rows come in a random order, which is the same on any ranks.
    outputs: the names of more tables, which `mr.write` adds to. Each is an option: its path.

    >>> @mr.job(reduce=mr.sum, columns=["word", "count"])
    ... def words(line, *, shortest=1):
    ...     yield from ((word, 1) for word in line.split() if len(word) >= shortest)
    >>> mr.run(words, "book.txt", shortest=3).read()["word"].tolist()
    ['not']
    """
    if uncalled:
        raise UsageError("mr.job takes keywords only; with none, write @mr.job()")
    provided = Provided(side, setup)

    def make(function: Function) -> TableJob:
        spec = TableSpec(
            [_mapper(function, input, batch, batch_size)],
            tuple(reduce) if isinstance(reduce, list) else reduce,
            combine,
            batch_reduce,
            partition,
            partitions,
            sort,
            sort_values,
            top,
            tuple(columns) if columns else None,
            provided.side,
            provided.setup,
            stream_values,
            descending,
            shuffle,
            output_names(outputs),
        )
        made = TableJob(spec)
        made.suffix = suffix
        return made

    return make


def _mapper(function: Function, input: Reader | None, batch: bool, size: int | None) -> Mapper:
    if _outside(size, 1 << 31):
        raise UsageError(f"`batch_size` is a number of records from 1 up, not {size!r}")
    if not isinstance(input, Reader | None):
        raise UsageError(
            f"`input` takes a way to read, such as mr.lines() or mr.cells(): {input!r}"
        )
    mapper = parameters_of(function)
    return Mapper(
        function, fit(input, mapper) if input else natural(mapper), batch or bool(size), size
    )


def _takes_only_values(function: object) -> bool:
    """As `sum` and `np.median` do."""
    package = str(getattr(function, "__module__", None)).partition(".")[0]
    return package in ("builtins", "math", "numpy", "statistics")


def _outside(count: object, most: int) -> bool:
    return count is not None and not (isinstance(count, Integral) and 0 < int(count) <= most)


def _check(spec: TableSpec) -> None:
    names = spec.columns or ()
    faults = {
        "`reduce` takes a generator of (key, values), or mr.sum, mr.max and the like": (
            _takes_only_values(spec.reduce)
            or not (
                callable(spec.reduce)
                or isinstance(spec.reduce, Fold | Join | Largest | tuple | None)
            )
        ),
        "several reducers must all be compiled ones, such as mr.sum": (
            spec.reduce == () or not all(isinstance(fold, Fold) for fold in spec.folds)
        ),
        "mr.join takes two mappers; add the second with the job's `also`": (
            isinstance(spec.reduce, Join) and len(spec.mappers) != 2
        ),
        "`stream_values` goes with a reducer written in Python that takes one key at a time": (
            spec.stream_values and (spec.batch_reduce or not callable(spec.reduce))
        ),
        "`descending` sorts by key, so it does not go with `top` or `sort=False`": (
            spec.descending and (spec.top is not None or not spec.sort)
        ),
        "`combine`, `batch_reduce` and `sort_values` go with a reducer written in Python": (
            (spec.combine or spec.batch_reduce or spec.sort_values) and not callable(spec.reduce)
        ),
        "`combine` takes a generator of (key, values), or mr.sum, mr.min or mr.max": (
            _takes_only_values(spec.combine)
            or not (callable(spec.combine) or spec.combine in (None, *_COMBINERS))
        ),
        "`shuffle` takes a seed from 0 up, and does not go with `top` or `descending`": (
            spec.shuffle is not None
            and (
                spec.top
                or spec.descending
                or type(spec.shuffle) is bool
                or not isinstance(spec.shuffle, Integral)
                or not 0 <= spec.shuffle < 1 << 63
            )
        ),
        "a join has no combiner": spec.combine and spec.is_join,
        "`partition` goes with a reducer": spec.partition and not spec.reduce,
        f"`top` is from 1 to {MAX_TOP:,}": _outside(spec.top, MAX_TOP),
        f"`partitions` is from 1 to {MAX_PARTITIONS:,}": _outside(spec.partitions, MAX_PARTITIONS),
        "`columns` takes distinct names, with no slash": (
            len(set(names)) < len(names) or any(name in ("", ".") or "/" in name for name in names)
        ),
    }
    for message in (message for message, found in faults.items() if found):
        raise UsageError(message)


def plan_table(
    spec: TableSpec, options: dict[str, Any], inputs: Inputs, output: Output, context: Context
) -> Plan:
    sources = context.world.once(lambda: _open(spec.mappers, inputs, context))
    by_ranges = context.journal.remember("by ranges", lambda: spec.reduces_in_order)
    mappers = Mappers(spec, options, [each.name for each in flatten(inputs)], context)
    for each in filter(None, [output, *output.others.values()]):
        each.stored_types = _stored_types(sources)
    rows = Rows(spec, output, context, by_ranges)
    if by_ranges:
        last = SortedReduceStage(mappers, sources, rows, context)
        return Plan(last.after(last.first), rows.summarise)
    if isinstance(rows.later, Sort) and not spec.reduce:
        return Plan(
            rows.later.after(TableStage("map", mappers, sources, rows, context)), rows.summarise
        )
    if isinstance(spec.reduce, Join):
        from mpimr._kinds.tables.join_stages import join_stages

        stages = join_stages(mappers, sources, rows, context)
    else:
        stages = [TableStage("map", mappers, sources, rows, context)]
    return Plan([*stages, *rows.later.stages()] if rows.later else stages, rows.summarise)


def _stored_types(sources: list[tuple[int, Source]]) -> dict[str, Any]:
    """Those that the sources of documents agree on."""
    whole = (it for _, s in sources for it in (s.sources if isinstance(s, FirstRecords) else [s]))
    each = [source.stored_types for source in whole if [*source.names] == [DOCUMENT]]
    first = each[0] if each else {}
    return {name: type for name, type in first.items() if all(o.get(name) == type for o in each)}


def _open(mappers: list[Mapper], inputs: Inputs, context: Context) -> list[tuple[int, Source]]:
    if len(mappers) == 1:
        inputs = [flatten(inputs)]
    elif len(inputs) != len(mappers):
        wanted = ", ".join(name_of(mapper.function) for mapper in mappers)
        raise UsageError(f"the job takes one input for each of {wanted}, but got {len(inputs)}")
    sources: list[tuple[int, Source]] = []
    for side, (mapper, given) in enumerate(zip(mappers, inputs, strict=True)):
        parameters = parameters_of(mapper.function)
        opened = [bound(source, parameters) for source in _read(mapper, given, context)]
        if (limit := context.engine.limit) and opened and not _are_derived(given):
            opened = [FirstRecords(opened, limit)]
        sources += [(side, source) for source in opened]
    return sources


def _read(mapper: Mapper, inputs: Sequence[Input], context: Context) -> list[Source]:
    check_distinct(paths_of(inputs))
    if table_flags(context.engine) and _are_derived(inputs):
        context = copy(context)
        context.engine = replace(context.engine, **{f: getattr(Engine, f) for f in TABLE_FLAGS})
    return mapper.input.open(inputs, context)


def _are_derived(inputs: Sequence[Input]) -> bool:
    """--limit and the flags for text describe a chain's own inputs, and not its results."""
    return all(each.is_derived for each in inputs)
