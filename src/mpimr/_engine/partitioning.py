"""How a stage divided its records, so that a later one can send others to the same ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpimr._base.types import Array, Field
from mpimr._ext.order import range_partitions, sort
from mpimr._ext.records import hash_partitions
from mpimr._ext.text import Text


class Partitioning:
    """By the hash of a key with these fields."""

    def __init__(self, key: Sequence[Field], count: int) -> None:
        self.key, self.count = tuple(key), count

    def find(self, keys: Text) -> tuple[Array, Array]:
        """The first and the last partition that may hold each key."""
        found = hash_partitions(keys, self.count)
        return found, found

    def as_literal(self) -> tuple[Any, ...]:
        return [*map(tuple, self.key)], self.count

    @staticmethod
    def restored(key: Sequence[Any], parts: int | list[bytes]) -> "Partitioning":
        """From what `as_literal` gave."""
        fields = [Field(*field) for field in key]
        if isinstance(parts, int):
            return Partitioning(fields, parts)
        return RangePartitioning(fields, Text.of(parts))


class RangePartitioning(Partitioning):
    """By ranges. A common key may be several of the `cuts`, and lie in all the ranges between."""

    def __init__(self, key: Sequence[Field], cuts: Text) -> None:
        super().__init__(key, 2 * len(cuts) + 1)
        order, repeats = sort(cuts, np.array([0, len(cuts)]))
        self._all_cuts, self._cuts = cuts, cuts[order[~repeats]]
        self._ranges = 2 * np.append(np.flatnonzero(~repeats), len(cuts)).astype(np.int32)

    def as_literal(self) -> tuple[Any, ...]:
        return [*map(tuple, self.key)], self._all_cuts.tolist()

    def find(self, keys: Text) -> tuple[Array, Array]:
        found = range_partitions(keys, self._cuts)
        return self._ranges[found >> 1], self._ranges[(found + 1) >> 1]
