"""Checkpoints that the release wrote resume to the right answer, and their work is not redone.

data/checkpoints.json has what the release itself had left to do after each stop. Three figures
show that a save was used: the input that counts as resumed, the calls of the user's functions, and
the number of runs that are left when each does the least work it can.
"""

import json
import pickle
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness import assert_same, python
from released.archives import DATA, inside, unpack
from released.checkpoints import CASES, logged_calls

RECORDED = json.loads((DATA / "checkpoints.json").read_text())
STOPS = [(name, stop) for name, case in CASES.items() for stop in case.stops.split()]
REDONE = [case for case in STOPS if case[0] == "largest-int"]
STOPS = [case for case in STOPS if case not in REDONE]

# Only the count of runs can tell that a built-in reduce or a sort was saved. From these stops in
# the map, too, old and new saves mix.
EARLY = ("python", "join-top", "shuffled-h5", "ordered", "array-txt", "passes", "streaming")
BY_STEPS = [(n, stop) for n, stop in STOPS if n in EARLY or "map" not in stop]
ON_TWO_RANKS = [
    ("python", "reduce"),
    ("wordcount", "sort"),
    ("shuffled-csv", "map"),
    ("product-of-text", "right-reduce"),
]

RESUME = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
from mpi4py import MPI
from released.checkpoints import CASES

case = CASES[sys.argv[2]]
result = case.run(stats="stats.json")
if MPI.COMM_WORLD.rank == 0:
    with open("answer.pickle", "wb") as file:
        pickle.dump((case.read(result), result.counters), file)
"""


@contextmanager
def stopped(name, stop):
    if CASES[name].is_users and sys.version_info[:2] != (3, 11):
        pytest.skip("a checkpoint depends on the bytecode of a user's job, which was 3.11's")
    with inside(name):
        unpack(name, stop)
        yield CASES[name], RECORDED[name]["stops"][stop]


def check(name, left, found, counters):
    answer = CASES[name].answer()
    if isinstance(answer, np.ndarray):
        assert_same(found, answer)
    else:
        assert found == answer
    steady = RECORDED[name]["counters"]
    assert {key: counters.get(key) for key in steady} == steady
    assert logged_calls() == left["calls"]
    assert not [*Path().glob("saved"), *Path().glob(".mpimr-*")]


@pytest.mark.parametrize(("name", "stop"), STOPS)
def test_at_once(name, stop):
    with stopped(name, stop) as (case, left):
        result = case.run()
        check(name, left, case.read(result), result.counters)
        assert result.counters["resumed_bytes"] == left["resumed_bytes"]


@pytest.mark.parametrize(("name", "stop"), REDONE)
def test_a_saved_value_is_never_taken_for_a_missing_one(name, stop):
    with stopped(name, stop) as (case, _):
        assert case.read(case.run()) == case.answer()


@pytest.mark.parametrize(("name", "stop"), BY_STEPS)
def test_by_steps(name, stop):
    with stopped(name, stop) as (case, left):
        runs = left["runs"] + 17 * ("top" in name or name == "streaming")  # which now save more
        runs += name.startswith("join") and stop == "map"  # a CSV file is now cut at other bytes
        result = next(filter(None, (case.step() for _ in range(runs))), None)
        assert result, f"the release needed only {left['runs']} more runs"
        check(name, left, case.read(result), result.counters)


@pytest.mark.parametrize(("name", "stop"), ON_TWO_RANKS)
def test_on_two_ranks(name, stop):
    with stopped(name, stop) as (_, left):
        python("-c", RESUME, DATA.parents[1], name, ranks=2, timeout=60)
        found, counters = pickle.loads(Path("answer.pickle").read_bytes())
        check(name, left, found, counters)
        assert counters["resumed_bytes"] == left["resumed_bytes"]
        assert json.loads(Path("stats.json").read_text())["ranks"] == 2
