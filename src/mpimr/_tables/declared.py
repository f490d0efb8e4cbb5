"""The types that a job may declare for its columns."""

import keyword
from collections.abc import Mapping
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import NARROW, Field

# Each type that may be declared, with its kind of `Field`.
KINDS: dict[Any, str] = {str: "text", bytes: "bytes", int: "int", float: "float", bool: "bool"}
KINDS |= {date: "date", datetime: "datetime", dict: "dict"}
KINDS |= {list[int]: "ints", list[float]: "floats", list[str]: "texts"}
_NAMED = ", ".join(str(Field(kind)) for kind in KINDS.values())
KINDS |= {np.dtype(kind).type: kind for kind in (*NARROW, "uint64")}
KINDS |= {np.int64: "int", np.float64: "float", np.bool_: "bool"}


class Declared(NamedTuple):
    field: Field
    optional: bool = False

    @property
    def kind(self) -> str:
        return self.field.kind

    def __str__(self) -> str:
        prefix = "np." * (self.kind in (*NARROW, "uint64"))
        return f"{prefix}{self.field}" + " | None" * self.optional


Types = dict[str, Declared]
Wanted = dict[str, Declared | None]  # the columns to read. None takes one as it is stored


def declare(columns: Mapping[str, Any]) -> Types:
    types = {}
    for name, given in columns.items():
        parts = get_args(given) if get_origin(given) in (Union, UnionType) else (given,)
        kinds = [part for part in parts if part is not NoneType]
        if len(kinds) != 1 or kinds[0] not in [*KINDS]:
            known = f"one of {_NAMED} or a NumPy number such as np.int32, perhaps with `| None`"
            raise UsageError(f"the column {name} takes {known}, not {given!r}")
        types[name] = Declared(Field(KINDS[kinds[0]]), NoneType in parts)
    return types


def show_declaration(types: Types) -> str:
    """As a job would spell it."""
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in types):
        return f"mr.table({', '.join(f'{name}={type}' for name, type in types.items())})"
    return f"mr.table(**{{{', '.join(f'{name!r}: {type}' for name, type in types.items())}}})"
