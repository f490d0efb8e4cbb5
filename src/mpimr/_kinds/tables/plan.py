"""The plan of a job of keys and values: the user's stage, and then perhaps one that sorts."""

from typing import Any

from mpimr._base.errors import UsageError
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.source import Source
from mpimr._engine.stage import Stage
from mpimr._io.output import Output
from mpimr._kinds.job import Inputs
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.sort import SortedRows, SortStage
from mpimr._kinds.tables.spec import Mapper, TableSpec, name_of
from mpimr._kinds.tables.stage import TableStage
from mpimr._kinds.tables.top import TopRows, TopStage


def plan_table(
    spec: TableSpec, options: dict[str, Any], inputs: Inputs, output: Output, context: Context
) -> Plan:
    sources = context.world.once(lambda: _open(spec.mappers, inputs, context))
    rows: Rows
    if spec.top is not None:
        later: list[Stage] = [TopStage(rows := TopRows(spec, output, context), context)]
    elif spec.sort:
        later = [SortStage(rows := SortedRows(spec, output, context), context)]
    else:
        later, rows = [], Rows(spec, output, context)
    return Plan([TableStage(spec, options, sources, rows, context), *later], rows.summarise)


def _open(mappers: list[Mapper], inputs: Inputs, context: Context) -> list[tuple[int, Source]]:
    if len(mappers) == 1:
        inputs = [[path for files in inputs for path in files]]
    elif len(inputs) != len(mappers):
        wanted = ", ".join(name_of(mapper.function) for mapper in mappers)
        raise UsageError(f"the job takes one input for each of {wanted}, but got {len(inputs)}")
    sources = [
        (side, source)
        for side, (mapper, paths) in enumerate(zip(mappers, inputs, strict=True))
        for source in mapper.input.open(paths, context)
    ]
    for side, source in sources:
        mappers[side].check(source.names)
    return sources
