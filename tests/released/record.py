"""Writes data/COMMIT. Run it only with that commit installed, and on Python 3.11:

    cd tests && python -m released.record COMMIT [manual] [results] [queue] [CHECKPOINT ...]

With no names it writes everything. A test that fails is no reason to run it again.
"""

import gc
import json
import os
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import web_harness as web
from released import results
from released.archives import DATA, inside, pack, unpack
from released.checkpoints import CASES, INPUTS, logged_calls

MTIME = 1_700_000_000
STEADY = ("cells", "records", "unlisted_cells", "output_rows", "words")  # however a job is resumed


def record_manual(release):
    def git(*words):
        return subprocess.check_output(["git", "-C", DATA.parents[2], *words], text=True)

    with inside("manual"):
        for page in git("ls-tree", "--name-only", release, "README.md", "docs/").split():
            if page.endswith(".md"):
                Path(Path(page).name).write_text(git("show", f"{release}:{page}"))
        pack(release, "manual", ".")


def record_results(release):
    with inside("results"):
        results.write_all()
        for path in Path().glob("in.*"):
            path.unlink()
        pack(release, "results", ".")


def record_queue(release):
    """Packs the folder of a server while one job runs and others wait."""
    with inside("queue"):
        web.make_root()
        Path("root/bad.csv").write_text("0,0,1\n0,1,2\n0,1,3\n")
        tokens = {name: web.add_user(name) for name in ("ann", "bob")}
        with web.serving("--ranks", 1, "--job", "listed.py:gated") as server:

            def ask(address, form=None, user="ann"):
                return web.ask(server.url + address, tokens[user], form)

            def submit(job, form, state, user="ann"):
                address = f"/jobs/{ask(f'/new/{job}', form, user)['id']}"
                web.until(lambda: ask(address, user=user)["state"] == state)
                return address

            submit("maxpool", {"inputs": "cells.csv", "job.window": 3}, "finished")
            submit("wordcount", {"inputs": "books", "format": ".csv"}, "finished", "bob")
            submit("maxpool", {"inputs": "bad.csv"}, "failed")
            held = submit("gated", {"inputs": "gate.txt"}, "running")
            ask(submit("sort", {"inputs": "books"}, "queued") + "/cancel", {})
            submit("sumpool", {"inputs": "@1", "format": ".npy"}, "queued")
            ask((gone := submit("sort", {"inputs": "books"}, "queued")) + "/cancel", {})
            ask(gone + "/delete", {})

            jobs = {user: ask("/", user=user)["jobs"] for user in tokens}
            Path("shown.json").write_text(json.dumps({"tokens": tokens, "jobs": jobs}))
            web.until(Path("root/.mpimr-serve/runs/4/report.html").exists)
            pack(release, "queue", ".")
            Path("open").touch()
            web.until(lambda: not any(job["ended"] is None for job in ask("/")["jobs"]))
            assert ask(held)["state"] == "finished"


def write_inputs(case):
    for name in INPUTS.keys() & {*case.inputs.split(), *case.options.get("mapper", "").split()}:
        if isinstance(data := INPUTS[name], np.ndarray):
            np.save(name, data)
        else:
            Path(name).write_text("".join(f"{line}\n" for line in data))
        os.utime(name, (MTIME, MTIME))
    if case.is_users:
        shutil.copy(Path(__file__).with_name("own_jobs.py"), ".")


def phase():
    """Names where the last work was saved: the step, the stage, and what it had finished."""
    if not (saves := [*Path("saved").rglob("*.save")]):
        return None  # between two steps
    save = max(saves, key=lambda path: path.name.rpartition("-")[2])  # it starts with the time
    data = save.read_bytes()
    stage, number, _, _ = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["done"][-1]
    step = save.parent.name.removeprefix("saved").removeprefix("mpimr-")
    return f"{step} {stage} {'partitions' if number == -1 else 'splits'}".strip().replace(" ", "-")


def record_checkpoints(release, name):
    """Steps through a job, and keeps its folder as it is two thirds into each phase."""
    case = CASES[name]
    with TemporaryDirectory() as copies, TemporaryDirectory() as kept:
        with inside(name):
            write_inputs(case)
            stops = []
            while not (result := case.step(ranks=case.ranks)):
                Path("calls.log").unlink(missing_ok=True)
                stops.append((phase(), shutil.copytree(".", f"{copies}/{len(stops)}")))
        phases = {key: [c for _, c in run] for key, run in groupby(stops, lambda s: s[0]) if key}
        print(name, {stop: len(folders) for stop, folders in phases.items()}, flush=True)
        for stop, folders in phases.items():
            shutil.move(folders[(len(folders) - 1) * 2 // 3], Path(kept, stop))
        pack(release, name, kept)

    counters = {key: result.counters[key] for key in STEADY if key in result.counters}
    left = {stop: work_left(release, name, stop) for stop in phases}
    path = DATA / release / "checkpoints.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    known[name] = {"counters": counters, "stops": left}
    path.write_text(json.dumps(known, indent=1) + "\n")


def work_left(release, name, stop):
    """What the release itself did on resuming: at once, and in the smallest steps."""
    with inside(name):
        unpack(release, name, stop)
        left = {"resumed_bytes": CASES[name].run().counters["resumed_bytes"]}
        left |= {"calls": logged_calls(), "runs": 1}
    with inside(name):
        unpack(release, name, stop)
        while not CASES[name].step():
            left["runs"] += 1
    return left


if __name__ == "__main__":
    gc.freeze()  # every run collects garbage
    release, *names = sys.argv[1:]
    (DATA / release).mkdir(exist_ok=True)
    others = {"manual": record_manual, "results": record_results, "queue": record_queue}
    for name in names or [*others, *CASES]:
        others[name](release) if name in others else record_checkpoints(release, name)
