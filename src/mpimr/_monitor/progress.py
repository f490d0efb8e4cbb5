"""The progress line. Under mpirun standard error is a pipe, so there it is a line now and then."""

import sys
import time
from contextlib import suppress

SILENCE = 2.0  # a job that ends sooner shows none


class Progress:
    def __init__(self, job: str, shown: bool) -> None:
        self._job, self._in_place = job, shown and sys.stderr.isatty()
        self._started = time.monotonic()
        self._due = self._started + SILENCE if shown else float("inf")
        self._drawn = False
        self.begin(0, "plan", 0)

    def begin(self, step: int, name: str, total: int) -> None:
        self._step, self._name, self._total = step, name, total
        self._done: dict[int, int] = {}
        self._began = time.monotonic()

    def hear(self, rank: int, step: int, done: int) -> None:
        if step == self._step:
            self._done[rank] = done

    def show(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        elapsed = now - self._started
        self._due = now + (0.2 if self._in_place else min(max(elapsed / 10, SILENCE), 60))
        line = f"{self._job}: {_clock(elapsed)} {self._name}"
        if self._total and (part := min(sum(self._done.values()) / self._total, 1)):
            line += f" {part:.0%}, about {_clock((now - self._began) * (1 / part - 1))} left"
        self._write(f"\r{line}\x1b[K" if self._in_place else f"{line}\n")
        self._drawn = self._in_place

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")
        self._drawn = False

    def _write(self, text: str) -> None:
        with suppress(OSError):  # nobody is watching, which is no reason to stop
            print(text, end="", file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
