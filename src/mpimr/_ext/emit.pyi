from collections.abc import Callable, Iterable
from typing import Any

from mpimr._tables.schema import Schema
from mpimr._types import Array, Column

class Emitter:
    call: int
    def __init__(
        self,
        admit: Callable[[Any], Schema],
        deliver: Callable[[list[Column], Array], None],
        most_bytes: int,
    ) -> None: ...
    def run(self, calls: Iterable[Any]) -> None: ...
    def flush(self) -> None: ...
