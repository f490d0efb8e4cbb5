"""Jobs across three network namespaces. The folder `private` differs from host to host."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from corpora import load, pages, save
from numpy.lib.stride_tricks import sliding_window_view

import mpimr as mr
from bench.network import HOSTS, network
from harness import assert_same, finish, read_matrix, write_cells
from mpimr._engine.trace import PHASES
from watching import Page, read_stats

pytestmark = pytest.mark.system

SPREAD = ",".join(f"{host}:{ranks}" for host, ranks in zip(HOSTS, (1, 2, 1), strict=True))
MATRIX = np.random.default_rng(1).integers(-999, 999, (400, 500))
WINDOWS = sliding_window_view(MATRIX, (3, 3))


@pytest.fixture(scope="module")
def hosts():
    with network() as made:
        yield made


@pytest.fixture
def hidden(hosts, request, monkeypatch):
    """Works in a folder that only the first host has."""
    folder = hosts.private / request.node.name
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def python(hosts, *words, status=0):
    command = [*hosts.enter, sys.executable, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return finish(subprocess.Popen(command, start_new_session=True, **pipes), status)


def run(hosts, *words, status=0):
    """Returns the counters, or the message of a job that must fail."""
    options = ("--hosts", SPREAD, "--stats", "stats.json", "--overwrite")
    done = python(hosts, "-m", "mpimr", "run", *options, *words, status=status)
    return (
        done.stderr if status else Counter(json.loads(Path("stats.json").read_text())["counters"])
    )


def received(hosts):
    return np.array(hosts.traffic())[:, 0]


def copy_to(hosts, host, name):
    folder = hosts.disks[host] / Path.cwd().relative_to(hosts.private)
    folder.mkdir(exist_ok=True)
    return Path(shutil.copy2(name, folder))


def test_a_config_file_spreads_a_job_and_its_shuffle_crosses_the_links(hosts):
    write_cells("m.csv", MATRIX, "shuffled")
    listed = json.dumps([f"{host}:2" for host in HOSTS])
    Path("c.toml").write_text(
        f'hosts = {listed}\nmap-ranks = 2\nreduce-ranks = 4\nwindow = 3\nstats = "stats.json"'
    )
    before = received(hosts)
    python(hosts, "-m", "mpimr", "run", "maxpool", "m.csv", "--stride", 1, "--config", "c.toml")
    assert_same(read_matrix("maxpool.h5"), WINDOWS.max(axis=(2, 3)))
    stats = json.loads(Path("stats.json").read_text())
    assert stats["ranks"] == 6 and "fetched_bytes" not in stats["counters"]
    assert (received(hosts) - before)[1:].sum() > stats["counters"]["shuffled_bytes"] > MATRIX.size


@pytest.mark.parametrize("suffix", ["csv", "npy", "h5"])
def test_a_hidden_input_kernel_and_output_go_through_rank_0(hosts, hidden, suffix):
    mr.run("maxpool", write_cells("a.csv", MATRIX), output=f"m.{suffix}", window=1, quiet=True)
    np.save("k.npy", kernel := np.arange(9).reshape(3, 3))
    before = received(hosts)
    counters = run(hosts, "conv2d", f"m.{suffix}", "--kernel", "k.npy", "--split-size", "64K")
    assert_same(read_matrix("conv2d.h5"), (WINDOWS * kernel).sum(axis=(2, 3)))
    arrived = (received(hosts) - before)[1:]
    assert arrived.min() > 50_000 and arrived.sum() > counters["fetched_bytes"] > 150_000
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_a_hidden_rasters_sidecars_travel_with_it(hosts, hidden):
    import rasterio

    form = {"height": 400, "width": 500, "count": 1, "dtype": "int16", "tiled": True}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open("m.tif", "w", **form) as file:
        file.write(MATRIX, 1)
        file.write_mask(MATRIX > 0)
    assert run(hosts, "convert", "m.tif", "--memory-per-rank", "1M")["fetched_bytes"] > 100_000
    assert Path("m.tif.msk").exists()
    assert_same(read_matrix("convert.h5"), np.where(MATRIX > 0, MATRIX, np.nan).astype("f4"))


JOB = """
import os, pathlib
import mpimr as mr
from tidy import tidy

@mr.job(reduce=mr.sum)
def words(line, *, stop: pathlib.Path = pathlib.Path("stop.txt"), seen: dict = {}):
    if not seen:
        seen["stop"] = stop.read_text()
        mr.increment(os.uname().nodename)
    for word in line.split():
        if word != seen["stop"]:
            yield tidy(word), 1
