"""What `mr.run` returns."""

import csv
import io
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Array, Field
from mpimr._io.formats import hdf5, tiff
from mpimr._io.output import format_of
from mpimr._io.table_reader import read_column
from mpimr._kinds.work import Written

_FORMULA_GUARD = re.compile(rb"\A'(?='* *[-=+@\t\r])")


@dataclass(frozen=True)
class Result:
    """What `mr.run` returns. It is path-like, so it can be the input of the next job.

    path: the output's path.
    counters: the engine's totals, such as "records", and those of `mr.increment`, by name.

    >>> mr.run("wordcount", "book.txt", top=2).read()["key"].tolist()
    ['be', 'to']
    """

    path: Path
    counters: dict[str, int]
    _written: Written

    def __repr__(self) -> str:
        return f"<mpimr result {self.path}>"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def read(self) -> Any:
        """The whole result in memory: a NumPy array, or for a table a dict of columns."""
        if self._written.matrix:
            return self._read_matrix(self._written.matrix.shape, self._written.matrix.dtype)
        if self._written.columns:
            return self._read_table(self._written.columns)
        raise UsageError(f"{self.path} is neither a matrix nor a table; open its files instead")

    def _read_matrix(self, shape: tuple[int, ...], dtype: Any) -> Array:
        kind = format_of(os.fspath(self))
        if kind == "h5":
            with hdf5.open_file(os.fspath(self)) as file:
                return file["result"][...]
        if kind == "npy":
            return np.load(self.path)
        if kind == "tif":
            return tiff.library().imread(self.path).astype(dtype, copy=False).reshape(shape)
        delimiter = {"csv": ",", "tsv": "\t"}.get(kind or "")
        values = np.loadtxt(self.path, dtype, delimiter=delimiter, usecols=2 if delimiter else None)
        return values.reshape(shape)

    def _read_table(self, fields: dict[str, Field]) -> dict[str, Array]:
        kind = format_of(os.fspath(self))
        if kind == "h5":
            with hdf5.open_file(os.fspath(self)) as file:
                table = file["result"]
                return {
                    n: np.asarray(read_column(table[n], 0, table.attrs["rows"])) for n in fields
                }
        if kind == "parquet":
            import pyarrow.parquet

            lists = pyarrow.parquet.read_table(self.path).to_pydict()
            return {name: _typed(lists[name], field) for name, field in fields.items()}
        rows, columns, first = self._read_fields(kind == "csv", fields), {}, 0
        for name, field in fields.items():
            last = first + math.prod(field.shape)
            convert: Any = {"int": int, "float": float, "text": bytes.decode}.get(field.kind, bytes)
            columns[name] = _typed(
                [convert(item) for row in rows for item in row[first:last]], field
            )
            first = last
        return columns

    def _read_fields(self, is_csv: bool, fields: dict[str, Field]) -> list[list[bytes]]:
        text = self.path.read_bytes()
        if [*fields] == ["row", "col", "value"]:  # of a sparse matrix
            text = re.sub(rb"\A# shape \d+x\d+\n", b"", text)
        if is_csv and [*fields.values()] != [Field("bytes")]:
            csv.field_size_limit(1 << 30)
            rows = csv.reader(io.StringIO(text.decode("latin-1"), newline=""))  # byte for byte
            items = [[item.encode("latin-1") for item in row] for row in rows][1:]
            if not self.counters.get("guarded_formulas"):
                return items
            return [[_FORMULA_GUARD.sub(b"", item) for item in row] for row in items]
        lines = text.split(b"\n")[:-1]
        return [line.split(b"\t") if len(fields) > 1 else [line] for line in lines]


def _typed(items: list[Any], field: Field) -> Array:
    if field.is_string:
        return np.array(items, np.dtypes.StringDType() if field.kind == "text" else object)
    return np.array(items, field.dtype).reshape(-1, *field.shape)
