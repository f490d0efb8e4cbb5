"""Joins the world that this process was started in."""

import functools
import os
import sys
import time

from mpimr._engine.world import World
from mpimr._errors import UsageError

# How launchers tell a process the size of its world, and its rank.
SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_ID", "SLURM_PROCID")
_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_", "HYDI_", "MPI_LOCAL", "SLURM_STEP_NUM_TASKS")


def launched_size() -> int | None:
    """How many ranks a launcher says that it started: 0 if it does not say, None if none did."""
    for name in SIZES:
        if name in os.environ:
            return int(os.environ[name])
    if "PMIX_RANK" in os.environ or "PMI_PORT" in os.environ:
        return 0
    return 0 if _srun_tasks() > 1 else None


def launched_rank() -> int:
    if launched_size() is None:
        return 0
    return next((int(os.environ[name]) for name in RANKS if name in os.environ), 0)


def child_environment() -> dict[str, str]:
    """The environment less what would make a child process take itself for a rank."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_PREFIXES)}


def _srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


@functools.cache
def join() -> World:
    """The MPI world under a launcher, and otherwise one process, with no MPI at all."""
    expected = launched_size()
    if expected == 1 or (expected is None and "mpi4py.MPI" not in sys.modules):
        return World()
    try:
        from mpimr._engine.mpi import MpiWorld
    except (ImportError, RuntimeError) as error:
        raise _refusal(
            f"started as several ranks, but MPI cannot be loaded ({str(error).splitlines()[0]}). "
            "Install the extra mpimr[mpich], or load the site's MPI module"
        ) from error

    world = MpiWorld()
    if expected and world.size != expected:
        raise _refusal(
            f"the launcher started {expected} ranks, but the MPI library sees {world.size}: they "
            "come from different MPIs. Use the mpirun that belongs to the library, or let "
            f"`mpimr run -n {expected}` find it"
        )
    if expected == 0 and world.size == 1 and max(_srun_tasks(), launched_rank() + 1) > 1:
        raise _refusal(
            "srun started several tasks, but each is alone in its MPI world. "
            "Use srun --mpi=pmi2 for MPICH, srun --mpi=pmix for Open MPI, or mpirun"
        )
    return world


def _refusal(message: str) -> UsageError:
    if launched_rank():
        time.sleep(2)  # or the launcher may kill the first copy before it has spoken
    return UsageError(message)
