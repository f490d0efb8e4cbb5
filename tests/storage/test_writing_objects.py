"""Results in an object store: whole, or not there."""

import gzip
import itertools
import os
import signal
import time
from functools import partial
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr

import mpimr as mr
from faulty_store import SLOW
from harness import assert_same, cli, finish, refusal, start, stops, until
from mpimr._output import parts

pytestmark = pytest.mark.system
MATRIX = np.arange(600 * 400, dtype=np.float32).reshape(600, 400)


@mr.job(batch=True, columns=["key", "text"])
def scrambled(number, *, salt=1):
    key = number * 7919 % 1_000_003
    yield key, np.strings.add("some text of row ", (number * salt).astype(str))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "LARGEST_PART", 4000)


@pytest.mark.parametrize(
    "name, read",
    [
        ("a.npy", np.load),
        ("a.h5", lambda path: h5py.File(path)["result"][...]),
        ("a.tif", tifffile.imread),
        ("a.nc", lambda path: xr.load_dataarray(path).values),
        ("a.zarr", lambda path: xr.load_dataarray(path, engine="zarr").values),
    ],
)
@pytest.mark.parametrize("ranks", [None, 3])
def test_matrices(store, name, read, ranks, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    options = {"compress": name[2:] in ("tif", "nc", "zarr"), "memory_per_rank": "4M"}
    result = mr.run(
        "convert", MATRIX, output=store.url(name), ranks=ranks, scratch=scratch, **options
    )

    store.download()
    assert_same(read(f"got/{name}"), MATRIX)
    assert_same(result.read(), MATRIX)
    assert result.path == os.fspath(result) == store.url(name)
    assert os.listdir("got") == [name] and not os.listdir(scratch)


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "h5"])
def test_parts_are_put_together_from_several_ranks(store, suffix):
    rows = range(400_000)
    result = mr.run(scrambled, rows, output=store.url(f"out/*.{suffix}"), ranks=3)
    local = mr.run(scrambled, rows, output=f"out/*.{suffix}")

    store.download()
    assert "_SUCCESS" in os.listdir("got/out")
    if suffix == "h5":
        with h5py.File("got/out/part-00000.h5") as file:
            assert file.attrs["job"] == "scrambled"
    else:
        query = "select count(*), sum(key), sum(hash(key, text)) from '{}/*.{}'"
        found, expected = (
            duckdb.sql(query.format(f, suffix)).fetchall() for f in ("got/out", "out")
        )
        assert found == expected and found[0][0] == len(rows)
    assert_same(result.read()["key"], local.read()["key"])


def test_a_large_file_goes_up_in_parts(store):
    values = np.random.default_rng(0).random((2500, 1000))
    mr.run("convert", values, output=store.url("a.npy"))
    store.download()
    assert_same(np.load("got/a.npy"), values)
    assert sum("partNumber" in request.path for request in store.proxy.requests) == 3


def test_chains_named_outputs_and_streaming_jobs(store):
    pages = b'{"text": "a b"}\n{"text": "a b"}\n{"text": "c"}\n'
    kept, removed = store.url("kept/*.jsonl"), store.url("removed.jsonl.gz")
    cli("run", "dedup", store.put("in.jsonl", pages), "-o", kept, "--removed", removed, ranks=2)
    cli(
        "run",
        "streaming",
        "-input",
        store.url("kept"),
        "-output",
        store.url("lines"),
        "-mapper",
        "cat",
        "-reducer",
        "wc -l",
    )

    found = store.contents()
    assert found.pop("kept/part-00000.jsonl").count(b"\n") == 2
    assert gzip.decompress(found.pop("removed.jsonl.gz")).count(b"\n") == 1
    assert found.pop("lines/part-00000").split() == [b"2"]
    assert [*found] == ["in.jsonl", "kept/_SUCCESS", "lines/_SUCCESS"]


