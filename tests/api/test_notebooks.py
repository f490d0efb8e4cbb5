"""What a notebook has at hand as inputs, and results that it need not name."""

import gc
import os
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import mpimr as mr
from harness import cli, compute, on_two_ranks_in_ci, python, stops
from records import rows

SALES = {
    "day": [date(2020, 1, 1 + n % 3) for n in range(90)],
    "shop": ["a", "b", None] * 30,
    "n": range(90),
}
TABLES = {
    "arrow": lambda table: pa.concat_tables([table[:7], table[7:]]),
    "polars": lambda table: pl.DataFrame(table).cast({"shop": pl.Categorical}),
    "pandas": lambda table: pd.DataFrame.from_arrow(table).set_axis(range(90)[::-1]),
    "duckdb": duckdb.from_arrow,
}


@pytest.mark.parametrize(("library", "ranks"), [*((name, None) for name in TABLES), ("duckdb", 2)])
def test_a_table_in_memory(library, ranks):
    job = mr.job(reduce=mr.sum)(lambda n, shop, day: [((day, shop), n)])
    found = compute(job, TABLES[library](pa.table(SALES)), ranks=ranks, split_size=100)
    assert rows(found) == [
        (SALES["day"][n], SALES["shop"][n], sum(range(n, 90, 3))) for n in range(3)
    ]


def test_a_mapper_cannot_change_the_table():
    table = pa.table({"n": np.arange(9)})
    compute(mr.job(batch=True)(lambda n: [(None, np.negative(n, out=n))]), table)
    assert table["n"].to_pylist() == [*range(9)]


@on_two_ranks_in_ci
def test_a_data_array(ranks):
    time = xr.date_range("2001-01-01", periods=90, calendar="360_day", use_cftime=True)
    array = xr.DataArray(np.arange(360.0).reshape(90, 4), {"time": time, "x": [*"abcd"]}, name="v")
    array[3, 1] = np.nan
    mr.run("aggregate", array, by="time.month", output="a.nc", ranks=ranks, quiet=True)
    xr.testing.assert_equal(xr.load_dataarray("a.nc"), array.groupby("time.month").mean())


@pytest.mark.parametrize("packing", [{}, {"scale_factor": 0.5, "add_offset": 10.0}])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_data_array_that_is_not_decoded(dtype, packing):
    values, said = np.array([[-9999, 2], [4, 6]], dtype), {"_FillValue": -9999} | packing
    array = xr.DataArray(values, dims=("y", "x"), name="dem", attrs=said)
    mr.run("avgpool", array, output="a.nc", quiet=True)
    assert xr.load_dataarray("a.nc").item() == xr.decode_cf(array.to_dataset()).dem.mean()


def test_a_list_of_lines():
    job = mr.job(input=mr.lines(), reduce=mr.count)(lambda line: [(line, None)])
    assert rows(compute(job, ["b", "a", "b"])) == [("a", 1), ("b", 2)]
    with stops("a list of str"):
        compute(job, [1])


@on_two_ranks_in_ci
def test_a_temporary_result_and_its_copies(ranks):
    job = mr.job(columns=["n", "odd", "text"])(lambda n: [(n, (n % 2 or None, f"={n}"))])
    result = mr.run(job, range(5), temporary=True, ranks=ranks, quiet=True)
    for name in "a.csv", "b/*.parquet":
        assert rows(result.save(name).read()) == [(n, n % 2 or None, f"={n}") for n in range(5)]
    mr.run("maxpool", np.eye(4), window=2, temporary=True, quiet=True).save("c.npy")
    assert np.array_equal(np.load("c.npy"), np.eye(2))
    with stops("ZeroDivisionError"):
        mr.run(mr.job()(lambda n: [(1 / n, None)]), range(5), temporary=True)
    del result
    gc.collect()
    assert sorted(os.listdir()) == ["a.csv", "b", "c.npy"]


def test_a_temporary_result_lasts_for_every_rank():
    Path("a.py").write_text(
        "import time, mpimr as mr\n"
        "job = mr.job()(lambda n: [(n, mr.local_rank())])\n"
        "result = mr.run(job, range(50), temporary=True, quiet=True)\n"
        "time.sleep(0.3 * mr.local_rank())\n"
        "assert set(result.read()['value']) == {0, 1}\n"
        "del result\n"
    )
    python("a.py", ranks=2)
    assert os.listdir() == ["a.py"]


def test_a_breakpoint_on_ranks_says_what_to_do():
    with stops("run the job in one process"):
        compute(mr.job()(lambda n: breakpoint()), range(4), ranks=2)


def test_gpus_are_asked_for():
    Path("a.txt").write_text("a")
    script = cli(
        "submit", "--dry-run", "--nodes", 2, "--gpus-per-task", 1, "wordcount", "a.txt"
    ).stdout
    assert "#SBATCH --ntasks=2\n#SBATCH --gpus-per-task=1\n" in script
