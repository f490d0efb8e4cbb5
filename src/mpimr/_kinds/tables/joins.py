"""The compiled reducer of `mr.join`."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._base.types import Array, Column, concatenate, mask_of
from mpimr._engine.context import Context
from mpimr._engine.groups import Backlog, Groups, enumerate_each
from mpimr._ext.codec import unpack
from mpimr._ext.text import Text
from mpimr._kinds.tables.reducers import Reducer, side_of
from mpimr._kinds.tables.rows import Rows
from mpimr._kinds.tables.schema import Part, Schema


class JoinReducer(Reducer):
    """With `ordered`, a key's rows come in the order of their values, and so on any ranks alike."""

    def __init__(
        self,
        how: str,
        ordered: bool,
        key: Part,
        sides: Sequence[Part],
        rows: Rows,
        context: Context,
    ) -> None:
        self._left, self._right = sides[0].fields, () if how == "anti" else sides[1].fields
        fields = self._left + self._right
        super().__init__(Schema(key, Part(fields, len(fields) > 1)), rows, context)
        self._how, self._ordered = how, ordered

    def reduce_whole(self, groups: Groups) -> None:
        groups = groups.sorted() if self._ordered else groups
        self._join(groups.keys, *side_of(groups, 0), *side_of(groups, 1))

    def reduce_large(self, key: Text, parts: Iterator[Groups]) -> None:
        """Each batch of the first input meets each batch of the second."""
        lefts, rights = self._backlogs(parts, 2)
        matched = rights.count and not self._unmatchable(unpack(key, self.schema.key.fields))[0]
        if matched and self._how == "anti":
            return
        if self._ordered and rights.count:  # once, and not again for each batch on the left
            unsorted, rights = rights, Backlog(self._context)
            for values in unsorted.batches(ordered=True):
                rights.add(values)
        for left in lefts.batches(self._ordered):
            for right in rights.batches() if matched else [Text.of([])]:
                self._join(key, left, np.array([0, len(left)]), right, np.array([0, len(right)]))

    def _unmatchable(self, keys: list[Column]) -> Array:
        """Which keys have a missing field."""
        masks = [mask for mask in map(mask_of, keys) if mask is not None]
        return np.any([np.zeros(len(keys[0]), bool), *masks], axis=0)

    def _join(
        self, keys: Text, left: Text, left_bounds: Array, right: Text, right_bounds: Array
    ) -> None:
        key_columns, lefts = unpack(keys, self.schema.key.fields), unpack(left, self._left)
        rights = unpack(right, self._right)
        groups = np.repeat(np.arange(len(keys)), np.diff(left_bounds))  # of each left record
        matches = np.where(self._unmatchable(key_columns), 0, np.diff(right_bounds))[groups]
        if self._how == "left" and not matches.all():  # a last row, for those with no match
            rights = [
                concatenate([c, f.missing(1)]) for c, f in zip(rights, self._right, strict=True)
            ]
        copies = {"inner": matches, "left": np.maximum(matches, 1), "anti": 1 * (matches == 0)}
        widest = sum(int(side.sizes().max(initial=0)) for side in (keys, left, right))
        most = 8 * self._context.budget.chunk // (widest + 32) + 1
        for own, nth in enumerate_each(copies[self._how], most):
            group = groups[own]
            other = np.where(matches[own], right_bounds[group] + nth, len(right))
            columns = (
                [c[group] for c in key_columns]
                + [c[own] for c in lefts]
                + [c[other] for c in rights]
            )
            self._rows.add((self._partition, 0), self.schema, columns, keys[group])
            self._context.poll()
