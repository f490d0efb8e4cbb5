"""Checkpoints that a release wrote resume to the right answer, and their work is not redone.

Its checkpoints.json has what the release itself had left to do after each stop. Three figures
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

import mpimr as mr
from harness import assert_same, python
from released.archives import DATA, RELEASES, inside, unpack
from released.checkpoints import CASES, logged_calls

RECORDED = {r: json.loads((DATA / r / "checkpoints.json").read_text()) for r in RELEASES}
ALL = [
    (r, name, stop) for r in RELEASES for name, it in RECORDED[r].items() for stop in it["stops"]
]
OUTDATED = [case for case in ALL if case[1].startswith("undeclared")]
REFUSED = [case for case in ALL if case[1] == "missing-floats"]
REDONE = [case for case in ALL if case[:2] == ("4105807", "largest-int")]
STOPS = [case for case in ALL if case not in OUTDATED + REFUSED + REDONE]

# Only the count of runs can tell that a built-in reduce or a sort was saved. From these stops in
# the map, too, old and new saves mix.
EARLY = ("python", "join-top", "shuffled-h5", "ordered", "array-txt", "passes", "streaming")
BY_STEPS = [
    (release, name, stop)
    for release, name, stop in STOPS
    if name in EARLY
    or (release == "4105807" and name in ("compiled", "chain") and "map" not in stop)
]
ON_TWO_RANKS = [
    ("4105807", "python", "reduce"),
    ("4105807", "shuffled-csv", "map"),
    ("53ff3af", "chain", "step-2-map-splits"),
    ("53ff3af", "product-of-text", "right-tiles-partitions"),
]


def each(cases):
    return pytest.mark.parametrize(("release", "name", "stop"), cases)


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
def stopped(release, name, stop):
    if CASES[name].is_users and sys.version_info[:2] != (3, 11):
        pytest.skip("a checkpoint depends on the bytecode of a user's job, which was 3.11's")
    with inside(name):
        unpack(release, name, stop)
        recorded = RECORDED[release][name]
        yield CASES[name], recorded["stops"][stop] | {"counters": recorded["counters"]}


def check(name, left, found, counters):
    answer = CASES[name].answer()
    if isinstance(answer, np.ndarray):
        assert_same(found, answer)
    else:
        assert found == answer
    steady = left["counters"]
    assert {key: counters.get(key) for key in steady} == steady
    assert logged_calls() == left["calls"]
    assert not [*Path().glob("saved"), *Path().glob(".mpimr-*")]


@each(STOPS)
def test_at_once(release, name, stop):
    with stopped(release, name, stop) as (case, left):
        result = case.run()
        check(name, left, case.read(result), result.counters)
        assert result.counters["resumed_bytes"] == left["resumed_bytes"]


@each(REDONE)
def test_a_saved_value_is_never_taken_for_a_missing_one(release, name, stop):
    with stopped(release, name, stop) as (case, _):
        assert case.read(case.run()) == case.answer()


@each(OUTDATED)
def test_work_on_an_input_that_is_now_read_otherwise_is_done_again(release, name, stop, capfd):
    with stopped(release, name, stop) as (case, _):
        assert not case.step()
        result = case.run()
        assert case.read(result) == case.answer()
        assert not [*Path().glob("saved"), *Path().glob(".mpimr-*")]
    assert "so its saved work is done again" in capfd.readouterr().err


@each(REFUSED)
def test_a_nan_that_was_saved_for_a_missing_value_is_not_kept(release, name, stop):
    with stopped(release, name, stop) as (case, _), pytest.raises(mr.Error, match=r"float . None"):
        case.run()


def test_a_flag_that_the_release_lacked_has_the_work_done_again():
    with stopped("53ff3af", "join", "map-partitions") as (case, _):
        assert case.run(skip_footer=1).counters["resumed_bytes"] == 0


@each(BY_STEPS)
@pytest.mark.slow
def test_by_steps(release, name, stop):
    with stopped(release, name, stop) as (case, left):
        runs = left["runs"] + 17 * ("top" in name or name == "streaming")  # which now save more
        runs += name.startswith("join") and stop == "map"  # a CSV file is now cut at other bytes
        runs += name == "chain" and stop.endswith("-1")  # one run now only keeps the first table
        result = next(filter(None, (case.step() for _ in range(runs))), None)
        assert result, f"the release needed only {left['runs']} more runs"
        check(name, left, case.read(result), result.counters)


@each(ON_TWO_RANKS)
def test_on_two_ranks(release, name, stop):
    with stopped(release, name, stop) as (_, left):
        python("-c", RESUME, DATA.parents[1], name, ranks=2, timeout=60)
        found, counters = pickle.loads(Path("answer.pickle").read_bytes())
        check(name, left, found, counters)
        assert counters["resumed_bytes"] == left["resumed_bytes"]
        assert json.loads(Path("stats.json").read_text())["ranks"] == 2
