"""What a user's function can ask of the job that is calling it."""

import operator
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from mpimr._base.errors import UsageError
from mpimr._engine.context import ENGINE_COUNTERS


class _Now(threading.local):
    counters: Counter[str] | None = None
    path: str | None = None


now = _Now()


@contextmanager
def counting_in(counters: Counter[str]) -> Iterator[None]:
    outer, now.counters = now.counters, counters
    try:
        yield
    finally:
        now.counters, now.path = outer, None


def increment(name: str, amount: int = 1) -> None:
    """Adds `amount` to your own counter `name`. Its total is in the summary and `Result.counters`.

    >>> @mr.job()
    ... def count_blanks(line):
    ...     mr.increment("blank lines", not line)
    ...     yield line, None
    """
    if name in ENGINE_COUNTERS:
        raise UsageError(f"the counter {name!r} is the engine's own; choose another name")
    if now.counters is not None:  # a mapper may be called by itself, in a test
        now.counters[str(name)] += operator.index(amount)


def input_file() -> str:
    """Returns the path of the file that the mapper's current record is from.

    >>> @mr.job(reduce=mr.count)
    ... def lines_per_file(line):
    ...     yield mr.input_file(), None
    """
    if now.path is None:
        raise UsageError("mr.input_file() is for use in a mapper, while its job runs")
    return now.path
