"""A sparse matrix that is stored as SciPy holds it: an array of values, and two of indices."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Pair
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._tables.table import Table

# The arrays that give the row, the column and the value.
LAYOUTS = {
    "csr": ("indptr", "indices", "data"),
    "csc": ("indices", "indptr", "data"),
    "coo": ("row", "col", "data"),
}
_CELL_SIZE = 24


class SparseTable(Table):
    """The matrix as a table of its cells. `indptr` says where each row or column starts."""

    duplicates = "sum"

    def __init__(self, path: str, shape: Pair, arrays: tuple[str, str, str], rows: int) -> None:
        self.path, self.shape, self.rows, self.size = path, shape, rows, rows * _CELL_SIZE
        self.names = ["row", "col", "value"]
        self._arrays = dict(zip(self.names, arrays, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """Without the open file, which each rank opens for itself."""
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    @abstractmethod
    def read(self, array: str, part: slice) -> Array: ...

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, _CELL_SIZE)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for start in range(split.start, split.stop, step := context.budget.chunk // 8):
            stop = min(start + step, split.stop)
            with context.trace.phase("read"):
                columns = [self._column(self._arrays[name], start, stop) for name in self.names]
            yield self.batch(start, columns)
            context.trace.advance((stop - start) * _CELL_SIZE)
            context.poll()

    def _column(self, array: str, start: int, stop: int) -> Array:
        if array == "indptr":
            return self._starts.searchsorted(np.arange(start, stop), "right") - 1
        values = self.read(array, slice(start, stop))
        if len(values) < stop - start or values.dtype.kind not in "biuf":
            raise Error(f"{self.path}: `{array}` does not hold {self.rows:,} integers or floats")
        return (
            values
            if values.itemsize == 8
            else values.astype("f8" if values.dtype.kind == "f" else "i8")
        )

    @cached_property
    def _starts(self) -> Array:
        starts = self.read("indptr", slice(None)).astype(np.int64)
        if not len(starts) or starts[0] or starts[-1] != self.rows or (np.diff(starts) < 0).any():
            raise Error(f"{self.path}: `indptr` does not rise from 0 to {self.rows:,}")
        return starts
