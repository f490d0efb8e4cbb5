"""Loads and starts MPI. No other module imports mpi4py, and this one imports no NumPy."""

import warnings
from typing import TypeVar

import mpi4py

mpi4py.rc(initialize=False, finalize=True)  # `join` checks the library before MPI_Init
with warnings.catch_warnings(action="ignore"):  # `join` explains a mismatched launcher better
    from mpi4py import MPI as MPI

T = TypeVar("T")


def initialize() -> None:
    if not MPI.Is_initialized():
        MPI.Init_thread()


def broadcast_at_start(value: T) -> T:
    """Starts MPI, and returns rank 0's value."""
    initialize()
    return MPI.COMM_WORLD.bcast(value)


def describe_library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def lacks_pmix() -> bool:
    """Whether this is an MPICH whose build options show that it cannot start under PMIx."""
    about = MPI.Get_library_version().lower()
    return "mpich configure" in about and "pmix" not in about
