"""What `mr.write` is given, on its way to the job's named outputs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Order
from mpimr._engine.context import Context
from mpimr._ext.json_values import encode
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Mistyped
from mpimr._kinds.tables.yields import columns_of


class _Document(NamedTuple):
    json: bytes


class Writes:
    def __init__(self, rows: Rows, order: Callable[[], Order], context: Context) -> None:
        """`order` says where the rows that are added now belong."""
        self._outputs, self._order, self._context = rows.others, order, context

    def freeze(self, name: str, row: Any, copy: Callable[[Any], Any]) -> Any:
        """The row, safe from a function that goes on to change it."""
        if name not in self._outputs:
            raise UsageError(f"mr.write({name!r}, ...) needs outputs=[{name!r}] in mr.job")
        return _Document(encode(row)) if isinstance(row, dict) else copy(row)

    def add(self, written: Sequence[tuple[str, Any]], is_batch: bool) -> None:
        """With `is_batch`, each item is whole columns."""
        by_name = defaultdict(list)
        for name, row in written:
            by_name[name].append(row)
        for name, rows in by_name.items():
            try:
                for form, alike in groupby(rows, _form_of):
                    for value in alike if is_batch and form != "dict" else [_columns([*alike])]:
                        self._add(name, value)
            except (Mistyped, ValueError) as error:
                raise Error(f"mr.write({name!r}, ...) failed: {error}") from None

    def _add(self, name: str, value: Any) -> None:
        if found := columns_of((None, value)):
            self._context.user_counters[f"{name} rows"] += len(found[1][0])
            if rows := self._outputs[name]:
                rows.add(self._order(), *found)


def _form_of(row: Any) -> object:
    return "dict" if type(row) is _Document else len(row) if isinstance(row, tuple) else None


def _columns(rows: list[Any]) -> Any:
    if type(rows[0]) is _Document:
        return Objects(Text.of([row.json for row in rows]), "dict")
    return tuple(map(list, zip(*rows, strict=True))) if isinstance(rows[0], tuple) else rows