def test_a_result_replaces_an_older_one_only_if_it_may(store, small_parts):
    output = store.url("out/*.csv")
    older = mr.run(scrambled, range(3000), output=output, memory_per_rank="64K")
    assert len(store.names()) > 3
    with stops("out exists; pass --overwrite"):
        mr.run(scrambled, range(2), output=output)
    with stops("is an input too"):
        mr.run("wordcount", store.url("out"), output=output, overwrite=True)

    mr.run(scrambled, range(2), output=output, overwrite=True)
    assert store.names() == ["out/_SUCCESS", "out/part-00000.csv"]
    with stops("has been replaced"):
        older.read()

    store.put("out/notes.txt", b"mine")
    with stops("holds notes.txt, which is no part of a result"):
        mr.run(scrambled, range(2), output=output, overwrite=True)


@pytest.mark.parametrize(
    "output, words",
    [
        ("s3://no-such-bucket/a.h5", "the bucket does not exist|403 AccessDenied"),
        ("s3://data/*.csv", "is a whole bucket"),
        ("http://127.0.0.1:1/a.h5", "an output is local, or in an object store"),
    ],
)
def test_an_impossible_output_is_refused_before_the_work(store, output, words):
    with stops(words):
        mr.run(scrambled, ["what would fail the mapper"], output=output)


def write(store, kind, salt):
    settings = {"overwrite": True, "quiet": True, "memory_per_rank": "64K"}
    if kind == "zarr":
        values = MATRIX[: 4 * salt, :4] + salt
        return mr.run(
            "convert", values, output=store.url("out.zarr"), chunks="row=4,col=2", **settings
        )
    output = store.url("out/*.csv" if kind == "parts" else "out.csv")
    return mr.run(scrambled, range(120 * salt), output=output, salt=salt, **settings)


def refuse_one(countdown, request):
    return 403 if request.method == "PUT" and not next(countdown) else None


@pytest.mark.parametrize("has_older", [False, True])
@pytest.mark.parametrize("kind", ["file", "parts", "zarr"])
def test_a_refusal_at_any_point_leaves_what_was_there(store, small_parts, kind, has_older):
    if has_older:
        write(store, kind, salt=2)
    before, failures = store.contents(), 0
    for doomed in itertools.count(0, 3 if kind == "zarr" else 1):  # which has many more objects
        store.proxy.fault = partial(refuse_one, itertools.count(-doomed))
        try:
            write(store, kind, salt=1)
            break
        except mr.Error as error:
            assert "403 AccessDenied" in str(error)
        assert store.contents() == before and not store.unfinished_uploads()
        failures += 1
    assert failures >= (1 if kind == "file" else 3)
    assert not any(name.startswith(".mpimr") or "UNFINISHED" in name for name in store.names())


def test_a_store_that_goes_down_during_the_upload_keeps_the_older_result(store, small_parts):
    older = write(store, "parts", salt=2)
    before, numbers = older.read(), itertools.count()
    store.proxy.fault = lambda it: 500 if it.method == "PUT" and next(numbers) else None
    with stops("cannot write", "500 InternalError, in 10 tries"):
        write(store, "parts", salt=3)
    assert_same(older.read()["text"], before["text"])


def test_a_store_that_goes_down_in_the_swap_loses_nothing(store, small_parts, capsys):
    write(store, "parts", salt=2)
    before = store.contents()
    store.proxy.fault = lambda it: 500 if it.is_copy and "/out/part-00001" in it.path else None
    with stops("cannot write"):
        write(store, "parts", salt=3)

    aside = capsys.readouterr().err.split("result is in ")[1].strip().removeprefix(store.url(""))
    found = store.contents()
    assert {n.replace(aside, "out"): v for n, v in found.items() if n.startswith(aside)} == before
    assert "out/_SUCCESS" not in found
    for name in ("out", "out/*.csv"):
        with stops("out holds _UNFINISHED"):
            mr.run("wordcount", store.url(name), output="words.h5")

    store.proxy.fault = lambda request: None
    write(store, "parts", salt=2)
    assert store.contents() == before


