"""--incremental gives what a whole run would, from only the files that have changed."""

import functools
import os
import re
from argparse import Namespace
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from corpora import load, run, run_in_pieces, save

import mpimr as mr
from harness import on_two_ranks_in_ci, stops
from records import rows


@mr.job(input=mr.documents(), outputs=["odd"], sort=False)
def even(document, *, add=0):
    if (n := document["n"] + add) % 2:
        mr.write("odd", (n, "=x" if n % 5 else None))
    else:
        yield None, document | {"n": n}


def shard(name, numbers, **more):
    save(({"n": n, **more} for n in numbers), f"in/{name}.jsonl")


def update_both(suffix="jsonl.gz", **options):
    """Returns the number of records that were mapped."""
    paths = {"output": f"out/*.{suffix}", "odd": "odd/*.csv"}
    result = run(even, "in", incremental=True, overwrite=False, split_size=200, **paths, **options)
    whole = run(even, "in", output=f"whole.{suffix}", odd="whole.csv", **options | {"ranks": None})
    assert rows(result.read()) == rows(whole.read())
    assert rows(result.outputs["odd"].read()) == rows(whole.outputs["odd"].read())
    return result.counters["records"]


@pytest.mark.parametrize(
    ("suffix", "ranks"),
    [
        pytest.param("jsonl.gz", 2, marks=pytest.mark.slow),
        ("jsonl.gz", None),
        ("parquet", None),
        ("h5", None),
    ],
)
def test_only_changes_are_mapped(suffix, ranks):
    update = partial(update_both, ranks=ranks)
    shard("b", range(100))
    shard("d", [1, 3])
    assert update(suffix) == 102
    assert update(suffix) == 0
    shard("a", range(200, 230))
    assert update(suffix) == 30
    shard("b", range(10))
    assert update(suffix) == 10
    os.remove("in/a.jsonl")
    assert update(suffix) == 0
    assert update(suffix, add=2) == 12
    min(Path("out").glob("part-*")).write_bytes(b"damaged")
    assert update(suffix, add=2) == 10


@pytest.mark.parametrize("as_option", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: date(2020, 1, n),
        lambda n: {Decimal(n), Decimal(7)},
        lambda n: re.compile("x" * 300 + str(n)).match,
        lambda n: Namespace(least=range(n)),
        lambda n: pd.DataFrame({"name": ["a", str(n)], "n": [1, 2]}),
    ],
)
def test_a_librarys_value_that_changes_is_noticed(make, as_option):
    def mapped(value):
        captured = None if as_option else value
        job = mr.job(input=mr.documents(), sort=False)(
            lambda document, *, given=None: [(None, document | {"free": captured is None})]
        )
        given = value if as_option else None
        return run(job, "in", output="o/*.jsonl", incremental=True, given=given).counters["records"]

    shard("a", range(3))
    assert [mapped(make(n)) for n in (1, 1, 2)] == [3, 0, 3]


def test_parquet_parts_stay_alike():
    shard("a", range(10))
    assert update_both("parquet") == 10
    shard("b", range(4), late={"x": 1})
    assert update_both("parquet") == 14


@on_two_ranks_in_ci
def test_a_failure_leaves_the_earlier_result(ranks):
    shard("a", range(10))
    update_both()
    before = {path: path.read_bytes() for path in Path().glob("o*/*")}
    shard("b", [2, "x"])
    with stops("b.jsonl:2"):
        update_both(ranks=ranks)
    assert before == {path: path.read_bytes() for path in Path().glob("o*/*")}
    assert not [*Path().glob(".mpimr*")]


def test_it_resumes():
    shard("a", range(10))
    options = {"output": "out/*.jsonl", "incremental": True, "split_size": 200}
    run(even, "in", **options)
    shard("b", range(100, 200))
    assert run_in_pieces(even, "in", **options)[1] > 2
    assert load("out") == [{"n": n} for n in (*range(0, 10, 2), *range(100, 200, 2))]


def test_what_is_refused():
    shard("a", range(10))
    with stops("folders of parts"):
        run(even, "in", incremental=True)
    with stops("one mapper with sort=False"):
        run("wordcount", "in", output="out/*.csv", incremental=True)
    run(even, "in", output="out/*.jsonl")
    with stops("out exists"):
        run(even, "in", output="out/*.jsonl", incremental=True, overwrite=False)


@pytest.mark.parametrize(
    "helper",
    [
        "@functools.cache\ndef change(n): return n + STEP",
        "class Change:\n  def __call__(self, n): return n + STEP\nchange = Change()",
        "class A:\n  def add(self, n): return n + STEP\nclass B(A): pass\nchange = B().add",
        "class A:\n  @staticmethod\n  def add(n): return n + STEP\n"
        "class B:\n  a = A\n  def __call__(self, n): return self.a.add(n)\nchange = B()",
        "def change(n, *, step=STEP): return n + step",
    ],
)
def test_a_helper_that_changes_is_noticed(helper):
    def mapped(step):
        exec(helper, scope := {"__name__": "helpers", "functools": functools, "STEP": step})
        change = scope["change"]
        job = mr.job(input=mr.documents(), sort=False)(lambda d: [(None, {"n": change(d["n"])})])
        return run(job, "in", output="o/*.jsonl", incremental=True).counters["records"]

    shard("a", range(3))
    assert [mapped(step) for step in (1, 1, 2)] == [3, 0, 3]


def test_an_open_xarray_file_is_known_by_its_stamp():
    def mapped():
        with xr.open_dataarray("side.nc") as side:
            job = mr.job(input=mr.documents(), sort=False)(lambda d: [(None, {"n": int(side[0])})])
            return run(job, "in", output="o/*.jsonl", incremental=True).counters["records"]

    shard("a", range(3))
    xr.DataArray([1, 2]).to_netcdf("side.nc")
    assert [mapped(), mapped()] == [3, 0]
    xr.DataArray([3, 4]).to_netcdf("side.nc")
    assert mapped() == 3
