"""Where and how a benchmark runs: the settings that every case shares."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
MPIMR = (sys.executable, "-m", "mpimr")

# Peers take every core that they may use, so mpimr gets a rank for each. The targets are set for
# two cores: on a larger machine, run under `taskset -c 0,1`.
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class BenchError(Exception):
    """A failure that its message explains in full."""


@dataclass(frozen=True)
class Workspace:
    data: Path  # generated inputs, which are kept, and outputs, which are not
    launcher: tuple[str, ...]  # starts ranks when followed by `-n N`
    scale: float = 1.0  # multiplies the amount of data in every input
    hadoop_cluster: str | None = None  # a folder on the cluster's file system

    def launch(self, ranks: int) -> list[str]:
        return [*self.launcher, "-n", str(ranks)]


def call(*command: str | Path, fault: str = "") -> str:
    """Runs a command that is not timed, and returns what it printed."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"{fault or f'{command[0]} failed'}\n{done.stderr.strip()}")
    return done.stdout


def default_launcher() -> str:
    """Prefer the mpirun of this environment, which matches the MPI library that mpi4py loads."""
    return shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
