"""Sources that change the records of another: their types, or which columns they have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.options import Parameters
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._storage.paths import folder_values
from mpimr._tables.convert import column_of, convert_batch, without
from mpimr._tables.declared import Types, Wanted
from mpimr._tables.names import bind
from mpimr._tables.spelling import Misfit, Spelling
from mpimr._tables.values import PLAIN, convert_value


class View(Source):
    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._source, self.names = source, [*names]
        self.path, self.format = source.path, source.format
        self.size, self.files = source.size, source.files
        self.partitioning, self.obeys = source.partitioning, source.obeys

    def splits(self, context: Context) -> Iterator[Split]:
        return self._source.splits(context)

    def prefetch(self, split: Split) -> None:
        self._source.prefetch(split)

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


class Converted(View):
    """The source's columns, in these types."""

    def __init__(self, source: Source, wanted: Wanted, spelling: Spelling = PLAIN) -> None:
        super().__init__(source, [*wanted])
        self._wanted, self._spelling = wanted, spelling

    def _change(self, batch: Batch, context: Context) -> Batch:
        return convert_batch(batch, self._wanted, self._spelling, context)


class Picked(View):
    """The source's columns at these places."""

    def __init__(self, source: Source, places: Sequence[int]) -> None:
        super().__init__(source, [source.names[place] for place in places])
        self._places = places

    def _change(self, batch: Batch, context: Context) -> Batch:
        return replace(batch, columns=[batch.columns[place] for place in self._places])


def picked(source: Source, places: Sequence[int]) -> Source:
    return source if [*places] == [*range(len(source.names))] else Picked(source, places)


def bound(source: Source, parameters: Parameters) -> Source:
    """With the columns that a mapper's parameters take, in their order."""
    return picked(source, bind(parameters, source.names, source.path)) if source.names else source


class Filled(View):
    """With more columns than its files have: a folder gives each, or else it is missing."""

    def __init__(self, source: Source, names: Sequence[str], others: Types) -> None:
        super().__init__(source, names)
        self._others = others

    def _change(self, batch: Batch, context: Context) -> Batch:
        columns: dict[str, Any] = dict(zip(self._source.names, batch.columns, strict=True))
        values, rows = folder_values(batch.path), np.zeros(len(batch), int)
        for name, type in self._others.items():
            try:
                columns[name] = column_of([convert_value(values.get(name), type)], type.field)[rows]
            except Misfit as fault:
                said = f"the folder's {name} {fault}"
                return without(batch, dict.fromkeys(range(len(batch)), said), context)
        return replace(batch, columns=[columns[name] for name in self.names])


class Refused(View):
    """Every record is a bad one, for the same reason."""

    def __init__(self, source: Source, fault: str) -> None:
        super().__init__(source, ())
        self._fault = fault

    def _change(self, batch: Batch, context: Context) -> Batch:
        return without(batch, dict.fromkeys(range(len(batch)), self._fault), context)
