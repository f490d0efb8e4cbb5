"""The rows of a table as documents. A table whose one column is `DOCUMENT` holds them already."""

from collections.abc import Container
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from mpimr._base.types import DOCUMENT, Column, as_list, mask_of, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._ext.documents import Documents
from mpimr._ext.json_values import encode, number
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._storage.paths import folder_values
from mpimr._tables.convert import without
from mpimr._tables.views import View


class RowDocuments(View):
    def __init__(self, source: Source) -> None:
        super().__init__(source, [DOCUMENT])
        self.stored_types = source.stored_types

    def _change(self, batch: Batch, context: Context) -> Batch:
        names, first, faults = [*self._source.names], batch.columns[0], {}
        if names == [DOCUMENT] and isinstance(first, Objects) and first.kind == "dict":
            raw = first.raw
            if (missing := mask_of(first)) is not None:
                faults = dict.fromkeys(np.flatnonzero(missing).tolist(), "it is missing")
        else:
            encoded, types = [], map(self.stored_types.get, names)
            for row, values in enumerate(zip(*map(_values, batch.columns, types), strict=True)):
                try:
                    encoded.append(encode(dict(zip(names, values, strict=True)), _as_json))
                except ValueError as error:
                    encoded.append(b"")
                    faults[row] = str(error)
            raw = Text.of(encoded)
        documents = Batch([Documents(raw, "dict")], batch.path, batch.describe, batch.places)
        return without(documents, faults, context)


class WithFolders(View):
    """Gives documents the keys of folders such as lang=en, unless they have those."""

    def __init__(self, source: Source, numbers: Container[str]) -> None:
        """`numbers` are the keys whose values are all integers."""
        super().__init__(source, source.names)
        self.stored_types, self._numbers = source.stored_types, numbers

    def _change(self, batch: Batch, context: Context) -> Batch:
        given = folder_values(batch.path).items()
        more = {key: int(text) if text and key in self._numbers else text for key, text in given}
        if not more:
            return batch
        filled = (
            it | {key: more[key] for key in more if key not in it}
            for it in as_list(batch.columns[0])
        )
        return replace(batch, columns=[Documents(Text.of([*map(encode, filled)]), "dict")])


def _values(column: Column, stored: Any) -> list[Any]:
    """`stored` is Arrow's type of it, if it has one."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":  # which may have nanoseconds
        zone: Any = "UTC" if getattr(stored, "tz", None) else "naive"
        texts = np.datetime_as_string(np.asarray(column), timezone=zone)
        return as_list(with_mask(texts, mask_of(column)))
    if isinstance(column, Text) and hasattr(stored, "scale"):  # a decimal too long for a float
        return [text and number(text) for text in column]
    return as_list(column)


def _as_json(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Decimal):
        return number(str(value))
    if isinstance(value, UUID):
        return str(value)
    raise ValueError(f"a document cannot hold {type(value).__name__}; read it with mr.table")
