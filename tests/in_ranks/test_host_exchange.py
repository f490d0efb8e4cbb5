"""The shuffle through relays, among ranks that pretend to be on two hosts."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
import reference
from harness import assert_same, compute, write_cells
from mpimr._engine import host_exchange
from records import rows

pytestmark = pytest.mark.mpi

WORDS = [f"w{n}" for n in np.random.default_rng(0).zipf(1.2, 6000) % 300]


@pytest.fixture(autouse=True)
def _on_two_hosts(_in_a_folder_of_its_own, world, once, monkeypatch):
    once(Path("in.txt").write_text, "\n".join(WORDS))
    monkeypatch.setattr(world, "hosts", ["a", "b", "a", "a", "b", "a"][: world.size])
    monkeypatch.setattr(host_exchange, "MANY_RANKS", 0)
    monkeypatch.setattr(host_exchange, "WORTH_COMBINING", 0)


def total(word, counts):
    yield word, sum(counts)


@pytest.mark.parametrize("memory", ["24K", "64M"])
@pytest.mark.parametrize(
    "settings",
    [
        {"reduce": mr.sum},
        {"reduce": mr.sum, "sort": False},
        {"reduce": total, "stream_values": True},
        {"reduce": total, "combine": mr.sum},
    ],
    ids=["fold", "hashed", "python", "combined"],
)
def test_tables(settings, memory):
    job = mr.job(**settings)(lambda word: [(word, 1)])
    table = compute(job, "in.txt", split_size=900, memory_per_rank=memory)
    assert sorted(rows(table)) == sorted(Counter(WORDS).items())


@pytest.mark.parametrize("engine", [{"memory_per_rank": "64K"}, {"reduce_ranks": 1}])
def test_cells(once, engine):
    matrix = np.random.default_rng(0).integers(-99, 99, (61, 47))
    once(write_cells, "in.csv", matrix, "shuffled")
    pooled = compute("sumpool", "in.csv", window=5, stride=3, split_size=2000, **engine)
    assert_same(pooled, reference.pool(matrix, "sum", 5, 3))


def test_hosts_exchange_fewer_messages_and_bytes(world):
    direct, relayed = (
        mr.run(
            "wordcount", "in.txt", split_size=900, no_locality=off, overwrite=True, quiet=True
        ).counters
        for off in (True, False)
    )
    messages = "messages_between_hosts"
    if world.size > 2:
        assert relayed[messages] < direct[messages]
        assert relayed["shuffled_bytes"] < direct["shuffled_bytes"]
    else:  # no host has two ranks, so there is nothing to gather
        assert relayed.get(messages) == direct.get(messages)
