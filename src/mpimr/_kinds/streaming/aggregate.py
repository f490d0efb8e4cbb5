"""`-reducer aggregate`: a key such as `LongValueSum:id` names what to make of its values."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from mpimr._base.errors import Error
from mpimr._engine.groups import Groups
from mpimr._ext.text import Text

Values = Iterable[bytes]


class _Aggregator(NamedTuple):
    reduce: Callable[[Values], bytes]
    combine: Callable[[Values], Values]  # gives fewer values, which reduce to the same


def _folding(reduce: Callable[[Values], bytes]) -> _Aggregator:
    return _Aggregator(reduce, lambda values: [reduce(values)])


def _of_integers(fold: Callable[[Iterable[int]], int]) -> _Aggregator:
    return _folding(lambda values: b"%d" % fold(map(int, values)))


def _java_order(text: bytes) -> bytes:
    return text.decode(errors="replace").encode("utf-16-be")


def _java_double(number: float) -> bytes:
    """As Java's Double.toString spells it."""
    if not math.isfinite(number):
        return str(Decimal(number)).encode()
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits}{'.0' * ('.' not in digits)}E{int(exponent)}".encode()


def _sum_doubles(values: Values) -> bytes:
    """The sum is rounded once, so it does not depend on the order of the values."""
    infinite = 0.0  # kept apart, since fsum refuses infinities of both signs

    def finite() -> Iterator[float]:
        nonlocal infinite
        for number in map(float, values):
            if math.isfinite(number):
                yield number
            else:
                infinite += number

    return _java_double(math.fsum(finite()) + infinite)


def _histogram(values: Values) -> Counter[bytes]:
    """A value may end with a tab and the number of times that it counts."""
    counts: Counter[bytes] = Counter()
    for value in values:
        item, tab, times = value.rpartition(b"\t")
        counts[item if tab else value] += int(times) if tab else 1
    return counts


def _describe_histogram(values: Values) -> bytes:
    """The number of distinct values, and the least, median, most, mean and deviation of counts."""
    counts = sorted(_histogram(values).values())
    size, mean, squares = len(counts), sum(counts) / len(counts), 0.0
    for count in counts:  # one by one, for Hadoop's rounding
        squares += (count - mean) * (count - mean)
    spread = _java_double(mean), _java_double(math.sqrt(squares / size))
    return b"%d\t%d\t%d\t%d\t%s\t%s" % (size, counts[0], counts[size // 2], counts[-1], *spread)


_AGGREGATORS = {
    b"LongValueSum": _of_integers(sum),
    b"LongValueMax": _of_integers(max),
    b"LongValueMin": _of_integers(min),
    b"DoubleValueSum": _Aggregator(_sum_doubles, lambda values: values),
    b"StringValueMax": _folding(partial(max, key=_java_order)),
    b"StringValueMin": _folding(partial(min, key=_java_order)),
    b"UniqValueCount": _Aggregator(lambda values: b"%d" % len({*values}), set),
    b"ValueHistogram": _Aggregator(
        _describe_histogram, lambda values: [b"%s\t%d" % n for n in _histogram(values).items()]
    ),
}


def combine(groups: Groups) -> tuple[Text, Text]:
    keys, combined = [], []
    for key, values in groups:
        with _aggregator(key) as aggregator:
            some = [*aggregator.combine(values)]
        keys += [key] * len(some)
        combined += some
    return Text.of(keys), Text.of(combined)


def reduce(groups: Iterable[Groups]) -> Iterator[tuple[bytes, bytes]]:
    """Yields each key, without its aggregator's name, and its result."""
    for key, parts in groupby(chain.from_iterable(groups), itemgetter(0)):
        with _aggregator(key) as aggregator:
            result = aggregator.reduce(chain.from_iterable(values for _, values in parts))
        yield key.partition(b":")[2], result


@contextmanager
def _aggregator(key: bytes) -> Iterator[_Aggregator]:
    name, colon, _ = key.partition(b":")
    if not colon or name not in _AGGREGATORS:
        names = b", ".join(_AGGREGATORS).decode()
        raise Error(f"aggregate got the key {_show(key)}; it takes NAME:KEY, with one of {names}")
    try:
        yield _AGGREGATORS[name]
    except (ValueError, OverflowError) as error:
        raise Error(f"aggregate cannot use the values of {_show(key)}: {error!s:.200}") from None


def _show(key: bytes) -> str:
    return repr(key[:100].decode(errors="replace"))
