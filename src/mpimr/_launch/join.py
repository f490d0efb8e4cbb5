"""Joins the world that this process was started in."""

import functools
import os
import sys
import time
from contextlib import suppress

from mpimr._engine.signals import catching
from mpimr._engine.world import World
from mpimr._errors import UsageError
from mpimr._settings import Engine

# How launchers tell a process the size of its world, and its rank.
SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID")
# Set by mpimr for the ranks that it starts: the folder that it was started in.
ORIGIN = "MPIMR_ORIGIN"
_PREFIXES = (*RANKS, ORIGIN, "PMI_", "PMIX_", "OMPI_COMM_", "HYDI_", "MPI_LOCAL")


def launched_size() -> int | None:
    """How many ranks a launcher says that it started: 0 if it does not say, None if none did."""
    for name in SIZES:
        if name in os.environ:
            return int(os.environ[name])
    return 0 if _srun_tasks() > 1 or any(name in os.environ for name in RANKS) else None


def launched_rank() -> int:
    if launched_size() is None:
        return 0
    names = (*RANKS, "SLURM_PROCID")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def child_environment() -> dict[str, str]:
    """The environment less what would make a child process take itself for a rank."""
    hidden = (*_PREFIXES, "SLURM_STEP_NUM_TASKS")
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}


def must_launch(engine: Engine, world: World) -> bool:
    """Whether the ranks that `engine` asks for are yet to be started."""
    if launched_size() is None and world.size == 1:
        return bool(engine.hosts or engine.retries) or engine.ranks not in (None, 1)
    if engine.ranks not in (None, world.size):
        raise UsageError(
            f"{engine.ranks} ranks are asked for, but the launcher started {world.size}"
        )
    if (engine.hosts or engine.retries) and world.rank == 0 and ORIGIN not in os.environ:
        flag = "--hosts" if engine.hosts else "--retries"
        raise UsageError(f"{flag} needs mpimr to start the ranks; use -n, and no mpirun or srun")
    return False


def _srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


@functools.cache
def join() -> World:
    """The MPI world under a launcher, and otherwise one process, with no MPI at all."""
    expected = launched_size()
    if ORIGIN in os.environ:
        with suppress(OSError):  # on a host that has no such folder, rank 0 serves the files
            os.chdir(os.environ[ORIGIN])
    if expected == 1 or (expected is None and "mpi4py.MPI" not in sys.modules):
        return World()
    missed: list[int] = []
    with catching(missed.append):  # or MPICH's launcher would report a stopped job as a success
        try:
            from mpimr._engine.ranks import MpiWorld
        except (ImportError, RuntimeError) as error:
            raise _refusal(
                f"started as several ranks, but MPI cannot be loaded "
                f"({str(error).splitlines()[0]}). "
                "Install the extra mpimr[mpich], or load the site's MPI module"
            ) from error
        world = MpiWorld(missed)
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
