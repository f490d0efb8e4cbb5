"""The types that a job may declare for its columns."""

import keyword
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from mpimr._base.errors import Error, UsageError

KINDS: dict[str, Any] = {
    **{kind.__name__: kind for kind in (str, bytes, int, float, bool, date, datetime)},
    **{str(kind): kind for kind in (list[int], list[float])},
}


class Declared(NamedTuple):
    kind: Any  # one of KINDS
    optional: bool = False
    rounds: bool = False  # a float takes an integer that it cannot keep, as in `mr.csv`

    @property
    def item(self) -> Any:
        """The type of a list's numbers, or None if it is no list."""
        return next(iter(get_args(self.kind)), None)

    @property
    def may_miss(self) -> bool:
        """A float that is not optional has NaN for a missing value."""
        return self.optional or self.kind is float

    def __str__(self) -> str:
        return (str(self.kind) if self.item else self.kind.__name__) + " | None" * self.optional


Types = dict[str, Declared]


class Lacks(Error):
    """A file does not have some columns that a job reads."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = [*names]

    @classmethod
    def of(cls, path: str, names: list[str], present: Iterable[str]) -> "Lacks":
        has = ", ".join(present)[:300] or "none"
        way = "`mpimr info` shows a declaration that fits"
        return cls(f"{path} has no column {names[0]!r}; it has {has}. {way}", names)


def declare(columns: Mapping[str, Any]) -> Types:
    types = {}
    for name, given in columns.items():
        parts = get_args(given) if get_origin(given) in (Union, UnionType) else (given,)
        kinds = [part for part in parts if part is not NoneType]
        if len(kinds) != 1 or kinds[0] not in KINDS.values():
            known = f"one of {', '.join(KINDS)}, perhaps with `| None`"
            raise UsageError(f"the column {name} takes {known}, not {given!r}")
        types[name] = Declared(kinds[0], NoneType in parts)
    return types


def show_declaration(types: Types) -> str:
    """As a job would spell it."""
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in types):
        return f"mr.table({', '.join(f'{name}={type}' for name, type in types.items())})"
    return f"mr.table(**{{{', '.join(f'{name!r}: {type}' for name, type in types.items())}}})"
