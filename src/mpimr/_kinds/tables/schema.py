"""The types of a job's keys and values, which are learned from what it yields."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, Field
from mpimr._comm.world import World
from mpimr._engine.journal import SavedState
from mpimr._ext.text import Text


class Mistyped(Error):
    """What a function yielded cannot be stored. The caller adds where it happened."""


class Part(NamedTuple):
    """A key or a value: one field, a tuple of them, or none for None."""

    fields: tuple[Field, ...]
    is_tuple: bool = False

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.fields))
        return f"({listed})" if self.is_tuple else listed or "None"

    def names(self, stem: str) -> list[str]:
        return [f"{stem}{i if self.is_tuple else ''}" for i in range(len(self.fields))]

    def objects(self, columns: Sequence[Column], count: int) -> list[Any]:
        """The rows of these columns, as Python objects of this form."""
        lists = [as_list(column) for column in columns]
        if self.is_tuple:
            return list(zip(*lists, strict=True))
        return lists[0] if lists else [None] * count

    def batch(self, columns: Sequence[Column]) -> Any:
        return tuple(columns) if self.is_tuple else columns[0] if columns else None


class Schema(NamedTuple):
    key: Part
    value: Part

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.key.fields + self.value.fields

    def __str__(self) -> str:
        return f"key {self.key} and value {self.value}"


def as_list(column: Column) -> list[Any]:
    return column.tolist() if isinstance(column, Text) or column.ndim == 1 else list(column.copy())


def schema_of(pair: Any) -> Schema:
    """The schema of one record."""
    return _schema(pair, [Field.of(_column([item])) for item in _items(pair)])


def columns_of(pair: Any) -> tuple[Schema, list[Column]] | None:
    """What a batch function yielded, with single values repeated; None if it has no rows."""
    items = _items(pair)
    many = [isinstance(item, Text | list) or np.ndim(item) > 0 for item in items]
    lengths = {len(item) for item, is_many in zip(items, many, strict=True) if is_many} or {1}
    if len(lengths) > 1:
        raise Mistyped(f"it yielded columns of different lengths, {sorted(lengths)}")
    if not (count := lengths.pop()):
        return None
    columns = [
        _column(item) if is_many else _repeated(_column([item]), count)
        for item, is_many in zip(items, many, strict=True)
    ]
    return _schema(pair, [*map(Field.of, columns)]), columns


def _items(pair: Any) -> list[Any]:
    if not isinstance(pair, tuple) or len(pair) != 2 or pair[0] is None:
        raise Mistyped(f"it gave {reprlib.repr(pair)}; it must `yield key, value`")
    if any(isinstance(part, tuple) and not part for part in pair):
        raise Mistyped("it yielded an empty tuple; for no value, yield None")
    parts = pair if pair[1] is not None else pair[:1]
    return [item for part in parts for item in (part if isinstance(part, tuple) else [part])]


def _schema(pair: Any, fields: list[Field]) -> Schema:
    key, value = (isinstance(part, tuple) for part in pair)
    width = len(pair[0]) if key else 1
    if any(field.shape for field in fields[:width]):
        raise Mistyped("it yielded an array as a key; make it a tuple")
    return Schema(Part(tuple(fields[:width]), key), Part(tuple(fields[width:]), value))


def _repeated(column: Column, count: int) -> Column:
    if isinstance(column, Text):
        return column[np.zeros(count, np.intp)]
    return np.broadcast_to(column, (count, *column.shape[1:]))


def _column(items: Any) -> Column:
    """Many values of one type as a column. Nothing is cast, except to a wider type of its kind."""
    if isinstance(items, Text):
        return items
    if hasattr(items, "filled"):
        raise Mistyped("it yielded a masked array; yield its `compressed()` or `filled()` values")
    if not isinstance(items, list) and (items := np.asarray(items)).dtype.kind in "OSUT":
        items = items.tolist()
    if isinstance(items, list):
        kinds = {_kind(item) for item in items}
        if len(kinds) > 1:
            raise Mistyped(f"it yielded a column that mixes {' and '.join(sorted(kinds))}")
        try:
            if (kind := kinds.pop()) in ("str", "bytes"):
                return Text.of(items, kind == "str")
            items = np.array(items, np.int64 if kind == "int" else None)
        except OverflowError:
            raise Mistyped("it yielded an integer that does not fit in 64 bits") from None
        except ValueError as error:
            raise Mistyped(f"it yielded what cannot be stored: {error}") from None
    if items.dtype.kind not in "biuf" or items.itemsize > 8 or not items.size:
        raise Mistyped(f"it yielded an array of {items.dtype} and shape {items.shape[1:]}")
    if items.dtype == np.uint64 and items.max() >> 63:
        raise Mistyped("it yielded an integer that does not fit in 64 bits")
    return items.astype(np.float64 if items.dtype.kind == "f" else np.int64, copy=False)


def _kind(item: Any) -> str:
    kinds: dict[str, Any] = {
        "str": str,
        "bytes": bytes,
        "int": int | np.integer | np.bool_,
        "float": float | np.floating,
    }
    for name, kind in kinds.items():
        if isinstance(item, kind):
            return name
    if isinstance(item, np.ndarray) and item.ndim:
        return f"{item.dtype} array"
    raise Mistyped(
        f"it yielded {reprlib.repr(item)}, a {type(item).__name__}. Keys are int, float, str, "
        "bytes or flat tuples of these; values may also be NumPy arrays of one shape, or None"
    )


class SchemaTracker:
    """Learns the schema of what a function yields, and holds it to that one on every rank."""

    def __init__(self, function: str, state: SavedState | None = None) -> None:
        self.function = function
        self.schema: Schema | None = None
        self._state = state or SavedState()
        for parts, _ in self._state.restored:
            key, value = (
                Part(tuple(Field(kind, tuple(shape)) for kind, shape in fields), is_tuple)
                for fields, is_tuple in parts
            )
            self.schema = Schema(key, value)

    def save(self) -> None:
        if self.schema:
            self._state.put(self.schema, ())

    def admit(self, schema: Schema) -> Schema:
        if self.schema not in (None, schema):
            raise Mistyped(f"it yielded {schema}, after {self.schema}; it must keep to one type")
        self.schema = schema
        return schema

    def admit_record(self, pair: Any) -> Schema:
        return self.admit(schema_of(pair))

    def settle(self, world: World) -> Schema | None:
        """Collective. None if no rank had a record."""
        seen = world.merge(self.schema, lambda schemas: list(dict.fromkeys(filter(None, schemas))))
        if len(seen) > 1:
            raise Error(
                f"{self.function} yielded {seen[0]} for some records, and {seen[1]} for others; "
                "it must keep to one type"
            )
        self.schema = seen[0] if seen else None
        return self.schema
