"""Inputs that are not lines or rows: whole files, delimited records, and Python's values."""

import gzip
import json
import os
import time
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from reading import read, save


def received(*inputs, width=1):
    seen = []
    mappers = {1: lambda a: seen.append(a), 2: lambda a, b: seen.append((a, b))}
    mr.run(mr.job()(mappers[width]), *inputs, output="out.tsv", overwrite=True, quiet=True)
    return seen


@pytest.mark.parametrize(
    "items",
    [
        range(5, -20, -3),
        range(2**70, 2**70 + 2),
        [],
        ["a", "é"],
        [1, 2.5, None],
        [(1, 2), {}],
        [True],
        [date.max],
    ],
)
def test_a_mapper_gets_each_item_as_it_is(items):
    assert repr(received(items)) == repr([*items])


def test_items_of_several_columns():
    pairs = [(1, "a"), (2, "b")]
    assert received(pairs, width=2) == pairs
    assert received(np.array(pairs, "i4,U1"), width=2) == pairs
    assert received(np.eye(2), width=2) == [(1, 0), (0, 1)]
    assert [row.tolist() for row in received(np.eye(2))] == [[1, 0], [0, 1]]
    with pytest.raises(mr.UsageError, match=r"item 1 of a list of 2 is not a tuple of \(a, b\)"):
        received([(1, 2), 3], width=2)


def test_items_may_be_declared():
    job = mr.job(input=mr.table(n=float, day=date))(lambda n, day: [(n, day.year)])
    assert compute(job, [(1, "2024-01-31")])["value"].tolist() == [2024]


def test_slow_items_are_spread_over_the_ranks():
    job = mr.job(reduce=mr.count)(lambda n: time.sleep(0.2) or [(os.getpid(), None)])
    counts = compute(job, range(12), ranks=3, stats="stats.json")["value"]
    assert len(counts) == 3 and counts.sum() == 12
    assert json.loads(Path("stats.json").read_text())["inputs"] == ["range(0, 12)"]


def test_items_in_a_chain_and_a_checkpoint():
    total = mr.job(batch=True, reduce=mr.sum)(lambda n: [(n % 2, n)])

    @mr.steps
    def chain(numbers, *, output):
        mr.run(total, numbers[1:], output=output)

    settings = {"checkpoint": "saved", "split_size": 80}
    with pytest.raises(mr.Error, match="stopped early"):
        compute(chain, np.arange(100), time_limit=0, **settings)
    with pytest.raises(mr.UsageError, match="another input"):
        compute(chain, np.arange(1, 101), **settings)
    assert compute(chain, np.arange(100), **settings)["value"].tolist() == [2450, 2500]


@pytest.mark.parametrize("job", ["wordcount", "convert"])
def test_a_job_that_reads_files_refuses_items(job):
    with pytest.raises(mr.UsageError, match="reads files, not a list of 1"):
        compute(job, ["1,2"])


def test_whole_files():
    save(b"", "in/a")
    save(b"PAR1\x15", "in/b")
    job = mr.job(input=mr.files())(lambda path: [(path, os.path.getsize(path))])
    found = compute(job, "in", ranks=2)
    assert (found["key"].tolist(), found["value"].tolist()) == (["in/a", "in/b"], [0, 5])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("split_size", [1, 5, None])
@pytest.mark.parametrize("delimiter", ["\n\n", "#", "ab", "\0"])
@pytest.mark.parametrize("end", ["", "z"])
def test_records_that_span_lines(delimiter, split_size, pack, end):
    text = delimiter.join(["x\ny", "", "\né", "a" * 700, "b", end])
    expected = [(record,) for record in text.split(delimiter)[: None if end else -1]]
    path = save(pack(text.encode()))
    assert (
        read(mr.lines(delimiter=delimiter), path, split_size=split_size, memory_per_rank="1K")
        == expected
    )


def test_delimited_records_from_windows_and_in_another_encoding():
    paragraphs = mr.lines(delimiter="\n\n")
    assert read(paragraphs, save("a\r\nb\r\n\r\nc")) == [("a\r\nb",), ("c",)]
    with pytest.raises(mr.Error, match=r"t\.csv:3: not UTF-8"):
        read(paragraphs, save(b"a\n\n\xff\n\nc"))
    assert read(paragraphs, "t.csv", max_bad_records=1) == [("a",), ("c",)]


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_list_of_files_is_refused(ranks):
    lines, paths = mr.job(reduce=mr.count)(lambda line: [(line, 1)]), [save("x", "a/a"), save("y")]
    for listed in (paths, [*map(Path, paths)], [paths[0], "mistyped.txt"], ["a/"], ["*.csv"]):
        with pytest.raises(mr.UsageError, match=r"\*paths.*mr\.files\(\)"):
            compute(lines, listed, ranks=ranks)
    assert compute(lines, *paths, ranks=ranks)["key"].tolist() == ["x", "y"]
    assert compute(lines, np.array(paths))["key"].tolist() == paths
    assert compute(lines, ["a", ".", "*", "a\0/"])["value"].sum() == 4
    opens = mr.job(input=mr.files())(lambda path: [(Path(path).read_text(), 1)])
    assert compute(opens, *paths)["key"].tolist() == ["x", "y"]
