"""Ranks that freeze, crawl, never return or slip away. The job ends soon, and says why."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import cli, finish, refusal, start, until

# The rank `culprit` misbehaves, as `how` says, in the phase `where`; in the first try only.
JOB = """
import ctypes, os, re, signal, time
import mpimr as mr

RANK = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
HOW, WHERE, CULPRIT = os.environ["FAULT"].split()
done = os.path.exists("../done")
with open(f"../pids/{os.getpid()}", "w"):
    pass

def misbehave(where):
    global done
    if done or where != WHERE or CULPRIT not in (str(RANK), "all"):
        return
    done = HOW != "crawl"
    with open("../done", "w"):
        pass
    if HOW == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif HOW == "sleep":
        time.sleep(600)
    elif HOW == "crawl":
        time.sleep(0.5)
    elif HOW == "regex":
        re.match("(a+)+b", "a" * 99)
    elif HOW == "hold":  # the GIL, for a while
        ctypes.PyDLL(None).sleep(4)
    elif HOW == "libc":
        ctypes.CDLL(None).exit(0)
    else:
        os._exit(int(HOW))

def total(key, values):
    misbehave("reduce")
    yield key, sum(values)

@mr.job(reduce=total)
def job(line):
    misbehave("map")
    mr.increment("lines")
    yield int(line) % 100, int(line)
"""
RUN = ["run", "job.py", "in.txt", "-o", "out.tsv", "--split-size", 500]
ANSWER = "".join(f"{key}\t{sum(range(key, 3000, 100))}\n" for key in range(100))


def living():
    pids = ",".join(os.listdir("../pids"))
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True).stdout
    return [state for state in states.split() if not state.startswith(b"Z")]


@pytest.fixture(autouse=True)
def _nothing_is_left(_in_a_folder_of_its_own, monkeypatch):
    for folder in ("pids", "work"):
        os.mkdir(folder)
    monkeypatch.chdir("work")
    Path("job.py").write_text(JOB)
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(3000)))
    yield
    until(lambda: not living(), 10)
    assert {*os.listdir()} <= {"job.py", "in.txt", "out.tsv", "stats.json"}
    assert not Path("out.tsv").exists() or Path("out.tsv").read_text() == ANSWER


@pytest.mark.parametrize(
    ("where", "culprit"), [("map", 0), pytest.param("reduce", 2, marks=pytest.mark.slow)]
)
def test_a_frozen_rank_is_named(where, culprit):
    fault = {"FAULT": f"freeze {where} {culprit}"}
    err = refusal(*RUN, "--silence-limit", 1.5, env=fault, ranks=3, timeout=40)
    assert f"rank {culprit} on {os.uname().nodename} gave no sign of life for 1.5 s" in err


@pytest.mark.parametrize("fault", ["freeze map 1", "freeze reduce all", "1 map 0"])
@pytest.mark.slow
def test_a_retry_follows(fault):
    words = [*RUN, "-n", 2, "--silence-limit", 1.5, "--retries", 1]
    assert cli(*words, env={"FAULT": fault}).stderr.count("starting again") == 1
    assert Path("out.tsv").exists()


def test_a_long_call_is_not_silence():
    cli(*RUN, "--silence-limit", 1.5, env={"FAULT": "hold map 1"}, ranks=2)


@pytest.mark.parametrize(
    ("fault", "ranks", "place"),
    [
        ("sleep map 1", 2, r"in\.txt"),
        ("regex map 0", None, r"in\.txt"),
        ("sleep reduce 0", 2, "partition"),
    ],
)
def test_a_task_that_never_ends_shows_its_place_and_stack(fault, ranks, place):
    err = refusal(*RUN, "--task-timeout", 1, env={"FAULT": fault}, ranks=ranks, timeout=40)
    assert re.search(rf"rank {fault[-1]} .* passed --task-timeout 1 in .*{place}", err), err
    assert "in misbehave" in err and "_engine" not in err


@pytest.mark.slow
def test_progress_names_an_overdue_rank():
    err = refusal(*RUN, "--task-timeout", 13, env={"FAULT": "sleep map 1"}, ranks=2, timeout=60)
    assert re.search(r"rank 1 .*in\.txt", err.partition("mpimr: error")[0]), err


@pytest.mark.parametrize(
    ("how", "words", "ranks"),
    [("0", [], None), ("0", [], 2), ("1", ["-n", 2], None), ("libc", ["-n", 2], None)],
)
def test_an_exit_is_a_death(how, words, ranks):
    err = refusal(*RUN, *words, env={"FAULT": f"{how} map 0"}, ranks=ranks, timeout=40)
    assert re.search(r"rank 0 on \S+ called (os\._)?exit", err), err
    assert not Path("out.tsv").exists()


def test_ranks_end_with_their_parent():
    parent = start("-m", "mpimr", *RUN, "-n", 3, env={"FAULT": "sleep map 1"})
    until(Path("../done").exists)
    parent.kill()
    finish(parent, -signal.SIGKILL, timeout=15)
    assert not Path("out.tsv").exists()


def test_ctrl_c_is_called_by_its_name():
    parent = start("-m", "mpimr", *RUN, "-n", 2, env={"FAULT": "sleep map 1"})
    until(Path("../done").exists)
    os.killpg(parent.pid, signal.SIGINT)
    assert finish(parent, 130).stderr == "mpimr: error: interrupted by SIGINT (Ctrl-C)\n"


@pytest.mark.parametrize(
    ("fault", "words"),
    [("sleep map 0", []), ("crawl map 2", []), ("sleep map 1", ["--checkpoint", "saved"])],
)
def test_an_overdue_split_is_repeated_and_counts_once(fault, words):
    cli(*RUN, "--speculate", "--stats", "stats.json", *words, env={"FAULT": fault}, ranks=3)
    counters = json.loads(Path("stats.json").read_text())["counters"]
    assert counters["overtaken_splits"] > 0
    assert counters["lines"] == counters["records"] == 3000
