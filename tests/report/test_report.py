"""--report and --stats, on real runs."""

import gzip
import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import cli, finish, python, refusal, start, write_cells
from mpimr._engine.trace import Trace
from mpimr._kinds.windows import pair_stage
from watching import Page, read_stats

WATCH = ("--report", "report.html", "--stats", "stats.json")
HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\"'&"

GATED = """
import os, time
import mpimr as mr

@mr.job(reduce=mr.sum)
def job(line):
    mr.increment("lines seen")
    if not os.path.exists("go"):
        time.sleep(0.01)
    yield line, 1
"""


def watch(job, *inputs, **options):
    options = {"output": "out.h5", "report": "report.html", "stats": "stats.json"} | options
    return mr.run(job, *inputs, quiet=True, **options)


def await_page(process, wanted):
    """Reads the report as a browser might: every version of it must be whole."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and process.poll() is None:
        if os.path.exists("report.html") and wanted(page := Page()):
            return page
        time.sleep(0.02)
    Path("go").touch()
    pytest.fail(f"the report never showed it: {finish(process, None).stderr}")


def progress(page):
    return next(float(m["content"]) for m in page.find("meta") if m.get("name") == "mpimr-progress")


def start_gated(ranks):
    Path("job.py").write_text(GATED)
    Path("in.txt").write_text("".join(f"{i % 7}\n" for i in range(20000)))
    return start("-m", "mpimr", "run", "job.py", "in.txt", "--split-size", 40, *WATCH, ranks=ranks)


def test_the_figures_of_three_ranks_add_up():
    write_cells("in.csv", np.add.outer(np.arange(90), np.arange(120)), "shuffled")
    cli("run", "maxpool", "in.csv", "--split-size", "4K", "--reduce-ranks", 2, *WATCH, ranks=3)
    stats, page = read_stats(), Page()
    ranks, size = stats["by_rank"], os.path.getsize("in.csv")
    assert (stats["state"], page.state, page.refreshes) == ("finished", "finished", False)
    assert sum(rank["input_bytes"] for rank in ranks) == stats["counters"]["input_bytes"] == size
    assert stats["by_host"][0]["splits"] == stats["counters"]["splits"] == -(-size // 4096)

    traffic = np.array(stats["traffic"]["bytes"])
    assert traffic.sum(axis=1).tolist() == [rank["shuffled_bytes"] for rank in ranks]
    assert traffic.sum(axis=0).tolist() == [rank["received_bytes"] for rank in ranks]
    assert traffic[:, 0].sum() == 0 < traffic.sum() == stats["counters"]["shuffled_bytes"]

    total = sum(sum(rank["phases"].values()) for rank in ranks)
    waits = sum(rank["phases"]["wait"] for rank in ranks)
    assert stats["efficiency"] == pytest.approx(1 - waits / total)
    assert all(
        stats["phases"][phase] > 0 for phase in ("read", "map", "shuffle", "reduce", "write")
    )
    assert all(10 << 20 < rank["peak_memory"] < 1 << 30 for rank in ranks)
    assert f"= {stats['efficiency']:.0%}" in page.text
    assert "cells 10,800" in page.text and "--reduce-ranks 2" in page.text

    _, (picture, _) = page.images()
    assert picture.shape == (300, 400)
    assert (picture[0, 0], picture[-1, -1]) == (0, 254)
    assert sorted(os.listdir()) == ["in.csv", "maxpool.h5", "report.html", "stats.json"]


def test_the_page_follows_a_running_job():
    Path("stats.json").write_text("an earlier run's")
    process = start_gated(ranks=2)
    early = await_page(process, lambda page: progress(page) > 0)
    later = await_page(process, lambda page: progress(page) > progress(early))
    stale = os.path.exists("stats.json")
    Path("go").touch()
    finish(process)
    assert (later.state, later.refreshes, stale) == ("running", True, False)
    assert re.search(r"Time left \d+:\d\d", later.text) and "lines seen" in later.text
    assert Page().state == "finished" and "lines seen 20,000" in Page().text


@pytest.mark.parametrize("source", ["in.csv", "in.csv.gz", "in.npy"])
def test_the_progress_of_a_scan_follows_its_work(source, monkeypatch):
    matrix, scanned, gaps = np.ones((60, 60), int), [0], []
    np.save("in.npy", matrix)
    Path("in.csv.gz").write_bytes(gzip.compress(Path(write_cells("in.csv", matrix)).read_bytes()))

    def scan(cells, *rest, real=pair_stage.pairs.scan):
        yield from real(cells, *rest)
        scanned[0] += len(cells)

    def tick(trace):
        if (step := trace.steps[-1]).name == "map":
            gaps.append((trace.done / step.total, scanned[0] / matrix.size))

    monkeypatch.setattr(pair_stage.pairs, "scan", scan)
    monkeypatch.setattr(pair_stage, "SECONDS_PER_TEST", 1e-6)  # as slow as for a large matrix
    monkeypatch.setattr(Trace, "tick", tick)
    watch("maxpool", source, algorithm="scan")
    shown, done = np.transpose(gaps)
    assert np.abs(shown - done).max() < 0.03 and np.diff(shown).max() < 0.05 and shown[-1] == 1


def test_an_interrupted_job_is_recorded_as_stopped():
    process = start_gated(ranks=None)
    await_page(process, lambda page: progress(page) > 0)
    process.send_signal(signal.SIGTERM)
    finish(process, 130)
    assert (Page().state, Page().refreshes) == ("stopped", False)
    assert "SIGTERM" in read_stats()["error"]


def test_a_failure_leaves_the_error_and_what_every_rank_did():
    path = write_cells("in.csv", np.ones((100, 100), int))
    Path(path).write_text(Path(path).read_text().replace("99,50,1\n", "99,50,<b>\n"))
    refusal("run", "maxpool", "in.csv", "--split-size", "4K", *WATCH, ranks=2)
    stats, page = read_stats(), Page()
    assert (stats["state"], page.state, page.refreshes) == ("failed", "failed", False)
    assert "in.csv:9951" in stats["error"] and stats["error"] in page.text
    assert all(rank["splits"] and rank["peak_memory"] for rank in stats["by_rank"])


def test_a_failure_is_recorded_though_rank_0_hangs():
    Path("job.py").write_text(
        "import time, mpimr as mr\n"
        "@mr.job()\n"
        "def job(line):\n"
        "    time.sleep(600 if line == 'first' else 0)\n"
        "    yield 1 / 0\n"
    )
    Path("in.txt").write_text("first\nsecond\n")
    done = cli("run", "job.py", "in.txt", "--split-size", 6, *WATCH, ranks=2, status=None)
    assert done.returncode and Page().state == "failed" and "ZeroDivisionError" in Page().text


def test_the_launcher_closes_the_page_of_ranks_that_died():
    Path("job.py").write_text(
        "import os, mpimr as mr\n@mr.job()\ndef job(line):\n    yield os.kill(os.getpid(), 9)\n"
    )
    Path("in.txt").write_text("line\n")
    refusal("run", "-n", 2, "job.py", "in.txt", *WATCH)
    page = Page()
    assert (page.state, page.refreshes) == ("failed", False)
    assert page.text.startswith("failed · job") and "a rank died" in page.text
    assert "job failed" in page.text and "Time left" not in page.text


@pytest.mark.parametrize("output", ["out.h5", "out.csv", "out.tsv", "out.parquet"])
def test_a_table_shows_its_first_rows(output):
    words = [f"w{i:03}" for i in range(100) for _ in range(i + 1)]
    Path("in.txt").write_text(" ".join(words))
    watch("wordcount", "in.txt", output=output)
    rows = " ".join(f"{word} {count}" for word, count in [*Counter(words).items()][:12])
    assert f"the first 12 rows key value {rows}" in Page().text and "w012" not in Page().text


@pytest.mark.parametrize("top", [1, 20, 50])
def test_a_small_table_is_shown_whole(top):
    Path("in.txt").write_text(" ".join(f"w{i:03} " * (100 - i) for i in range(100)))
    watch("wordcount", "in.txt", top=top)
    rows = " ".join(f"w{i:03} {100 - i}" for i in range(top))
    assert f"key value {rows} Who" in Page().text and "the first" not in Page().text


def test_a_wide_table_says_that_columns_are_left_out():
    @mr.job(columns=[f"c{i}" for i in range(15)])
    def wide(number):
        yield number, tuple(range(14))

    watch(wide, range(2))
    assert "2 rows, in 12 of 15 columns" in Page().text and "c11 0 0 1" in Page().text


def test_an_empty_result_has_a_page_too():
    Path("in.txt").touch()
    watch("wordcount", "in.txt")
    assert "It has no rows." in Page().text and read_stats()["bytes_per_second"] == 0


@pytest.mark.parametrize("fails", [False, True])
def test_a_users_text_stays_text(fails):
    @mr.job(reduce=mr.sum)
    def echo(line, *, label: str = "", scale: float = 1.0):
        mr.increment(HOSTILE[:50])
        if fails:
            raise ValueError(line)
        yield line, 1

    name = "<i onclick=x>\udcff.txt"
    Path(name).write_text(HOSTILE + "\n")
    try:
        watch(echo, name, output="out.tsv", label=HOSTILE, scale=float("nan"))
    except mr.Error:
        assert fails
    page = Page()
    assert page.text.count(HOSTILE) >= 2 and "<i onclick=x>" in page.text
    assert not page.find("script") and read_stats()["options"]["label"] == HOSTILE
    for _, attributes in page.tags:
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("src", attributes.get("href", "data:")).startswith("data:")


def test_a_hot_key_is_named():
    Path("job.py").write_text(
        "import time, mpimr as mr\n"
        "def slowly(key, values):\n"
        "    time.sleep(len(values) / 2000)\n"
        "    yield key, len(values)\n"
        "@mr.job(reduce=slowly)\n"
        "def job(line):\n"
        "    yield line, 1\n"
    )
    Path("in.txt").write_text("the\n" * 2700 + "".join(f"{i}\n" for i in range(300)))
    cli("run", "job.py", "in.txt", "--split-size", "4K", *WATCH, ranks=2)
    stats = read_stats()
    assert (stats["heaviest_key"]["key"], stats["heaviest_key"]["records"]) == ("'the'", 2700)
    assert "One key, 'the', had 90% of all records" in Page().text


def test_spills_are_booked_and_a_key_is_weighed_across_them():
    Path("in.txt").write_text("the\n" * 20000 + "a\n")
    watch("wordcount", "in.txt", memory_per_rank="64K", no_combine=True)
    stats = read_stats()
    assert stats["by_host"][0]["spilled_bytes"] == stats["counters"]["spilled_bytes"] > 0
    assert stats["phases"]["spill"] > 0 and stats["heaviest_key"]["records"] == 20000


def test_a_resumed_run_claims_only_its_own_work():
    Path("in.txt").write_text("some words\n" * 10000)
    options = {"checkpoint": "saved", "split_size": "8K"}
    with pytest.raises(mr.Error):
        watch("wordcount", "in.txt", time_limit=0, **options)
    first = read_stats()
    watch("wordcount", "in.txt", **options)
    second = read_stats()
    assert (first["state"], second["state"]) == ("stopped", "finished")
    assert 0 < first["input_bytes"] == second["counters"]["input_bytes"] - second["input_bytes"]


def test_a_restart_counts_the_input_once():
    path = Path(write_cells("in.csv", np.ones((200, 200), int)))
    path.write_text(path.read_text().replace("\n163,7,1\n", "\n163,7,1.5\n"))
    watch("maxpool", path, split_size="16K")
    stats = read_stats()
    maps = [step["abandoned"] for step in stats["steps"] if step["name"] == "map"]
    assert maps == [True, False] and stats["by_rank"][0]["input_bytes"] == path.stat().st_size


def test_one_page_covers_every_step_of_a_chain():
    states = []

    @mr.steps
    def twice(source, *, output, fail: bool = False):
        first = mr.run("maxpool", source)
        states.append(Page().state)
        mr.run("maxpool", "missing.npy" if fail else first, output=output)

    np.save("in.npy", np.ones((40, 40)))
    watch(twice, "in.npy")
    stats = read_stats()
    assert (stats["job"], stats["counters"]["cells"]) == ("twice", 40 * 40 + 20 * 20)
    assert stats["counters"]["output_bytes"] == os.path.getsize("out.h5")
    assert not any(step["abandoned"] for step in stats["steps"]) and "10x10" in Page().text
    with pytest.raises(mr.Error):
        watch(twice, "in.npy", output="other.h5", fail=True)
    assert states == ["running"] * 2 and Page().state == "failed" and "missing.npy" in Page().text


@pytest.mark.parametrize("report", ["in.txt", "out.h5", "stats.json", "nowhere/r.html", "folder"])
def test_a_report_that_would_do_harm_is_refused(report):
    Path("in.txt").write_text("a b")
    os.mkdir("folder")
    with pytest.raises(mr.Error) as caught:
        watch("wordcount", "in.txt", report=report)
    assert caught.value.status == 2 and sorted(os.listdir()) == ["folder", "in.txt"]
    assert Path("in.txt").read_text() == "a b"


def test_only_a_report_loads_its_code():
    Path("in.txt").write_text("a b")
    python(
        "-c",
        "import sys, mpimr as mr\n"
        "mr.run('wordcount', 'in.txt')\n"
        "assert 'mpimr._report.writer' not in sys.modules\n"
        "mr.run('wordcount', 'in.txt', overwrite=True, stats='stats.json')\n"
        "assert not {'mpimr._report.page', 'mpimr._report.picture'} & {*sys.modules}\n",
    )
