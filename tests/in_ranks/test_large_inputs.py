"""What only large inputs and many ranks set off: samples, filters, and a dealer on each host."""

import gzip
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._engine import context, dealing, sorting
from mpimr._kinds.tables import join_stages
from records import rows


def test_a_sample_that_misleads_is_set_aside(world, monkeypatch):
    picked = []
    monkeypatch.setattr(sorting, "pick_pieces", lambda *a: picked.append(1) or [(0, 0, 50)])
    job = mr.job(batch=True)(lambda n: [(n, -n)])
    result = mr.run(job, range(40_000), memory_per_rank="128K", quiet=True)
    assert rows(result.read()) == [(n, -n) for n in range(40_000)]
    assert result.counters["records"] == 40_000 and len(picked) == (world.rank == 0)


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
@pytest.mark.parametrize("small_first", [False, True])
def test_keys_that_match_nothing_are_not_shuffled(how, small_first, monkeypatch):
    monkeypatch.setattr(join_stages, "SMALL", 0)
    sides = [range(0, 60_000, 2), range(0, 90_000, 75)][:: -1 if small_first else 1]
    job = mr.job(batch=True, reduce=mr.join(how), partitions=7)(lambda n: [(n, n + 1)])
    job.also(batch=True)(lambda n: [(n, n + 2)])
    result = mr.run(job, *sides, quiet=True)
    matched = [(n, n + 1, n + 2) for n in sides[0] if n in sides[1]]
    unmatched = [(n, n + 1) for n in sides[0] if n not in sides[1]]
    expected = {
        "inner": matched,
        "anti": unmatched,
        "left": matched + [(*u, None) for u in unmatched],
    }
    assert rows(result.read()) == sorted(expected[how])
    is_filtered = result.counters["shuffled_records"] < 2500 + len(expected[how])
    assert is_filtered == (how == "inner" or small_first)


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("kind", ["text", "shards", "stream", "dense"])
def test_a_dealer_on_each_host(kind, world, once, monkeypatch):
    asked, serve, start = [], dealing.Dealing._serve_host, context.Context.__init__

    def through_hosts(self, *arguments):
        start(self, *arguments)
        self.ranks_per_dealer = 3 if self.world is world else 1

    def write():
        Path("in").mkdir()
        for number, part in enumerate(np.array_split(matrix, 12 if kind == "shards" else 1)):
            text = "".join(" ".join(map(str, row)) + "\n" for row in part).encode()
            Path(f"in/{number}").write_bytes(gzip.compress(text) if kind[0] == "s" else text)

    matrix = np.random.default_rng(0).integers(99, size=(3000, 9))
    once(write)
    monkeypatch.setattr(context.Context, "__init__", through_hosts)
    monkeypatch.setattr(world, "hosts", [f"{world.hosts[0]}{r // 3}" for r in range(world.size)])
    monkeypatch.setattr(dealing.Dealing, "_serve_host", lambda *a: asked.append(1) or serve(*a))
    if kind == "dense":
        assert np.array_equal(compute("convert", "in"), matrix)
    else:
        result = mr.run("wordcount", "in", quiet=True)
        assert dict(rows(result.read())) == Counter(map(str, matrix.ravel().tolist()))
        assert kind != "text" or world.rank or 0 < len(asked) < result.counters["splits"]
