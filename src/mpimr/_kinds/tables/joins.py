"""`mr.join` as a hash join: one side is built into a table, and the other's records probe it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.types import Array, Column, Order, concatenate, joined, mask_of, take
from mpimr._engine.context import Context
from mpimr._engine.groups import Backlog, Groups, enumerate_each
from mpimr._engine.numbering import Dictionary, Numbering
from mpimr._ext.codec import unpack
from mpimr._ext.text import Text
from mpimr._kinds.tables.aggregates import gather_groups
from mpimr._kinds.tables.mappers import by_side
from mpimr._kinds.tables.reducers import Reducer
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema

LEFT, RIGHT = 0, 1
NOTHING = Text.of([])
FEW = 1 << 16  # records, which stay in cache as they are

Records = Iterable[tuple[Text, Text]]


class Keeps(NamedTuple):
    """Which rows a probe gives."""

    pairs: bool  # one for each pair of records that match
    unmatched: bool  # one for each probing record that matches nothing


KEEPS = {"inner": Keeps(True, False), "left": Keeps(True, True), "anti": Keeps(False, True)}


class Lookup:
    """One side's `count` records, by key. Its values are `fields`, packed."""

    def __init__(
        self, side: int, records: Records, count: int, schema: Schema, context: Context
    ) -> None:
        self.side, self.fields = side, schema.value.fields
        self.keys, keys, parts = Numbering(context.budget, count), [], []
        for packed, values in records:
            if len(packed):
                keys.append(unpack(packed, schema.key.fields))
                parts.append(values)
        numbers = self.keys.number_all(keys)

        # Where values repeat, as a category does, small codes for them stay in cache.
        dictionary = Dictionary(count // 8)
        codes: list[Any] = [*map(dictionary.encode, parts)] if count > FEW else [None]
        self._rows: Array | None = None  # the place of each record's value, if it is not its own
        if codes[-1] is None:
            self._values = joined(parts or [NOTHING])
        else:
            self._values, self._rows = dictionary.items(), np.concatenate(codes)
        self._most = (
            16 * context.budget.chunk // (int(self._values.sizes().max(initial=0)) + 24) + 1
        )
        self._bounds: Array | None = None  # of each key's records, unless each has just one
        if self.keys.count < count:
            each = [(np.concatenate(numbers), np.arange(count))]
            order, self._bounds = gather_groups(each, self.keys.count)
            self._rows = order if self._rows is None else self._rows[order]

    def pair(self, numbers: Array, keeps: Keeps) -> Iterator[tuple[Array | slice, list[Column]]]:
        """A few rows at a time: which of the probing records each has, and this side's columns."""
        matched = numbers >= 0
        is_padded = keeps.unmatched and not matched.all()
        for chosen, records in self._pair(numbers, matched, keeps):
            if not keeps.pairs:
                yield chosen, [field.missing(len(records)) for field in self.fields]
                continue
            rows = records if self._rows is None else take(self._rows, records)
            if is_padded:
                rows = np.where(records < 0, np.intp(-1), rows)
            yield chosen, [take(c, rows) for c in (self._padded if is_padded else self._columns)]

    def _pair(
        self, numbers: Array, matched: Array, keeps: Keeps
    ) -> Iterator[tuple[Array | slice, Array]]:
        """Probing records, and the record of this side that each gets, or -1."""
        if keeps.pairs and self._bounds is not None:
            firsts = np.where(matched, self._bounds[numbers], -1)
            copies = np.where(matched, self._bounds[numbers + 1] - firsts, int(keeps.unmatched))
            for chosen, nth in enumerate_each(copies, self._most):
                yield chosen, firsts[chosen] + nth
            return
        kept = matched | keeps.unmatched if keeps.pairs else ~matched & keeps.unmatched
        places = None if kept.all() else np.flatnonzero(kept)  # all, as with a foreign key
        for start in range(0, len(numbers if places is None else places), self._most):
            own = slice(start, start + self._most)
            yield (some := own if places is None else places[own]), numbers[some]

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
    order: Order,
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
        picked = [c[chosen] if isinstance(chosen, slice) else take(c, chosen) for c in columns]
        rows.add(order, joined, picked[:at] + found + picked[at:])


class JoinReducer(Reducer):
    """Joins the records of both sides that a shuffle has brought together."""

    def __init__(
        self, keeps: Keeps, key: Part, sides: Sequence[Part], rows: Rows, context: Context
    ) -> None:
        super().__init__(Schema(key, sides[LEFT]), rows, context)
        self._keeps, self._sides = keeps, sides

    def reduce_whole(self, groups: Groups) -> None:
        sides = by_side(groups.values)
        is_smaller = not self._keeps.unmatched and len(sides[LEFT][1]) < len(sides[RIGHT][1])
        built = LEFT if is_smaller else RIGHT
        (which, values), (others, probes) = sides[built], sides[1 - built]
        keys = groups.each_key()
        self._probe(self._build(built, keys[which], values), keys[others], probes)

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        """Each batch on the right meets each batch on the left."""
        lefts, rights = Backlog(self._context), Backlog(self._context)
        for part in parts:
            for backlog, (_, values) in zip((lefts, rights), by_side(part.values), strict=True):
                backlog.add(values)
        is_missing = any(mask_of(c) is not None for c in unpack(key, self.schema.key.fields))
        matches = rights.count and not is_missing
        if matches and not self._keeps.pairs:
            return
        for right in rights.batches() if matches else [NOTHING]:
            lookup = self._build(RIGHT, key[np.zeros(len(right), np.intp)], right)
            for left in lefts.batches():
                self._probe(lookup, key[np.zeros(len(left), np.intp)], left)

    def _build(self, side: int, keys: Text, values: Text) -> Lookup:
        schema = Schema(self.schema.key, self._sides[side])
        return Lookup(side, [(keys, values)], len(keys), schema, self._context)

    def _probe(self, lookup: Lookup, keys: Text, values: Text) -> None:
        schema = Schema(self.schema.key, self._sides[1 - lookup.side])
        columns = unpack(keys, schema.key.fields)
        numbers = lookup.keys.find(columns, keys)
        columns += unpack(values, schema.value.fields)
        join_rows(self._rows, (self._partition, 0), schema, columns, lookup, numbers, self._keeps)
