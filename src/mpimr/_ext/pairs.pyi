from collections.abc import Iterator
from typing import Any

from mpimr._base.types import Array, Pair

STRAY: int

def quotient(
    cells: Array, axes: tuple[Any, ...], counts: Pair, keys: Array, values: Array
) -> Iterator[int]: ...
def scan(
    cells: Array, axes: tuple[Any, ...], counts: Pair, keys: Array, values: Array
) -> Iterator[int]: ...
def dots(bounds: Array, left: Array, right: Array, out: Array) -> None: ...
def dots_wide(bounds: Array, left: Array, right: Array, low: Array, high: Array) -> bool: ...
def add_rows(
    cells: Array, values: Array, rows: Array, first: int, out: Array, top: int
) -> None: ...
