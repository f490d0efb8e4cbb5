"""Sources that change the records of another: their types, or which columns they have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._io.paths import folder_values
from mpimr._io.tables.convert import column_of, convert_batch, with_nans, without
from mpimr._io.tables.declared import Types
from mpimr._io.tables.values import Misfit, convert_value


class _View(Source):
    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._source, self.names = source, [*names]
        self.path, self.format = source.path, source.format
        self.size, self.files = source.size, source.files
        self.partitioning = source.partitioning

    def splits(self, context: Context) -> Iterator[Split]:
        return self._source.splits(context)

    def locate(self, split: Split) -> str:
        return self._source.locate(split)

    def local_splits(self) -> Iterable[Split]:
        return self._source.local_splits()

    def order_of(self, split: Split) -> tuple[int, ...] | None:
        return self._source.order_of(split)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        return self._changed(self._source.batches(split, context), context)

    def read_all(self, context: Context) -> Iterator[Batch]:
        return self._changed(self._source.read_all(context), context)

    def _changed(self, batches: Iterator[Batch], context: Context) -> Iterator[Batch]:
        return filter(len, (self._change(batch, context) for batch in batches))

    def verify(self, context: Context) -> None:
        self._source.verify(context)

    def confirm(self, context: Context) -> None:
        self._source.confirm(context)

    def _change(self, batch: Batch, context: Context) -> Batch:
        raise NotImplementedError


class Converted(_View):
    """The source's columns of these names, in these types."""

    def __init__(self, source: Source, types: Types) -> None:
        super().__init__(source, [*types])
        self._types = types

    def _change(self, batch: Batch, context: Context) -> Batch:
        columns = [batch.columns[self._source.names.index(name)] for name in self.names]
        return convert_batch(replace(batch, columns=columns), self._types, context)


class Arranged(_View):
    """The source's columns of these names, but those in `folders` come from each file's path."""

    def __init__(self, source: Source, names: Sequence[str], folders: Types) -> None:
        super().__init__(source, names)
        self._folders = folders

    def _change(self, batch: Batch, context: Context) -> Batch:
        columns: dict[str, Any] = dict(zip(self._source.names, batch.columns, strict=True))
        values, rows = folder_values(batch.path), np.zeros(len(batch), int)
        for name, type in self._folders.items():
            try:
                column = column_of([convert_value(values[name], type)], type)[rows]
            except Misfit as fault:
                said = f"the folder's {name} {fault}"
                return without(batch, dict.fromkeys(range(len(batch)), said), context)
            (columns[name],) = with_nans([column], [type], context)
        return replace(batch, columns=[columns[name] for name in self.names])


class Refused(_View):
    """Every record is a bad one, for the same reason."""

    def __init__(self, source: Source, fault: str) -> None:
        super().__init__(source, ())
        self._fault = fault

    def _change(self, batch: Batch, context: Context) -> Batch:
        return without(batch, dict.fromkeys(range(len(batch)), self._fault), context)
