"""An input is read once, and in one version."""

import gzip
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import mpimr as mr
from harness import compute, on_one_rank_and_two


def write(name, value):
    matrix, lines = np.full((40, 40), value), f"{value},{value}\n" * 1600
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file["m"] = matrix
    elif name.endswith(".zarr"):
        zarr.create_array(name, data=matrix, chunks=(8, 8), overwrite=True)
    elif name.endswith(".parquet"):
        pq.write_table(pa.table({"a": matrix.ravel(), "b": matrix.ravel()}), name, 100)
    elif name.endswith(".npy"):
        np.save(name, matrix)
    elif name.endswith(".jsonl"):
        Path(name).write_text(f'{{"a":{value}}}\n' * 1600)
    else:
        Path(name).write_bytes(gzip.compress(lines.encode()) if "gz" in name else lines.encode())


def replace(name):
    """By a file of the same size and time."""
    shutil.copystat(name, f"new-{name}")
    os.replace(f"new-{name}", name)


def rewrite(name):
    file = f"{name}/c/4/4" if name.endswith(".zarr") else name
    with open(file, "r+b") as old:
        old.write(Path(f"new-{file}").read_bytes())


def cut_short(name):
    os.truncate(name, os.path.getsize(name) // 2)


def changing(change, name):
    def mapper(*row):
        try:
            os.mkdir("once")
            change(name)
        except FileExistsError:
            pass
        yield 0, int(row[-1])

    return mr.job(input=mr.table(), reduce=mr.sum)(mapper)


NAMES = ["in.csv", "in.csv.gz", "in.jsonl", "in.parquet", "in.h5", "in.npy"]
CHANGES = [(n, c) for n in NAMES for c in (replace, rewrite, cut_short, os.remove)]


@pytest.mark.parametrize(
    ("name", "change", "ranks"),
    [(*each, None) for each in [*CHANGES, ("in.zarr", rewrite)]]
    + [("in.csv", replace, 2), ("in.parquet", rewrite, 2), ("in.h5", cut_short, 2)],
)
def test_an_input_that_changes_stops_the_job(name, change, ranks):
    write(name, 1)
    write(f"new-{name}", 2)
    for file in (Path(name), *Path(name).rglob("*")):
        os.utime(file, (0, 0))
    settings = {"split_size": 800, "checkpoint": "saved", "checkpoint_every": 0, "ranks": ranks}
    with pytest.raises(mr.Error, match=rf"^{name}\S* (changed|was removed) while it was"):
        compute(changing(change, name), name, **settings)
    assert not {"out.h5", "saved"} & {*os.listdir()}


def test_an_input_of_a_chain_must_not_change_between_its_steps():
    total = mr.job(reduce=mr.sum)(lambda a, b: [(a, b)])

    @mr.steps
    def chain(table, *, output):
        mr.run(total, table)
        replace(table)
        mr.run(total, table, output=output)

    write("in.csv", 1)
    write("new-in.csv", 2)
    with pytest.raises(mr.Error, match=r"in\.csv changed"):
        compute(chain, "in.csv")


def test_a_new_mode_or_name_is_no_change():
    write("in.csv", 1)
    job = changing(lambda name: (os.chmod(name, 0o600), os.link(name, "other")), "in.csv")
    assert compute(job, "in.csv")["value"].tolist() == [1600]


@on_one_rank_and_two
def test_a_file_that_is_named_twice(ranks):
    write("a.csv", 1)
    os.symlink("a.csv", "latest")
    for job, *names in [
        ("wordcount", "a.csv", "a.csv"),
        ("wordcount", "*.csv", "./a.csv"),
        ("sort", "a.csv", "latest"),
        ("convert", "a.csv", "a.csv"),
    ][: 1 if ranks else None]:
        with pytest.raises(mr.UsageError, match=r"among the inputs twice.*name each file once"):
            compute(job, *names, ranks=ranks)


def test_two_mappers_or_hadoop_may_read_one_file():
    Path("a.txt").write_text("x\n")
    job = mr.job(reduce=mr.join())(lambda line: [(line, 1)])
    job.also()(lambda line: [(line, 2)])
    assert compute(job, "a.txt", "a.txt")["value1"].tolist() == [2]
    mr.run("streaming", "a.txt", "a.txt", output="out", mapper="cat", reducer="cat")
    assert Path("out/part-00000").read_text().split() == ["x", "x"]


@on_one_rank_and_two
@pytest.mark.parametrize("suffix", [".h5", ".hdf5"])  # only the first stays a dataset
def test_a_step_whose_file_is_damaged_is_done_again(ranks, suffix):
    squares = mr.job(batch=True, suffix=suffix)(lambda n: [(n, n * n)])
    total = mr.job(batch=True, reduce=mr.sum)(lambda key, value: [(0, value)])

    @mr.steps
    def chain(numbers, *, output):
        first = mr.run(squares, numbers)
        if os.path.exists("stop"):
            raise mr.Error("as planned")
        mr.run(total, first, output=output)

    Path("stop").touch()
    with pytest.raises(mr.Error, match="as planned"):
        compute(chain, range(5000), checkpoint="saved", ranks=ranks)
    square = np.int64(4999**2).tobytes()
    (file,) = (path for path in Path().rglob("*") if path.is_file() and square in path.read_bytes())
    times = file.stat()
    file.write_bytes(file.read_bytes().replace(square, bytes(8)))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    os.remove("stop")
    found = compute(chain, range(5000), checkpoint="saved", ranks=ranks)
    assert found["value"].tolist() == [sum(n * n for n in range(5000))]
