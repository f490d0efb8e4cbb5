"""The line that shows how far the ranks have come."""

import sys
import time
from contextlib import suppress

from mpimr._comm.world import World
from mpimr._engine.trace import Step

DELAY_SECONDS = 2.0  # a job that ends sooner shows no progress line
OVERDUE_SECONDS = 5.0  # the shortest pause of a task that is worth a word


class ProgressLine:
    """Redraws one line on a terminal. On a pipe, as under mpirun, it prints occasional lines."""

    def __init__(self, job: str, world: World, shown: bool) -> None:
        self._job, self._in_place = job, shown and sys.stderr.isatty()
        self._due = time.monotonic() + DELAY_SECONDS if shown else float("inf")
        self._world, self._drawn = world, False
        self.steps: list[str] = []  # that of a chain, and those of any chains inside it

    def show(self, steps: list[Step], interval: float) -> None:
        """`interval` is the time between a rank's updates."""
        if (now := time.monotonic()) < self._due:
            return
        step, elapsed = steps[-1], now - steps[0].began
        self._due = now + (0.2 if self._in_place else min(max(elapsed / 10, DELAY_SECONDS), 60))
        line = f"{self._job}: {show_clock(elapsed)} {', '.join([*self.steps, step.name])}"
        if overdue := step.overdue(max(OVERDUE_SECONDS, 2 * interval)):
            (rank, task, seconds), more = overdue[0], len(overdue) - 1
            line += f" {step.fraction or 0:.0%}; {self._world.name(rank)} is overdue: "
            line += f"{show_clock(seconds)} with no progress in {task}" + f" (+{more})" * bool(more)
        elif left := step.seconds_left:
            line += f" {step.fraction:.0%}, about {show_clock(left)} left"
        self.clear()
        self._drawn = self._in_place and not overdue  # that line may be too long to redraw
        if overdue:
            self._due = max(self._due, now + max(overdue[0][2] / 2, OVERDUE_SECONDS))
        self._write(line if self._drawn else f"{line}\n")

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")
        self._drawn = False

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed stderr must not stop the job
            print(text, end="", file=sys.stderr, flush=True)


def show_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def show_seconds(seconds: float) -> str:
    if seconds >= 100:
        return show_clock(seconds)
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(1000 * seconds, 1):.3g} ms"
