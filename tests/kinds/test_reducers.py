"""Missing values, times and lists under every reducer, against plain Python and NumPy."""

import itertools
import math
import random
import statistics
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import mpimr as mr
from harness import compute
from records import rows

SMALL = {"memory_per_rank": "16K", "split_size": 200}  # so that common keys outgrow memory
BUDGETS = pytest.mark.parametrize("engine", [{}, SMALL, SMALL | {"no_combine": True}], ids=str)


def emitting(pairs, name):
    """A mapper that yields these pairs, and its input."""
    Path(name).write_text("".join(f"{n}\n" for n in range(len(pairs))))
    return lambda line: [pairs[int(line)]]


def run(pairs, engine={}, **declared):  # noqa: B006
    return rows(compute(mr.job(**declared)(emitting(pairs, "in.txt")), "in.txt", **engine))


def in_order(item):
    return [*map(in_order, item)] if isinstance(item, tuple) else (item is None, item)


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return sorted(groups.items(), key=lambda group: in_order(group[0]))


def skewed(draw, count=700):
    """Key 0 is common, key 7 has only missing values, and so do the first records."""
    rng = random.Random(0)
    keys = rng.choices([0, 0, 0, 0, 0, 1, 2, 3, 7, None], k=count)
    return [
        (key, None if key == 7 or n < 90 or rng.random() < 0.2 else draw(rng))
        for n, key in enumerate(keys)
    ]


REFERENCES = {
    mr.sum: sum,
    mr.min: min,
    mr.max: max,
    mr.mean: np.mean,
    mr.std: np.std,
    mr.fsum: math.fsum,
    mr.median: np.median,
}


def reference(fold, values):
    present = [value for value in values if value is not None]
    if fold in (mr.count, mr.count_distinct):
        return len(values) if fold == mr.count else len({repr(value) for value in present})
    result = REFERENCES[fold](present) if present else None
    return pytest.approx(result, rel=1e-12) if fold in (mr.mean, mr.std) and present else result


NUMBERS = {"int": lambda rng: rng.randrange(-50, 50), "float": lambda rng: rng.randrange(99) / 8}
OTHERS = {
    "str": lambda rng: rng.choice(["", "a", "é", "b\0"]) * rng.randrange(3),
    "bytes": lambda rng: b"\xff" * rng.randrange(12),
    "date": lambda rng: date(1960, 1, 1) + timedelta(rng.randrange(9000)),
    "datetime": lambda rng: datetime(1960, 1, 1) + timedelta(rng.random() * 9000),
    "list": lambda rng: [rng.randrange(-2, 2) for _ in range(rng.randrange(3))],
}
ANY_TYPE = (mr.min, mr.max, mr.count, mr.count_distinct)


@BUDGETS
@pytest.mark.parametrize(
    ("kind", "folds"),
    [
        *itertools.product(NUMBERS, [*REFERENCES, mr.count, mr.count_distinct]),
        *itertools.product(NUMBERS, [(mr.min, mr.mean, mr.count), (*REFERENCES, *ANY_TYPE)]),
        *itertools.product(OTHERS, [mr.max, ANY_TYPE[:3], ANY_TYPE]),
    ],
    ids=str,
)
def test_compiled_reducers_pass_over_missing_values(kind, folds, engine):
    pairs = skewed((NUMBERS | OTHERS)[kind])
    each = folds if isinstance(folds, tuple) else [folds]
    expected = [(key, *(reference(f, values) for f in each)) for key, values in grouped(pairs)]
    assert run(pairs, engine, reduce=folds) == expected


@BUDGETS
@pytest.mark.parametrize("reduce", [mr.mean, mr.median, (mr.max, mr.fsum)], ids=str)
def test_each_field_has_its_own_missing_values(reduce, engine):
    ints, floats = skewed(NUMBERS["int"]), skewed(NUMBERS["float"])[::-1]
    pairs = [(key, (a, b)) for (key, a), (_, b) in zip(ints, floats, strict=True)]
    folds = reduce if isinstance(reduce, tuple) else (reduce, reduce)
    assert run(pairs, engine, reduce=reduce) == [
        (key, *map(reference, folds, zip(*values, strict=True))) for key, values in grouped(pairs)
    ]


