"""Targets: a figure taken from a case's samples, and the range that it must lie in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from bench.measure import Sample


class Figures:
    """Summaries of the samples, by contestant. One that was not run raises KeyError."""

    def __init__(self, samples: Mapping[str, list[Sample]]) -> None:
        self._samples = samples

    def seconds(self, name: str) -> float:
        return median(sample.seconds for sample in self._samples[name])

    def median(self, name: str, figure: str) -> float:
        return median(sample.stats[figure] for sample in self._samples[name])

    def megabytes(self, name: str) -> float:
        return max(sample.peak for sample in self._samples[name]) / 1e6

    def phase(self, name: str, phase: str) -> float:
        return median(sample.stats["phases"][phase] for sample in self._samples[name])

    def count(self, name: str, counter: str) -> float:
        return median(sample.stats["counters"][counter] for sample in self._samples[name])

    def least(self, name: str, counter: str) -> int:
        return min(sample.stats["counters"][counter] for sample in self._samples[name])


@dataclass(frozen=True)
class Verdict:
    claim: str
    goal: str
    measured: str | None = None
    met: bool | None = None


@dataclass(frozen=True)
class Target:
    claim: str
    figure: Callable[[Figures], float]
    low: float = -math.inf
    high: float = math.inf
    unit: str = "x"

    @property
    def goal(self) -> str:
        if self.high == math.inf:
            return f"at least {self.low:g}{self.unit}"
        if self.low == -math.inf:
            return f"at most {self.high:g}{self.unit}"
        return f"{self.low:g} to {self.high:g}{self.unit}"

    def judge(self, figures: Figures) -> Verdict:
        try:
            value = self.figure(figures)
        except (KeyError, ZeroDivisionError):
            return Verdict(self.claim, self.goal)
        measured = f"{value:.2f}x" if self.unit == "x" else f"{value:.0f}{self.unit}"
        return Verdict(self.claim, self.goal, measured, self.low <= value <= self.high)


def faster(by: float, *peers: str) -> Target:
    """mpimr is `by` times as fast as the fastest of the peers."""
    return Target(
        f"speed against {' and '.join(peers)}",
        lambda figures: min(map(figures.seconds, peers)) / figures.seconds("mpimr"),
        low=by,
    )


def within(factor: float, of: str, who: str = "mpimr") -> Target:
    return Target(
        f"time of {who} over {of}",
        lambda figures: figures.seconds(who) / figures.seconds(of),
        high=factor,
    )


def within_once_started(factor: float, of: str, who: str = "mpimr") -> Target:
    """As `within`, without the time to start Python and MPI."""
    return Target(
        f"time of {who} over {of}, start-up aside",
        lambda figures: figures.median(who, "seconds") / figures.median(of, "seconds"),
        high=factor,
    )


def peak_under(megabytes: int, who: str = "mpimr") -> Target:
    return Target(
        f"peak of each rank of {who}",
        lambda figures: figures.megabytes(who),
        high=megabytes,
        unit=" MB",
    )


def spills_under(megabytes: int, who: str = "mpimr") -> Target:
    return Target(
        f"spilled by {who}",
        lambda figures: figures.count(who, "spilled_bytes") / 1e6,
        high=megabytes,
        unit=" MB",
    )
