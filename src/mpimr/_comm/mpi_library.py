"""Loads and starts MPI. No other module imports mpi4py, and this one imports no NumPy."""

import pickle
import time
import warnings
from array import array
from collections.abc import Callable
from typing import TypeVar

import mpi4py

mpi4py.rc(initialize=False, finalize=True)  # `join` checks the library before MPI_Init
with warnings.catch_warnings(action="ignore"):  # `join` explains a mismatched launcher better
    from mpi4py import MPI as MPI

T = TypeVar("T")


def initialize() -> None:
    if not MPI.Is_initialized():
        MPI.Init_thread()


def once_at_start(compute: Callable[[], T]) -> T:
    """Starts MPI, calls `compute` on rank 0, and broadcasts the result."""
    initialize()
    data = bytearray(b"" if MPI.COMM_WORLD.rank else pickle.dumps(compute(), 5))
    _complete(MPI.COMM_WORLD.Ibcast(size := array("q", [len(data)])))
    _complete(MPI.COMM_WORLD.Ibcast(data := data or bytearray(size[0])))
    return pickle.loads(data)


def own_communicator() -> MPI.Intracomm:
    """Starts MPI. Ranks may come at very different times, as each imports its modules first."""
    initialize()
    communicator, request = MPI.COMM_WORLD.Idup()
    _complete(request)
    return communicator


def _complete(request: MPI.Request) -> None:
    """MPI's own wait would spin, and take the cores of the ranks that are still at work."""
    began = time.monotonic()
    while not any(request.Test() for _ in range(16)):
        time.sleep(min((time.monotonic() - began) / 16, 0.02))


def describe_library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def lacks_pmix() -> bool:
    """Whether this is an MPICH whose build options show that it cannot start under PMIx."""
    about = MPI.Get_library_version().lower()
    return "mpich configure" in about and "pmix" not in about
