"""The names of the compiled reducers."""

from numbers import Integral, Real
from typing import Literal

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import UsageError


@quick_dataclass
class Fold(Value):
    """A compiled reducer, as `name` says. It gives one row for each key.

    mr.sum, mr.mean, mr.std, mr.fsum: of numbers, or of arrays and tuples element by element.
        `std` is NumPy's. `fsum` rounds once, as `math.fsum` does, so no order of adding changes it.
    mr.min, mr.max: the same, but strings, lists and tuples are ordered as Python orders them.
    mr.median: exact, of numbers or tuples of them.
    mr.count, mr.count_distinct: of any values.

    All but `mr.count` pass over missing values. `reduce=(mr.min, mr.max)` runs several at once.

    >>> @mr.job(reduce=mr.max)
    ... def longest(line):
    ...     yield from ((word[0], len(word)) for word in line.split())
    """

    name: str

    def __repr__(self) -> str:
        return f"mr.{self.name}"


sum, min, max, count, mean = map(Fold, ("sum", "min", "max", "count", "mean"))
std, fsum, median, count_distinct = map(Fold, ("std", "fsum", "median", "count_distinct"))


@quick_dataclass
class Quantile(Fold):
    q: float

    def __repr__(self) -> str:
        return f"mr.quantile({self.q})"


def quantile(q: float) -> Fold:
    """A compiled reducer: NumPy's quantile of each key's numbers, exactly, for `q` from 0 to 1.

    >>> @mr.job(reduce=(mr.quantile(0.05), mr.quantile(0.95)))
    ... def spread(line):
    ...     yield from ((word[0], len(word)) for word in line.split())
    """
    if not isinstance(q, Real) or not 0 <= float(q) <= 1:
        raise UsageError(f"mr.quantile takes a number from 0 to 1, not {q!r}")
    return Quantile("quantile", float(q))


@quick_dataclass
class Largest(Value):
    count: int


def largest(k: int) -> Largest:
    """A compiled reducer: a row for each of a key's `k` greatest values, the greatest first.

    Tuples are ordered as Python orders them. A value is passed over if it, or its first field, is
    missing or NaN.

    >>> @mr.job(reduce=mr.largest(3))
    ... def longest(line):
    ...     yield from ((word[0], (len(word), word)) for word in line.split())
    """
    if not isinstance(k, Integral) or not 0 < int(k) <= 100_000:
        raise UsageError(f"mr.largest takes a number from 1 to 100,000, not {k!r}")
    return Largest(int(k))


@quick_dataclass
class Join(Value):
    how: str


def join(how: Literal["inner", "left", "anti"] = "inner") -> Join:
    """A compiled reducer that joins two mappers: the key, the first's fields, and the second's.

    how: "inner" gives a row for each pair of records with one key. "left" also keeps the first's
        records that have no match, with the other fields missing. "anti" keeps only those.

    A key with a missing field matches nothing. A key may have any number of records.

    >>> @mr.job(reduce=mr.join("left"), columns=["line", "length", "words"])
    ... def lengths(line):
    ...     yield line, len(line)
    >>> @lengths.also()
    ... def words(line):
    ...     yield line, len(line.split())
    """
    if how not in ("inner", "left", "anti"):
        raise UsageError(f'mr.join takes "inner", "left" or "anti", not {how!r}')
    return Join(how)
