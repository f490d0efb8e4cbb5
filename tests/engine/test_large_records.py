"""Keys and values of megabytes."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute, on_one_rank_and_two
from records import rows


@on_one_rank_and_two
def test_sums_of_large_arrays(ranks):
    job = mr.job(reduce=mr.sum)(lambda n: ((key, np.ones(1038240)) for key in range(19)))
    found = compute(job, range(4), ranks=ranks)
    assert found["key"].tolist() == [*range(19)]
    assert found["value"].shape == (19, 1038240) and (found["value"] == 4).all()


@on_one_rank_and_two
@pytest.mark.slow
def test_keys_that_differ_only_far_from_their_start(ranks):
    draw = random.Random(0)
    sizes = 0, 1023, 1024, 1025, 2048, 5000
    lines = [
        "".join("x" * draw.choice(sizes) + draw.choice("xy") for _ in "ab") for _ in range(400)
    ]
    Path("in.txt").write_text("\n".join(lines))
    small = {"memory_per_rank": "64K", "ranks": ranks}
    assert compute("sort", "in.txt", **small)["key"].tolist() == sorted(map(str.encode, lines))
    job = mr.job(reduce=lambda key, ones: [(key, sum(ones))], stream_values=True, partitions=1)
    found = compute(job(lambda line: [(line, 1)]), "in.txt", **small)
    assert rows(found) == [(line, lines.count(line)) for line in sorted({*lines})]


@on_one_rank_and_two
@pytest.mark.parametrize(("part", "size"), [("key", 5 << 20), ("value", 17 << 20)])
def test_a_record_over_the_limit_names_a_budget_that_holds_it(part, size, ranks):
    job = mr.job()(lambda n: [("x" * size, n) if part == "key" else (n, "x" * size)])
    with pytest.raises(mr.Error, match=f"a {part} of .* over the limit") as error:
        compute(job, [1], memory_per_rank="128M", ranks=ranks)
    budget = re.search(r"--memory-per-rank to (\w+)", str(error.value))[1]
    assert len(compute(job, [1], memory_per_rank=budget)[part][0]) == size
