"""Starts ranks with the launcher that belongs to this environment's MPI."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from mpimr._base.errors import Error, Interrupted, UsageError
from mpimr._base.settings import Engine
from mpimr._comm import parent
from mpimr._comm.signals import STOPS, interruption
from mpimr._launch.attempt import Attempt
from mpimr._launch.join import ORIGIN, child_environment
from mpimr._report.postmortem import closing_report

# Open MPI needs permission to run as root and to share cores. Other MPIs ignore these.
PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# Open MPI passes no variable to another host unless told to.
_EXPORTED = ("PYTHONPATH", "LD_LIBRARY_PATH", "MPI4PY_", "MPIMR_")
_HOST = re.compile(r"(\w[\w.@-]*)(?::([1-9]\d*))?", re.ASCII)  # cannot be an option of ssh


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
    command = [mpirun := find_mpirun(), "-n", str(_count_ranks(engine))]
    if not engine.hosts:
        return command
    hosts = ",".join(f"{host}:{count}" for host, count in parse_hosts(engine.hosts).items())
    # Launchers refuse a host that lacks the working folder, so each rank goes there by itself.
    command += ["-wdir", "/"]
    if not describe(mpirun).startswith("Open MPI"):
        return [*command, "-hosts", hosts]
    passed = [ORIGIN, parent.VARIABLE, *(name for name in os.environ if name.startswith(_EXPORTED))]
    exports = [word for name in passed for word in ("-x", name)]
    return [*command, "--host", hosts, "--bind-to", "none", *exports]


def run(engine: Engine, arguments: Sequence[str]) -> int:
    """Runs an mpimr command on several ranks, and returns its exit status."""
    return supervise(engine, ["-m", "mpimr", *arguments])


def supervise(
    engine: Engine,
    python_arguments: Sequence[str],
    variables: dict[str, str] | None = None,
    needs_first_host: bool = False,
) -> int:
    """Starts this Python on ranks, again after a death if it may. Returns the ranks' status."""
    environment = _environment() | (variables or {})
    launch = parent.Launch(os.urandom(8).hex(), engine.silence_limit)
    with closing_report(engine.report):
        for retries_left in range(engine.retries, -1, -1):
            attempt = Attempt(launch, _count_ranks(engine))
            status = attempt.run(
                [*command_for(engine), sys.executable, *python_arguments], environment
            )
            if attempt.status not in (None, Interrupted.status):
                return attempt.status or 0
            for stop in (number for number in attempt.signals if number in STOPS):
                raise interruption(stop)
            if attempt.interruption:
                raise Interrupted(attempt.interruption)
            death = attempt.death or (
                f"a rank died or could not be started (the launcher's status is {status})"
            )
            if attempt.signals or not retries_left:
                break
            engine, dropped = _without_silent_hosts(engine, attempt, needs_first_host)
            launch = launch._replace(
                lacks_hosts=launch.lacks_hosts or bool(dropped),
                published=(*launch.published, *attempt.published),
            )
            without = f" without {', '.join(dropped)}" if dropped else ""
            print(f"mpimr: {death}; starting again{without}", file=sys.stderr, flush=True)
        advice = (
            "The same command resumes it" if engine.checkpoint else "See --checkpoint and --retries"
        )
        raise Error(f"{death}, so the job is unfinished. {advice}")


def _environment() -> dict[str, str]:
    environment = PERMISSIONS | child_environment() | {ORIGIN: os.getcwd()}
    if "PYTHONPATH" in environment:
        folders = environment["PYTHONPATH"].split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    if "SLURM_STEP_ID" in environment:  # the launcher's srun must share this step's cores
        environment["SLURM_OVERLAP"] = "1"
    return environment


def _count_ranks(engine: Engine) -> int:
    return engine.ranks or (sum(parse_hosts(engine.hosts).values()) if engine.hosts else 1)


def _without_silent_hosts(
    engine: Engine, attempt: Attempt, needs_first_host: bool
) -> tuple[Engine, list[str]]:
    """The engine for the next attempt, and the hosts that it leaves out."""
    count = _count_ranks(engine)
    if engine.hosts:  # launchers fill the hosts in order, and then go round again
        hosts = [*islice(cycle(Counter(parse_hosts(engine.hosts)).elements()), count)]
    elif len(hosts := [node for _, node in sorted(attempt.nodes.items()) if node]) < count:
        return engine, []
    dropped = {hosts[rank] for rank in attempt.silent}
    if needs_first_host or not attempt.shares_files:  # the job's paths name that host's files
        dropped -= {hosts[0]}
    if not dropped or not (left := Counter(host for host in hosts if host not in dropped)):
        return engine, []
    listed = ",".join(f"{host}:{slots}" for host, slots in left.items())
    return replace(engine, hosts=listed, ranks=None), sorted(dropped)


def parse_hosts(text: str) -> dict[str, int]:
    """Parses `a:4,b:4` into the number of ranks on each host. A host with no number has one."""
    slots: dict[str, int] = {}
    for item in text.split(","):
        if not (match := _HOST.fullmatch(item.strip())):
            raise UsageError(f"--hosts takes names and their ranks, as in a:4,b:4, not {text!r}")
        slots[match[1]] = slots.get(match[1], 0) + int(match[2] or 1)
    return slots
