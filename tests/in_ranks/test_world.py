"""What the ranks do together: dealing, exchanging, waiting and failing."""

import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._comm import world as worlds
from mpimr._engine import scratch
from mpimr._engine.context import Context
from mpimr._engine.dealing import Dealing
from mpimr._engine.splits import Split
from mpimr._engine.trace import Trace

pytestmark = pytest.mark.mpi


def deal(world, count, seconds=0):
    """The numbers of the splits that each rank gets."""
    dealing, mine = Dealing("test", Context(world, mr.Engine(), Trace(world), {}), False), []
    with world.together(), dealing.of(Split(0, n, n + 1, 1) for n in range(count)):
        for split in dealing:
            mine.append(split.start)
            time.sleep(seconds)
    return world.merge(mine, list)


def test_each_split_is_dealt_once_and_every_rank_gets_some(world):
    taken = deal(world, 200)
    assert sorted(split for some in taken for split in some) == [*range(200)]
    assert all(taken)


@pytest.mark.mpi(min_size=2)
def test_a_slow_rank_is_dealt_less(world):
    assert len(deal(world, 60, 0.2 if world.rank == 1 else 0)[1]) < 60 / world.size


@pytest.mark.mpi(min_size=2)
def test_waiting_ranks_do_not_spin(once):
    before = time.process_time()
    once(time.sleep, 0.6)
    assert time.process_time() - before < 0.25


def test_the_exchange_is_in_rounds_that_fit_the_budget(world, once, monkeypatch):
    sizes, alltoallv = [], world.alltoallv

    def measured(send, receive):
        sizes.append(max(send.sizes.sum(), receive.sizes.sum()))
        alltoallv(send, receive)

    monkeypatch.setattr(world, "alltoallv", measured)
    once(Path("in.txt").write_text, "line\n")
    job = mr.job(reduce=mr.max)(lambda line: [(0, np.arange(12_500))])  # one record of 100 kB
    assert compute(job, "in.txt", memory_per_rank="256K")["value"].tolist() == [[*range(12_500)]]
    assert max(sizes) < 10_000


@pytest.mark.parametrize("phase", ["setup", "map", "spill", "reduce", "write"])
def test_a_failure_on_any_rank_stops_all_and_leaves_nothing(phase, world, once, monkeypatch):
    def reach(here):
        if here == phase and world.rank == culprit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def failing_at(here, write=worlds.write_at):
        return lambda *arguments: reach(here) or write(*arguments)

    def reducer(key, values):
        reach("reduce")
        yield key, 1

    @mr.job(reduce=reducer, sort=False, setup={"nothing": lambda: reach("setup")})
    def mapper(line):
        reach("map")
        yield int(line), b"x" * 300

    monkeypatch.setattr(scratch, "write_at", failing_at("spill"))
    monkeypatch.setattr(worlds, "write_at", failing_at("write"))
    once(os.mkdir, "scratch")
    once(Path("in.txt").write_text, "".join(f"{n:03}\n" for n in range(100 * world.size)))
    once(Path("out.h5").write_text, "older")
    engine = {"memory_per_rank": "48K", "split_size": 400, "scratch": "scratch"}
    for culprit in range(world.size):  # noqa: B007
        with pytest.raises(mr.Error, match="No space left on device") as caught:
            compute(mapper, "in.txt", **engine)
        assert once(str, caught.value) == str(caught.value)
        assert sorted(once(os.listdir)) == ["in.txt", "out.h5", "scratch"]
        assert not os.listdir("scratch")
        assert Path("out.h5").read_text() == "older"

    culprit = None  # the ranks are fit for another job
    assert sorted(compute(mapper, "in.txt", **engine)["key"]) == [*range(100 * world.size)]
