"""The types of arrays and columns."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mpimr._ext.text import Text

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Pair: TypeAlias = tuple[int, int]
Column: TypeAlias = Array | Text


class Field(NamedTuple):
    """The type of a column: int64 or float64, alone or in arrays of one shape, or a string."""

    kind: Literal["int", "float", "text", "bytes"]
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "Field":
        if isinstance(column, Text):
            return cls("text" if column.utf8 else "bytes")
        return cls("float" if column.dtype.kind == "f" else "int", column.shape[1:])

    @property
    def is_string(self) -> bool:
        return self.kind in ("text", "bytes")

    @property
    def dtype(self) -> DType:
        return np.dtype(np.float64 if self.kind == "float" else np.int64)

    def __str__(self) -> str:
        name = "str" if self.kind == "text" else self.kind
        return f"{name} array of shape {self.shape}" if self.shape else name
