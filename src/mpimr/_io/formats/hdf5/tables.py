"""Reads back a table that a job wrote to HDF5."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.types import Column
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._io.formats.hdf5.files import open_stored, read_provenance
from mpimr._io.source import Table


def is_table(file: Any) -> bool:
    return bool(read_provenance(file)) and "columns" in file["result"].attrs


def column_names(file: Any) -> list[str]:
    return list(file["result"].attrs["columns"])


def read_column(stored: Any, start: int, stop: int) -> Column:
    if not hasattr(stored, "dtype"):  # a group of data and offsets
        offsets = stored["offsets"][start : stop + 1]
        data = stored["data"][offsets[0] : offsets[-1]]
        return Text.packed(data, np.diff(offsets), bool(stored.attrs["utf8"]))
    values = stored[start:stop]
    if values.dtype.kind == "S":
        starts = np.arange(len(values)) * values.itemsize
        return Text(values, np.stack([starts, starts + np.strings.str_len(values)], 1), True)
    if values.dtype.kind == "O":
        raw = Text.of(values)
        return Text(raw.data, raw.spans, True)
    return values


class Hdf5Table(Table):
    def __init__(self, path: str, file: Any) -> None:
        self.path, self.names, self.rows = (
            path,
            column_names(file),
            int(file["result"].attrs["rows"]),
        )
        self._row_size = max(file.id.get_filesize() // max(self.rows, 1), 8)
        if (shape := file["result"].attrs.get("shape")) is not None:
            self.shape = int(shape[0]), int(shape[1])

    @property
    def size(self) -> int:
        return self.rows * self._row_size

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, self._row_size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        step = max(4 * context.budget.chunk // self._row_size, 1)
        with open_stored(self.path) as file:
            stored = [file["result"][name] for name in self.names]
            for start in range(split.start, split.stop, step):
                with context.trace.phase("read"):
                    columns = [read_column(c, start, min(start + step, split.stop)) for c in stored]
                yield Batch(columns, self.path, partial(self.describe, start))
                context.trace.advance(len(columns[0]) * self._row_size)
                context.poll()