"""


def test_a_job_travels_with_its_module_and_side_file_and_stale_copies_do_no_harm(hosts, hidden):
    words = [f"W{n}" for n in np.random.default_rng(2).integers(0, 50, 100_000)]
    files = {
        "in.txt": "\n".join(words),
        "job.py": JOB,
        "tidy.py": "tidy = str.lower",
        "stop.txt": "W7",
    }
    for name, text in files.items():
        Path(name).write_text(text)
        stale = copy_to(hosts, HOSTS[1], name)  # of the same size and date
        stale.write_text(text.replace("W7", "W8").replace("lower", "upper").replace("), 1", "), 2"))
        shutil.copystat(name, stale)
    counters = run(hosts, "job.py", "in.txt", "-o", "out.tsv")
    counts = dict(line.split() for line in Path("out.tsv").read_text().splitlines())
    assert counts == {w.lower(): str(n) for w, n in Counter(words).items() if w != "W7"}
    assert [counters[f"host{n}"] for n in (1, 2, 3)] == [1, 2, 1]


def test_a_host_reads_its_own_copy_once_that_is_shown_to_be_the_same(hosts, hidden):
    write_cells("m.csv", MATRIX)
    for host in HOSTS[1:]:
        copy_to(hosts, host, "m.csv")
    assert not run(hosts, "sumpool", "m.csv", "--window", 3, "--stride", 1)["fetched_bytes"]
    assert_same(read_matrix("sumpool.h5"), WINDOWS.sum(axis=(2, 3)))


def test_other_jobs_work_with_no_shared_disk(hosts, hidden):
    np.save("a.npy", MATRIX)
    run(hosts, "matmul", "a.npy", write_cells("b.csv", MATRIX.T))
    assert_same(read_matrix("matmul.h5"), MATRIX @ MATRIX.T)

    lines = sorted(f"{value}\n" for value in MATRIX.flat)
    Path("in.gz").write_bytes(gzip.compress("".join(lines[::-1]).encode()))
    run(hosts, "sort", "in.gz", "-o", "sorted.txt")
    assert Path("sorted.txt").read_text() == "".join(lines)

    Path("map.sh").write_text("#!/bin/sh\ncut -c1")
    os.chmod("map.sh", 0o755)
    scripts = ("-file", "map.sh", "-mapper", "map.sh", "-reducer", "wc -l")
    run(hosts, "streaming", "-input", "sorted.txt", "-output", "parts", *scripts)
    assert sum(int(part.read_text()) for part in Path("parts").glob("part-*")) == MATRIX.size


def test_a_store_that_changes_between_two_jobs_is_copied_again(hosts, hidden):
    Path("twice.py").write_text("""import mpimr as mr, zarr
from mpi4py import MPI

@mr.steps
def twice(unused, *, output):
    mr.run("maxpool", "in.zarr", output="first.npy")
    if MPI.COMM_WORLD.rank == 0:
        zarr.open_array("in.zarr")[:] = 2
    mr.run("maxpool", "in.zarr", output=output)
""")
    zarr.create_array("in.zarr", data=np.ones((800, 800)), chunks=(50, 800))
    run(hosts, "twice.py", "twice.py", "-o", "second.npy", "--split-size", "100K")
    assert (np.load("second.npy") == 2).all()


def test_a_report_covers_every_host(hosts, hidden):
    write_cells("m.csv", MATRIX, "shuffled")
    run(hosts, "maxpool", "m.csv", "--split-size", "64K", "--report", "report.html")
    stats, page = read_stats(), Page()
    assert [rank["host"] for rank in stats["by_rank"]] == ["host1", "host2", "host2", "host3"]
    assert page.state == "finished" and "on 4 ranks, 3 hosts" in page.text
    for host, ranks in zip(stats["by_host"], (1, 2, 1), strict=True):
        assert f"{host['host']} {ranks} {host['efficiency']:.0%} {host['splits']} " in page.text
        assert host["splits"] and host["peak_memory"]
    assert sum(host["input_bytes"] for host in stats["by_host"]) == os.path.getsize("m.csv")
    traffic = np.array(stats["traffic"]["bytes"])
    assert traffic.sum() == stats["counters"]["shuffled_bytes"] > traffic.trace()
    assert traffic.sum(axis=0).tolist() == [rank["received_bytes"] for rank in stats["by_rank"]]

    (lanes, _), (picture, _) = page.images()
    assert picture.shape == (320, 400)
    assert all((lane == PHASES.index("map")).any() for lane in np.split(lanes, 4))
    assert not [path for disk in hosts.disks.values() for path in disk.rglob("report.html")]


def test_a_bad_line_on_another_host_is_named(hosts, hidden):
    lines = [f"{n // 100},{n % 100},1\n" for n in range(100_000)]
    lines[8000] = "80,0,oops\n"
    Path("m.csv").write_text("".join(lines))
    message = run(hosts, "maxpool", "m.csv", status=1)
    assert message.count("mpimr: error:") == 1 and "m.csv:8001" in message
    assert sorted(os.listdir()) == ["m.csv", "stats.json"]


def test_python_starts_ranks_on_hosts_and_chains_hidden_results(hosts, hidden):
    np.save("m.npy", MATRIX)
    script = f"""
