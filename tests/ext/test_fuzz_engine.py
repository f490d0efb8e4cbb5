"""Jobs against plain Python, at sizes on both sides of where the compiled buffers and tables grow.

Under the sanitizers, this is what drives the combiners, joins, codec, sorts and encoders.
"""

import math
import statistics
from collections import defaultdict

import numpy as np
import pytest

import mpimr as mr
from fuzzing import draws
from harness import compute
from mpimr._ext import combine
from mpimr._ext.text import Text
from records import rows

# Tables double at powers of two. Slots hold 11 or 27 bytes of a key, and sorts compare 8 at a time.
COUNTS = [2**bits + step for bits in (1, 6, 8, 10, 13) for step in (-1, 0, 1)]
KEY_SIZES = 0, 1, 7, 8, 9, 10, 11, 12, 16, 17, 25, 26, 27, 28, 127, 128, 1024, 1025
BUDGETS = "64K", "1M", "256M"
OUTPUTS = "out.h5", "out.parquet", "out.jsonl"
FOLDS = {
    mr.sum: sum,
    mr.fsum: math.fsum,
    mr.min: min,
    mr.max: max,
    mr.count: len,
    mr.mean: statistics.fmean,
    mr.std: statistics.pstdev,
    mr.median: statistics.median,
    mr.count_distinct: lambda values: len({*values}),
}


def keys_of(draw, count):
    """So many distinct keys of one type."""
    size = draw.choice(KEY_SIZES if count < 2000 else KEY_SIZES[:-2])
    step = draw.choice([1, 3, 2**20, 2**48])
    make = draw.choice(
        [
            lambda n: (n - count // 2) * step,
            lambda n: n / 8 - 3,
            lambda n: f"{n:0{size}}",
            lambda n: f"{n}\0é".ljust(draw.choice([0, size]), "x"),
            lambda n: (n % 3, f"{n:0{size}}"),
        ]
    )
    return [make(n) for n in range(count)]


def pairs_of(draw, keys):
    scale = draw.choice([1, 2**30, 0.125])
    keys = keys + draw.choices(keys[: draw.choice(COUNTS)], k=draw.choice(COUNTS))
    draw.shuffle(keys)
    return [(key, draw.randrange(-99, 99) * scale) for key in keys]


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def flat(key):
    return key if isinstance(key, tuple) else (key,)


def run(draw, job, *inputs):
    options = {"output": draw.choice(OUTPUTS), "memory_per_rank": draw.choice(BUDGETS)}
    return rows(compute(job, *inputs, **options))


def copy(key, value):
    yield key, value


@pytest.mark.parametrize("fold", FOLDS, ids=str)
def test_combiners(fold):
    for draw in draws(8):
        pairs = pairs_of(draw, keys_of(draw, draw.choice(COUNTS)))
        found, groups = run(draw, mr.job(reduce=fold)(copy), pairs), grouped(pairs)
        assert [row[:-1] for row in found] == sorted(map(flat, groups))
        expected = [FOLDS[fold](groups[key]) for key in sorted(groups)]
        np.testing.assert_allclose([row[-1] for row in found], expected, 1e-9, 1e-6)


@pytest.mark.parametrize("fold", [mr.sum, mr.max, mr.mean, mr.std], ids=str)
@pytest.mark.parametrize(("keys", "lanes"), [(300, 3), (70, 2**12), (19, 2**16 + 1), (3, 2**20)])
def test_combiners_of_arrays(fold, keys, lanes):
    """The states take from 7 KB to 100 MB, and one of 16 MiB grows in smaller steps."""
    ramp = np.arange(lanes) / 4
    job = mr.job(reduce=fold)(lambda n: ((key, ramp * n + key) for key in range(keys)))
    found = compute(job, [1, 3], memory_per_rank="1G")["value"]
    both = np.stack([ramp * n + np.arange(keys)[:, None] for n in (1, 3)])
    expected = {mr.sum: np.sum, mr.max: np.max, mr.mean: np.mean, mr.std: np.std}[fold](both, 0)
    assert np.array_equal(found, expected)


def test_a_table_of_keys_outgrows_every_size():
    for draw in draws(3):
        table = combine.KeyTable(draw.choice([0, 1 << 20]), 0, draw.choice([0, 1 << 26]))
        known, size = {}, draw.choice([4, 12, 300])  # 60,000 of the last pass 16 MiB
        while len(known) < 60_000:
            batch = [f"{draw.randrange(10**6):0{size}}" for _ in range(draw.choice(COUNTS))]
            expected = [known.setdefault(key, len(known)) for key in batch]
            assert table.number(Text.of(batch, True)).tolist() == expected
        assert table.keys(0, len(known)).tolist() == [*map(str.encode, known)]


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
def test_joins(how):
    for draw in draws(10):
        keys = keys_of(draw, draw.choice(COUNTS))
        left = pairs_of(draw, keys)
        others = draw.sample(keys, len(keys) // 2 + 1)
        right = [(key, n) for n, key in enumerate(others + others[:5])]
        job, matches = mr.job(reduce=mr.join(how))(copy), grouped(right)
        job.also()(copy)
        alone = {"inner": [], "left": [(None,)], "anti": [()]}[how]
        expected = [
            (*flat(key), value, *rest)
            for key, value in left
            for rest in ([(n,) for n in matches[key] if how != "anti"] if key in matches else alone)
        ]
        assert run(draw, job, left, right) == sorted(expected)


def test_sorts_and_the_codec():
    for draw in draws(16):
        keys = keys_of(draw, draw.choice(COUNTS))
        size = draw.choice(COUNTS[: 9 if len(keys) < 2000 else 3])
        make = draw.choice(
            [lambda n: "é\0" * n, lambda n: [*range(n)], lambda n: ["a\0" * n], lambda n: {"n": n}]
        )
        pairs = [(key, make(draw.randrange(size) + 1)) for key in draw.sample(keys, len(keys))]
        descending = draw.random() < 0.3
        expected = [(*flat(key), value) for key, value in sorted(pairs, reverse=descending)]
        assert run(draw, mr.job(descending=descending)(copy), pairs) == expected


def test_values_in_order():
    job = mr.job(reduce=lambda key, values: [(key, values)], sort_values=True)(copy)
    for draw in draws(8):
        pairs = pairs_of(draw, keys_of(draw, draw.choice(COUNTS[:12])))
        expected = sorted((*flat(key), sorted(values)) for key, values in grouped(pairs).items())
        assert rows(compute(job, pairs, output=draw.choice(OUTPUTS))) == expected
