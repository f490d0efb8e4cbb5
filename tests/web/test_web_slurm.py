"""`mpimr serve --slurm` on a real Slurm, driven with curl from its login node."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import assert_same, until
from slurm_cluster import slurm_cluster
from web_harness import POOLED, add_user, make_root, serving

pytestmark = pytest.mark.system


def test_jobs_go_through_slurm_and_outlive_the_server():
    make_root()
    name = "it's\xa0$(touch ran).csv"
    Path("root/cells.csv").rename(Path("root", name))
    header = f"Authorization: Bearer {add_user('ann')}"
    flags = "--slurm", "--ranks=24", "--submit-option=--partition=main", "--job=listed.py:gated"

    def curl(path, *words):
        return slurm.run("curl", "-sS", "--noproxy", "*", "-H", header, server.url + path, *words)

    def post(path, *fields):
        return json.loads(
            curl(path, "-XPOST", *(w for f in fields for w in ("--data-urlencode", f)))
        )

    def ended(number):
        return (job := json.loads(curl(f"/jobs/{number}")))["ended"] and job

    def queue():
        return slurm.run("squeue", "--noheader", "--sort=i", "--format=%T:%C").split()

    with slurm_cluster() as slurm:
        on_login_node = {"enter": slurm.enter, "env": slurm.environment}
        with serving(*flags, **on_login_node) as server:
            post("/new/gated", "inputs=gate.txt", "ranks=1")
            until(Path("root/.mpimr-serve/runs/1/report.html").exists)
            post("/new/sort", "inputs=books", "ranks=12")  # all the cluster, so it must wait
            until(lambda: queue() == ["RUNNING:1", "PENDING:12"])
        with serving(*flags, **on_login_node) as server:
            assert not ended(1) and not ended(2)
            post("/jobs/2/cancel")
            until(lambda: len(queue()) == 1)
            post("/new/maxpool", f"inputs={name}", "job.window=3", "ranks=5", "format=.npy")
            post("/new/maxpool", "inputs=books")
            post("/jobs/1/cancel")
            jobs = [until(lambda n=number: ended(n)) for number in (1, 2, 3, 4)]
            assert [job["state"] for job in jobs] == ["cancelled"] * 2 + ["finished", "failed"]
            assert "books/" in jobs[3]["error"] and "mpimr-root" not in jobs[3]["error"]
            assert queue() == []
            curl("/jobs/3/result", "-o", "got.npy")
            assert_same(np.load("got.npy"), POOLED)
            assert json.loads(curl("/jobs/3/stats"))["ranks"] == 5
            assert 'data-state="finished"' in curl("/jobs/3/report")
        assert slurm.show(3)["NumNodes"] == "2" and not [*Path().rglob("ran")]
