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
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._io.form import Written
from mpimr._io.registry import output_format
from mpimr._io.source import ArraySource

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

    def _open_binary(self) -> Source | None:
        path = os.fspath(self)
        format = output_format(path)
        return format.read(path, Context.alone()) if format and format.read else None

    def _read_matrix(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if isinstance(array := self._open_binary(), ArraySource):
            return array.read_whole().astype(dtype, copy=False).reshape(shape)
        delimiter = {".csv": ",", ".tsv": "\t"}.get(self.path.suffix.lower())
        values = np.loadtxt(self.path, dtype, delimiter=delimiter, usecols=2 if delimiter else None)
        return values.reshape(shape)

    def _read_table(self, fields: dict[str, Field]) -> dict[str, Array]:
        if table := self._open_binary():
            parts = [[_typed([], field)] for field in fields.values()]
            for batch in table.read_all(Context.alone()):
                for column, part in zip(batch.columns, parts, strict=True):
                    part.append(np.array(column))
            return dict(zip(fields, map(np.concatenate, parts), strict=True))
        rows, columns, first = self._read_fields(self.path.suffix.lower() == ".csv", fields), {}, 0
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
