"""Results with `top`: each rank keeps its best rows, and a second stage picks the best of those.

A row is packed with its values reversed and first, so that the best rows have the least bytes.
"""

from collections.abc import Iterator

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.codec import pack, unpack
from mpimr._ext.text import Text
from mpimr._io.output import Order, Output
from mpimr._kinds.tables.combiners import concatenate
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Schema
from mpimr._kinds.tables.spec import TableSpec


class TopRows(Rows):
    dataset: Dataset

    def __init__(self, spec: TableSpec, output: Output, context: Context) -> None:
        super().__init__(spec, output, context)
        self.dataset, self.count = Dataset("each rank's top rows"), spec.top or 0
        self._held: list[Text] = []
        self._rows = 0

    def add(
        self, order: Order, schema: Schema, columns: list[Column], origins: Column | None = None
    ) -> None:
        width, count = len(self.types.admit(schema).key.fields), len(columns[0])
        if not schema.value.fields or any(f.is_string or f.shape for f in schema.value.fields):
            raise Error(f"`top` needs numbers as values, but the job's are {schema.value}")
        self._held.append(pack([*map(_reversed, columns[width:]), *columns[:width]], count))
        self._rows += count
        if self._rows > 2 * self.count:
            self._held, self._rows = [self._best()], self.count

    def flush(self) -> None:
        super().flush()
        if self._held:
            best, self._held, self._rows = self._best(), [], 0
            self.dataset.add(best, pack([], len(best)))

    def _best(self) -> Text:
        rows = concatenate(self._held)
        return Groups.of(rows, rows).values[: self.count].copy()


class TopStage(Stage):
    activity = "sort"

    def __init__(self, rows: TopRows, context: Context) -> None:
        super().__init__("top", [rows.dataset], rows.output, context)
        self._rows = rows

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for rows, nothing in self._rows.dataset.consume():
            store.add(rows, nothing)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        (key, value), wanted = self._rows.schema, self._rows.count
        for part in groups:
            best, width = part.keys[part.numbers()[:wanted]], len(value.fields)
            columns = unpack(best, value.fields + key.fields)
            self.context.counters["output_rows"] += len(best)
            self._rows.sink.add((0,), [*columns[width:], *map(_reversed, columns[:width])])
            if not (wanted := wanted - len(best)):
                return

    def finish(self) -> None:
        self._rows.complete()


def _reversed(column: Column) -> Column:
    """Numbers in the opposite order, exactly, and back again. NaN stays last."""
    if Field.of(column).kind != "float":
        return np.invert(column)
    return np.where(np.isnan(column), np.nan, np.negative(column))
