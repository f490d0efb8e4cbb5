"""Timing one whole process."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.workspace import BENCH, BenchError

STATS_FILE = "stats.json"
GRACE_SECONDS = 10


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak: int  # resident bytes of the largest process on this host
    stats: dict[str, Any] = field(default_factory=dict)  # mpimr's own figures, when asked for


def warm(paths: Iterable[Path]) -> None:
    """Put the files in the page cache, and flush what earlier runs left to be written."""
    buffer = bytearray(1 << 20)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    os.sync()


def evict(paths: Iterable[Path]) -> None:
    """Take the files out of the page cache."""
    os.sync()
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(command: list[str], folder: Path, cap: float | None = None) -> Sample:
    """Run the command in `folder`. Raises TimeoutError once it has taken `cap` seconds."""
    record, log, stats = folder / "stopwatch", folder / "log", folder / STATS_FILE
    with open(log, "wb") as sink:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", BENCH / "stopwatch.py", record, *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )
    try:
        process.wait(cap)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    finally:
        if process.returncode is None:
            _stop(process)
    if process.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
        raise BenchError(f"exit status {process.returncode}\n{shlex.join(command)}\n{tail}")

    seconds, peak = record.read_text().split()
    figures = json.loads(stats.read_text()) if stats.exists() else {}
    kept = {key: figures[key] for key in ("seconds", "phases", "counters") if key in figures}
    return Sample(float(seconds), int(peak), kept)


def _stop(process: subprocess.Popen) -> None:
    """End the process's group, first giving a launcher time to end its ranks."""
    deadline = time.monotonic() + GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
        while time.monotonic() < deadline:
            os.killpg(process.pid, 0)  # raises once the group is empty
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGKILL)
