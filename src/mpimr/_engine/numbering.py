"""Gives each distinct key a number, from 0 and in the order in which the keys first appear."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpimr._base.types import Array, Column, mask_of, take, with_mask
from mpimr._engine.context import Budget
from mpimr._ext.codec import pack
from mpimr._ext.combine import KeyTable, distinct_spans, find_directly, grown, number_directly
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text

SPARSEST = 16  # entries for each key, at which an index is as large as a hash table
SAMPLE = 4096  # if nearly all of so many values differ, no dictionary is tried


def pack_keys(columns: Sequence[Column], count: int) -> Text:
    """Equal keys get equal bytes: there is one zero, and one NaN."""
    return pack([*map(canonical, columns)], count)


def canonical(column: Column) -> Column:
    if isinstance(column, Objects):
        return column.comparable()
    if isinstance(column, Lists) and column.dtype.kind == "f":
        return Lists.packed(np.asarray(canonical(column.joined())), column.sizes(), column.mask)
    if not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return column
    values = np.asarray(column)
    return with_mask(np.where(np.isnan(values), np.nan, values + 0.0), mask_of(column))


class Numbering:
    """Integers that lie close together, as ids do, index an array. Other keys are hashed."""

    def __init__(self, budget: Budget, expected: int = 0) -> None:
        self._budget, self._expected = budget, expected
        self._table: KeyTable | None = None  # made once a key does not suit the index
        self._low, self._index = 0, np.zeros(1, np.int32)
        self._distinct: Array = np.empty(0, np.int64)
        self.count = 0

    @property
    def nbytes(self) -> int:
        return self._table.nbytes if self._table else self._index.nbytes + 8 * self.count

    def number_all(self, batches: Sequence[Sequence[Column]]) -> list[Array]:
        """As `number`, but the index is made just once."""
        if batches and all(map(_are_integers, batches)):
            ends = [end(_integers(keys[0])) for keys in batches for end in (np.min, np.max)]
            self._table = None if self._cover(np.array(ends), spares=False) else self._make_table()
        return [self.number(keys, len(keys[0])) for keys in batches]

    def number(self, keys: Sequence[Column], count: int) -> Array:
        if not self._table and _are_integers(keys) and self._cover(column := keys[0]):
            self._distinct = grown(self._distinct, self.count, self.count + count + 1)
            self._dtype = np.asarray(column).dtype
            numbers, self.count = number_directly(
                _integers(column), self._low, self._index, self._distinct, self.count
            )
            return numbers
        table = self._table = self._table or self._make_table()
        if _are_coded(keys, count) and (found := distinct_spans([*keys], count)):  # type: ignore[list-item]
            firsts, codes = found
            numbers = take(
                table.number(pack_keys([key[firsts] for key in keys], len(firsts))), codes
            )
        else:
            numbers = table.number(pack_keys(keys, count))
        self.count = table.count
        return numbers

    def find(self, keys: Sequence[Column], packed: Text | None = None) -> Array:
        """The number of each key, or -1. One with a missing field equals nothing.

        `packed` is the same keys, if the caller has packed them anyway.
        """
        if self._table:
            numbers = self._table.find(pack_keys(keys, len(keys[0])) if packed is None else packed)
        elif self.count:
            numbers = find_directly(_integers(keys[0]), self._low % 2**64, self._index)
        else:
            numbers = np.full(len(keys[0]), -1, np.int32)
        for mask in map(mask_of, keys):
            if mask is not None:
                numbers[mask] = -1
        return numbers

    def keys(self, start: int, stop: int) -> Text:
        """The keys with these numbers, packed."""
        if self._table:
            return self._table.keys(start, stop)
        column = self._distinct[start : min(stop, self.count)]
        return pack([column.astype(self._dtype, copy=False)], len(column))

    def _cover(self, column: Column, spares: bool = True) -> bool:
        """Makes the index cover these integers, unless it would be too large or too sparse."""
        values, old_low, old = _integers(column), self._low, self._index[:-1]
        if not len(values):
            return True
        low, high = int(values.min()), int(values.max()) + 1
        if len(old):
            low, high = min(low, old_low), max(high, old_low + len(old))
            if high - low == len(old):
                return True
        count = max(self._expected or 1 << 18, self.count + len(values))
        if high - low > min(SPARSEST * count, self._budget.table // 12) or low < -(2**62):
            return False
        # Room at each end, or keys that come in order would move it for every batch.
        spare = (high - low) // 4 if spares else 0
        self._low, self._index = low - spare, np.zeros(high - low + 2 * spare + 1, np.int32)
        if self.count:
            self._index[self._distinct[: self.count] - self._low] = np.arange(1, self.count + 1)
        return True

    def _make_table(self) -> KeyTable:
        table = KeyTable(self._budget.sparse, max(self._expected, self.count), self._budget.table)
        if self.count:
            table.number(self.keys(0, self.count))
        self._index = self._distinct = np.empty(0, np.int32)
        return table


def _are_integers(keys: Sequence[Column]) -> bool:
    return len(keys) == 1 and type(keys[0]) is np.ndarray and keys[0].dtype.kind in "biuM"


def _are_coded(keys: Sequence[Column], count: int) -> bool:
    """Whether they are texts in so few bytes that they must repeat, as in a dictionary."""
    sizes = [len(k.data) + 1 if isinstance(k, Text) and k.mask is None else count for k in keys]
    return bool(keys) and math.prod(sizes) < count // 2


def _integers(column: Any) -> Array:
    values = np.asarray(column)
    return values.view(np.int64) if values.itemsize == 8 else values.astype(np.int64)


def _bits(numbers: Array) -> Array:
    return _integers(numbers.view(f"i{numbers.itemsize}"))


class Dictionary:
    """Gives small codes to the items of a column, for as long as few of them differ."""

    def __init__(self, most: int = 1 << 15) -> None:
        self._table, self._most = KeyTable(1 << 16), min(most, 1 << 15)
        self.count, self.is_full = 0, False

    def encode(self, column: Text | Array) -> Array | None:
        """Returns None once there are too many. Numbers are told apart by their bits."""
        codes, start = np.empty(len(column), np.uint16), 0
        while start < len(column) and not self.is_full:
            is_sample = not self._table.count
            part = column[start : start + (SAMPLE if is_sample else 1 << 15)]
            items = part if isinstance(part, Text) else pack([_bits(part)], len(part))
            codes[start : start + len(part)] = self._table.number(items)
            # Numbers are short anyway, so their codes pay only if they repeat often.
            share = 15 if isinstance(part, Text) else 13
            most = min(self._most, SAMPLE * share // 16) if is_sample else self._most
            self.is_full, start = self._table.count > most, start + len(part)
        if self.is_full:
            return None
        self.count = self._table.count
        return codes

    def items(self) -> Text:
        """By their codes. Numbers are packed, as their bits in an int64."""
        return self._table.keys(0, self.count)
