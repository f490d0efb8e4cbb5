"""A job's function behaves on any ranks as it does when it is called alone."""

import json
import os
from pathlib import Path

import pytest

import mpimr as mr
from harness import cli, compute, on_one_rank_and_two, python

JOBS = """
import multiprocessing, os, subprocess, sys, time
import mpimr as mr

def square(n):
    return n * n

@mr.job(reduce=mr.sum)
def children(line, *, how: str):
    n = int(line)
    if how == "ended":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(time.sleep, [60, 60])
            time.sleep(0.05 * n)
        yield 0, n * n
    elif how == "stdin":
        yield 0, n * n + len(subprocess.run(["cat"], capture_output=True).stdout)
    elif how == "mpimr":
        mine = ["sort", "in.txt", "-o", f"{n}.txt"]
        yield 0, n * n + subprocess.run([sys.executable, "-m", "mpimr", "run", *mine]).returncode
    else:
        with multiprocessing.get_context(how).Pool(1) as pool:
            yield 0, pool.apply(square, [n])

if __name__ == "__main__":
    mr.run(children, "in.txt", output="o.tsv", how=sys.argv[1], ranks=2)
"""


@pytest.fixture
def jobs():
    Path("jobs.py").write_text(JOBS)
    Path("in.txt").write_text("0\n3\n")


@on_one_rank_and_two
@pytest.mark.parametrize("how", ["ended", "spawn", "stdin", "mpimr"])
def test_a_mapper_may_start_processes(jobs, how, ranks):
    words = "jobs.py", "in.txt", "-o", "o.tsv", "--how", how, "--split-size", 2
    cli("run", *words, "--task-timeout", 30, ranks=ranks, timeout=40)
    assert Path("o.tsv").read_text() == "0\t9\n"


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_pool_finds_the_functions_of_the_callers_script(jobs, how):
    python("jobs.py", how, timeout=40)
    assert Path("o.tsv").read_text() == "0\t9\n"


@on_one_rank_and_two
def test_a_mapper_may_change_the_folder(ranks):
    for folder, value in (("in", 1), ("other/in", 2), ("scratch", 0)):
        os.makedirs(folder)
        for name in "abc" * bool(value):
            Path(folder, f"{name}.csv").write_text("".join(f"{n},{value}\n" for n in range(999)))
    start = os.getcwd()

    @mr.job(reduce=mr.sum)
    def wander(key, value):
        os.chdir(f"{start}/other")
        yield key, value

    @mr.steps
    def twice(folder, *, output):
        mr.run(wander, mr.run(wander, folder), output=output)

    small = {"split_size": 999, "memory_per_rank": "64K", "scratch": "scratch", "ranks": ranks}
    found = compute(twice, "in", stats="stats.json", checkpoint="saved", **small)
    assert found["value"].tolist() == [3] * 999
    assert json.loads(Path("stats.json").read_text())["state"] == "finished"
    assert (os.getcwd(), os.listdir("other")) == (start, ["in"])


def test_a_chain_that_leaves_its_folder_is_stopped():
    @mr.steps
    def leaves(numbers, *, output):
        os.chdir("..")
        mr.run(mr.job()(lambda n: [(n, n)]), numbers, output=output)

    with pytest.raises(mr.UsageError, match=r"left the folder that out\.h5 is relative to"):
        compute(leaves, range(3))


CONFIG = """
import enum, functools, threading
import mpimr as mr
import other

LIMIT, TABLE, LOCK, HANDLE, NOTHING = 1, {"a": 1}, threading.Lock(), None, object()

class Settings:
    scale = 1
    def scaled(self): return self.scale * CLASS_READS

class Colour(enum.Enum):
    RED = 1

CLASS_READS = 1

@functools.cache
def cached(): return CACHED
CACHED = 1

def values(given=NOTHING):
    import late
    assert given is NOTHING and Colour.RED is Colour(1) and not HANDLE
    with LOCK:
        return LIMIT, TABLE["a"], Settings().scaled(), other.DEPTH, late.WIDTH, cached(), hook()

def hook(): return 1

@mr.job()
def job(n):
    yield None, values()
"""


def test_ranks_see_a_module_as_the_caller_has_it():
    Path("config.py").write_text(CONFIG)
    Path("other.py").write_text("DEPTH = 1")
    Path("late.py").write_text("WIDTH = 1")
    script = """if True:
        import config, late, other, mpimr as mr
        config.LIMIT, config.TABLE["a"], config.Settings.scale, config.CLASS_READS = 5, 6, 7, 2
        other.DEPTH, late.WIDTH, config.CACHED, config.hook = 8, 9, 10, lambda: 11
        for job, ranks in (config.job, 2), ("config:job", 2), (config.job, None):
            table = mr.run(job, [0], ranks=ranks, overwrite=True, quiet=True).read()
            print(*(column[0] for column in table.values()))
        config.HANDLE = config.LOCK
        mr.run(config.job, [0], ranks=2, overwrite=True)
    """
    done = python("-c", script, status=1)
    assert done.stdout == "5 6 14 8 9 10 11\n" * 3
    assert "config.HANDLE is now a lock" in done.stderr and "`setup`" in done.stderr
