import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import rasterio
import scipy.io
import scipy.sparse

import mpimr as mr
from harness import cli, refusal, write_cells
from mpimr._engine.context import Context
from mpimr._inputs.files import find_files
from mpimr._tools.check.sample import Sample, sample_files
from mpimr._tools.check.variations import Rounding

JOBS = """
import random
import mpimr as mr
from neighbour import pairs

def mean(key, values):
    yield key, sum(values) / len(values)

def first(key, values):
    yield key, values[0]

def add(key, values):
    yield key, tuple(map(sum, zip(*values)))

def divide(key, values, *, scale: float = 1):
    total, count = map(sum, zip(*values))
    yield key, scale * total / count

@mr.job(reduce=divide, combine=add)
def sound(line):
    for key, value in pairs(line):
        yield key, (value, 1)

mean_of_means = mr.job(reduce=mean, combine=mean)(pairs)
value_order = mr.job(reduce=first)(pairs)
hashed = mr.job(reduce=mean, partition=lambda key, count: hash(key) % count)(pairs)

seen = set()

@mr.job(reduce=mr.sum)
def stateful(line):
    if (key := line.split()[0]) not in seen:
        seen.add(key)
        yield key, 1

@mr.job(reduce=mr.sum)
def chance(line):
    yield "sum", random.random()

@mr.job(input=mr.words(), batch=True, reduce=mr.max)
def per_batch(words):
    yield "most", len(words)

@mr.job()
def broken(line):
    yield line, 1 / (line != "k3 0.5")
"""


@pytest.fixture(autouse=True)
def files(_in_a_folder_of_its_own):
    rng = random.Random(0)
    lines = [f"k{rng.randrange(20)} {rng.random()}\n" for _ in range(300)]
    Path("in").write_text("".join([*lines[:200], "k3 0.5\n", *lines[200:]]))
    Path("jobs.py").write_text(JOBS)
    Path("neighbour.py").write_text("def pairs(line):\n    yield line[:3], float(line[3:])\n")
    os.mkdir("tmp")


def check(*words, status):
    before = sorted(Path().rglob("*"))
    out = cli("check", *words, status=status, env={"TMPDIR": os.path.abspath("tmp")}).stdout
    assert sorted(Path().rglob("*")) == before
    return " ".join(out.split())


def test_a_sound_job_passes_despite_rounding():
    out = check("jobs.py:sound", "in", "--scale", "1e12", status=0)
    assert "301 records" in out and out.count(" same ") == 9


@pytest.mark.parametrize(
    "job, cause",
    [
        ("mean_of_means", "The combiner mean changes the answer"),
        ("value_order", "The reducer first relies on the order"),
        ("stateful", "The mapper stateful keeps state"),
        ("per_batch", "The mapper per_batch keeps state"),
        ("chance", "The mapper chance depends on chance"),
        ("hashed", "The partitioner <lambda> sends one key to several"),
    ],
)
@pytest.mark.slow
def test_the_cause_is_named(job, cause):
    assert cause in check(f"jobs.py:{job}", "in", status=1)


def test_a_streaming_combiner():
    mean = """awk '{ s += $2 } END { print "mean\\t" s / NR }'"""
    words = "--mapper", "sed 's/.* /mean\t/'", "--combiner", mean, "--reducer", mean
    assert "combiner changes the answer" in check("streaming", "in", *words, status=1)


def test_a_fault_in_the_job_names_its_line():
    message = refusal("check", "jobs.py:broken", "in")
    assert "in:201" in message and "ZeroDivisionError" in message


def test_integers_get_no_tolerance():
    rounding = Rounding(rtol=1e-9)
    assert rounding.admits(2e12, 2e12 + 1) and not rounding.admits(2 * 10**12, 2 * 10**12 + 1)
    near = np.array([2 * 10**12, 2 * 10**12 + 1])
    assert rounding.admits_each(near / 1, near[::-1] / 1).all()
    assert not rounding.admits_each(near, near[::-1]).any()


def test_a_large_input_is_sampled_throughout():
    Path("large").write_text("".join(f"{i}\n" for i in range(100_000)))
    context = Context.alone()
    sample = Sample(mr.lines().open(find_files("large"), context), 160, True, False, context)
    batches = (
        batch for split in sample.splits(context) for batch in sample.batches(split, context)
    )
    numbers = [int(line) for batch in batches for line in batch.columns[0]]
    assert len(set(numbers)) == 160 and min(numbers) == 0 and max(numbers) > 90_000


@pytest.mark.parametrize("path", ["cells.csv", "dense.txt", "m.npy"])
def test_a_sample_of_a_matrix_can_be_sent_to_other_ranks(path):
    write_cells("cells.csv", matrix := np.arange(20).reshape(4, 5))
    np.savetxt("dense.txt", matrix)
    np.save("m.npy", matrix)
    context = Context.alone()
    sample = Sample(mr.cells().open(find_files(path), context), 99, False, False, context)
    sample = pickle.loads(pickle.dumps(sample))
    (batch,) = (b for split in sample.splits(context) for b in sample.batches(split, context))
    assert batch.columns[2].tolist() == [*range(20)]
    assert path in batch.describe(7)


def test_samples_as_files():
    assert sample_files("in", 1000, "a", mr.Engine()) == "in"
    (head,) = Path(sample_files("in", 9, "b", mr.Engine())).rglob("in")
    assert head.read_text().splitlines() == Path("in").read_text().splitlines()[:10]
    np.save("m.npy", matrix := np.arange(500).reshape(5, 100))
    assert np.load(sample_files("m.npy", 25, "c", mr.Engine())).tolist() == matrix[:, :10].tolist()


def test_a_sample_keeps_the_columns_of_its_folders():
    Path("t/year=2020").mkdir(parents=True)
    Path("t/year=2020/a.csv").write_text("n\n1\n2\n3\n")
    (head,) = Path(sample_files("t", 1, "s", mr.Engine())).rglob("a.csv")
    assert head.parent.name == "year=2020"


@pytest.mark.slow
def test_a_file_that_cannot_be_cut_is_checked_whole():
    scipy.io.mmwrite("m.mtx", scipy.sparse.coo_array(np.arange(1, 101).reshape(10, 10)))
    said = cli("check", "maxpool", "m.mtx", "--sample", "20").stdout
    assert "whole input" in said and "same answer" in said


def test_it_reads_a_raster_as_the_job_would():
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
    with rasterio.open("a.tif", "w", "GTiff", 3, 2, 1, dtype="int16", **place) as file:
        file.write(np.ones((1, 2, 3), "i2"))
        file.scales = [0.5]
    job = "mr.job(input=mr.cells(), reduce=mr.sum)(lambda row, col, value: [(row, value)])"
    Path("rows.py").write_text(f"import mpimr as mr\nrows = {job}")
    assert "same answer" in cli("check", "rows.py", "a.tif", "--scale", "apply").stdout
