"""A job of keys and values from end to end."""

from dataclasses import dataclass
from typing import Any

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Field
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.stage import execute
from mpimr._io import table_sink
from mpimr._io.output import Output
from mpimr._io.source import Source
from mpimr._io.table_sink import TableSink, open_table_sink
from mpimr._kinds.tables.folds import Fold
from mpimr._kinds.tables.rows import Rows, SortedRows, TopRows
from mpimr._kinds.tables.schema import Part, Schema, SchemaTracker
from mpimr._kinds.tables.spec import Arguments, TableSpec, name_of
from mpimr._kinds.tables.stage import TableStage
from mpimr._kinds.work import Inputs, Work, Written


@dataclass
class TableWork(Work):
    spec: TableSpec
    options: dict[str, Any]
    formats = table_sink.FORMATS

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        spec, world = self.spec, context.world
        sources = world.once(lambda: self._open(inputs, context))
        arguments = Arguments(spec, self.options, context)
        sink = open_table_sink(output, context)
        rows = self._rows(sink, context)
        context.counters["records"] += 0
        execute(TableStage(spec, arguments, sources, rows, context), context)

        schema = rows.types.settle(world) or self._empty_schema()
        names = list(spec.columns or schema.key.names("key") + schema.value.names("value"))
        if len(names) != len(schema.fields):
            raise Error(f"`columns` names {len(names)}, but the job yields {schema}")
        rows.finish(schema)
        sink.complete(names, schema.fields)
        count = show_count(context.totals()["output_rows"], "row")
        context.notes.insert(0, f"{count} of {', '.join(names)}")
        return Written(columns=dict(zip(names, schema.fields, strict=True)))

    def _open(self, inputs: Inputs, context: Context) -> list[tuple[int, Source]]:
        mappers = self.spec.mappers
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

    def _rows(self, sink: TableSink, context: Context) -> Rows:
        spec = self.spec
        types = SchemaTracker(name_of(spec.reduce or spec.mappers[0].function), context.journal)
        if spec.top is not None:
            return TopRows(spec.top, sink, types, context)
        if spec.sort:
            return SortedRows(not isinstance(spec.reduce, Fold), sink, types, context)
        return Rows(sink, types, context)

    def _empty_schema(self) -> Schema:
        """With no row to tell the types, the commonest: text, and then numbers."""
        values = len(self.spec.columns) - 1 if self.spec.columns else 1
        key = Field("text" if values else "bytes")
        return Schema(Part((key,)), Part((Field("int"),) * values, values > 1))
