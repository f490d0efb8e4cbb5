"""A table whose columns have names and types of their own."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from mpimr._base.types import Column, Pair
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, rows_from
from mpimr._engine.splits import Split

if TYPE_CHECKING:
    from mpimr._tables.declared import Wanted


class Table(Source):
    """Named columns in one binary file."""

    names: list[str]  # a job may narrow them, and only those are read
    nested: Sequence[str] = ()  # the fields inside columns, such as user.id, which it may name too
    wanted: "Wanted" = {}  # what a job will convert the columns to  # noqa: RUF012
    rows: int
    shape: Pair | None = None  # of the matrix whose cells it lists, if it records one
    duplicates = "error"  # what a cell of that matrix that is listed twice means
    is_triangle = False  # whether it lists half of a symmetric matrix

    def narrow(self, wanted: "Wanted") -> None:
        self.names, self.wanted = [*wanted], wanted

    def plan_splits(self, tables: int, context: Context) -> None:
        """Arranges to keep the mappers busy, even at some cost, as one of so many tables."""

    def seek(self, row: int) -> tuple[int, Iterable[Split]]:
        """Splits that hold the rows from `row` on, after the number of their first row."""
        return row, [Split(0, row, self.rows, self.size)]

    def has_missing(self) -> bool:
        """Whether the file says that some value is missing."""
        return False

    def locate(self, split: Split) -> str:
        return f"{self.path}, rows {split.start:,} to {split.stop - 1:,}"

    def batch(self, start: int, columns: Sequence[Column]) -> Batch:
        """The batch of consecutive rows that begins with the row `start`."""
        describe = partial(self.describe, start)
        return Batch([*columns], self.path, describe, rows_from(start, columns))

    def describe(self, first: int, record: int) -> str:
        return f"{self.path}, row {first + record}"
