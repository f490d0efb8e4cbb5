"""A column of lists of numbers."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from mpimr._ext.encoded import Encoded
from mpimr._ext.text import Text

_Array = np.ndarray[Any, np.dtype[Any]]


class Lists(Encoded):
    """A column of `list[int]` or `list[float]`, as a batch job sees it.

    Like `mr.Text`, it has a length, iterates, takes slices, masks and positions, and has a `mask`.
    """

    def __init__(self, raw: Text, dtype: Any) -> None:
        """Each item of `raw` is the bytes of one list's int64 or float64 numbers."""
        self.raw, self.dtype, self.mask = raw, np.dtype(dtype), raw.mask

    @classmethod
    def packed(cls, values: _Array, sizes: _Array, mask: _Array | None = None) -> "Lists":
        """Lists of these `sizes`, whose numbers lie end to end in `values`."""
        data = np.ascontiguousarray(values).view(np.uint8)
        return cls(Text.packed(data, 8 * np.asarray(sizes, np.int64), False, mask), values.dtype)

    @classmethod
    def of(cls, items: Sequence[Sequence[float] | None], dtype: Any) -> "Lists":
        mask = np.array([item is None for item in items], bool)
        values = np.array([*chain.from_iterable(filter(None, items))], dtype)
        sizes = np.array([len(item or ()) for item in items], np.int64)
        return cls.packed(values, sizes, mask if mask.any() else None)

    def with_raw(self, raw: Text) -> "Lists":
        return Lists(raw, self.dtype)

    def __repr__(self) -> str:
        return f"Lists({self[:5].tolist()}{', ...' * (len(self) > 5)})"

    def sizes(self) -> _Array:
        """How many numbers each list has."""
        return self.raw.sizes() // 8

    def joined(self) -> _Array:
        """The numbers of all the lists, end to end, in a new array."""
        return self.raw.joined().view(self.dtype)

    def tolist(self) -> list[Any]:
        numbers, ends = self.joined().tolist(), [0, *self.sizes().cumsum().tolist()]
        lists: list[Any] = [numbers[start:stop] for start, stop in pairwise(ends)]
        for row in () if self.mask is None else np.flatnonzero(self.mask):
            lists[row] = None
        return lists

    def copy(self) -> "Lists":
        return Lists(self.raw.copy(), self.dtype)
