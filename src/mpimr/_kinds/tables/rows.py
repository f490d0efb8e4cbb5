"""The rows of a result on their way to the file: as they come, sorted, or only the top ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import DOCUMENT, Column, Field, Order
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.partitioning import Partitioning
from mpimr._engine.stage import Stage
from mpimr._ext.codec import pack, unpack
from mpimr._ext.text import Text
from mpimr._formats.registry import open_table_sink
from mpimr._kinds.provided import name_of
from mpimr._kinds.tables.ordering import Ordering, Shuffle, Sort, Top
from mpimr._kinds.tables.schema import UNKNOWN, Part, Schema, SchemaTracker, retyped
from mpimr._kinds.tables.spec import TableSpec
from mpimr._output.file import Output

_PLACEHOLDERS = {"none": Field("text"), "list": Field("ints")}  # for a type that no row has shown


class Rows:
    """Writes rows as they come, or else leaves them to a later stage that puts them in order."""

    def __init__(
        self, spec: TableSpec, output: Output, context: Context, in_order: bool, name: str = ""
    ) -> None:
        """With `in_order`, the rows come sorted already. `name` is for one of a job's `outputs`."""
        self.spec, self.output, self._context = spec, output, context
        self._name, self.later = name, None if in_order else self._ordering()
        self.destination = self.later.intake if self.later else output
        self.others: dict[str, Rows | None] = {
            name: Rows(TableSpec(spec.mappers), other, context, True, name) if other else None
            for name, other in output.others.items()
        }

    def _ordering(self) -> Ordering | None:
        if self.spec.shuffle is not None:
            return Shuffle(self, self._context)
        if self.spec.top is not None:
            return Top(self, self._context)
        return Sort(self, self._context) if self.spec.sort else None

    def start(self, stage: Stage) -> None:
        function = self.spec.reduce or self.spec.mappers[0].function
        own = self._name and f"{self._name} "
        self.types = SchemaTracker(name_of(function), f"{own}row", stage)
        self._sink = open_table_sink(self.output, self._context)
        self._untyped = Dataset("rows with a column that has been only None")
        self._untyped.open(stage.state(f"untyped {own}rows"), self._context)
        for name, other in self.others.items():
            self._context.user_counters[f"{name} rows"] += 0
            if other:
                other.start(stage)

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        """`origins` decide the order of rows with equal keys; without them, keys are distinct."""
        (schema, columns), count = self.types.admit(schema, columns), len(columns[0])
        self._context.counters["output_rows"] += count * (self.spec.top is None and not self._name)
        if self.later:
            self.later.add(schema, columns, origins)
        elif any(field.kind in ("none", "list") for field in schema.fields):
            orders = np.broadcast_to(order, (count, len(order)))
            self._untyped.add([pack([orders], count), pack(columns, count)])
        else:  # after any untyped rows of this order, which came sooner
            self.write((*order, 1), schema, columns)

    def write(self, order: Order, schema: Schema, columns: list[Column]) -> None:
        names, fields, places = self._layout(schema)
        pairs = zip(places, fields, strict=True)
        typed = [retyped(columns[n], schema.fields[n], field) for n, field in pairs]
        self._sink.add(order, names, typed)

    def flush(self) -> None:
        self.types.save()
        if self.later:
            self.later.release()
        for other in filter(None, self.others.values()):
            other.flush()

    def partitioned(self, partitioning: Partitioning | None) -> None:
        """Says that the first item of each row's order is its key's partition under this."""
        if not self.later:
            self.output.partitioning = partitioning

    def finish(self) -> None:
        """Agrees on the columns, once every row has been added. Collective."""
        self.flush()
        for other in filter(None, self.others.values()):
            other.finish()
        self.schema = self.types.settle(self._context.world) or self._empty_schema()
        self.names, self._fields, _ = self._layout(self.schema)
        for keys, rows in self._untyped.consume():
            stop = 0
            for key, same in itertools.groupby(keys):
                start, stop = stop, stop + len([*same])
                (order,) = unpack(Text.of([key]), [Field("int", (len(key) // 8,))])
                columns = unpack(rows[start:stop], self.schema.fields)
                self.write(tuple(order[0].tolist()), self.schema, columns)
        if not self.later:
            self.complete()

    def reached(self, order: Order) -> None:
        """Says, after `finish`, that every row of a lower order has been written. Collective."""
        self._sink.reached(order, self.names, self._fields)

    def complete(self) -> None:
        """Collective."""
        self._sink.complete(self.names, self._fields)
        columns = dict(zip(self.names, self._fields, strict=True))
        self.output.written = replace(
            self.output.written, columns=self.output.written.columns or columns
        )

    def _layout(self, schema: Schema) -> tuple[Sequence[str], list[Field], list[int]]:
        """The names and types of the file's columns, and their places among the schema's fields."""
        names = schema.key.names("key") + schema.value.names("value")
        places: list[int] = []
        for part, first in ((schema.key, 0), (schema.value, len(schema.key.fields))):
            if part != Part((UNKNOWN,)):  # which has only ever been None, and so has no column
                places += range(first, first + len(part.fields))
        if not places or len(self.spec.columns or ()) == len(names):
            places = [*range(len(names))]
        if self.spec.columns and len(self.spec.columns) != len(places):
            raise Error(f"`columns` names {len(self.spec.columns)}, but the job yields {schema}")
        fields = [_PLACEHOLDERS.get(schema.fields[n].kind, schema.fields[n]) for n in places]
        if fields == [Field("dict")] and not schema.value.is_tuple:
            names[places[0]] = DOCUMENT
        return self.spec.columns or [names[n] for n in places], fields, places

    def summarise(self) -> list[str]:
        count = self._context.total(self._context.counters["output_rows"])
        return [f"{show_count(count, 'row')} of {', '.join(self.names)}"]

    def _empty_schema(self) -> Schema:
        """With no row to tell the types, the commonest: text, and then numbers."""
        values = len(self.spec.columns) - 1 if self.spec.columns else 1
        key = Field("text" if values else "bytes")
        return Schema(Part((key,)), Part((Field("int"),) * values, values > 1))
