"""Runs mpimr as a user would, and makes its inputs."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpimr as mr
from mpimr._launch import mpirun

ROOT = Path(__file__).parents[1]
TIMEOUT = 90
OPEN_MPIS_EPITAPH = r"(?s)-{70,}\nprterun detected that .*?-{70,}\n"


def sample(name):
    """A public data file, if a folder of them is at hand."""
    if "MPIMR_SAMPLES" not in os.environ:
        pytest.skip(f"MPIMR_SAMPLES names no folder with {name}")
    return Path(os.environ["MPIMR_SAMPLES"], name)


def start(*words, ranks=None, env=None, enter=(), **settings):
    """Starts Python with these arguments, under `enter`, and under mpirun if `ranks` is given."""
    launcher = [mpirun.find_mpirun(), "-n", str(ranks)] if ranks else []
    return subprocess.Popen(
        [*enter, *launcher, sys.executable, *map(str, words)],
        env=mpirun.PERMISSIONS | os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        **settings,
    )


def finish(process, status=0, timeout=TIMEOUT):
    """Waits for a process, and checks its exit status unless that is None."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()  # a launcher passes this on to ranks in other process groups
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"still running after {timeout} s: {process.args}")
    err = re.sub(OPEN_MPIS_EPITAPH, "", err)
    assert status in (None, process.returncode), f"status {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def until(condition, seconds=60):
    """Waits for the condition to be true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


def python(*words, status=0, timeout=TIMEOUT, **settings):
    return finish(start(*words, **settings), status, timeout)


def cli(*words, **settings):
    return python("-m", "mpimr", *words, **settings)


def refusal(*words, status=1, **settings):
    """The one error message of a command that must fail."""
    err = cli(*words, status=status, **settings).stderr
    assert err.count("mpimr: error:") == 1, err
    assert "unexpected fault" not in err, err
    return err


def compute(job, *inputs, output="out.h5", **options):
    """A job's result, computed in this process."""
    return mr.run(job, *inputs, output=output, overwrite=True, quiet=True, **options).read()


def stops(*words):
    """Expects an error that has these words, in this order."""
    return pytest.raises(mr.Error, match=".*".join(words))


def read_matrix(path):
    with h5py.File(path) as file:
        return file["result"][...]


def cell_lines(matrix, order="rows", keep=None):
    places = list(np.ndindex(matrix.shape))
    if order == "columns":
        places.sort(key=lambda place: place[::-1])
    elif order == "shuffled":
        places = [places[i] for i in np.random.default_rng(0).permutation(len(places))]
    values = matrix.tolist()
    return [f"{r},{c},{values[r][c]!r}\n" for r, c in places if keep is None or keep[r, c]]


def write_cells(path, matrix, order="rows", keep=None):
    Path(path).write_text("".join(cell_lines(matrix, order, keep)))
    return path


def assert_same(actual, expected):
    """The same shape, type and values; NaN equals NaN."""
    np.testing.assert_array_equal(actual, expected, strict=True)


on_one_rank_and_two = pytest.mark.parametrize("ranks", [None, 2])
on_two_ranks_in_ci = pytest.mark.parametrize(
    "ranks", [None, pytest.param(2, marks=pytest.mark.slow)]
)