@BUDGETS
def test_fsum_rounds_once(engine):
    rng = random.Random(1)
    numbers = [rng.uniform(-1, 1) * 2.0 ** rng.randrange(-1074, 1000) for _ in range(300)]
    pairs = [(n % 3, x) for n, x in enumerate(numbers)] + [(0, -x) for x in numbers[3::3]]
    pairs += [(4, 1e100), (4, 1.0), (4, -1e100), (5, math.inf), (5, 1.0), (6, 5e-324), (6, -0.0)]
    assert run(pairs, engine, reduce=mr.fsum) == [(k, math.fsum(v)) for k, v in grouped(pairs)]


@pytest.mark.parametrize("count", [3, 500])
def test_nan_is_a_value_and_not_a_missing_one(count):
    pairs = [(0, -math.nan), *((0, float(n)) for n in range(count)), (0, math.nan), (0, -0.0)]
    [(_, *results, distinct)] = run(pairs, SMALL, reduce=(*REFERENCES, mr.count_distinct))
    assert np.isnan(results).all() and distinct == count + 1


@BUDGETS
@pytest.mark.parametrize("step", [1, 0.25])
def test_std_of_ascending_numbers_far_from_zero(step, engine):
    numbers = [1_700_000_000_000_000 + n // 10 * step for n in range(900)]
    [(_, found)] = run([(0, x) for x in numbers], engine, reduce=mr.std)
    assert found == pytest.approx(statistics.pstdev(numbers), rel=1e-12)


def listed(key, values):
    assert iter(values) is values
    yield key, repr([*values])


@BUDGETS
def test_streamed_values_in_order(engine):
    pairs = skewed(lambda rng: rng.choice("abc") * rng.randrange(4))
    found = run(pairs, engine, reduce=listed, stream_values=True, sort_values=True)
    assert found == [(key, repr(sorted(values, key=in_order))) for key, values in grouped(pairs)]


def test_a_reducer_may_leave_a_stream_early():
    pairs = [(n % 2, n % 2) for n in range(900)]
    first = run(pairs, SMALL, reduce=lambda key, values: [(key, next(values))], stream_values=True)
    assert first == [(0, 0), (1, 1)]


def run_join(left, right, engine, **declared):
    job = mr.job(**declared)(emitting(left, "left.txt"))
    job.also()(emitting(right, "right.txt"))
    return rows(compute(job, "left.txt", "right.txt", **engine))


@BUDGETS
@pytest.mark.parametrize("how", ["inner", "left", "anti"])
@pytest.mark.parametrize("sort", [True, False])
def test_join(how, sort, engine):
    left = skewed(NUMBERS["int"], 300) + [(9, 1)] * 80
    right = [(key, (str(n), n / 2)) for n, key in enumerate([None, 1, 1, 5] + [0] * 40)]
    expected = []
    for key, value in left:
        matches = [other for k, other in right if k == key and key is not None]
        if how == "anti":
            expected += [(key, value)] * (not matches)
        else:
            expected += [(key, value, *m) for m in matches or [(None, None)] * (how == "left")]
    found = run_join(left, right, engine, reduce=mr.join(how), sort=sort)
    assert sorted(found, key=in_order) == sorted(expected, key=in_order)
    assert not sort or [row[0] for row in found] == sorted((r[0] for r in found), key=in_order)


def test_a_left_join_with_nothing_on_the_right():
    found = run_join([(1, 2)], [], {}, reduce=mr.join("left"), columns=["k", "a", "b", "c"])
    assert found == [(1, 2, None, None)]


def test_a_key_with_a_missing_field_matches_nothing():
    pairs = [((1, None), 1), ((1, "a"), 2)]
    assert run_join(pairs, pairs, {}, reduce=mr.join()) == [(1, "a", 2, 2)]


def test_a_python_join_streams_each_side():
    def count(key, left, right):
        yield key, (sum(left), sum(right))

    found = run_join([(0, 1)] * 500, [(0, 2)] * 400, SMALL, reduce=count, stream_values=True)
    assert found == [(0, 500, 800)]


@BUDGETS
@pytest.mark.parametrize("kind", ["int", "float", "str", "bytes", "date"])
def test_descending(kind, engine):
    keys = [(b, a) for a, b in skewed((NUMBERS | OTHERS)[kind], 300)]
    expected = [(*key, keys.count(key)) for key in {*keys}]
    for place in (1, 0):  # None stays last
        expected.sort(key=lambda row: (row[place] is not None, row[place]), reverse=True)
    assert run([(key, None) for key in keys], engine, reduce=mr.count, descending=True) == expected


@pytest.mark.parametrize("engine", [{}, SMALL], ids=str)
@pytest.mark.parametrize("sort", [True, False])
def test_types_that_are_learned_late(sort, engine):
    late = [(None, [], None)] * 200 + [("a", [1.5], None), (None, None, None), ("b", [], None)]
    assert run([(None, row) for row in late], engine, sort=sort) == late
    pairs = [(None, None)] * 200 + [(1, None), (2, date(2024, 2, 29))]
    assert run(pairs, engine, sort=sort) == sorted(pairs, key=in_order if sort else bool)


def test_a_part_that_is_always_none_has_no_column():
    job = mr.job(sort=False)(emitting([(None, None), (1, None)], "in.txt"))
    assert [*compute(job, "in.txt")] == ["key"]
    job = mr.job(reduce=mr.sum)(emitting([(None, 1), (None, 2)], "in.txt"))
    assert {name: c.tolist() for name, c in compute(job, "in.txt").items()} == {"value": [3]}


def test_top_puts_missing_values_last():
    pairs = [("a", None), ("b", 1.0), ("c", -math.inf), ("d", 2.0)]
    assert run(pairs, top=4) == [pairs[i] for i in (3, 1, 2, 0)]


def test_a_batch_yields_masks_times_and_lists():
    @mr.job(batch=True, sort=False)
    def job(lines):
        times = np.array(["2024-01-01T00:00:01", "NaT"], "M8[ns]")
        numbers = np.ma.array([1, 2], mask=[True, False])
        yield None, (numbers, times, ["a", None], [[1], []], None, date(2000, 1, 2))

    Path("in.txt").write_text("x\n")
    assert rows(compute(job, "in.txt")) == [
        (None, datetime(2024, 1, 1, 0, 0, 1), "a", [1], None, date(2000, 1, 2)),
        (2, None, None, [], None, date(2000, 1, 2)),
    ]


def test_a_null_of_arrow_leaves_integers_whole():
    ids = [2**60 + 1, None]
    job = mr.job(batch=True)(lambda lines: [(0, (pa.array(ids), pa.chunked_array([ids])))])
    Path("in.txt").write_text("x\n")
    assert rows(compute(job, "in.txt")) == [(0, id, id) for id in ids]


def test_a_time_with_a_zone_is_kept_as_utc():
    noon = datetime(2024, 6, 1, 12, tzinfo=UTC)
    same = [noon, noon.astimezone(timezone(timedelta(hours=-7))), np.datetime64("2024-06-01T12")]
    assert run([(time, None) for time in same], reduce=mr.count) == [(datetime(2024, 6, 1, 12), 3)]


@pytest.mark.parametrize(
    ("pair", "declared", "message"),
    [
        ((1, (1, 2, 3)), {"reduce": (mr.min, mr.max)}, "2 reducers.*a field for each"),
        ((1, "a"), {"reduce": mr.median}, "mr.median needs numbers"),
        ((1, date.min), {"reduce": mr.sum}, "mr.sum needs numbers"),
        ((1, 1), {"reduce": (mr.min, sum)}, "all be compiled"),
        ((1, 1), {"reduce": mr.join()}, "two mappers"),
        ((1, 1), {"reduce": mr.sum, "stream_values": True}, "written in Python"),
        ((1, 1), {"descending": True, "sort": False}, "sorts by key"),
        (([1], 1), {}, "as a key"),
        ((1, [0] * (2**20 + 1)), {}, "the limit is 1,048,576"),
        ((1, np.datetime64(1, "ns")), {}, "finer than a microsecond"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(pair, declared, message):
    with pytest.raises(mr.Error, match=message):
        run([pair], **declared)


@pytest.mark.parametrize("declared", [{"sort": False}, {"reduce": (mr.mean, mr.max)}], ids=str)
def test_missing_values_survive_checkpoints(declared):
    pairs = [(key, (value, value)) for key, value in skewed(NUMBERS["float"], 300)]
    expected, stops = run(pairs, **declared), 0
    job = mr.job(**declared)(emitting(pairs, "in.txt"))
    while True:
        try:
            found = compute(job, "in.txt", checkpoint="saved", time_limit=0, split_size=150)
            break
        except mr.Error as error:
            assert error.status == 75 and (stops := stops + 1) < 100
    assert stops > 4 and rows(found) == expected
