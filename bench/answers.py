"""Whether two contestants gave the same answer."""

import filecmp
import subprocess
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from bench.workspace import MPIMR

BLOCK = 1 << 22  # values compared at a time


def disagreement(ours: Path, theirs: Path, tolerance: float) -> str | None:
    """How the answers differ, or None if they agree.

    Matrices may differ by `tolerance` times their largest magnitude: rounding in a sum follows
    the size of its terms, however near zero the sum is.
    """
    suffixes = {ours.suffix, theirs.suffix}
    if suffixes & {"", ".csv", ".parquet"}:  # part files, or rows in any order
        return _by_mpimr_diff(ours, theirs, tolerance)
    if suffixes == {".txt"}:
        return None if filecmp.cmp(ours, theirs, shallow=False) else "the bytes differ"
    with ExitStack() as files:
        left, right = _open(ours, files), _open(theirs, files)
        if isinstance(left, list):
            return _tables(left, right)
        return _matrices(left, right, tolerance)


def _open(path: Path, files: ExitStack) -> np.ndarray | h5py.Dataset | list[str]:
    """A matrix that is read on demand, or a table's lines."""
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if path.suffix == ".tsv":
        return path.read_text(encoding="utf-8").splitlines()
    result = files.enter_context(h5py.File(path))["result"]
    if isinstance(result, h5py.Dataset):
        return result
    keys = result["key"].asstr() if h5py.check_string_dtype(result["key"].dtype) else result["key"]
    return [f"{key}\t{value}" for key, value in zip(keys[:], result["value"][:], strict=True)]


def _tables(left: list[str], right: list[str]) -> str | None:
    if len(left) != len(right):
        return f"{len(left)} rows against {len(right)}"
    unequal = (f"{a!r} against {b!r}" for a, b in zip(left, right, strict=True) if a != b)
    return next(unequal, None)


def _matrices(left: np.ndarray, right: np.ndarray, tolerance: float) -> str | None:
    if left.shape != right.shape:
        return f"shape {left.shape} against {right.shape}"
    step = max(1, BLOCK * len(left) // left.size)
    for start in range(0, len(left), step):
        a, b = left[start : start + step], right[start : start + step]
        equal = np.abs(a - b) <= tolerance * np.abs(b).max() if tolerance else a == b
        if not equal.all():
            first, *rest = map(int, np.unravel_index(equal.argmin(), equal.shape))
            return f"{a[(first, *rest)]} against {b[(first, *rest)]} at {(start + first, *rest)}"
    return None


def _by_mpimr_diff(ours: Path, theirs: Path, tolerance: float) -> str | None:
    rtol = ["--rtol", str(tolerance)] if tolerance else []
    done = subprocess.run([*MPIMR, "diff", ours, theirs, *rtol], capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return (done.stdout + done.stderr).strip() or f"mpimr diff exited with {done.returncode}"
