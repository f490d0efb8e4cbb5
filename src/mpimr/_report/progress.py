"""How far the ranks have come, and the line that shows it."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

SILENCE = 2.0  # a job that ends sooner shows no line

StepId = tuple[int, int]  # the attempt, and the step in it


@dataclass
class Step:
    id: StepId
    name: str
    total: int
    began: float = field(default_factory=time.monotonic)
    done: dict[int, int] = field(default_factory=dict)  # by each rank
    abandoned: bool = False

    @property
    def fraction(self) -> float | None:
        return min(sum(self.done.values()) / self.total, 1) if self.total else None

    @property
    def seconds_left(self) -> float | None:
        part = self.fraction
        return (time.monotonic() - self.began) * (1 / part - 1) if part else None


class Progress:
    """Under mpirun standard error is a pipe, so there it is a new line now and then."""

    def __init__(self, job: str, shown: bool) -> None:
        self.steps = [Step((0, 0), "plan", 0)]
        self._job, self._in_place = job, shown and sys.stderr.isatty()
        self._due = self.steps[0].began + SILENCE if shown else float("inf")
        self._drawn, self._settled = False, 1

    def begin(self, step: Step) -> None:
        self.steps[-1].done.clear()
        self.steps.append(step)

    def settle(self) -> None:
        """The steps so far have borne fruit."""
        self._settled = len(self.steps)

    def abandon(self) -> None:
        """Those since have not."""
        for step in self.steps[self._settled :]:
            step.abandoned = True

    def hear(self, rank: int, step: StepId, done: int) -> None:
        if step == self.steps[-1].id:
            self.steps[-1].done[rank] = done

    def show(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        step, elapsed = self.steps[-1], now - self.steps[0].began
        self._due = now + (0.2 if self._in_place else min(max(elapsed / 10, SILENCE), 60))
        line = f"{self._job}: {show_clock(elapsed)} {step.name}"
        if left := step.seconds_left:
            line += f" {step.fraction:.0%}, about {show_clock(left)} left"
        self._write(f"\r{line}\x1b[K" if self._in_place else f"{line}\n")
        self._drawn = self._in_place

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")
        self._drawn = False

    def _write(self, text: str) -> None:
        with suppress(OSError):  # nobody is watching, which is no reason to stop
            print(text, end="", file=sys.stderr, flush=True)


def show_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def show_seconds(seconds: float) -> str:
    if seconds >= 100:
        return show_clock(seconds)
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(1000 * seconds, 1):.3g} ms"
