"""Joins the world that this process was started in."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mpimr._base.errors import UsageError
from mpimr._base.settings import Engine
from mpimr._comm import parent
from mpimr._comm.signals import catching, release

if TYPE_CHECKING:  # it imports NumPy, which a large job gets from rank 0
    from mpimr._comm.world import World

# How launchers tell a process the size of its world, and its rank.
SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")  # of those on its host
RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID")
# Set by mpimr for the ranks that it starts: the folder that it was started in.
ORIGIN = "MPIMR_ORIGIN"
# Set by a rank to its process id, since its children inherit the launcher's variables.
_RANK_PROCESS = "MPIMR_RANK_PROCESS"
_OF_A_RANK = (*RANKS, ORIGIN, _RANK_PROCESS, "PMI_", "PMIX_", "OMPI_COMM_", "HYDI_", "MPI_LOCAL")
_OF_A_STEP = ("SLURM_STEP_NUM_TASKS", "SLURM_PTY_", "SLURM_CPU_BIND", "SLURM_MEM_BIND")
MANY_RANKS = 32

_world: "World | None" = None


def launched_size() -> int | None:
    """How many ranks a launcher says that it started: 0 if it does not say, None if none did."""
    if _is_in_srun_shell() or os.environ.get(_RANK_PROCESS, str(os.getpid())) != str(os.getpid()):
        return None
    for name in SIZES:
        if name in os.environ:
            return int(os.environ[name])
    return 0 if _srun_tasks() > 1 or any(name in os.environ for name in RANKS) else None


def _is_in_srun_shell() -> bool:
    """Whether a user typed the command in `srun --pty bash`. The shell is the task, and not this.

    The tasks of another srun that is typed there inherit the variable, but have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.keys() & LOCAL_SIZES:
        return False
    with suppress(OSError), open("/dev/tty"):
        return os.environ.get("SLURM_TASK_PID") != str(os.getpid())
    return False


def launched_rank() -> int:
    if launched_size() is None:
        return 0
    names = (*RANKS, "SLURM_PROCID")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def child_environment() -> dict[str, str]:
    """The environment without the variables that would make a child process act as a rank."""
    hidden = _OF_A_RANK + _OF_A_STEP
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}


def must_launch(engine: Engine, world: "World") -> bool:
    """Whether mpimr must still start the ranks that `engine` asks for."""
    if launched_size() is None and world.size == 1:
        return bool(engine.hosts or engine.retries) or engine.ranks not in (None, 1)
    if engine.ranks not in (None, world.size) and not parent.launch.lacks_hosts:
        raise UsageError(
            f"{engine.ranks} ranks are asked for, but the launcher started {world.size}"
        )
    if (engine.hosts or engine.retries) and world.rank == 0 and ORIGIN not in os.environ:
        flag = "--hosts" if engine.hosts else "--retries"
        raise UsageError(f"{flag} needs mpimr to start the ranks; use -n, and no mpirun or srun")
    return False


@contextmanager
def without_stdin(world: "World") -> Iterator[None]:
    """A launcher gives ranks a pipe that it never closes, so a child that read it would hang."""
    if world.size == 1:
        yield
        return
    with open(os.devnull) as nothing, open(os.dup(0)) as usual:
        os.dup2(nothing.fileno(), 0)
        hook, sys.breakpointhook = sys.breakpointhook, _refuse_breakpoint
        try:
            yield
        finally:
            sys.breakpointhook = hook
            os.dup2(usual.fileno(), 0)


def _refuse_breakpoint(*arguments: object, **options: object) -> None:
    if os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace"):
        sys.__breakpointhook__(*arguments, **options)  # which is off, or needs no terminal
    else:
        raise UsageError(
            "breakpoint() needs a terminal, which ranks lack; run the job in one process"
        )


def _srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def is_large_launch() -> bool:
    size = launched_size()
    return size is not None and (size or _srun_tasks()) >= MANY_RANKS


def join(preload: Sequence[str] = ()) -> "World":
    """Returns the MPI world if a launcher started this process, and else a world without MPI.

    On the first call, rank 0 imports the modules in `preload`, and reads them for every rank.
    """
    global _world
    _world = _world or _find_world(preload)
    return _world


def _find_world(preload: Sequence[str]) -> "World":
    expected = launched_size()
    if expected is not None:
        os.environ[_RANK_PROCESS] = str(os.getpid())
    if expected is not None and ORIGIN in os.environ:
        with suppress(OSError):  # on a host that has no such folder, rank 0 serves the files
            os.chdir(os.environ[ORIGIN])
    parent.tell("started", launched_rank(), os.uname().nodename, os.getenv("SLURMD_NODENAME"))
    if expected == 1 or (expected is None and "mpi4py.MPI" not in sys.modules):
        from mpimr._comm.heartbeat import Heartbeat
        from mpimr._comm.world import World

        release()
        if parent.launch.token:
            Heartbeat(0)
        return World()
    missed: list[int] = []
    with catching(missed.append):  # MPICH's launcher takes a death by signal for a success
        release()
        return _start_mpi(expected, preload, missed)


def _start_mpi(expected: int | None, preload: Sequence[str], missed_signals: list[int]) -> "World":
    if any(os.environ.get(name) == str(expected) for name in LOCAL_SIZES):
        # UCX takes 40 ms to hook the allocator, which helps only a network between hosts.
        os.environ.setdefault("UCX_MEM_EVENTS", "n")
    try:
        from mpimr._comm import mpi_library as mpi
    except (ImportError, RuntimeError) as error:
        raise _startup_error(
            f"started as several ranks, but MPI cannot be loaded ({str(error).splitlines()[0]}). "
            "Install the extra mpimr[mpich], or load the site's MPI module"
        ) from error

    # These pairs of launcher and library fail inside MPI_Init with an obscure message.
    if "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ and mpi.lacks_pmix():
        raise _mismatch(mpi.describe_library())
    if "MPI_LOCALNRANKS" in os.environ and mpi.describe_library().startswith("Open MPI"):
        raise _mismatch(mpi.describe_library())

    if preload:
        from mpimr._launch import imports

        imports.share(preload, launched_rank() == 0)
    from mpimr._comm.ranks import MpiWorld

    world = MpiWorld(missed_signals)
    alone = expected == 0 and world.size == 1 and max(_srun_tasks(), launched_rank() + 1) > 1
    if alone or (expected and world.size != expected):
        raise _mismatch(mpi.describe_library())
    return world


def _mismatch(library: str) -> UsageError:
    under_srun = _srun_tasks() > 1 and not {"MPI_LOCALNRANKS", SIZES[1]} & os.environ.keys()
    advice = (
        f"srun --mpi={'pmix' if library.startswith('Open MPI') else 'pmi2'}"
        if under_srun
        else "the mpirun that belongs to the library"
    )
    return _startup_error(
        f"the launcher and the library ({library}) come from different MPIs, so each rank would "
        f"be alone. Use {advice}, or let `mpimr run -n N` start the ranks"
    )


def _startup_error(message: str) -> UsageError:
    if launched_rank():
        time.sleep(2)  # lets rank 0 print the error before the launcher kills it
    return UsageError(message)
