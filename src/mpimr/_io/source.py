"""What the engine asks of an input. A source is made on rank 0, and broadcast."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, DType, Pair
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._io.placement import Placement


@dataclass(frozen=True)
class Batch:
    """Some records of one file, as columns in reused buffers."""

    columns: list[Column]
    path: str
    describe: Callable[[int], str]  # where a record is, and what it says, for an error

    def __len__(self) -> int:
        return len(self.columns[0])


class Source(ABC):
    """Records, for a user's mapper."""

    names: Sequence[str] = ()  # of the columns, if they are known

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    @abstractmethod
    def splits(self, context: Context) -> Iterator[Split]: ...

    @abstractmethod
    def batches(self, split: Split, context: Context) -> Iterator[Batch]: ...

    def verify(self, context: Context) -> None:  # noqa: B027
        """Checks what only the whole input can show, after it has been read. Collective."""


class Table(Source):
    """Named columns in one binary file."""

    path: str
    names: list[str]
    rows: int
    shape: Pair | None = None  # of the matrix whose cells it lists, if it records one

    def describe(self, first: int, record: int) -> str:
        return f"{self.path}, row {first + record}"


class CellSource(Source):
    """A matrix whose cells are listed in any order."""

    names = ("row", "col", "value")
    dtype: DType  # int64 or float64
    shape: Pair | None  # if it is declared
    estimate: Pair  # of the shape
    index_base: int = 0
    nodata: float | None = None  # the file's own marker
    duplicates: str = "error"  # the format's own rule
    full: bool = False  # its format lists every cell
    path: str  # of its first file

    @abstractmethod
    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        """Batches of `parse.CELL`, indexed from 0."""

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        path = self.path_of(split)
        for cells in self.cells(split, context):
            yield Batch(self._columns(cells), path, partial(self._name, path, cells))

    def path_of(self, split: Split) -> str:
        return self.path

    def shape_around(self, first: Pair, last: Pair, notes: list[str]) -> Pair:
        """The shape, given the least and the greatest row and column that are listed."""
        if first[0] > last[0]:
            if not self.shape:
                raise Error("the input lists no cells, so it has no shape; give one with --shape")
        elif min(first) > 0 and not self.index_base and not self.shape:
            notes.append(
                f"no cell of {self.path} is in row 0 or column 0; if indices start at 1, pass "
                "--index-base 1, and if each line is a row, --input-format dense"
            )
        return self.shape or (last[0] + 1, last[1] + 1)

    def _columns(self, cells: Array) -> list[Column]:
        indices = [cells[name].astype(np.int64) for name in ("row", "col")]
        return [*indices, cells["value"].view(self.dtype)]

    def _name(self, path: str, cells: Array, record: int) -> str:
        row, col, _ = cells[record].tolist()
        return f"{path}, cell {row + self.index_base},{col + self.index_base}"


def listed_twice(row: int, col: int, index_base: int) -> Error:
    cell = f"{row + index_base},{col + index_base}"
    return Error(f"the cell {cell} is listed twice; --duplicates sum adds its values")


class ArraySource(ABC):
    """A matrix, or a stack of them, of which any rectangle can be read."""

    path: str
    dtype: DType  # in this machine's byte order
    shape: tuple[int, ...]
    nodata: float | None = None
    grain: Pair = (1, 1 << 62)  # the rectangle that is best read whole
    place: Placement | None = None  # on a map

    @abstractmethod
    def read(self, rows: range, cols: range) -> Array:
        """Shaped (channels, rows, cols), with contiguous rows."""

    def read_with_nan(self, rows: range, cols: range) -> Array:
        """With NaN for no data, so that a marker is never taken for a value."""
        values = self.read(rows, cols)
        return values if self.nodata is None else np.where(values == self.nodata, np.nan, values)

    def mark(self, nodata: float) -> None:
        """Takes this stored value for no data, in place of the file's own marker."""
        self.nodata = nodata