@pytest.mark.parametrize("name", ["out.csv", "out/*.csv"])
@pytest.mark.parametrize("has_older", [False, True])
def test_a_chain_that_fails_after_its_output_takes_that_back(store, name, has_older):
    @mr.steps
    def chain(rows, *, output):
        mr.run(scrambled, mr.run(scrambled, rows).read()["key"], output=output)
        raise ValueError("too late")

    if has_older:
        mr.run(scrambled, range(5), output=store.url(name))
    before = store.contents()
    with stops("(?s)chain failed", "too late"):
        mr.run(chain, range(9), output=store.url(name), overwrite=True)
    assert store.contents() == before


JOB = """
import os, mpimr as mr, numpy as np

@mr.job(batch=True, sort=False, input=mr.lines())
def noise(line):
    open(f"{os.getpid()}.pid", "w").close()
    yield None, np.random.default_rng(0).random(3_000_000)
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("name", ["out.parquet", "out/*.parquet"])
def test_a_job_that_is_stopped_while_it_uploads_leaves_nothing(store, name, stop):
    Path("noise.py").write_text(JOB)
    Path("in.txt").write_text("a\n")
    store.proxy.fault = lambda it: 503 if "partNumber=2" in it.path else None
    job = start("-m", "mpimr", "run", "-n", 2, "noise.py", "in.txt", "-o", store.url(name))
    until(lambda: any("partNumber=2" in it.path for it in store.proxy.requests))
    assert store.unfinished_uploads()

    os.kill(int(next(Path().glob("*.pid")).stem) if stop == signal.SIGKILL else job.pid, stop)

    assert finish(job, status=None).returncode
    assert store.names() == store.unfinished_uploads() == []


def test_a_refusal_on_several_ranks_is_one_message(store):
    np.save("a.npy", MATRIX)
    numbers = itertools.count()
    store.proxy.fault = lambda it: (
        403 if "/result/" in it.path and it.method == "PUT" and next(numbers) > 5 else None
    )
    words = "run", "convert", "a.npy", "-o", store.url("a.zarr"), "--chunks", "row=50,col=50"
    assert "403 AccessDenied" in refusal(*words, ranks=3)
    assert store.names() == []


def test_a_failure_takes_back_the_named_outputs(store):
    @mr.job(sort=False, outputs=["odd"])
    def evens(number):
        mr.write("odd", number + 1)
        yield None, number

    outputs = {"output": store.url("even.txt"), "odd": store.url("odd.txt"), "overwrite": True}
    mr.run(evens, [2], **outputs)
    before = store.contents()
    store.proxy.fault = lambda it: 403 if it.method == "PUT" and "even.txt" in it.path else None
    with stops("cannot write", "even.txt"):
        mr.run(evens, [4], **outputs)
    assert store.contents() == before


def test_a_lost_answer_to_the_last_request_is_no_failure(store):
    answers = iter(["lost"])
    is_last = lambda it: it.method == "POST" and "uploadId" in it.path  # noqa: E731
    store.proxy.fault = lambda it: next(answers, None) if is_last(it) else None
    values = np.ones((1100, 1000))
    assert_same(mr.run("convert", values, output=store.url("a.npy")).read(), values)
    assert not next(answers, None)


def test_a_slow_write_lands_before_the_failure_is_undone(store, small_parts):
    faults = {"part-00000.csv": 403, "part-00001.csv": "slow"}
    store.proxy.fault = lambda it: faults.get(it.path.split("/")[-1]) if it.writes else None
    with stops("403"):
        write(store, "parts", salt=2)
    time.sleep(SLOW)
    assert store.names() == []


def test_a_missing_right_to_delete_is_found_before_any_change(store):
    write(store, "parts", salt=1)
    before = store.contents()
    store.proxy.fault = lambda it: 403 if it.method == "DELETE" and "?" not in it.path else None
    with stops("cannot remove"):
        write(store, "parts", salt=2)
    assert store.contents() == before
