"""A dataclass that is quick to define, for the classes that every rank imports."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def quick_dataclass(cls: type[T]) -> type[T]:
    """Makes only `__init__`: a frozen dataclass compiles six methods, in about a millisecond.

    Instances compare by identity, and it is mypy that keeps them from being changed.
    """
    return dataclass(eq=False, repr=False)(cls)
