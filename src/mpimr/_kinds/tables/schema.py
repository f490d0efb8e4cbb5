"""The types of a job's keys and values, which are learned from what it yields.

None tells nothing of a type, so a schema may be learned in steps. A key or a value that has only
ever been None is taken to have no field at all. If that proves wrong, the job starts again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mpimr._base.errors import Error, Replan
from mpimr._base.types import Column, Field, as_list
from mpimr._comm.world import World
from mpimr._engine.numbering import canonical
from mpimr._engine.stage import Stage
from mpimr._ext.codec import pack, unpack
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text

UNKNOWN = Field("none")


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

    def unpacked(self, rows: Text) -> list[Any]:
        return self.objects(unpack(rows, self.fields), len(rows))

    def to_sortable(self, rows: Text) -> Text:
        """Bytes that sort as the rows do in Python, where -0.0 equals 0.0. They keep the rows."""
        if not self._has_floats:
            return rows
        return pack([*map(canonical, unpack(rows, self.fields)), rows], len(rows))

    def from_sortable(self, sortable: Text) -> Text:
        if not self._has_floats:
            return sortable
        rows = unpack(sortable, (*self.fields, Field("bytes")))[-1]
        assert isinstance(rows, Text)
        return rows

    @property
    def _has_floats(self) -> bool:
        return any(field.dtype.kind == "f" for field in self.fields)

    def batch(self, columns: Sequence[Column]) -> Any:
        return tuple(columns) if self.is_tuple else columns[0] if columns else None

    def merged(self, other: "Part") -> "Part | None":
        """The part that both are cases of, or None if their types differ."""
        if self.is_tuple != other.is_tuple:
            return None
        if not self.fields or not other.fields:
            return self if self.fields else other
        fields = tuple(filter(None, map(_merged, self.fields, other.fields)))
        alike = len(fields) == len(self.fields) == len(other.fields)
        return Part(fields, self.is_tuple) if alike else None


def _merged(a: Field, b: Field) -> Field | None:
    for vague, exact in ((a, b), (b, a)):
        if vague in (exact, UNKNOWN) or (vague.kind == "list" and exact.is_list):
            return exact
    return None


class Schema(NamedTuple):
    key: Part
    value: Part

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.key.fields + self.value.fields

    def __str__(self) -> str:
        return f"key {self.key} and value {self.value}"

    def after(self, earlier: "Schema | None") -> "Schema":
        """What this and an earlier schema say together. Raises if they disagree."""
        key, value = map(Part.merged, self, earlier or self)
        if key is None or value is None:
            raise Mistyped(f"it yielded {self}, after {earlier}; it must keep to one type")
        return Schema(key, value)


class SchemaTracker:
    """Learns the schema of what a function yields, and holds it to that one on every rank.

    `required` names the parts, "key" or "value", that have a field even if they are only None.
    """

    def __init__(
        self, function: str, role: str, stage: Stage, required: Sequence[str] = ()
    ) -> None:
        self.function, self._role = function, role
        self.schema: Schema | None = None
        corrected = stage.context.corrections
        self._required = [p in required or f"{role} has a {p}" in corrected for p in Schema._fields]
        self._put = stage.context.journal.state(stage.state(f"{role} types"), self._keep)

    def _keep(self, parts: Any, blobs: object) -> None:
        key, value = (
            Part(tuple(Field(kind, tuple(shape)) for kind, shape in fields), is_tuple)
            for fields, is_tuple in parts
        )
        self._learn_stored(Schema(key, value))

    def save(self) -> None:
        if self.schema:
            self._put(self.schema, ())

    def admit(self, schema: Schema, columns: list[Column]) -> tuple[Schema, list[Column]]:
        """Learns from some records, and returns them in the types that are known by now."""
        if schema == self.schema:
            return schema, columns
        known = schema.after(self.schema)
        parts = zip(known, self._required, strict=True)
        known = Schema(*(Part((UNKNOWN,)) if need and not p.fields else p for p, need in parts))
        self._learn_stored(known)
        count, rest, typed = len(columns[0]), iter(columns), []
        for old, new in zip(schema, known, strict=True):
            for had, field in zip(old.fields or [UNKNOWN], new.fields, strict=False):
                column: Any = next(rest) if old.fields else None
                typed.append(
                    column if had == field and old.fields else retyped(column, field, count)
                )
        return known, typed

    def _learn_stored(self, schema: Schema) -> None:
        """Takes note of records that are stored with this schema, here or on another rank."""
        known = schema.after(self.schema)
        for stored in filter(None, (self.schema, schema)):
            for name, old, new in zip(Schema._fields, stored, known, strict=True):
                if new.fields and not old.fields:  # those records have no room for the field
                    raise Replan({f"{self._role} has a {name}": True})
        self.schema = known

    def settle(self, world: World) -> Schema | None:
        """Collective. None if no rank had a record."""
        seen = world.merge(self.schema, lambda schemas: list(dict.fromkeys(filter(None, schemas))))
        self.schema = None
        for schema in seen:
            try:
                self._learn_stored(schema)
            except Mistyped:
                raise Error(
                    f"{self.function} yielded {self.schema} for some records, and {schema} for "
                    "others; it must keep to one type"
                ) from None
        return self.schema


def retyped(column: Any, field: Field, count: int) -> Column:
    """A column of only None, or of only None and empty lists, in the type that it has proved."""
    return Lists(column.raw, field.dtype) if isinstance(column, Lists) else field.missing(count)
