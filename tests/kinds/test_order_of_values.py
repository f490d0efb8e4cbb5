"""Values are ordered as Python orders them, in which -0.0 equals 0.0."""

import itertools
from pathlib import Path

import pytest

import mpimr as mr
from harness import compute
from records import rows

PAIRS = [*zip(itertools.cycle([0.0, -0.0, -0.0, 1.5, -2.0]), (n * 37 % 500 for n in range(500)))]


@pytest.fixture(autouse=True, params=["8K", "64M"])
def run(request, _in_a_folder_of_its_own):
    Path("in.txt").write_text("".join(f"{x} {n}\n" for x, n in PAIRS))

    def run(record, **settings):
        job = mr.job(**settings)(
            lambda line: [record(float(line.split()[0]), int(line.split()[1]))]
        )
        return rows(compute(job, "in.txt", split_size=700, memory_per_rank=request.param))

    return run


@pytest.mark.parametrize("top", [1, 250, 900])
def test_top(run, top):
    expected = sorted(((n, x) for x, n in PAIRS), key=lambda row: (-row[1], row[0]))[:top]
    assert repr(run(lambda x, n: (n, x), top=top)) == repr(expected)


def test_sort_values(run):
    def each(key, values):
        return enumerate(values)

    found = run(lambda x, n: (0, (x, n)), reduce=each, sort_values=True, stream_values=True)
    assert repr([row[1:] for row in found]) == repr(sorted(PAIRS))


@pytest.mark.parametrize(("fold", "extreme"), [(mr.min, min), (mr.max, max)])
def test_the_extreme_tuple(run, fold, extreme):
    found = run(lambda x, n: (int(x == 0), (x, n)), reduce=fold)
    assert repr(found[1][1:]) == repr(extreme(pair for pair in PAIRS if pair[0] == 0))


def test_sorted_keys(run):
    assert run(lambda x, n: ((x, n), None), sort=True) == sorted(PAIRS)
