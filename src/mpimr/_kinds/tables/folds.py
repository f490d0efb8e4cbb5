"""The compiled reducers. A key's *state* is what is known of its values so far; states merge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field
from mpimr._ext import combine

_COUNT = Field("int", (1,))


@dataclass(frozen=True)
class Fold:
    """A compiled reducer: `mr.sum`, `mr.min`, `mr.max`, `mr.count` or `mr.mean`, as `name` says.

    It gives one row for each key, and is its own combiner. Arrays are reduced element by element,
    and so are tuples in a sum or a mean. `mr.min` and `mr.max` order strings and tuples as Python
    does. `mr.count` takes any values, or None.

    >>> @mr.job(reduce=mr.max)
    ... def longest(line):
    ...     yield from ((word[0], len(word)) for word in line.split())
    """

    name: str

    def __repr__(self) -> str:
        return f"mr.{self.name}"


sum, min, max, count, mean = map(Fold, ("sum", "min", "max", "count", "mean"))


class States:
    """The states of numbered keys, for values of these fields: numbers, or arrays of them."""

    def __init__(self, fold: Fold, fields: Sequence[Field]) -> None:
        self._fold, self._values = fold, () if fold == count else tuple(fields)
        self._adds = fold not in (min, max)
        self._counts = fold in (count, mean)
        # Integers are added in 128 bits, so that only the total can overflow.
        self.fields = [
            Field(f.kind, (math.prod(f.shape) << (self._adds and f.kind == "int"),))
            for f in self._values
        ] + [_COUNT] * self._counts
        self.key_size = 8 * int(np.sum([field.shape[0] for field in self.fields]))
        self._columns = [np.empty((0, *field.shape), field.dtype) for field in self.fields]
        self._keys = 0

    def resize(self, keys: int) -> None:
        """Keys from the old number on are new, and start with nothing."""
        for i, column in enumerate(self._columns):
            if keys > len(column):
                self._columns[i] = np.empty((2 * keys, column.shape[1]), column.dtype)
                self._columns[i][: self._keys] = column[: self._keys]
            self._columns[i][self._keys : keys] = self._nothing(column)
        self._keys = keys

    def _nothing(self, column: Array) -> float:
        ends = (-np.inf, np.inf) if column.dtype.kind == "f" else (-(1 << 63), (1 << 63) - 1)
        return 0 if self._adds else ends[self._fold == min]

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        self._fold_in(numbers, values)
        if self._counts:
            combine.count(self._columns[-1], numbers)

    def merge(self, numbers: Array, states: Sequence[Column]) -> None:
        self._fold_in(numbers, states)
        if self._counts:
            combine.add(self._columns[-1], numbers, np.asarray(states[-1]))

    def _fold_in(self, numbers: Array, columns: Sequence[Column]) -> None:
        for field, totals, column in zip(self._values, self._columns, columns, strict=False):
            lanes = np.ascontiguousarray(column).reshape(len(numbers), -1)
            if not self._adds:
                combine.extreme(totals, numbers, lanes, self._fold == max)
            else:
                (combine.add_wide if field.kind == "int" else combine.add)(totals, numbers, lanes)

    def states(self) -> list[Column]:
        return [column[: self._keys] for column in self._columns]

    def results(self) -> list[Column]:
        counts = self._columns[-1][: self._keys]
        if self._fold == count:
            return [counts[:, 0]]
        results: list[Column] = []
        for field, column in zip(self._values, self._columns, strict=False):
            totals = column[: self._keys]
            if self._adds and field.kind == "int":
                totals, high = totals[:, ::2], totals[:, 1::2]
                if not (fits := high == totals >> 63).all():
                    if self._fold == sum:
                        raise Error("a sum overflows int64; yield floats instead")
                    totals = np.where(fits, totals, high * 2.0**64 + totals.astype(np.uint64))
            totals = totals / counts if self._fold == mean else totals
            results.append(totals.reshape(self._keys, *field.shape))
        return results
