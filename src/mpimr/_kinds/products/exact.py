"""Sums of block products. Integers are split into small digits, so that float BLAS is exact."""

import numpy as np

from mpimr._base.types import Array, DType
from mpimr._kinds.windows.sums import Overflow

BITS = 20  # of a digit
MAX_DEPTH = 1 << (53 - 2 * BITS)  # this many digit products sum exactly in a float64


class FloatSum:
    """Accumulates float products. It reuses two buffers, since allocating memory is slow."""

    ARRAYS = 2  # the number of block-sized arrays that it needs

    def __init__(self, dtype: DType, cells: int) -> None:
        self._memory = np.empty((2, cells), dtype)
        self._sum: Array | None = None

    def add(self, left: Array, right: Array) -> None:
        shape = len(left), right.shape[1]
        out = self._memory[int(self._sum is not None), : shape[0] * shape[1]].reshape(shape)
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=out)
            self._sum = out if self._sum is None else np.add(self._sum, out, out=self._sum)

    def take(self) -> Array:
        total, self._sum = self._sum, None
        assert total is not None
        return total


class IntegerSum:
    """Accumulates integers as the sum of digits[t] << BITS * t. Small values need one digit."""

    ARRAYS = 10

    def __init__(self) -> None:
        self._digits: list[Array] = []
        self._additions = 0

    def add(self, left: Array, right: Array) -> None:
        widths = _bit_width(left), _bit_width(right)
        if len(right) << sum(widths) <= 1 << 53:
            self._add(0, left.astype(np.float64) @ right.astype(np.float64))
            return
        for start in range(0, len(right), MAX_DEPTH):
            part = slice(start, start + MAX_DEPTH)
            for i in range(0, widths[0], BITS):
                digit = _digit(left[:, part], i, widths[0])
                for j in range(0, widths[1], BITS):
                    self._add((i + j) // BITS, digit @ _digit(right[part], j, widths[1]))

    def take(self) -> Array:
        self._carry()
        total = self._digits.pop()
        while self._digits:
            if (total << BITS >> BITS != total).any():
                raise Overflow
            total = total << BITS | self._digits.pop()
        return total

    def _add(self, place: int, exact: Array) -> None:
        if self._additions == 512:  # each adds up to 2**53, so carry before int64 overflows
            self._digits += [np.zeros(exact.shape, np.int64) for _ in range(8 - len(self._digits))]
            self._carry()
        while len(self._digits) <= place:
            self._digits.append(np.zeros(exact.shape, np.int64))
        digit = self._digits[place]
        np.add(digit, exact, out=digit, dtype=np.int64, casting="unsafe")
        self._additions += 1

    def _carry(self) -> None:
        for low, high in zip(self._digits, self._digits[1:], strict=False):
            high += low >> BITS
            low &= (1 << BITS) - 1
        self._additions = 0


def _bit_width(values: Array) -> int:
    return max(int(values.max()), -int(values.min()), 1).bit_length()


def _digit(values: Array, shift: int, width: int) -> Array:
    """Extracts the digit at `shift`, as float64. The top digit carries the sign."""
    digit = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64) >> shift
    return (digit if shift + BITS >= width else digit & (1 << BITS) - 1).astype(np.float64)
