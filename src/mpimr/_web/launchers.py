"""Starts runs on this machine or through Slurm. Neither needs the server to stay up."""

import fcntl
import os
import subprocess
import sys
import time
from typing import Protocol

from mpimr._base.errors import Error
from mpimr._engine.resources import default_budget
from mpimr._launch.join import child_environment
from mpimr._web import supervisor
from mpimr._web.config import Config
from mpimr._web.folder import LOG, REPORT, STATS
from mpimr._web.runs import Run
from mpimr._web.submission import Submission

_PYTHON = (sys.executable, "-m")


class Launcher(Protocol):
    def start(self, run: Run, submission: Submission) -> str | None:
        """Starts the run in its folder, and returns a handle if it needs one to find it again."""

    def ended(self, runs: list[Run]) -> dict[int, float]:
        """Returns the end time of each run that has ended, by id."""

    def stop(self, run: Run) -> None:
        """Asks the run to end. It is called on every tick until the run ends."""


def _arguments(submission: Submission, memory: int | None) -> list[str]:
    files = ["--output", submission.output, "--report", REPORT, "--stats", STATS]
    return files + [f"--memory-per-rank={memory}"] * bool(memory) + submission.arguments


class Local:
    def __init__(self, config: Config) -> None:
        # Jobs run side by side, so none may take the whole machine's memory for its share.
        self._memory = config.memory_per_rank or default_budget(config.max_ranks)
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def start(self, run: Run, submission: Submission) -> None:
        folder, arguments = run.folder.path, _arguments(submission, self._memory)
        command = ["mpimr", "run", "-n", str(submission.ranks), *arguments]
        with open(folder / supervisor.ALIVE, "wb") as lock, open(folder / LOG, "ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [*_PYTHON, supervisor.__name__, str(lock.fileno()), *_PYTHON, *command],
                cwd=folder,
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._supervisors.append(process)

    def ended(self, runs: list[Run]) -> dict[int, float]:
        self._supervisors = [process for process in self._supervisors if process.poll() is None]
        times = {}
        for run in runs:
            try:
                with open(run.folder.path / supervisor.ALIVE, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    times[run.id] = os.fstat(lock.fileno()).st_mtime
            except BlockingIOError:
                pass
            except FileNotFoundError:  # the server stopped just as it was starting this one
                times[run.id] = time.time()
        return times

    def stop(self, run: Run) -> None:
        (run.folder.path / supervisor.CANCEL).touch()


class Slurm:
    POLL = 2.0  # seconds between calls of squeue

    def __init__(self, config: Config) -> None:
        self._config = config
        self._last_poll = -self.POLL
        self._stopped: set[int] = set()

    def start(self, run: Run, submission: Submission) -> str:
        placement = [*(self._config.submit_option or ()), "-n", str(submission.ranks)]
        arguments = _arguments(submission, self._config.memory_per_rank)
        command = [*_PYTHON, "mpimr", "submit", *placement, f"--log={LOG}", *arguments]
        return _call(command, run).strip()

    def ended(self, runs: list[Run]) -> dict[int, float]:
        if not runs or time.monotonic() < self._last_poll + self.POLL:
            return {}
        self._last_poll = time.monotonic()
        # With --jobs, a job that Slurm has forgotten would look like a controller that is down.
        listed = _call(["squeue", "--me", "--all", "--noheader", "--format=%i"]).split()
        self._stopped &= {run.id for run in runs}
        return {run.id: _end_time(run) for run in runs if run.handle not in listed}

    def stop(self, run: Run) -> None:
        if run.handle and run.id not in self._stopped:
            _call(["scancel", run.handle])
            self._stopped.add(run.id)


def _end_time(run: Run) -> float:
    log = run.folder.path / LOG
    return log.stat().st_mtime if log.exists() else time.time()


def _call(command: list[str], run: Run | None = None) -> str:
    filters = "SQUEUE_", "SCANCEL_"  # which would hide the launcher's own jobs from it
    try:
        done = subprocess.run(
            command,
            cwd=run.folder.path if run else None,
            env={k: value for k, value in child_environment().items() if not k.startswith(filters)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=60,
        )
    except subprocess.TimeoutExpired:
        raise Error("Slurm did not answer within a minute") from None
    if done.returncode:
        raise Error(done.stderr.strip().removeprefix("mpimr: error: ") or "Slurm refused")
    return done.stdout
