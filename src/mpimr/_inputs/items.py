"""Inputs whose records are not read from a file: Python's values, and the files' own paths."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, cut
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._storage.access import is_here, local_path
from mpimr._storage.paths import Items, size_of, split_dataset


class ItemSource(Source):
    """For a mapper of several parameters, the parts of each item are its columns."""

    format = "values in memory"

    def __init__(self, items: Items, parameters: Sequence[str]) -> None:
        values, width = items.values, len(parameters)
        self.path, self._rows = str(items), len(values)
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
            yield Batch(columns, self.path, partial(self._describe, start))
            context.trace.advance((stop - start) * self._row_size)
            context.poll()

    def locate(self, split: Split) -> str:
        return f"items {split.start:,} to {split.stop - 1:,} of {self.path}"

    def _describe(self, first: int, record: int) -> str:
        return f"item {first + record} of {self.path}"


class FileNames(Source):
    """Each file's path is a split. A host that does not see the file gets a copy."""

    names = ("path",)
    format = "whole files"

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._sizes = [size_of(split_dataset(path)[0]) for path in paths]
        self.path = paths[0] if paths else "no file"
        self.size, self.files = sum(self._sizes), len(paths)

    def splits(self, context: Context) -> Iterator[Split]:
        return (Split(number, 0, 1, size, whole=True) for number, size in enumerate(self._sizes))

    def locate(self, split: Split) -> str:
        return self._paths[split.input]

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        path = self._paths[split.input]
        yield Batch(
            [_column([path if is_here(path) else local_path(path)])], path, lambda record: path
        )
        context.trace.advance(split.size)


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
