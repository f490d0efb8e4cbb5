"""One job, struck by faults until it finishes, with a check of all that it leaves each time."""

import shlex
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from bench.answers import disagreement
from bench.chaos.faults import Run, damage, fill, send
from bench.chaos.jobs import Job
from bench.workspace import BenchError

FAULTS = ("kill a rank", "kill the parent", "freeze a rank", "fill the disk", "damage a file")
MOST_FAULTS = 8  # in one trial
START_UP, HANG = 1, 90  # seconds
OLDER = b'{"zarr_format": 3, "node_type": "group"}'  # an older result, which suits Zarr too


class Reference(NamedTuple):
    """What an unbroken run gave."""

    command: list[str]
    answer: Path
    seconds: float  # start-up aside


class Trial:
    def __init__(
        self, job: Job, reference: Reference, disk: Path, log: Path, random: Random
    ) -> None:
        self._job, self._reference, self._log, self._random = job, reference, log, random
        self._folder, self._ballast = disk / "job", disk / "ballast"
        self._output = self._folder / job.output.partition("/*")[0]
        self._stats = log.with_suffix(".json")
        self._saves = random.random() < 0.8
        self._options = ["--overwrite", "--silence-limit", "3", "--scratch", "."]
        self._options += ["--checkpoint", "saved", "--checkpoint-every", "0.02"] * self._saves
        self._options += ["--speculate"] * (random.random() < 0.3)
        self._options += ["--split-size", random.choice(("256K", "1M"))]
        self._options += ["--stats", str(self._stats)]
        self._folder.mkdir()
        # A folder is replaced only if it looks like a result.
        inside = {"": "part-00000", ".zarr": "zarr.json"}.get(self._output.suffix, "")
        self._older = self._output / inside
        self._older.parent.mkdir(exist_ok=True)
        self._older.write_bytes(OLDER)

    def run(self) -> Counter[str]:
        """Returns the faults that struck."""
        struck: Counter[str] = Counter()
        while True:
            possible = FAULTS if self._saves else FAULTS[:-1]
            fault = self._random.choice(possible) if struck.total() < MOST_FAULTS else None
            status, fault = self._attempt(fault)
            struck.update([fault] if fault else [])
            if status == 0:
                return struck

    def _attempt(self, fault: str | None) -> tuple[int, str | None]:
        """Returns the job's status, and the fault that struck it, if one came in time."""
        random = self._random
        ranks = random.choice((2, 3, 3, 4))
        retries = fault != "damage a file" and random.random() < 0.2
        options = ["-n", str(ranks), "--retries", str(int(retries))]
        options += ["--memory-per-rank", random.choice(("8M", "256M"))]
        command = [*self._reference.command, *self._options, *options]
        is_starting, rank = random.random() < 0.1, random.randrange(ranks)
        # Small splits and checkpoints make a run longer than the reference.
        moment = random.uniform(0, START_UP if is_starting else 1.5 * self._reference.seconds)
        since = "the launch" if is_starting else "the job began"
        self._note(f"{shlex.join(command)}\n{fault}, rank {rank}, {moment:.2f} s after {since}")
        self._stats.touch()  # a job removes it as it begins
        run = Run(command, self._folder, self._log)
        try:
            deadline = time.monotonic() + HANG
            while not is_starting and self._stats.exists() and run.parent.poll() is None:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.005)
            with suppress(subprocess.TimeoutExpired):
                run.parent.wait(moment)
            if run.parent.poll() is not None or not self._strike(fault, run, rank):
                fault = None
            status = run.parent.wait(HANG)
        except subprocess.TimeoutExpired:
            raise BenchError(f"it hangs: {run.strays(0)}") from None
        finally:
            strays = run.strays(10)
            self._ballast.unlink(missing_ok=True)
        if strays:
            raise BenchError(f"stray processes: {strays}")
        must_finish = not fault or (retries and fault in ("kill a rank", "freeze a rank"))
        self._check(status, must_finish, fault)
        if fault == "damage a file" and not self._damage():
            fault = "kill a rank"
        return status, fault

    def _strike(self, fault: str | None, run: Run, rank: int) -> bool:
        match fault:
            case "kill a rank" | "damage a file":  # which happens while the job is down
                return send(run.find_rank(rank), signal.SIGKILL)
            case "freeze a rank":
                return send(run.find_rank(rank), signal.SIGSTOP)
            case "kill the parent":
                return send(run.parent.pid, signal.SIGKILL)
            case "fill the disk":
                fill(self._ballast)
                return run.parent.poll() != 0
        return False

    def _damage(self) -> bool:
        files = sorted(
            path
            for path in self._folder.rglob("*")
            if path.is_file() and path.stat().st_size and not path.is_relative_to(self._output)
        )
        if files:
            path = self._random.choice(files)
            self._note(f"{path.name}: {damage(path, self._random)}")
        return bool(files)

    def _check(self, status: int, must_finish: bool, fault: str | None) -> None:
        allowed = {0} if must_finish else {0, -signal.SIGKILL if fault == "kill the parent" else 1}
        if status not in allowed:
            raise BenchError(f"the status is {status}")
        if "Traceback" in self._log.read_text(errors="replace"):
            raise BenchError("it shows a traceback")
        if status == 0 or not self._older.exists() or self._older.read_bytes() != OLDER:
            job, expected = self._job, self._reference.answer
            if not self._output.exists():
                raise BenchError("there is no result")
            if wrong := disagreement(expected, self._output, job.tolerance, job.any_order):
                raise BenchError(f"the result is wrong: {wrong}")
        strays = [path.name for path in self._folder.iterdir() if path != self._output]
        if strays and (status == 0 or not self._saves):
            raise BenchError(f"stray files: {strays}")

    def _note(self, text: str) -> None:
        with open(self._log, "a") as file:
            print(f"# {text}", file=file)
