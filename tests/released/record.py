"""Writes data/. Run it only with the release installed, and on Python 3.11:

    cd tests && python -m released.record [surface] [results] [queue] [CHECKPOINT ...]

With no names it writes everything. A test that fails is no reason to run it again.
"""

import gc
import json
import os
import shutil
import sys
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import web_harness as web
from released import results
from released.archives import DATA, inside, pack, unpack
from released.checkpoints import CASES, INPUTS, logged_calls
from released.surface import PARTS

MTIME = 1_700_000_000
STEADY = ("cells", "records", "unlisted_cells", "output_rows", "words")  # however a job is resumed


def write_json(name, value):
    (DATA / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def record_surface():
    facts = {}
    for name, part in PARTS.items():
        with inside("surface"):
            facts[name] = sorted({*part()})
    write_json("surface", facts)


def record_results():
    with inside("results"):
        results.write_all()
        for path in Path().glob("in.*"):
            path.unlink()
        pack("results", ".")


def record_queue():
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
            pack("queue", ".")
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
    """Where the last work was saved: the step's folder, the stage, and whether in its reduce."""
    if not (saves := [*Path("saved").rglob("*.save")]):
        return None  # between two steps
    save = max(saves, key=lambda path: path.name.rpartition("-")[2])  # it starts with the time
    data = save.read_bytes()
    stage, number, _, _ = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["done"][-1]
    return save.parent.name, stage, number == -1


def record_checkpoints(name):
    """Steps through a job, and keeps its folder as it is two thirds into each phase."""
    case = CASES[name]
    with TemporaryDirectory() as copies, TemporaryDirectory() as kept:
        with inside(name):
            write_inputs(case)
            stops = []
            while not (result := case.step(ranks=case.ranks)):
                Path("calls.log").unlink(missing_ok=True)
                stops.append((phase(), shutil.copytree(".", f"{copies}/{len(stops)}")))
        phases = [[copy for _, copy in run] for key, run in groupby(stops, lambda s: s[0]) if key]
        print(name, "runs in each phase:", [*map(len, phases)], flush=True)
        for stop, folders in zip(case.stops.split(), phases, strict=True):
            shutil.move(folders[(len(folders) - 1) * 2 // 3], Path(kept, stop))
        pack(name, kept)

    counters = {key: result.counters[key] for key in STEADY if key in result.counters}
    left = {stop: work_left(name, stop) for stop in case.stops.split()}
    path = DATA / "checkpoints.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    known[name] = {"counters": counters, "stops": left}
    write_json("checkpoints", {name: known[name] for name in CASES if name in known})


def work_left(name, stop):
    """What the release itself did on resuming: at once, and in the smallest steps."""
    with inside(name):
        unpack(name, stop)
        left = {"resumed_bytes": CASES[name].run().counters["resumed_bytes"]}
        left |= {"calls": logged_calls(), "runs": 1}
    with inside(name):
        unpack(name, stop)
        while not CASES[name].step():
            left["runs"] += 1
    return left


if __name__ == "__main__":
    gc.freeze()  # every run collects garbage
    others = {"surface": record_surface, "results": record_results, "queue": record_queue}
    for name in sys.argv[1:] or [*others, *CASES]:
        others[name]() if name in others else record_checkpoints(name)
