"""Starts ranks with the launcher that belongs to this environment's MPI."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence

from mpimr._errors import UsageError
from mpimr._launch.join import child_environment
from mpimr._settings import Engine

# Open MPI needs leave to run as root and to share cores. Other MPIs ignore these.
PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def find_mpirun() -> str:
    """An MPI wheel's launcher wins over the site's, as its library does."""
    folders = [] if "MPI4PY_LIBMPI" in os.environ else [sysconfig.get_path("scripts")]
    for path in (*folders, None):
        if found := shutil.which("mpirun", path=path) or shutil.which("mpiexec", path=path):
            return found
    raise UsageError(
        "there is no mpirun to start ranks with. Install the extra mpimr[mpich], "
        "load the site's MPI module, or run in one process"
    )


def start(
    engine: Engine, python_arguments: Sequence[str], variables: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """Starts this Python on several ranks. They hear of Ctrl-C from the caller alone, so once."""
    command = [find_mpirun(), "-n", str(engine.ranks), sys.executable, *python_arguments]
    environment = PERMISSIONS | child_environment() | (variables or {})
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0)


def run(engine: Engine, arguments: Sequence[str]) -> int:
    """Runs an mpimr command on several ranks, passes signals on, and returns its exit status."""
    launcher = start(engine, ["-m", "mpimr", *arguments])
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        launcher.send_signal(signal.SIGTERM)  # MPICH's launcher answers INT with its own chatter

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, forward)
    status = launcher.wait()
    return 128 + received[0] if received else status if status >= 0 else 128 - status
