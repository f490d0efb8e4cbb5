"""The rows of a table as documents. A table whose one column is `DOCUMENT` holds them already."""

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
            encoded = []
            for row, values in enumerate(zip(*map(_values, batch.columns), strict=True)):
                try:
                    encoded.append(encode(dict(zip(names, values, strict=True)), _as_json))
                except ValueError as error:
                    encoded.append(b"")
                    faults[row] = str(error)
            raw = Text.of(encoded)
        documents = Batch([Documents(raw, "dict")], batch.path, batch.describe, batch.places)
        return without(documents, faults, context)


def _values(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":  # which may have nanoseconds
        return as_list(with_mask(np.datetime_as_string(np.asarray(column)), mask_of(column)))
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
