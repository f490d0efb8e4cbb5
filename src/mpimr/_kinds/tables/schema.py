"""The types of a job's keys and values, which are learned from what it yields.

None tells nothing of a type, so a schema may be learned in steps. A key or a value that has only
ever been None is taken to have no field at all, and integers widen once a float comes among them.
If records have been stored in a form that proves wrong, the job starts again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.errors import Error, Replan
from mpimr._base.types import Array, Column, Field, as_list, as_objects, mask_of, widened, with_mask
from mpimr._comm.world import World
from mpimr._engine.numbering import canonical
from mpimr._engine.stage import Stage
from mpimr._ext.codec import pack, unpack
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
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
        """Packed rows as a user's function gets them."""
        return self.objects([*map(widened, unpack(rows, self.fields))], len(rows))

    def to_sortable(self, rows: Text) -> Text:
        """Bytes that sort as the rows do in Python, where -0.0 equals 0.0. They keep the rows."""
        if self._sorts_as_packed:
            return rows
        return pack([*map(canonical, unpack(rows, self.fields)), rows], len(rows))

    def from_sortable(self, sortable: Text) -> Text:
        if self._sorts_as_packed:
            return sortable
        rows = unpack(sortable, (*self.fields, Field("bytes")))[-1]
        assert isinstance(rows, Text)
        return rows

    @property
    def _sorts_as_packed(self) -> bool:
        return not any(field.dtype.kind == "f" or field.is_object for field in self.fields)

    def batch(self, rows: Text) -> Any:
        """Packed rows as a function of whole columns gets them."""
        stored = unpack(rows, self.fields)
        columns = [as_objects(c) if isinstance(c, Objects) else widened(c) for c in stored]
        return tuple(columns) if self.is_tuple else columns[0] if columns else None

    def merged(self, other: "Part") -> "Part | None":
        """The part that both are cases of, or None if their types differ."""
        if self.is_tuple != other.is_tuple:
            return None
        if not self.fields or not other.fields:
            return self if self.fields else other
        fields = tuple(filter(None, map(Field.joined, self.fields, other.fields)))
        alike = len(fields) == len(self.fields) == len(other.fields)
        return Part(fields, self.is_tuple) if alike else None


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

    def cast(self, columns: Sequence[Column], known: "Schema") -> list[Column]:
        """Columns of this schema, in the types of one that has learned more."""
        count, rest, typed = len(columns[0]), iter(columns), []
        for old, new in zip(self, known, strict=True):
            for had, field in zip(old.fields or [UNKNOWN], new.fields, strict=False):
                typed.append(
                    retyped(next(rest), had, field) if old.fields else field.missing(count)
                )
        return typed

    def as_literal(self) -> list[Any]:
        return [([*map(tuple, part.fields)], part.is_tuple) for part in self]

    @classmethod
    def restored(cls, literal: Any) -> "Schema":
        key, value = (
            Part(tuple(Field(kind, tuple(shape)) for kind, shape in fields), is_tuple)
            for fields, is_tuple in literal
        )
        return cls(key, value)


class SchemaTracker:
    """Learns the schema of what a function yields, and holds it to that one on every rank.

    `required` names the parts, "key" or "value", that have a field even if they are only None.
    With `widens`, values are kept in 64 bits, as a combiner that adds them needs.
    """

    def __init__(
        self,
        function: str,
        role: str,
        stage: Stage,
        required: Sequence[str] = (),
        widens: bool = False,
    ) -> None:
        self.function, self._role, self._widens = function, role, widens
        corrected = stage.context.corrections
        self._required = [p in required or f"{role} has a {p}" in corrected for p in Schema._fields]
        wider = corrected.get(f"{role} types")
        self.schema = Schema.restored(wider) if wider else None
        self._put = stage.context.journal.state(
            stage.state(f"{role} types"), lambda saved, _: self.learn(Schema.restored(saved))
        )

    def save(self) -> None:
        if self.schema:
            self._put(self.schema, ())

    def admit(self, schema: Schema, columns: list[Column]) -> tuple[Schema, list[Column]]:
        """Learns from some records, and returns them in the types that are known by now."""
        if schema == self.schema:
            return schema, columns
        parts = zip(schema.after(self.schema), self._required, strict=True)
        key, value = (Part((UNKNOWN,)) if need and not p.fields else p for p, need in parts)
        if self._widens:
            wide = (
                Field("int", f.shape) if f.kind == "bool" else f.widened() for f in value.fields
            )
            value = Part(tuple(wide), value.is_tuple)
        self.learn(known := Schema(key, value))
        return known, schema.cast(columns, known)

    def learn(self, schema: Schema) -> None:
        """Takes note of records that are stored with this schema, here or on another rank."""
        known = schema.after(self.schema)
        for stored in filter(None, (self.schema, schema)):
            for name, old, new in zip(Schema._fields, stored, known, strict=True):
                if new.fields and not old.fields:  # those records have no room for the field
                    raise Replan({f"{self._role} has a {name}": True})
            if not all(map(_is_stored_alike, stored.fields, known.fields)):
                raise Replan({f"{self._role} types": known.as_literal()})
        self.schema = known

    def settle(self, world: World) -> Schema | None:
        """Collective. None if no rank had a record."""
        seen = world.merge(self.schema, lambda schemas: list(dict.fromkeys(filter(None, schemas))))
        self.schema = None
        for schema in seen:
            try:
                self.learn(schema)
            except Mistyped:
                raise Error(
                    f"{self.function} yielded {self.schema} for some records, and {schema} for "
                    "others; it must keep to one type"
                ) from None
        return self.schema


def _is_stored_alike(old: Field, new: Field) -> bool:
    return old in (new, UNKNOWN) or (old.kind == "list" and new.is_list)


def retyped(column: Any, old: Field, new: Field) -> Column:
    """The same values, in a type that `old` has been joined into."""
    if old == new:
        return column
    if old == UNKNOWN:
        return new.missing(len(column))
    if new.is_object:
        return Objects.of(as_list(column), new.kind)
    if isinstance(column, Lists):
        return Lists.packed(exactly(column.joined(), new), column.sizes(), column.mask)
    present = column if (mask := mask_of(column)) is None else column.filled(0)
    return with_mask(exactly(np.asarray(present), new), mask)


def exactly(numbers: Array, field: Field) -> Array:
    """Integers in a wider type, which must keep every one."""
    cast = numbers.astype(field.dtype)
    if numbers.dtype.kind == "i" and cast.dtype.kind == "u" and numbers.min(initial=0) < 0:
        raise Mistyped(f"it yielded {numbers.min()} among unsigned 64-bit integers")
    if numbers.dtype.kind in "iu" and cast.dtype.kind == "f":
        for number in numbers[np.abs(cast) >= 2**53].tolist():
            if float(number) != number:
                raise Mistyped(f"it yielded {number} among floats, which would round it")
    return cast
