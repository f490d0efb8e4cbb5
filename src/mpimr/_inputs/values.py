"""A range, a list or a NumPy array as an input."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Column
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, cut, rows_from
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._inputs.files import Input


class Values(Input):
    def __init__(self, values: Any) -> None:
        self.is_labelled = hasattr(type(values), "coords")
        self.is_table = hasattr(values, "__arrow_c_stream__") and not self.is_labelled
        if self.is_table:
            import pyarrow as pa

            try:
                values = pa.RecordBatchReader.from_stream(values).read_all()
            except pa.ArrowException as error:
                raise UsageError(
                    f"a {type(values).__name__} cannot be read as a table: {error}"
                ) from None
        shape = show_shape(getattr(values, "shape", [len(values)]))
        kind = "a list" if isinstance(values, list) else "a table" if self.is_table else "an array"
        self.name = str(values) if isinstance(values, range) else f"{kind} of {shape}"
        self.values = values

    def refuse_paths(self) -> None:
        """Refuses a list that names files, since the job would get the names and not the data."""
        first = self.values[:100] if isinstance(self.values, list) else []
        found = [*filter(_names_files, first)]
        found = found or first * all(isinstance(it, str) and os.path.isdir(it) for it in first)
        if found and 2 * len(found) >= len(first):
            raise UsageError(
                f"a list's items are records, but {os.fspath(found[0])} names a file. To read the "
                "files, pass them as *paths; for a mapper that opens each itself, also give the "
                "job input=mr.files(). Names that are only text may go in a NumPy array"
            )


def _names_files(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike) and os.path.exists(item)
    # A word such as "data" may name a folder by chance.
    is_path = re.search(r"\w/|\*\.\w", item) and "\0" not in item
    return os.path.isfile(item) or bool(is_path and any(glob.iglob(item)))


class ValueSource(Source):
    """For a mapper of several parameters, the parts of each item are its columns."""

    format = "values in memory"

    def __init__(self, given: Values, parameters: Sequence[str]) -> None:
        if given.is_labelled:
            raise UsageError("a job of keys and values takes a DataArray by input=mr.blocks()")
        values, width = given.values, len(parameters)
        self.path, self._rows = given.name, len(values)
        self._columns: list[Any] = [values]
        self.names = parameters
        if isinstance(values, np.ndarray) and values.dtype.names:
            self.names = values.dtype.names
            self._columns = [values[name] for name in self.names]
        elif width > 1 and isinstance(values, np.ndarray) and values.shape[1:2] == (width,):
            self._columns = [values[:, place] for place in range(width)]
        elif width > 1:
            for row, item in enumerate(values):
                if not isinstance(item, tuple | list) or len(item) != width:
                    wanted = f"a tuple of ({', '.join(parameters)})"
                    raise UsageError(f"{self._describe(0, row)} is not {wanted}: {item!r:.100}")
            self._columns = [*zip(*values, strict=True)]
        self._row_size = max(getattr(values, "nbytes", 0) // max(self._rows, 1), 8)
        self.size = self._rows * self._row_size

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self._rows], context, self._row_size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        step = max(context.budget.chunk // self._row_size, 1)
        for start in range(split.start, split.stop, step):
            stop = min(start + step, split.stop)
            columns = [_column(values[start:stop]) for values in self._columns]
            yield Batch(
                columns, self.path, partial(self._describe, start), rows_from(start, columns)
            )
            context.trace.advance((stop - start) * self._row_size)
            context.poll()

    def locate(self, split: Split) -> str:
        return f"items {split.start:,} to {split.stop - 1:,} of {self.path}"

    def _describe(self, first: int, record: int) -> str:
        return f"item {first + record} of {self.path}"


def _column(items: Any) -> Column:
    """A mapper of records gets back each item as it was given."""
    if isinstance(items, np.ndarray):
        if items.dtype.kind == "M" and (items.astype("M8[us]") == items).all():
            return items.astype("M8[D]" if items.dtype == "M8[D]" else "M8[us]")
        if items.dtype.kind not in "OSTUM":
            return items.copy()  # a batch mapper may change it in place
        items = [*items] if items.dtype.kind == "M" else items.tolist()
    with suppress(OverflowError, UnicodeError):
        if isinstance(items, range) and max(abs(items.start), abs(items.stop)) < 2**53:
            return np.arange(items.start, items.stop, items.step, dtype=np.int64)
        kinds = {*map(type, items)}
        if kinds in ({str}, {bytes}):
            return Text.of(items, str in kinds)
        if kinds in ({int}, {float}, {bool}):
            return np.array(items, kinds.pop())
    return np.fromiter(items, object, len(items))