import mpimr as mr
engine = mr.Engine(hosts={SPREAD!r})
first = mr.run("maxpool", "m.npy", output="a.h5", window=2, engine=engine)
mr.run("maxpool", first.path, output="b.npy", window=2, engine=engine)
"""
    assert python(hosts, "-c", script).stderr.count("on 4 ranks") == 2
    assert_same(np.load("b.npy"), MATRIX.reshape(100, 4, 125, 4).max(axis=(1, 3)))


def test_doctor_shows_each_hosts_view(hosts, hidden):
    Path("in.txt").write_text("a b")
    copy_to(hosts, HOSTS[1], "in.txt")
    report = python(hosts, "-m", "mpimr", "doctor", "--hosts", SPREAD, "in.txt").stdout
    first, second, third = report.split("Host:")[1:]
    assert "host1: 1 rank (0)" in first and "in.txt: seen directly" in first
    assert "host2: 2 ranks (1 2)" in second and "in.txt: a copy" in second
    assert "in.txt: not seen" in third and "4 ranks on 3 hosts" in third


@pytest.mark.parametrize("ending", [".parquet", ".tsv"])
def test_parts_are_written_with_no_shared_disk(hosts, hidden, ending):
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(20_000)))
    Path("job.py").write_text(
        "import mpimr as mr\nfrom mpimr._output import parts\nparts.LARGEST_PART = 30_000\n"
        "@mr.job()\ndef job(line):\n    yield int(line), 1"
    )
    Path("right.tsv").write_text("".join(f"{n}\t1\n" for n in range(20_000)))
    run(hosts, "job.py", "in.txt", "-o", "out/*" + ending)
    assert len(os.listdir("out")) > 4
    assert python(hosts, "-m", "mpimr", "cat", "out").stdout == Path("right.tsv").read_text()


def test_a_retry_leaves_out_the_silent_host(hosts):
    Path("in.txt").write_text("line\n" * 999)
    Path("job.py").write_text(
        "import os, signal\nimport mpimr as mr\n@mr.job(reduce=mr.count)\ndef job(line):\n"
        "    if os.uname().nodename == 'host3':\n        os.kill(os.getpid(), signal.SIGSTOP)\n"
        "    yield 0, None\n"
    )
    words = ("job.py", "in.txt", "-o", "o.tsv", "--silence-limit", 3, "--retries", 1)
    said = python(hosts, "-m", "mpimr", "run", "--hosts", SPREAD, *words).stderr
    assert f"starting again without {HOSTS[2]}" in said and "on 3 ranks" in said
    assert Path("o.tsv").read_text() == "0\t999\n"


def test_a_shared_folder_without_locks_is_written_by_one_host(hosts):
    np.save("m.npy", MATRIX)
    Path("job.py").write_text(
        "import errno, fcntl\nfrom mpimr._comm import ranks\n"
        "from mpimr.jobs.maxpool import maxpool\n"
        "def refuse(*_):\n    raise OSError(errno.ENOLCK, 'No locks available')\n"
        "fcntl.lockf, ranks.NetworkFile = refuse, None\n"
    )
    run(hosts, "job.py:maxpool", "m.npy", "--window", 1, "--split-size", "64K", "-o", "o.h5")
    assert_same(read_matrix("o.h5"), MATRIX)


def test_many_ranks_get_their_splits_through_their_hosts(hosts):
    Path("job.py").write_text(
        "import mpimr as mr\n"
        "from mpimr._engine import context, dealing\n"
        "context.MANY_MAPPERS, serve = 2, dealing.Dealing._serve_host\n"
        "def noting(*arguments):\n"
        "    print('a host asked', flush=True)\n"
        "    serve(*arguments)\n"
        "dealing.Dealing._serve_host = noting\n"
        "job = mr.job(batch=True, reduce=mr.sum)(lambda row, col, value: [(row, value)])\n"
    )
    spread = ",".join(f"{host}:3" for host in HOSTS)
    words = "job.py", write_cells("m.csv", MATRIX), "-o", "a.tsv", "--stats", "stats.json"
    asked = python(hosts, "-m", "mpimr", "run", "--hosts", spread, *words).stdout.count("asked")
    assert np.array_equal(np.loadtxt("a.tsv")[:, 1], MATRIX.sum(axis=1))
    assert 0 < asked < json.loads(Path("stats.json").read_text())["counters"]["splits"]


def test_corpora_and_labels_with_no_shared_disk(hosts, hidden):
    save(documents := pages(300))
    run(hosts, "dedup", "in.jsonl", "--near", "-o", "out/*.parquet", "--removed", "no/*.jsonl")
    kept = pq.read_table("out").to_pylist()
    assert kept == [page for page in documents if page["id"] % 5 < 3]
    assert len(load("no")) == 120
    np.save("m.npy", MATRIX)
    run(
        hosts,
        "aggregate",
        "m.npy",
        "--over",
        "col",
        "--stat",
        "sum",
        "-o",
        "a.tsv",
        "--memory-per-rank",
        "1M",
    )
    assert np.array_equal(np.loadtxt("a.tsv")[:, 1], MATRIX.sum(axis=1))
