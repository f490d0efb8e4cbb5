"""`outputs=` and `mr.write`."""

import os
from pathlib import Path

import pytest
from corpora import load, pages, run, run_in_pieces, save

import mpimr as mr
from harness import cli, on_two_ranks_in_ci, stops

PAGES = pages(100)


@mr.job(input=mr.documents(), outputs=["rejected", "sizes"], sort=False)
def clean(page, *, fails=-1):
    mr.write("sizes", (page["id"], len(page["text"])))
    mr.increment("seen")
    if page["id"] % 3:
        yield None, page
    else:
        mr.write("rejected", page)
        page["reason"] = "too late"
    assert page["id"] != fails


def check(kept, rejected, without=-1):
    sound = [page for page in PAGES if page["id"] != without]
    assert load(kept) == [page for page in sound if page["id"] % 3]
    assert load(rejected) == [page for page in sound if not page["id"] % 3]


@on_two_ranks_in_ci
@pytest.mark.parametrize("sizes", ["sizes.h5", "sizes.parquet", "sizes/*.csv", None])
def test_each_output_has_its_rows_in_order(sizes, ranks):
    options = {"split_size": 5000, "memory_per_rank": "64K", "ranks": ranks, "speculate": True}
    result = run(clean, save(PAGES), rejected="no/*.jsonl.zst", sizes=sizes, **options)
    check("out.jsonl", "no")
    assert (result.counters["sizes rows"], result.counters["output_rows"]) == (100, 66)
    assert result.outputs.keys() == {"rejected", *["sizes"] * bool(sizes)}
    if sizes:
        assert result.outputs["sizes"].read()["value0"].tolist() == [*range(100)]


@pytest.mark.parametrize("fails", [0, 1, 50, 51, 99])
@pytest.mark.parametrize("memory", ["16K", "1G"])
def test_a_bad_record_leaves_no_trace(fails, memory):
    options = {"rejected": "no.jsonl", "fails": fails, "memory_per_rank": memory}
    with stops(f"in.jsonl:{fails + 1}"):
        run(clean, save(PAGES), **options)
    assert os.listdir() == ["in.jsonl"]
    counters = run(clean, "in.jsonl", max_bad_records=1, **options).counters
    check("out.jsonl", "no.jsonl", fails)
    assert counters["seen"] == counters["sizes rows"] == 99


def test_a_bad_record_teaches_no_type():
    @mr.job(sort=False)
    def spoiled(n):
        yield from [(n, n)] * 50
        if n % 7 == 3:
            yield n, 0.5
            raise StopIteration

    found = run(
        spoiled, range(30), output="out.h5", max_bad_records=9, memory_per_rank="64K"
    ).read()
    assert found["value"].dtype == int
    assert found["value"].tolist() == [n for n in range(30) if n % 7 != 3 for _ in range(50)]


def test_a_resumed_job_writes_once():
    _, runs = run_in_pieces(clean, save(PAGES), rejected="no.jsonl", split_size=20_000)
    assert runs > 3
    check("out.jsonl", "no.jsonl")


def test_from_batches_and_reducers():
    def total(key, values):
        mr.write("log", (key, -1))
        yield key, sum(values)

    @mr.job(batch=True, reduce=total, outputs=["log"])
    def parity(n):
        mr.write("log", (n[n < 3], 7))
        yield n % 2, n

    result = run(parity, range(10), output="out.h5", log="log.tsv")
    lines = Path("log.tsv").read_text().splitlines()
    assert (lines[:3], sorted(lines[3:])) == (["0\t7", "1\t7", "2\t7"], ["0\t-1", "1\t-1"])
    assert result.read()["value"].tolist() == [20, 25]


def test_what_is_refused():
    save(PAGES)
    Path("old.jsonl").write_text("precious")
    with stops("old.jsonl exists"):
        run(clean, "in.jsonl", rejected="old.jsonl", overwrite=False)
    with stops("in.jsonl is an input too"):
        run(clean, "in.jsonl", rejected="in.jsonl")
    with stops("the output and --rejected each need a place"):
        run(clean, "in.jsonl", rejected="./out.jsonl")
    with stops("needs outputs=", "typo"):
        run(mr.job()(lambda line: mr.write("typo", line)), "in.jsonl")

    @mr.steps
    def chain(path, *, output):
        mr.run(clean, mr.run(clean, path, rejected="old.jsonl"), output=output)

    with stops("old.jsonl exists"):
        run(chain, "in.jsonl", overwrite=False)
    assert Path("old.jsonl").read_text() == "precious"


def test_a_chain_tells_each_step():
    save([*PAGES, {"text": "short"}, {"text": "1 " * 200}], "crawl/a.jsonl.gz")
    job = "mpimr.jobs.examples.corpus:corpus"
    words = "-o", "tokens/*.npy", "--rejected", "no.jsonl", "--report", "r.html"
    said = cli("run", job, "crawl", *words, ranks=2).stderr
    distinct = len({page["text"] for page in PAGES})
    assert f"1. clean: 102 in, 100 out\n  2. dedup: 100 in, {distinct} out" in said
    assert f"3. dedup: {distinct} in, 60 out" in said
    assert "Rows out" in Path("r.html").read_text()
    assert [page["reason"] for page in load("no.jsonl")] == ["short", "few letters"]
