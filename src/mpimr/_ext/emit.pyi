from collections.abc import Callable, Iterable
from typing import Any

from mpimr._base.types import Array, Column, Field
from mpimr._kinds.tables.schema import Schema

class Emitter:
    call: int
    keep: Callable[[Any], Any] | None
    is_storing: bool
    def __init__(
        self,
        admit: Callable[[Any, Schema | None], tuple[Schema, Any]],
        recast: Callable[[Column, Field, Field], list[Any]],
        deliver: Callable[[Schema, list[Column], Array], None],
        most_bytes: int,
        longest_list: int,
    ) -> None: ...
    def run(self, calls: Iterable[Any], seconds: float) -> None: ...
    def take_back(self) -> None: ...
    def flush(self) -> None: ...
