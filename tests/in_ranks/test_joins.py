"""Each method of `mr.join` against plain Python."""

from collections import Counter, defaultdict

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._kinds.tables import join_stages, joins
from records import rows

HOWS = pytest.mark.parametrize("how", ["inner", "left", "anti"])
KEYS = {
    "dense": lambda n: n,
    "sparse": lambda n: n * 10**15 - 7,
    "text": lambda n: mr.Text.of([f"k{i}" for i in n.tolist()], True),
}


@pytest.fixture
def methods(monkeypatch):
    """Those that joins have used, in order."""
    used, resolve = [], join_stages.PlannedJoin.resolve
    names = {stage: name for name, stage in join_stages._METHODS.items()}

    def recording(planned):
        stage = resolve(planned)
        used.append(names[type(stage)])
        return stage

    monkeypatch.setattr(join_stages.PlannedJoin, "resolve", recording)
    monkeypatch.setattr(joins, "FEW", 16)
    return used


def joined(how, left, right):
    matches = defaultdict(list)
    for key, value in right:
        matches[key].append(value)
    if how == "anti":
        return Counter(pair for pair in left if not matches[pair[0]])
    return Counter((*p, m) for p in left for m in matches[p[0]] or [None] * (how == "left"))


def pairs(mapper, numbers):
    ((keys, values),) = mapper(np.array(numbers))
    return [*zip(keys.tolist(), values.tolist(), strict=True)]


@HOWS
@pytest.mark.parametrize(("key", "repeats"), [("dense", True), ("sparse", False), ("text", True)])
@pytest.mark.parametrize(
    ("sizes", "memory", "method"),
    [
        ((3000, 400), "1G", "broadcast"),
        ((400, 3000), "1G", "broadcast"),
        ((900, 800), "200K", "shuffle"),
    ],
)
def test_methods(how, key, repeats, sizes, memory, method, methods):
    def left(n):
        yield KEYS[key](n % 500 if repeats else 2 * n), n

    def right(n):
        yield (
            KEYS[key](n % 300 + 250 if repeats else 3 * n),
            mr.Text.of(["a", "bb", ""], True)[n % 3],
        )

    job = mr.job(batch=True, reduce=mr.join(how), sort=False)(left)
    job.also(batch=True)(right)
    inputs = [*map(range, sizes)]
    found = rows(compute(job, *inputs, memory_per_rank=memory))
    assert Counter(found) == joined(how, *map(pairs, (left, right), inputs))
    assert methods == [method]


@HOWS
@pytest.mark.parametrize("spread", [{"reduce": mr.sum, "sort": False}, {"reduce": mr.sum}, {}])
@pytest.mark.parametrize("shift", [0, 1000], ids=["same key", "new key"])
def test_a_partitioned_side_stays_in_place(how, spread, shift, methods, monkeypatch):
    monkeypatch.setattr(join_stages, "SMALL", 0)
    monkeypatch.setattr("mpimr._inputs.kept.IMBALANCE", 100)

    def large(n):
        yield (n if "reduce" in spread else np.where(n % 2, n, 4)), n

    def left(key, value):
        yield key + shift, value

    def right(n):
        yield 4 * n, -n

    job = mr.job(batch=True, reduce=mr.join(how), sort=False)(left)
    job.also(batch=True)(right)
    shuffled = []

    @mr.steps
    def chain(numbers, others, *, output):
        placed = mr.run(mr.job(batch=True, **spread)(large), numbers)
        shuffled.append(mr.run(job, placed, others, output=output).counters["shuffled_records"])

    found = rows(compute(chain, range(4000), range(600)))
    lefts = [(key + shift, value) for key, value in pairs(large, range(4000))]
    assert Counter(found) == joined(how, lefts, pairs(right, range(600)))
    assert methods[0] == "in place"
    assert len(methods) == (2 if shift else 1)
    assert shift or shuffled[0] < 700
