"""--limit and --profile."""

import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import cli, compute


@mr.job(reduce=mr.count)
def lines(line):
    yield line, None


@mr.job(reduce=mr.sum)
def total(line, count):
    yield "all", count


@pytest.mark.parametrize(("limit", "expected"), [(1, 1), (150, 150), (201, 201), (999, 400)])
def test_limit_reads_the_first_records(limit, expected):
    for name, first in (("a.txt", 0), ("b.txt", 200)):
        Path(name).write_text("".join(f"{n:03}\n" for n in range(first, first + 200)))
    found = compute(lines, "a.txt", "b.txt", limit=limit, split_size=100)
    assert found["key"].tolist() == [f"{n:03}" for n in range(expected)]


def test_limit_leaves_a_chains_own_results_whole():
    @mr.job()
    def tenfold(line):
        yield from ((f"{line}{n}", 1) for n in range(10))

    @mr.steps
    def chain(*inputs, output):
        mr.run(total, mr.run(tenfold, *inputs), output=output)

    Path("in.txt").write_text("a\nb\nc\n")
    assert compute(chain, "in.txt", limit=2)["value"].tolist() == [20]


def test_limit_is_refused_for_a_matrix_job():
    np.save("in.npy", np.ones((4, 4)))
    with pytest.raises(mr.UsageError, match="--limit takes a job of keys and values"):
        compute("maxpool", "in.npy", limit=2)


JOB = """
import time
import mpimr as mr

def pause():
    time.sleep(0.02)

@mr.job(reduce=mr.count)
def job(line):
    pause()
    yield line, None
"""


def test_profile_adds_up_the_ranks():
    Path("job.py").write_text(JOB)
    Path("in.txt").write_text("word\n" * 20)
    err = cli("run", "job.py", "in.txt", "--profile", "--split-size", 10, ranks=2).stderr
    first, *rest = err.partition("over all ranks\n")[2].splitlines()
    amount, unit = re.fullmatch(
        r" *([\d.]+) (m?s) +\d+%  time.sleep, called by pause", first
    ).groups()
    assert float(amount) * (1000 if unit == "s" else 1) >= 400
    assert any("job (job.py:8)" in line for line in rest) and "stage.py" not in err
