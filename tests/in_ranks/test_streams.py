"""A file that one rank must read from its start is still mapped by all."""

import gzip
import time
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
import reference
from harness import assert_same, compute

pytestmark = pytest.mark.mpi


def write(path, text):
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith("gz") else text.encode())


@pytest.mark.parametrize("files", [1, 4])
@pytest.mark.parametrize("speculate", [False, True])
def test_compressed_lines(world, once, files, speculate):
    names = [f"{n}.gz" for n in range(files)]
    for number, name in enumerate(names):
        once(write, name, "".join(f"{n}\n" for n in range(number, 4000, files)))
    job = mr.job(reduce=mr.sum)(lambda line: [(int(line) % 9, int(line))])
    table = compute(job, *names, split_size=500, speculate=speculate)
    assert table["value"].tolist() == [sum(range(key, 4000, 9)) for key in range(9)]


def test_a_slow_mapper_shares_even_a_small_file(world, once):
    once(write, "in.gz", "line\n" * 600)

    @mr.job(reduce=mr.count)
    def job(line):
        time.sleep(0.001)
        yield world.rank, None

    assert len(compute(job, "in.gz")["key"]) >= min(world.size, 3)


@pytest.mark.parametrize("names", [["a.txt"], ["a.gz", "b.txt", "c.gz"]])
@pytest.mark.parametrize("shape", [(90, 7), (6, 3001)], ids=["tall", "wide"])
def test_dense_rows_are_numbered_across_ranks(once, names, shape):
    matrix = np.random.default_rng(0).integers(-99, 99, shape)
    for name, part in zip(names, np.array_split(matrix, len(names)), strict=True):
        once(write, name, "".join(" ".join(map(str, row)) + "\n\n" for row in part.tolist()))
    pooled = compute("sumpool", *names, split_size=300, memory_per_rank="256K")
    assert_same(pooled, reference.pool(matrix, "sum", 2))
