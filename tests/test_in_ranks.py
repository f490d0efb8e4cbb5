"""Starts the tests in in_ranks/. They expect exact values, so every rank count gives the same."""

import pytest

from harness import ROOT, finish, start


@pytest.mark.timeout(200)
@pytest.mark.parametrize(
    "ranks", [2, *(pytest.param(n, marks=pytest.mark.system) for n in (1, 3, 6))]
)
def test_inside_ranks(ranks):
    words = ["-m", "pytest", "--with-mpi", "-qx", "--basetemp=ranks", ROOT / "tests" / "in_ranks"]
    words += ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--timeout=0"]
    out = finish(start(*words, ranks=ranks), timeout=180).stdout
    assert out.count(" passed") == ranks, out
