"""Reads tables in HDF5, which have a dataset for each column."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpimr._base.types import DATE, DATETIME, Column, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._formats.hdf5.files import open_stored, read_provenance
from mpimr._tables.table import Table

EPOCHS = {"date": "days since 1970-01-01", "datetime": "microseconds since 1970-01-01"}
_TIMES = {EPOCHS["date"]: DATE, EPOCHS["datetime"]: DATETIME}  # by the attribute `units`
HOLDS = {"texts": "list[str]", "dict": "dict", "json": "any"}  # the attribute `json`, by kind
_OBJECTS = {holds: kind for kind, holds in HOLDS.items()}


def is_table(file: Any) -> bool:
    return bool(read_provenance(file)) and "columns" in file["result"].attrs


def column_names(file: Any) -> list[str]:
    return list(file["result"].attrs["columns"])


def read_column(file: Any, name: str, start: int, stop: int) -> Column:
    stored, mask = file["result"][name], file.get(f"missing/{name}")
    column = read_values(stored, start, stop)
    if isinstance(column, Text) and "json" in stored.attrs:
        column = Objects(column, _OBJECTS[stored.attrs["json"]])
    return column if mask is None else with_mask(column, mask[start:stop])


def read_values(stored: Any, start: int, stop: int) -> Column:
    if not hasattr(stored, "dtype"):  # a group of data and offsets
        offsets = stored["offsets"][start : stop + 1]
        data, sizes = stored["data"][offsets[0] : offsets[-1]], np.diff(offsets)
        if "utf8" in stored.attrs:
            return Text.packed(data, sizes, bool(stored.attrs["utf8"]))
        return Lists.packed(data, sizes)
    values = stored[start:stop]
    if values.dtype.kind == "S":
        starts = np.arange(len(values)) * values.itemsize
        return Text(values, np.stack([starts, starts + np.strings.str_len(values)], 1), True)
    if values.dtype.kind == "O":
        raw = Text.of(values)
        return Text(raw.data, raw.spans, True)
    return values.view(_TIMES.get(stored.attrs.get("units"), values.dtype))


class Hdf5Table(Table):
    def __init__(self, path: str, file: Any) -> None:
        self.path = path
        self.names = column_names(file)
        self.rows = int(file["result"].attrs["rows"])
        self._row_size = max(file.id.get_filesize() // max(self.rows, 1), 8)
        self.size = self.rows * self._row_size
        if (shape := file["result"].attrs.get("shape")) is not None:
            self.shape = int(shape[0]), int(shape[1])

    def has_missing(self) -> bool:
        with open_stored(self.path) as file:
            return "missing" in file

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, self._row_size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        step = max(4 * context.budget.chunk // self._row_size, 1)
        with open_stored(self.path) as file:
            for start in range(split.start, split.stop, step):
                stop = min(start + step, split.stop)
                with context.trace.phase("read"):
                    columns = [read_column(file, name, start, stop) for name in self.names]
                yield self.batch(start, columns)
                context.trace.advance(len(columns[0]) * self._row_size)
                context.poll()
