"""Cells that come from another source: a table's columns, one triangle, or the transpose."""

from collections.abc import Iterator

import numpy as np

from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.roles import ROLES, roles_of
from mpimr._arrays.source import CellSource, make_cells
from mpimr._base.errors import Error
from mpimr._base.types import Array, mask_of
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.parse import CELL, MAX_SIDE
from mpimr._tables.table import Table


class _CellView(CellSource):
    """Its splits are those of another source."""

    _inner: Source

    def splits(self, context: Context) -> Iterator[Split]:
        return self._inner.splits(context)

    def prefetch(self, split: Split) -> None:
        self._inner.prefetch(split)

    def locate(self, split: Split) -> str:
        return self._inner.locate(split)

    def verify(self, context: Context) -> None:
        self._inner.verify(context)

    def confirm(self, context: Context) -> None:
        self._inner.confirm(context)


class TableCells(_CellView):
    """A sparse result, or any table of row, col and value."""

    def __init__(self, table: Table, options: MatrixOptions, context: Context) -> None:
        self._inner, self.path, self.shape = table, table.path, options.shape or table.shape
        self.format, self.size, self.duplicates = table.format, table.size, table.duplicates
        self.index_base = 0 if table.shape else options.index_base or 0
        self.has_stated_base = bool(table.shape) or options.index_base is not None
        given = options.columns and "".join(ROLES[name] for name in options.columns.split(","))
        roles = given or roles_of(table.names) or "rcv"
        if len(roles) != len(table.names) or sorted(roles.replace("-", "")) != [*"crv"]:
            raise Error(
                f"{self.path} is a table of {', '.join(table.names)}, not of row, col, value"
            )
        self._places = [roles.index(role) for role in "rcv"]
        self.dtype, self.estimate = np.dtype(np.int64), self.shape or (1, 1)
        splits, quiet = [*table.splits(context.for_one_mapper())], Context.alone()
        for split in splits[:1] + splits[-1:]:
            batch = next(table.batches(split, quiet))
            self.dtype = np.dtype("f8" if self._numbers(batch)[2].dtype.kind == "f" else "i8")
            cells = self._convert(batch)
            seen = np.maximum(self.estimate, [cells["row"].max() + 1, cells["col"].max() + 1])
            self.estimate = int(seen[0]), int(seen[1])

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        return map(self._convert, self._inner.batches(split, context))

    def _numbers(self, batch: Batch) -> list[Array]:
        columns = [batch.columns[place] for place in self._places]
        for mask in (mask for mask in map(mask_of, columns) if mask is not None):
            raise Error(f"{batch.describe(int(mask.argmax()))}: a cell has a missing value")
        arrays = [c for c in columns if isinstance(c, np.ndarray)]
        numbers = [c for c in arrays if c.ndim == 1 and c.dtype.kind in "biuf"]
        if len(numbers) < 3:
            raise Error(f"{self.path} is a table with text or arrays in it, not a matrix")
        return numbers

    def _convert(self, batch: Batch) -> Array:
        *indices, values = self._numbers(batch)
        cells, base = np.empty(len(batch), CELL), self.index_base
        sides = self.shape or [MAX_SIDE] * 2
        for name, index, side in zip(("row", "col"), indices, sides, strict=True):
            good = (index >= base) & (index < side + base)
            if not (good & (index == np.floor(index)) if index.dtype.kind == "f" else good).all():
                bad = int(np.argmin(good & (index == np.floor(index))))
                fault = f"the {name} {index[bad]} is not one of {base} to {side + base - 1}"
                raise Error(f"{batch.describe(bad)}: {fault}")
            cells[name] = index - base
        if values.dtype == np.uint64 and values.max() >> np.uint64(63):
            raise Error(f"{batch.describe(int(values.argmax()))}: the value does not fit int64")
        cells["value"] = values.astype(self.dtype, copy=False).view(np.int64)
        return cells


class Mirrored(_CellView):
    """Expands one triangle: each off-diagonal cell is also yielded transposed, times `factor`."""

    _inner: CellSource

    def __init__(self, half: CellSource, factor: int) -> None:
        if half.shape and half.shape[0] != half.shape[1]:
            raise Error(f"{half.path} is {show_shape(half.shape)}, so it cannot be symmetric")
        self._inner, self._factor, self.format = half, factor, f"{half.format}, one triangle"
        self.path, self.dtype, self.shape = half.path, half.dtype, half.shape
        self.index_base, self.duplicates = half.index_base, half.duplicates
        self.has_stated_base = half.has_stated_base
        self.size, self.estimate = half.size, (max(half.estimate), max(half.estimate))

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        for cells in self._inner.cells(split, context):
            mirrored = cells[cells["row"] != cells["col"]]
            mirrored["row"], mirrored["col"] = mirrored["col"].copy(), mirrored["row"].copy()
            if self._factor < 0:
                values = mirrored["value"].view(self.dtype)
                if self.dtype.kind == "i" and values.min(initial=0) == np.iinfo(np.int64).min:
                    raise Error(f"{self.path}: the twin of {values.min()} does not fit int64")
                np.negative(values, out=values)
            yield from filter(len, (cells, mirrored))


class Turned(_CellView):
    """The transpose."""

    _inner: CellSource

    def __init__(self, source: CellSource) -> None:
        self._inner = source
        self.shape, self.estimate = source.shape and source.shape[::-1], source.estimate[::-1]
        for name in (
            "path",
            "format",
            "size",
            "dtype",
            "nodata",
            "index_base",
            "has_stated_base",
            "duplicates",
            "full",
            "may_be_rows",
        ):
            setattr(self, name, getattr(source, name))

    def cells(self, split: Split, context: Context) -> Iterator[Array]:
        for cells in self._inner.cells(split, context):
            yield make_cells(cells["col"], cells["row"], cells["value"])

    def show_cell(self, row: int, col: int) -> str:
        return self._inner.show_cell(col, row)
