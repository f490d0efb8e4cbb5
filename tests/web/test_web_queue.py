"""Jobs from submission to download: the order, the budget, restarts and Slurm."""

import io
import os
import re
import sqlite3
import subprocess
import urllib.error
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpimr as mr
from harness import assert_same, refusal, until
from mpimr._web.launchers import Local, Slurm
from web_harness import POOLED, Stepped, add_user, ask, make_root, serving, submit


@pytest.fixture(autouse=True)
def _root():
    make_root()
    yield
    Path("open").touch()  # so that no job is left waiting


def download(client, number):
    with client.get(f"/jobs/{number}/result") as response:
        return response.data


def test_a_result_is_downloaded_used_again_and_deleted():
    Path("root/numpy.py").write_text("raise SystemExit('the root is on the path')")
    server = Stepped()
    ann = server.script("ann")
    submit(ann, "maxpool", "cells.csv", job_window="3", ranks=2, format=".npy")
    assert server.settle(ann, 1)["state"] == "finished"
    assert_same(np.load(io.BytesIO(download(ann, 1))), POOLED)

    Path("root/k 1.txt").write_text("-1\n")
    layers = "conv2d --kernel 'k 1.txt' --bias 200\nrelu"
    submit(ann, "pipeline", "@1", job_layer=layers, format=".npy")
    assert server.settle(ann, 2)["error"] == ""
    assert_same(np.load(io.BytesIO(download(ann, 2))), np.maximum(200 - POOLED, 0))

    assert ann.post("/jobs/2/delete").status_code == 200
    assert os.listdir("root/.mpimr-serve/runs") == ["1"]
    assert download(ann, 1) and Path("root/cells.csv").exists()
    assert submit(ann, "sort", "books").json["id"] == 3


class Pretended:
    """Stands in for the local launcher. A run lasts until the test ends it."""

    def __init__(self, monkeypatch):
        self.started, self.over = [], {}
        monkeypatch.setattr(Local, "start", lambda _, run, order: self.started.append(run.id))
        monkeypatch.setattr(Local, "ended", lambda _, runs: self.over)


@pytest.mark.parametrize(
    ("policy", "order"), [("fifo", [1, 2, 3, 4, 5, 6]), ("fair", [1, 4, 6, 2, 5, 3])]
)
def test_the_order_of_starts(monkeypatch, policy, order):
    launcher, server = Pretended(monkeypatch), Stepped(ranks=1, policy=policy)
    clients = {name: server.script(name) for name in "abc"}
    for name in "aaabbc":
        submit(clients[name], "sort", "books")
    places = {job["id"]: job["place"] for c in clients.values() for job in c.get("/").json["jobs"]}
    assert sorted(places, key=places.get) == order
    for count in range(1, 7):
        server.site.scheduler.step()
        assert launcher.started == order[:count]
        launcher.over[launcher.started[-1]] = 1.0


@pytest.mark.parametrize("policy", ["fifo", "fair"])
def test_a_wide_job_is_not_overtaken(monkeypatch, policy):
    launcher, server = Pretended(monkeypatch), Stepped(ranks=4, policy=policy)
    for name, ranks in zip("abcde", (2, 1, 4, 1, 3), strict=True):
        submit(server.script(name), "sort", "books", ranks=ranks)
    for ended, started in [(0, 2), (1, 2), (2, 3), (3, 5)]:
        launcher.over[ended] = 1.0
        server.site.scheduler.step()
        assert launcher.started == [*range(1, started + 1)]


def test_a_job_that_no_longer_fits_does_not_block_the_queue(monkeypatch):
    launcher, ann = Pretended(monkeypatch), Stepped(ranks=4).script("ann")
    for ranks in (4, 2):
        submit(ann, "sort", "books", ranks=ranks)
    Stepped(ranks=2).site.scheduler.step()
    assert "at most 2 ranks" in ann.get("/jobs/1").json["error"]
    assert launcher.started == [2]


