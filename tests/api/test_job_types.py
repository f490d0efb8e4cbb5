"""The types of keys and values that a job may yield."""

import numpy as np
import pytest
from small_jobs import TINY, run, yielding

import mpimr as mr

pytestmark = pytest.mark.usefixtures("numbers")


STRINGS = ["", "\0", "\0\0", "\0\1", "\1", "a", "a\0", "a b", "b" * 70_000, "\u00e9", "\U0001f600"]
ASCENDING = {
    "int": [-(2**63), -256, -1, 0, 1, 255, 2**53 + 1, 2**63 - 1],
    "float": [-np.inf, -1e300, -1.5, -5e-324, 0.0, 5e-324, 0.1, np.inf],
    "str": STRINGS,
    "bytes": [*map(str.encode, STRINGS), b"\xff", b"\xff\xff"],
    "tuple": [(s, n, b) for s in STRINGS[:7] for n in (-1, 0) for b in (b"", b"\0", b"\xff")],
}


@pytest.mark.parametrize("kind", ASCENDING)
def test_keys_and_values_arrive_unchanged_and_in_order(kind):
    items, seen = ASCENDING[kind], []

    def note(key, values):
        seen.append((key, values))
        yield key, None

    found = run(
        yielding(*[(key, value) for key in items[::-1] for value in items[::-4]]),
        reduce=note,
        sort_values=True,
    )
    assert found == [item if kind == "tuple" else (item,) for item in items]
    assert repr(sorted(seen)) == repr([(key, items[::-4][::-1]) for key in items])


def test_there_is_one_zero_and_one_nan():
    found = run(yielding((0.0, 1), (-0.0, 1), (np.nan, 1), (-np.nan, 1)), reduce=mr.sum)
    assert repr(found) == "[(0.0, 2), (nan, 2)]"


def test_numpy_scalars_and_booleans_are_numbers():
    pairs = (np.int8(1), np.float32(0.5)), (True, 0.25), (np.uint64(1), np.float64(1))
    assert run(yielding(*pairs), reduce=mr.sum) == [(1, 1.75)]


@pytest.mark.parametrize("name", ["sum", "min", "max", "mean"])
def test_arrays_are_reduced_element_by_element(name):
    def mapper(line):
        yield 0, np.array([[int(line), -int(line)]])

    fold, n = getattr(np, name), np.arange(1, 1001)
    assert run(mapper, reduce=getattr(mr, name), engine=TINY) == [(0, [[fold(n), fold(-n)]])]


def test_tuples_are_summed_by_field_but_compared_whole():
    numbers = range(1, 1001)
    assert run(lambda line: [(0, (1, int(line) / 4))], reduce=mr.sum) == [(0, 1000, 500500 / 4)]
    for fold, plain in [(mr.min, min), (mr.max, max)]:
        found = run(lambda line: [(0, (int(line) % 7, line))], reduce=fold, engine=TINY)
        assert found == [(0, *plain((n % 7, str(n)) for n in numbers))]


def test_sums_of_integers_are_exact():
    most = 2**63 - 1
    assert run(yielding((0, most), (0, most), (0, -most)), reduce=mr.sum) == [(0, most)]
    assert run(yielding((0, most), (0, most)), reduce=mr.mean) == [(0, float(most))]
    with pytest.raises(mr.Error, match="overflow"):
        run(yielding((0, most), (0, 1)), reduce=mr.sum)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1, 1), ("1", 1)),
        (("a", 1), (b"a", 1)),
        ((1, 1), ((1,), 1)),
        (((1, 2), 1), ((1, 2, 3), 1)),
        ((1, (1, 1)), (1, None)),
        ((1, np.ones(2)), (1, np.ones(3))),
        ((1, {}), (1, b"{}")),
    ],
    ids=str,
)
def test_types_are_never_mixed(first, second):
    with pytest.raises(mr.Error, match=r"in.txt:2\b.*one type"):
        run(yielding(first, second), reduce=mr.count)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (5, "yield key, value"),
        ((1, 2, 3), "yield key, value"),
        (({"a": 1}, 1), "key"),
        ((1, {1, 2}), "a set"),
        (((1, (2, 3)), 1), "flat tuples"),
        ((np.ones(2), 1), "array as a key"),
        ((1, 2**64), "64 bits"),
        ((1, 1j), "a complex"),
        (("\ud800", 1), "cannot be stored"),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("line", [1, 2])
def test_what_cannot_be_stored_is_named(pair, message, line):
    with pytest.raises(mr.Error, match=rf"in.txt:{line}\b.*{message}"):
        run(yielding(*[(1, 1), pair][-line:]))


@pytest.mark.parametrize("engine", [{}, {"max_bad_records": 1}], ids=str)
def test_a_mapper_may_reuse_an_array(engine):
    def mapper(line):
        value = np.zeros(1, int)
        for key in (1, 2):
            value[0] = key
            yield key, value

    assert run(mapper, reduce=mr.sum, engine=engine) == [(1, [1000]), (2, [2000])]
