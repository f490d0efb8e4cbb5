"""A server takes over the queue that a release left, with a job in every state."""

import io
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest

import reference
import web_harness as web
from harness import assert_same
from released.archives import RELEASES, inside, unpack

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_a_server_shows_every_job_and_starts_the_one_that_waits(release):
    with inside("queue"):
        unpack(release, "queue")
        shown = json.loads(Path("shown.json").read_text())
        cells = np.loadtxt("root/cells.csv", np.int64, delimiter=",")
        pooled = reference.pool(cells[:, 2].reshape(12, 18), "max", 3)

        with web.serving("--ranks", 1, "--job", "listed.py:gated") as server:

            def ask(address, form=None, user="ann"):
                return web.ask(server.url + address, shown["tokens"][user], form)

            web.until(lambda: ask("/jobs/6")["ended"])
            now = {
                user: {j["id"]: j for j in ask("/", user=user)["jobs"]} for user in shown["jobs"]
            }
            assert {user: {n: now[user][n]["state"] for n in now[user]} for user in now} == {
                # Job 4 was running, and its ranks are gone. Job 6 was queued, and reads job 1.
                "ann": {1: "finished", 3: "failed", 4: "failed", 5: "cancelled", 6: "finished"},
                "bob": {2: "finished"},
            }
            for user, jobs in shown["jobs"].items():
                for then in jobs:
                    kept = then if then["ended"] else ("job", "ranks", "form", "submitted")
                    assert {k: now[user][then["id"]][k] for k in kept} == {k: then[k] for k in kept}

            with h5py.File(io.BytesIO(ask("/jobs/1/result"))) as file:
                assert_same(file["result"][...], pooled)
            assert ask("/jobs/2/result", user="bob").split() == [
                *(b"key,value", b"be,3", b"not,1", b"or,1", b"quick,1", b"to,2")
            ]
            assert_same(
                np.load(io.BytesIO(ask("/jobs/6/result"))), reference.pool(pooled, "sum", 2)
            )
            assert ask("/jobs/1/stats")["state"] == "finished"
            assert b"maxpool" in ask("/jobs/1/report")
            assert b"mpimr: error:" in ask("/jobs/3/log")

            # Job 7 was deleted, and its number is not used again.
            assert ask("/new/sort", {"inputs": "books"}) == {"id": 8}
            web.until(lambda: ask("/jobs/8")["ended"])


def test_the_queue_is_migrated_with_all_its_rows(release):
    def contents():
        with closing(sqlite3.connect("root/.mpimr-serve/queue.sqlite")) as db:
            db.row_factory = sqlite3.Row
            names = "server", "users", "runs", "sqlite_sequence"
            tables = {name: [*map(dict, db.execute(f"SELECT * FROM {name}"))] for name in names}
            return db.execute("PRAGMA user_version").fetchone()[0], tables

    with inside("queue"):
        unpack(release, "queue")
        version, tables = contents()
        assert version == 1 + RELEASES.index(release) and len(tables["runs"]) == 6
        tables["runs"] = [{"form_id": None} | run for run in tables["runs"]]
        for _ in range(2):
            server = web.Stepped()
            assert contents() == (2, tables)
        assert "job 6" in server.script("ann").post("/jobs/1/delete").json["error"]


def test_a_browser_shows_every_job(release):
    with inside("queue"):
        unpack(release, "queue")
        shown = json.loads(Path("shown.json").read_text())
        site = web.Stepped()  # its scheduler stands still, so the jobs are as they were left
        for user, jobs in shown["jobs"].items():
            browser = site.browser(shown["tokens"][user])
            linked = re.findall(r'href="/jobs/(\d+)"', browser.get("/").text)
            assert {*map(int, linked)} == {job["id"] for job in jobs}
            for job in jobs:
                page = browser.get(f"/jobs/{job['id']}")
                assert page.status_code == 200
                assert job["state"] in page.text