@pytest.mark.slow
def test_jobs_outlive_the_server():
    token, flags = add_user("ann"), ("--ranks", "3", "--job", "listed.py:gated")

    def states():
        jobs = ask(f"{server.url}/", token)["jobs"]
        return [job["state"] for job in sorted(jobs, key=lambda job: job["id"])]

    with serving(*flags) as server:
        for ranks in (2, 1, 3):
            ask(f"{server.url}/new/gated", token, {"inputs": "gate.txt", "ranks": ranks})
        until(lambda: all(Path(f"root/.mpimr-serve/runs/{n}/report.html").exists() for n in "12"))
        assert "another server" in refusal("serve", "--root", "root", "--port", "0", status=2)
        server.kill()
    with serving(*flags) as server:
        assert states() == ["running", "running", "queued"]
        ask(f"{server.url}/jobs/1/cancel", token, {})
        until(lambda: states() == ["cancelled", "running", "queued"])
        Path("open").touch()
        until(lambda: states() == ["cancelled", "finished", "finished"])
        Path("got.h5").write_bytes(ask(f"{server.url}/jobs/3/result", token))
        with pytest.raises(urllib.error.HTTPError, match="404"):
            ask(f"{server.url}/jobs/1/result", token)
    assert server.returncode == 0
    with h5py.File("got.h5") as file:
        assert (file["result/key"][0], file["result/value"][0]) == (b"open", 1)


def test_the_first_start_prints_a_link_to_sign_in_with():
    with serving() as server:
        link = next(line for line in server.stdout if "Sign in" in line)
        assert ask(f"{server.url}/", re.search(r"/login#(\S+)", link)[1])["jobs"] == []


def test_a_queue_of_another_version_is_left_alone():
    Stepped()
    path = Path("root/.mpimr-serve/queue.sqlite")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(mr.Error, match="version 3"):
        Stepped()
    assert path.read_bytes() == before
    path.write_text("something else, " * 100)
    with pytest.raises(mr.Error, match="not a database"):
        Stepped()


@pytest.fixture
def slurm(monkeypatch):
    """Mock commands. A job is a file in the queue's folder, and runs only if the test runs it."""
    folder = Path("slurm").resolve()
    (folder / "queue").mkdir(parents=True)
    for name, script in {
        "sbatch": "[ ! -e full ] || { echo 'over the limit' >&2; exit 1; }; cat >queue/$$; echo $$",
        "squeue": '[ ! -e down ] && ls queue | sed -n "/^$SQUEUE_STATES/p"',
        "scancel": 'rm "queue/$1"',
    }.items():
        (folder / name).write_text(f"#!/bin/sh\ncd '{folder}'\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("SQUEUE_STATES", "PENDING")  # a user's filter, which must have no effect
    monkeypatch.setattr(Slurm, "POLL", 0)
    return folder


def test_slurm(slurm):
    settings = {"slurm": True, "submit_option": ["--partition=short"]}
    server = Stepped(**settings)
    ann = server.script("ann")
    name = "it's $(touch ran) `touch ran`.csv"
    Path("root/cells.csv").rename(Path("root", name))
    submit(ann, "maxpool", name, job_window="3", ranks=2, format=".npy")
    submit(ann, "sort", "books")
    server.site.scheduler.step()
    (script,) = (slurm / "queue").iterdir()
    for directive in ("--ntasks=2", "--partition=short", "--output=log.txt"):
        assert f"#SBATCH {directive}\n" in script.read_text()

    server = Stepped(**settings)  # a restart, while the controller is down
    (slurm / "down").touch()
    server.site.scheduler.step()
    assert ann.get("/jobs/1").json["state"] == "running"
    (slurm / "down").unlink()
    subprocess.run(["bash", script], check=True, capture_output=True, timeout=60)
    script.unlink()
    assert server.settle(ann, 1)["state"] == "finished"
    assert_same(np.load(io.BytesIO(download(ann, 1))), POOLED)
    assert not Path("root/.mpimr-serve/runs/1/ran").exists()

    assert len(os.listdir(slurm / "queue")) == 1
    ann.post("/jobs/2/cancel")
    assert server.settle(ann, 2)["state"] == "cancelled"
    assert os.listdir(slurm / "queue") == []

    (slurm / "full").touch()
    assert "over the limit" in server.settle(ann, submit(ann, "sort", "books").json["id"])["error"]
