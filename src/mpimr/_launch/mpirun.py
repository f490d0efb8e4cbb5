"""Starts ranks with the launcher that belongs to this environment's MPI."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Sequence

from mpimr._base.errors import Error, Interrupted, Suspended, UsageError
from mpimr._base.settings import Engine
from mpimr._comm.signals import STOPS, catching, interruption
from mpimr._launch.join import ORIGIN, child_environment
from mpimr._report.postmortem import closing_report

# Open MPI needs permission to run as root and to share cores. Other MPIs ignore these.
PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# The statuses of ranks that exited by themselves. Any other status means that a rank died.
CLEAN_EXITS = (0, Error.status, UsageError.status, Suspended.status, Interrupted.status)
# Open MPI passes no variable to another host unless told to.
_EXPORTED = ("PYTHONPATH", "LD_LIBRARY_PATH", "MPI4PY_", "MPIMR_")
_HOST = re.compile(r"(\w[\w.@-]*)(?::([1-9]\d*))?", re.ASCII)  # cannot be an option of ssh
GRACE = 10.0  # seconds between SIGTERM and SIGKILL


def find_mpirun() -> str:
    """Prefers an MPI wheel's launcher to the site's, because mpi4py prefers its library."""
    folders = [] if "MPI4PY_LIBMPI" in os.environ else [sysconfig.get_path("scripts")]
    for path in (*folders, None):
        if found := shutil.which("mpirun", path=path) or shutil.which("mpiexec", path=path):
            return found
    raise UsageError(
        "there is no mpirun to start ranks with. Install the extra mpimr[mpich], "
        "load the site's MPI module, or run in one process"
    )


def describe(mpirun: str) -> str:
    """The name and version of a launcher's MPI, from its `--version`."""
    printed = subprocess.run([mpirun, "--version"], capture_output=True, text=True).stdout
    names = {"Open MPI": "Open MPI", "OpenRTE": "Open MPI", "HYDRA": "MPICH", "Intel": "Intel MPI"}
    name = next((name for mark, name in names.items() if mark in printed), "an unknown MPI")
    return " ".join([name, *re.findall(r"\d+(?:\.\d+)+", printed)[:1]])


def command_for(engine: Engine) -> list[str]:
    """The mpirun command line, up to the program."""
    mpirun = find_mpirun()
    if not engine.hosts:
        return [mpirun, "-n", str(engine.ranks or 1)]
    slots = parse_hosts(engine.hosts)
    hosts = ",".join(f"{host}:{count}" for host, count in slots.items())
    # Launchers refuse a host that lacks the working folder, so each rank goes there by itself.
    command = [mpirun, "-n", str(engine.ranks or sum(slots.values())), "-wdir", "/"]
    if not describe(mpirun).startswith("Open MPI"):
        return [*command, "-hosts", hosts]
    passed = [ORIGIN, *(name for name in os.environ if name.startswith(_EXPORTED))]
    exports = [word for name in passed for word in ("-x", name)]
    return [*command, "--host", hosts, "--bind-to", "none", *exports]


def start(
    engine: Engine, python_arguments: Sequence[str], variables: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """Starts this Python on several ranks, in a new process group so that Ctrl-C arrives once."""
    command = [*command_for(engine), sys.executable, *python_arguments]
    environment = PERMISSIONS | child_environment() | {ORIGIN: os.getcwd()} | (variables or {})
    if "PYTHONPATH" in environment:
        folders = environment["PYTHONPATH"].split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0)


def supervise(engine: Engine, launch: Callable[[], "subprocess.Popen[bytes]"]) -> int:
    """Launches until no rank dies, or the retries run out. Returns the ranks' exit status."""
    with closing_report(engine.report):
        for retries_left in range(engine.retries, -1, -1):
            status, signals = _wait_for_launcher(launch())
            stop = next((number for number in signals if number in STOPS), None)
            # A launcher that was told to stop may end with 0 or 1, and drop the ranks' output.
            if status in CLEAN_EXITS and (status > 1 or not stop):
                return status
            if stop:
                raise interruption(stop)
            if signals or not retries_left:
                break
            message = f"mpimr: a rank died (status {status}); starting again"
            print(message, file=sys.stderr, flush=True)
        advice = (
            "The same command resumes it" if engine.checkpoint else "See --checkpoint and --retries"
        )
        raise Error(
            f"a rank died or could not be started (the launcher's status is {status}), "
            f"so the job is unfinished. {advice}"
        )


def run(engine: Engine, arguments: Sequence[str]) -> int:
    """Runs an mpimr command on several ranks, and returns its exit status."""
    return supervise(engine, lambda: start(engine, ["-m", "mpimr", *arguments]))


def _wait_for_launcher(launcher: "subprocess.Popen[bytes]") -> tuple[int, list[int]]:
    """Forwards signals until the launcher ends. Returns its status, and those signals."""
    signals: list[int] = []
    force = threading.Timer(GRACE, launcher.kill)  # ranks end when they lose their launcher

    def forward(number: int) -> None:
        if number in STOPS and not set(signals) & set(STOPS):
            force.start()
        signals.append(number)
        # SIGTERM, because MPICH's launcher prints messages of its own on SIGINT.
        launcher.send_signal(signal.SIGTERM if number in STOPS else number)

    with catching(forward, (*STOPS, signal.SIGUSR1)):
        status = launcher.wait()
    force.cancel()
    return status, signals


def parse_hosts(text: str) -> dict[str, int]:
    """Parses `a:4,b:4` into the number of ranks on each host. A host with no number has one."""
    slots: dict[str, int] = {}
    for item in text.split(","):
        if not (match := _HOST.fullmatch(item.strip())):
            raise UsageError(f"--hosts takes names and their ranks, as in a:4,b:4, not {text!r}")
        slots[match[1]] = slots.get(match[1], 0) + int(match[2] or 1)
    return slots
