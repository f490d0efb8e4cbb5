"""The rows of a result on their way to the file."""

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.stage import Stage
from mpimr._io.form import Written
from mpimr._io.output import Order, Output
from mpimr._io.registry import open_table_sink
from mpimr._kinds.tables.schema import Part, Schema, SchemaTracker
from mpimr._kinds.tables.spec import TableSpec, name_of


class Rows:
    """Writes rows as they come. The file has them by `order`, and then in order of adding."""

    def __init__(self, spec: TableSpec, output: Output, context: Context) -> None:
        self._spec, self.output, self._context = spec, output, context
        self.dataset: Dataset | None = None  # holds the rows, if a later stage must order them

    def start(self, stage: Stage) -> None:
        function = self._spec.reduce or self._spec.mappers[0].function
        self.types = SchemaTracker(name_of(function), stage.state("row types"))
        self.sink = open_table_sink(self.output, self._context)

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        """`origins` decide the order of rows with equal keys; without them, keys are distinct."""
        self.types.admit(schema)
        self._context.counters["output_rows"] += len(columns[0])
        self.sink.add(order, columns)

    def flush(self) -> None:
        self.types.save()

    def settle(self) -> None:
        """Agrees on the columns, once every row has been added. Collective."""
        self.flush()
        self.schema = schema = self.types.settle(self._context.world) or self._empty_schema()
        self.names = self._spec.columns or (*schema.key.names("key"), *schema.value.names("value"))
        if len(self.names) != len(schema.fields):
            raise Error(f"`columns` names {len(self.names)}, but the job yields {schema}")

    def complete(self) -> None:
        """Collective."""
        self.sink.complete(self.names, self.schema.fields)
        self.output.written = Written(
            columns=dict(zip(self.names, self.schema.fields, strict=True))
        )

    def summarise(self) -> list[str]:
        count = self._context.total(self._context.counters["output_rows"])
        return [f"{show_count(count, 'row')} of {', '.join(self.names)}"]

    def _empty_schema(self) -> Schema:
        """With no row to tell the types, the commonest: text, and then numbers."""
        values = len(self._spec.columns) - 1 if self._spec.columns else 1
        key = Field("text" if values else "bytes")
        return Schema(Part((key,)), Part((Field("int"),) * values, values > 1))
