from typing import Any

import numpy as np

from mpimr._base.types import Array

PADDING: int
MAX_SIDE: int
MOST_FIELDS: int
CELL: np.dtype[Any]

class Band:
    @property
    def parsed(self) -> int: ...
    @property
    def filled(self) -> int: ...
    def aim(self, lines: Array, filled: int, row: int, col: int, by_column: bool) -> None: ...
    def close(self) -> None: ...
    def follow(self, cells: Array) -> int: ...

def find_wrap(cells: Array, by_column: bool) -> int: ...

class CellParser:
    def __init__(
        self,
        roles: bytes,
        separators: bytes,
        *,
        point: bytes = b".",
        base: int = 0,
        shape: tuple[int, int] | None = None,
        real: bool = False,
        tag: bytes = b"",
        other_tag: bytes = b"",
    ) -> None: ...
    @property
    def saw_float(self) -> bool: ...
    def parse(
        self, text: Array, start: int, stop: int, cells: Array, band: Band | None = None
    ) -> tuple[int, int, str | None]: ...

class RowParser:
    row: int
    def __init__(
        self,
        separator: bytes,
        shape: tuple[int, int],
        *,
        labels: int = 0,
        point: bytes = b".",
        real: bool = False,
    ) -> None: ...
    @property
    def saw_float(self) -> bool: ...
    def parse(
        self, text: Array, start: int, stop: int, cells: Array
    ) -> tuple[int, int, str | None]: ...
    def parse_part(
        self, text: Array, start: int, stop: int, col: int, cells: Array
    ) -> tuple[int, str | None]: ...
    def count(self, text: Array, start: int, stop: int) -> tuple[int, int]: ...
