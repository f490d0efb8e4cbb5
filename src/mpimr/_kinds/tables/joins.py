"""`mr.join` as a hash join: one side is built into a table, and the other's records probe it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpimr._base.types import Array, Column, Field, Pair, concatenate, mask_of
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups, enumerate_each
from mpimr._ext.codec import unpack
from mpimr._ext.combine import KeyTable
from mpimr._ext.text import Text
from mpimr._kinds.tables.aggregates import gather_groups
from mpimr._kinds.tables.mappers import side_of
from mpimr._kinds.tables.reducers import Reducer
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema

LEFT, RIGHT = 0, 1
NOTHING = Text.of([])


class Keeps(NamedTuple):
    """Which rows a probe gives."""

    pairs: bool  # one for each pair of records that match
    unmatched: bool  # one for each probing record that matches nothing


KEEPS = {"inner": Keeps(True, False), "left": Keeps(True, True), "anti": Keeps(False, True)}


class Lookup:
    """One side's records, by key. Its values are `fields`, packed."""

    def __init__(
        self, side: int, keys: Text, values: Text, fields: Sequence[Field], context: Context
    ) -> None:
        self.side, self.fields, self._values = side, tuple(fields), values
        self.table = KeyTable(context.budget.sparse, len(keys))
        numbers = self.table.number(keys)
        self._bounds: Array | None = None  # of each key's values, unless each has just one
        if self.table.count < len(keys):
            order, self._bounds = gather_groups([(numbers, np.arange(len(keys)))], self.table.count)
            self._values = values[order]
        self._most = 8 * context.budget.chunk // (int(values.sizes().max(initial=0)) + 32) + 1

    def find(self, packed: Text, keys: Sequence[Column]) -> Array:
        """The number of each key, or -1. One with a missing field matches nothing."""
        numbers = self.table.find(packed).astype(np.intp)
        for mask in map(mask_of, keys):
            if mask is not None:
                numbers[mask] = -1
        return numbers

    def pair(self, numbers: Array, keeps: Keeps) -> Iterator[tuple[Array | slice, list[Column]]]:
        """A few rows at a time: which of the probing records each has, and this side's columns."""
        matched = numbers >= 0
        if keeps.pairs and self._bounds is None and matched.all():  # as with a foreign key
            for start in range(0, len(numbers), self._most):
                own = slice(start, start + self._most)
                yield own, [column[numbers[own]] for column in self._columns]
            return
        firsts, copies = numbers, 1 * (matched & keeps.pairs)
        if keeps.pairs and self._bounds is not None:
            firsts = np.where(matched, self._bounds[numbers], -1)
            copies *= self._bounds[numbers + 1] - firsts
        padded = keeps.unmatched and not matched.all()
        for rows, nth in enumerate_each(copies + ~matched if padded else copies, self._most):
            if keeps.pairs:
                others = firsts[rows] + nth
                yield rows, [c[others] for c in (self._padded if padded else self._columns)]
            else:
                yield rows, [field.missing(len(rows)) for field in self.fields]

    @cached_property
    def _columns(self) -> list[Column]:
        """Text is copied, so that a probe finds it in fewer cache lines."""
        return [c.copy() if isinstance(c, Text) else c for c in unpack(self._values, self.fields)]

    @cached_property
    def _padded(self) -> list[Column]:
        """With a last row of missing values, for the number -1."""
        pairs = zip(self._columns, self.fields, strict=True)
        return [concatenate([column, field.missing(1)]) for column, field in pairs]


def join_rows(
    rows: Rows,
    order: Pair,
    schema: Schema,
    columns: list[Column],
    lookup: Lookup,
    numbers: Array,
    keeps: Keeps,
) -> None:
    """Adds the rows of the probing records in `columns`, whose keys have these `numbers`."""
    width, own = len(schema.key.fields), schema.value.fields
    fields = lookup.fields + own if lookup.side == LEFT else own + lookup.fields
    joined = Schema(schema.key, Part(fields, len(fields) > 1))
    at = width if lookup.side == LEFT else len(columns)
    for chosen, found in lookup.pair(numbers, keeps):
        picked = [column[chosen] for column in columns]
        rows.add(order, joined, picked[:at] + found + picked[at:])


class JoinReducer(Reducer):
    """Joins the records of both sides that a shuffle has brought together."""

    def __init__(
        self, keeps: Keeps, key: Part, sides: Sequence[Part], rows: Rows, context: Context
    ) -> None:
        super().__init__(Schema(key, sides[LEFT]), rows, context)
        self._keeps, self._sides = keeps, sides

    def reduce_whole(self, groups: Groups) -> None:
        sides = [side_of(groups.values, side) for side in (LEFT, RIGHT)]
        is_smaller = not self._keeps.unmatched and len(sides[LEFT][1]) < len(sides[RIGHT][1])
        built = LEFT if is_smaller else RIGHT
        (which, values), (others, probes) = sides[built], sides[1 - built]
        keys = groups.each_key()
        self._probe(self._build(built, keys[which], values), keys[others], probes)

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        """Each batch on the right meets each batch on the left."""
        lefts, rights = self._backlogs(parts, 2)
        is_missing = any(mask_of(c) is not None for c in unpack(key, self.schema.key.fields))
        matches = rights.count and not is_missing
        if matches and not self._keeps.pairs:
            return
        for right in rights.batches() if matches else [NOTHING]:
            lookup = self._build(RIGHT, key[np.zeros(len(right), np.intp)], right)
            for left in lefts.batches():
                self._probe(lookup, key[np.zeros(len(left), np.intp)], left)

    def _build(self, side: int, keys: Text, values: Text) -> Lookup:
        return Lookup(side, keys, values, self._sides[side].fields, self._context)

    def _probe(self, lookup: Lookup, keys: Text, values: Text) -> None:
        schema = Schema(self.schema.key, self._sides[1 - lookup.side])
        columns = unpack(keys, schema.key.fields)
        numbers = lookup.find(keys, columns)
        columns += unpack(values, schema.value.fields)
        join_rows(self._rows, (self._partition, 0), schema, columns, lookup, numbers, self._keeps)
