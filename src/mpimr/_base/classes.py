"""Dataclasses that are quick to define, for the classes that every rank imports.

A frozen dataclass compiles six methods, in one to four milliseconds. These compile only
`__init__`, and it is mypy that keeps their instances from being changed.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def quick_dataclass(cls: type[T]) -> type[T]:
    """Instances compare by identity."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # the default one is slow to make
    return dataclass(eq=False, repr=False)(cls)


class Value:
    """The base of a `quick_dataclass` that is compared, hashed and shown by its fields."""

    def _fields(self: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._fields() == self._fields()

    def __hash__(self) -> int:
        return hash((*self._fields().values(),))

    def __repr__(self) -> str:
        shown = (f"{each}={value!r}" for each, value in self._fields().items())
        return f"{type(self).__qualname__}({', '.join(shown)})"
