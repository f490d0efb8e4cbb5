"""Small jobs over the `numbers` fixture, and their answers."""

import mpimr as mr
from harness import compute
from records import grouped, rows

TINY = {"memory_per_rank": "16K", "split_size": 500}


def run(mapper, *inputs, engine=None, **declaration):
    return rows(compute(mr.job(**declaration)(mapper), *inputs or ["in.txt"], **engine or {}))


def yielding(*pairs):
    """A mapper that yields the n-th pair for line n."""
    return lambda line: pairs[int(line) - 1 : int(line)]


def digits(line):
    yield int(line) % 10, int(line)


def total(key, values):
    yield key, sum(values)


GROUPS = grouped((n % 10, n) for n in range(1, 1001))
TOTALS = [(key, sum(values)) for key, values in GROUPS]
