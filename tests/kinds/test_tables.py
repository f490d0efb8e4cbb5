"""Jobs of keys and values against plain Python, with budgets that make everything spill."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from records import rows

ENGINES = [{}, {"memory_per_rank": "8K", "split_size": 700}, {"no_combine": True}]
engines = pytest.mark.parametrize("engine", ENGINES, ids=str)


@pytest.fixture
def words():
    rng = np.random.default_rng(0)
    drawn = [f"w\u00e9{n}" * (1 + n % 4) for n in rng.zipf(1.3, 4000) % 500]
    Path("in.txt").write_text("\n".join(" ".join(drawn[i : i + 8]) for i in range(0, 4000, 8)))
    return drawn


@pytest.mark.parametrize(
    ("output", "engine"),
    [*(("o.h5", e) for e in ENGINES), ("o.csv", {}), ("o.tsv", ENGINES[1]), ("o.parquet", {})],
    ids=str,
)
def test_wordcount(words, engine, output):
    assert rows(compute("wordcount", "in.txt", output=output, **engine)) == sorted(
        Counter(words).items()
    )


@engines
def test_top_words(words, engine):
    expected = sorted(Counter(words).items(), key=lambda item: (-item[1], item[0]))[:40]
    assert rows(compute("wordcount", "in.txt", top=40, **engine)) == expected


@engines
@pytest.mark.parametrize(
    ("fold", "plain"),
    [(mr.sum, sum), (mr.min, min), (mr.max, max), (mr.count, len), (mr.mean, np.mean)],
)
def test_compiled_reducers(words, engine, fold, plain):
    @mr.job(reduce=fold)
    def lengths(line):
        for word in line.split():
            yield (word[-1], len(word) % 2), len(word) - 9

    groups = defaultdict(list)
    for key, value in lengths(" ".join(words)):
        groups[key].append(value)
    expected = [(*key, plain(values)) for key, values in sorted(groups.items())]
    assert rows(compute(lengths, "in.txt", **engine)) == expected


@pytest.mark.parametrize("engine", [*ENGINES[::2], {"memory_per_rank": "2M"}], ids=str)
def test_python_reducer(words, engine):
    def spread(length, found):
        yield -length, found[0]
        yield -length, found[-1]

    @mr.job(reduce=spread, sort_values=True)
    def by_length(line):
        for word in line.split():
            yield len(word), word

    lengths = sorted({*map(len, words)}, reverse=True)
    expected = [(-n, f(w for w in words if len(w) == n)) for n in lengths for f in (min, max)]
    assert rows(compute(by_length, "in.txt", **engine)) == expected


@engines
def test_sort(words, engine):
    lines = [word.encode() for word in words] + [b"", b"\xff\r", b"a\0", b"a", b"x" * 5000]
    Path("in.txt").write_bytes(b"\n".join(lines))
    mr.run("sort", "in.txt", quiet=True, **engine)
    assert Path("sort.txt").read_bytes() == b"".join(line + b"\n" for line in sorted(lines))


@pytest.mark.parametrize("memory", ["8M", "1G"])
def test_counts_of_many_keys_carry_past_a_byte(memory):
    rng = np.random.default_rng(0)
    keys = np.append(np.arange(70_000), rng.zipf(1.2, 300_000) % 90_000)
    job = mr.job(batch=True, reduce=mr.count)(lambda keys: [(keys, None)])
    found = compute(job, keys, memory_per_rank=memory, split_size=10**5)
    assert rows(found) == sorted(Counter(keys.tolist()).items())
