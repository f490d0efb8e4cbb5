"""The compiled reducers that keep a *state* for each key: what is known of its values so far.

States merge, so mappers send states and not values. A key that has had only missing values has a
missing state.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, mask_of, widened, with_mask
from mpimr._ext import combine
from mpimr._ext.codec import pack, unpack
from mpimr._ext.order import scatter, sort
from mpimr._ext.text import Text
from mpimr._kinds.tables import folds
from mpimr._kinds.tables.folds import Fold
from mpimr._kinds.tables.schema import Part


class Aggregate(ABC):
    """One reducer of one field, for numbered keys. Each column of the state has a row for a key."""

    start: Any = 0  # what a key's state starts as
    collects = False  # whether a state grows with each value

    def __init__(self, field: Field, *state: Field) -> None:
        self.field, self.fields = field, state
        self.columns = [np.empty((0, *each.shape), each.dtype) for each in state]
        self._empty = np.empty(0, bool)  # whether each key has yet to get a value
        self._keys = self._newest = 0
        self._has_gaps = False

    @abstractmethod
    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        """Takes a value for each of these keys. A value is a row of 64-bit numbers."""

    def merge_lanes(self, numbers: Array, states: list[Array]) -> None:
        self.add_lanes(numbers, states[0])

    def results(self, states: list[Array]) -> Array:
        """A row for each key."""
        return states[0]

    @property
    def nbytes(self) -> int:
        return self._keys * sum(8 * math.prod(field.shape) for field in self.fields)

    def resize(self, keys: int) -> None:
        """Keys from the old number on are new, and the next call of `add` or `merge` has each."""
        self._empty, *self.columns = (
            combine.grown(array, self._keys, keys) for array in (self._empty, *self.columns)
        )
        for column in self.columns:
            column[self._keys : keys] = self.start
        self._empty[self._keys : keys] = True
        self._newest, self._keys = self._keys, keys

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        numbers, (column,) = self._present(numbers, values)
        if len(numbers):
            self.add_lanes(numbers, _lanes(column))
        self._mark(numbers)

    def merge(self, numbers: Array, states: Sequence[Column]) -> None:
        numbers, states = self._present(numbers, states)
        if len(numbers):
            self.merge_lanes(numbers, [*map(_lanes, states)])
        self._mark(numbers)

    def states(self) -> list[Column]:
        return [self._masked(column[: self._keys]) for column in self.columns]

    def finish(self) -> list[Column]:
        with np.errstate(all="ignore"):
            results = self.results([column[: self._keys] for column in self.columns])
        return [self._masked(results.reshape(self._keys, *self.field.shape))]

    def _present(self, numbers: Array, columns: Sequence[Column]) -> tuple[Array, Sequence[Column]]:
        if (mask := mask_of(columns[0])) is None:
            return numbers, columns
        self._has_gaps = True
        return numbers[~mask], [column[~mask] for column in columns]

    def _mark(self, numbers: Array) -> None:
        self._empty[numbers if self._has_gaps else slice(self._newest, self._keys)] = False

    def _masked(self, column: Column) -> Column:
        return with_mask(column, self._empty[: self._keys].copy()) if self._has_gaps else column


def gather_groups(parts: Sequence[tuple[Array, Array]], groups: int) -> tuple[Array, Array]:
    """Sorts 8-byte items by their numbers, stably. Returns them as int64, and their bounds."""
    bounds = np.zeros((groups + 1, 1), np.int64)
    for numbers, _ in parts:
        combine.count(bounds[1:], numbers)
    bounds = bounds.cumsum()
    out, cursors = np.empty(bounds[-1], np.int64), bounds.copy()
    for numbers, items in parts:
        scatter(numbers, items.view(np.int64), cursors, out)
    return out, bounds


def _lanes(column: Any) -> Array:
    lanes = np.ascontiguousarray(column).reshape(len(column), -1)
    if lanes.dtype.kind == "M":
        return lanes.view(np.int64)
    return lanes.astype(np.int64) if lanes.dtype.kind == "b" else widened(lanes)


def _state(kind: Any, field: Field, words: int = 1) -> Field:
    """The type of a state that has `words` for each number of a value."""
    return Field(kind, (words * math.prod(field.shape),))


_COUNT = Field("int", (1,))
_TOP_BIT = np.uint64(1 << 63)


class Count(Aggregate):
    def __init__(self, field: Field) -> None:
        super().__init__(Field("int"), _COUNT)
        self._recent = np.zeros(0, np.uint8)  # what is yet to be added to the counts

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        if self._keys < 1 << 16:  # so few counts stay in cache
            combine.count(self.columns[0], numbers)
            return
        if len(self._recent) < self._keys:
            self._recent = np.append(self._recent, np.zeros(self._keys, np.uint8))
        combine.tally(self._recent, self.columns[0], numbers)

    def resize(self, keys: int) -> None:
        self._recent[keys : self._keys] = 0
        super().resize(keys)

    def _settle(self) -> None:
        recent, self._recent = self._recent[: self._keys], np.zeros(0, np.uint8)
        self.columns[0][: len(recent), 0] += recent

    def states(self) -> list[Column]:
        self._settle()
        return super().states()

    def finish(self) -> list[Column]:
        self._settle()
        return super().finish()

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        combine.add(self.columns[0], numbers, lanes)


class Sum(Aggregate):
    """Integers are added in 128 bits, so that only the total can overflow."""

    def __init__(self, field: Field, *more: Field) -> None:
        self._wide = field.kind != "none" and field.dtype.kind != "f"
        super().__init__(
            field, _state("int", field, 2) if self._wide else _state("float", field), *more
        )

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        if lanes.dtype == np.uint64:  # as 128 bits, of which the high word is 0
            lanes = np.stack([lanes.view(np.int64), np.zeros(lanes.shape, np.int64)], -1)
            lanes = lanes.reshape(len(lanes), -1)
        (combine.add_wide if self._wide else combine.add)(self.columns[0], numbers, lanes)

    def results(self, states: list[Array]) -> Array:
        if not self._wide:
            return states[0]
        low, high = states[0][:, ::2], states[0][:, 1::2]
        totals = low.view(np.uint64) if self.field.kind == "uint64" else low
        if (high != (0 if totals.dtype.kind == "u" else low >> 63)).any():
            raise Error(f"a sum overflows {totals.dtype}; yield floats instead")
        return totals


class Mean(Sum):
    def __init__(self, field: Field) -> None:
        super().__init__(field, _COUNT)

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        super().add_lanes(numbers, lanes)
        combine.count(self.columns[1], numbers)

    def merge_lanes(self, numbers: Array, states: list[Array]) -> None:
        super().add_lanes(numbers, states[0])
        combine.add(self.columns[1], numbers, states[1])

    def results(self, states: list[Array]) -> Array:
        totals, counts = states
        if self._wide:
            low, high = totals[:, ::2], totals[:, 1::2]
            totals = np.where(high == low >> 63, low, high * 2.0**64 + low.astype(np.uint64))
        return totals / counts


class Std(Aggregate):
    def __init__(self, field: Field) -> None:
        super().__init__(field, _state("float", field, 4))

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        combine.add_moments(self.columns[0], numbers, lanes.astype(np.float64, copy=False))

    def results(self, states: list[Array]) -> Array:
        return np.sqrt(states[0][:, 3::4] / states[0][:, ::4])


class ExactSum(Aggregate):
    """The state is the sum as an integer of over 2,000 bits, which is rounded only at the end."""

    def __init__(self, field: Field) -> None:
        super().__init__(field, _state("int", field, combine.EXACT_WORDS))

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        combine.add_exact(
            self.columns[0].view(np.uint64), numbers, lanes.astype(np.float64, copy=False)
        )

    def merge_lanes(self, numbers: Array, states: list[Array]) -> None:
        combine.merge_exact(self.columns[0].view(np.uint64), numbers, states[0].view(np.uint64))

    def results(self, states: list[Array]) -> Array:
        words, unit = states[0].reshape(-1, combine.EXACT_WORDS), 1 << 1074
        try:  # Python divides integers with one rounding
            sums = [
                int.from_bytes(row.tobytes(), "little", signed=True) / unit for row in words[:, :-1]
            ]
        except OverflowError:
            raise Error("mr.fsum overflows a float") from None
        return np.array(sums) + words[:, -1].copy().view(np.float64)


class Extreme(Aggregate):
    """The least or greatest number or time. NaN wins."""

    def __init__(self, field: Field, greatest: bool) -> None:
        real, self._greatest = field.kind == "none" or field.dtype.kind == "f", greatest
        super().__init__(field, _state("float" if real else "int", field))
        self.start = ((-np.inf, np.inf) if real else (-(1 << 63), (1 << 63) - 1))[not greatest]

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        if lanes.dtype == np.uint64:  # with the top bit flipped, they compare as signed ones
            lanes = (lanes ^ _TOP_BIT).view(np.int64)
        combine.extreme(self.columns[0], numbers, lanes, self._greatest)

    def results(self, states: list[Array]) -> Array:
        if self.field.kind == "uint64":
            return states[0].view(np.uint64) ^ _TOP_BIT
        return states[0] if self.field.kind == "none" else states[0].astype(self.field.dtype)


class OrderedExtreme(Aggregate):
    """The least or greatest string, list or tuple. The state is its packed bytes."""

    def __init__(self, value: Part, greatest: bool) -> None:
        super().__init__(Field("bytes"), Field("bytes"))
        self.start = value.to_sortable(pack([field.missing(1) for field in value.fields], 1))[0]
        self.columns, self._value, self._greatest = [np.empty(0, object)], value, greatest
        self._bytes = 0

    @property
    def nbytes(self) -> int:
        return 48 * self._keys + self._bytes

    def resize(self, keys: int) -> None:
        self._bytes *= keys > 0
        super().resize(keys)

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        mask = None if self._value.is_tuple else mask_of(values[0])
        self.merge(numbers, [with_mask(pack([*values], len(numbers)), mask)])

    def merge(self, numbers: Array, states: Sequence[Column]) -> None:
        numbers, (packed,) = self._present(numbers, states)
        if count := len(numbers):
            assert isinstance(packed, Text)
            packed = self._value.to_sortable(packed)
            order, _ = sort(pack([numbers.astype(np.int64), packed], count), np.array([0, count]))
            firsts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
            best = order[np.append(firsts[1:], count) - 1 if self._greatest else firsts]
            self.add_lanes(numbers[best], np.array(packed[best].tolist(), object))
        self._mark(numbers)

    def add_lanes(self, numbers: Array, lanes: Array) -> None:
        old = self.columns[0][numbers]
        better = self._empty[numbers] | (lanes > old if self._greatest else lanes < old)
        self.columns[0][numbers[better]] = lanes[better]
        self._bytes += sum(map(len, lanes[better])) - sum(map(len, old[better]))

    def states(self) -> list[Column]:
        sortable = Text.of(self.columns[0][: self._keys].tolist())
        return [self._masked(self._value.from_sortable(sortable))]

    def finish(self) -> list[Column]:
        packed = self.states()[0]
        assert isinstance(packed, Text)
        return unpack(Text(packed.data, packed.spans), self._value.fields)  # `start` is missing


AGGREGATES: dict[Fold, Callable[[Field], Aggregate]] = {
    folds.sum: Sum,
    folds.mean: Mean,
    folds.std: Std,
    folds.fsum: ExactSum,
    folds.min: partial(Extreme, greatest=False),
    folds.max: partial(Extreme, greatest=True),
}


def make_aggregate(fold: Fold, value: Part) -> Aggregate:
    """`value` is one field, unless the reducer takes a tuple as a whole."""
    if fold == folds.count:
        return Count(Field("int"))
    field, orders = value.fields[0], fold in (folds.min, folds.max)
    if orders and (value.is_tuple or field.is_string or field.is_list or field.kind == "texts"):
        return OrderedExtreme(value, fold == folds.max)
    if not (field.is_number or (orders and field.is_array)):
        raise Error(f"{fold} needs numbers, but the job's values are {value}")
    return AGGREGATES[fold](field)


class States:
    """Several aggregates side by side, each of some of a value's fields."""

    def __init__(self, aggregates: Sequence[tuple[Aggregate, slice]]) -> None:
        self.aggregates = aggregates
        self.fields = [field for aggregate, _ in aggregates for field in aggregate.fields]
        self.collect = any(aggregate.collects for aggregate, _ in aggregates)

    @property
    def nbytes(self) -> int:
        return sum(aggregate.nbytes for aggregate, _ in self.aggregates)

    def resize(self, keys: int) -> None:
        for aggregate, _ in self.aggregates:
            aggregate.resize(keys)

    def add(self, numbers: Array, values: Sequence[Column]) -> None:
        for aggregate, which in self.aggregates:
            aggregate.add(numbers, values[which])

    def merge(self, numbers: Array, states: Sequence[Column]) -> None:
        rest = iter(states)
        for aggregate, _ in self.aggregates:
            aggregate.merge(numbers, [*islice(rest, len(aggregate.fields))])

    def states(self) -> list[Column]:
        return [column for aggregate, _ in self.aggregates for column in aggregate.states()]
