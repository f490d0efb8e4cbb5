"""A job that is signalled or killed resumes to the same result, on any number of ranks."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from resuming import stable

import mpimr as mr
from harness import assert_same, cli, finish, read_matrix, start, write_cells

KILLS = int(os.environ.get("MPIMR_KILLS", 1))  # jobs of each kind that are killed until they end
SLOW_JOB = """
import time
import mpimr as mr

def total(word, counts):
    time.sleep(0.001)
    mr.increment("mine")
    yield word, sum(counts)

@mr.job(reduce=total)
def count(line):
    time.sleep(0.001)
    for word in line.split():
        yield word, 1
"""
SAVING = ["--checkpoint", "saved", "--checkpoint-every", 0.01, "--stats", "stats.json", "-q"]


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saves():
    return {path.name for path in Path("saved").glob("*.save")}


def ranks_of(launcher):
    """The Python processes that descend from a launcher."""
    table = subprocess.check_output(["ps", "-e", "-o", "pid=,ppid=,comm="], text=True)
    rows = [line.split(None, 2) for line in table.splitlines()]
    family = {launcher.pid}
    for _ in range(3):
        family |= {int(pid) for pid, parent, _ in rows if int(parent) in family}
    return [int(pid) for pid, _, name in rows if int(pid) in family and "python" in name.lower()]


def test_usr1_saves_and_another_rank_count_resumes(words):
    Path("job.py").write_text(SLOW_JOB.replace("0.001", "0.004"))
    command = ["run", "job.py", "in.txt", "-o", "o.tsv", *SAVING]
    process = start("-m", "mpimr", *command, ranks=2)
    wait_for(saves, process)
    process.send_signal(signal.SIGUSR1)
    assert finish(process, 75).stderr.count("same command resumes") == 1
    cli(*command, ranks=3)
    assert Path("o.tsv").read_text() == "".join(
        f"{w}\t{n}\n" for w, n in sorted(Counter(words).items())
    )
    assert json.loads(Path("stats.json").read_text())["counters"]["resumed_bytes"] > 0


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(KILLS))
@pytest.mark.parametrize("kind", ["built-in", "user"])
@pytest.mark.slow
def test_kills_at_random_moments(words, kind, seed):
    if kind == "user":
        Path("job.py").write_text(SLOW_JOB)
        job, options = ["job.py", "in.txt"], {}
    else:
        write_cells("in.csv", np.random.default_rng(seed).normal(size=(300, 300)), "shuffled")
        job, options = ["avgpool", "in.csv"], {"memory_per_rank": "400K"}
    plain = mr.run(*job, output="plain.h5", quiet=True, **options)

    rng = random.Random(seed)
    command = [
        "run",
        *job,
        "-o",
        "o.h5",
        *SAVING,
        *(f"--memory-per-rank={v}" for v in options.values()),
    ]
    for _ in range(2):
        before = saves()
        process = start("-m", "mpimr", *command, ranks=rng.choice([1, 2, 3]))
        wait_for(lambda before=before: saves() - before, process)
        time.sleep(rng.random() * 0.4)
        ranks = ranks_of(process)
        for pid in rng.sample(ranks, min(rng.choice([1, 3]), len(ranks))):
            subprocess.run(["kill", "-9", str(pid)], capture_output=True)  # it may have ended
        finish(process, None)
        if Path("o.h5").exists():
            break
    if not Path("o.h5").exists() or Path("saved/mpimr-plan").exists():
        cli(*command, ranks=rng.choice([1, 2, 3]))

    if kind == "user":
        assert cli("cat", "o.h5").stdout == cli("cat", "plain.h5").stdout
    else:
        assert_same(read_matrix("o.h5"), plain.read())
    with h5py.File("o.h5") as file:
        assert stable(json.loads(file.attrs["counters"])) == stable(plain.counters)
    assert not [*Path().glob(".mpimr-*"), *Path().glob("saved/*.save")]
