"""Records where a rank's time goes and how far it has come, and sends that to rank 0."""

import os
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Literal, NamedTuple, get_args

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.types import Array
from mpimr._comm.world import World

# Time that is in no other phase is "plan": sampling the input, laying out the output, and so on.
Phase = Literal["read", "map", "shuffle", "reduce", "spill", "write", "checkpoint", "plan", "wait"]
PHASES: tuple[str, ...] = get_args(Phase)
PEERS = 32  # traffic is counted between at most this many groups of ranks
LIVE_COUNTERS = 64  # the maximum number of user counters reported while the job runs

INTERVAL = 0.5  # the minimum time between one rank's updates, in seconds
MOST_ANNOUNCING = 256  # with more ranks, rank 0 learns of their tasks only from updates
UPDATES_PER_SECOND = 200  # the limit for all ranks together
MARK_SECONDS, MARKS = 0.002, 400  # timeline marks are max(MARK_SECONDS, elapsed / MARKS) apart

Counters = tuple[Mapping[str, int], Mapping[str, int]]
StepId = tuple[int, int]  # the attempt, and the step in it


class Key(NamedTuple):
    records: int
    name: str
    share: float  # of all the records of its step


@dataclass(eq=False, repr=False)
class RankStats:
    """What a rank tells rank 0. Its size does not grow with the ranks or the splits.

    Times are those of the whole run; the rest leaves out attempts that were abandoned.
    """

    phases: dict[str, float] = field(default_factory=dict)  # seconds in each
    counters: dict[str, int] = field(default_factory=dict)
    user_counters: dict[str, int] = field(default_factory=dict)
    splits: int = 0  # unlike the counters, these leave out what a checkpoint restored
    mapped_bytes: int = 0
    received_bytes: int = 0
    split_seconds: float = 0
    slowest_split: float = 0
    sent: list[int] = field(default_factory=list)  # bytes, to each group of ranks
    heaviest: Key = Key(0, "", 0)  # noqa: RUF009  # the key with the most records
    peak_memory: int = 0
    cpu_seconds: float = 0
    cores: int = 0  # of its host
    # Timeline samples since the last update: the time, then the total seconds in each of PHASES.
    marks: list[tuple[float, ...]] = field(default_factory=list)

    def plus(self, counters: Mapping[str, int], own: Mapping[str, int], sent: Array) -> "RankStats":
        """Returns a copy with these amounts added, and with current memory and core figures."""
        to_groups = np.add.reduceat(sent, range(0, len(sent), group_size(len(sent), PEERS)))
        first = dict(islice(own.items(), LIVE_COUNTERS))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return replace(
            self,
            counters=add_counters([self.counters, counters]),
            user_counters=add_counters([self.user_counters, first]),
            sent=(to_groups + (self.sent or 0)).tolist(),
            peak_memory=peak if sys.platform == "darwin" else peak * 1024,
            cores=os.cpu_count() or 1,
        )


def group_size(ranks: int, most: int) -> int:
    """Returns how many consecutive ranks to group, so that there are at most `most` groups."""
    return ceil_div(ranks, most)


def add_counters(counters: Iterable[Mapping[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for counter in counters:
        total.update(counter)  # unlike +, this keeps zeros and negatives
    return total


@dataclass(eq=False, repr=False)
class Step:
    """A map or a reduce, as the progress line shows it."""

    id: StepId
    name: str
    total: int
    began: float = field(default_factory=time.monotonic)
    done: dict[int, int] = field(default_factory=dict)  # by each rank
    abandoned: bool = False
    tasks: dict[int, tuple[str, float]] = field(default_factory=dict)  # and when each last advanced
    longest_pause: float = 0  # of a task that then went on

    def hear(self, rank: int, done: int, task: str | None) -> None:
        now = time.monotonic()
        before, since = self.tasks.get(rank, (None, now))
        if (done, task) != (self.done.get(rank), before):
            self.done[rank], self.longest_pause = done, max(self.longest_pause, now - since)
            self.tasks.pop(rank, None)
            if task:
                self.tasks[rank] = task, now

    def overdue(self, least: float) -> list[tuple[int, str, float]]:
        """The ranks whose tasks have stood still for unusually long, the longest first."""
        now, usual = time.monotonic(), max(least, 3 * self.longest_pause)
        pauses = ((rank, task, now - since) for rank, (task, since) in [*self.tasks.items()])
        return [*takewhile(lambda pause: pause[2] > usual, pauses)]

    @property
    def fraction(self) -> float | None:
        return min(sum(self.done.values()) / self.total, 1) if self.total else None

    @property
    def seconds_left(self) -> float | None:
        part = self.fraction
        return (time.monotonic() - self.began) * (1 / part - 1) if part else None


class Trace:
    """`detailed` adds the figures that --stats needs, and `timeline` those for --report."""

    def __init__(self, world: World, detailed: bool = False, timeline: bool = False) -> None:
        self.detailed, self._timeline, self._world = detailed, timeline, world
        self.on_update: Callable[[], None] = lambda: None  # called after each update is sent
        self.on_look: Callable[[], None] = lambda: None  # called often, from another thread
        self.task: str | None = None  # what this rank is working on, for people
        self.pace: tuple[int, float] = 0, 0  # the bytes that it has mapped, and the seconds for it
        self.stats, self._committed = RankStats(), RankStats()  # current, and as of the last commit
        self.sent = np.zeros(world.size, np.int64)  # bytes, to each rank
        self._seconds: defaultdict[str, float] = defaultdict(float)  # in each phase
        self._counters: Counters = {}, {}  # the engine's and the user's, of this attempt
        self.interval = max(INTERVAL, world.size / UPDATES_PER_SECOND)
        self.done = 0
        self._split_from: int | None = None  # what was done before the current split
        self._is_estimated, self._excused = False, 0.0
        self.start_clock()

    def start_clock(self) -> None:
        world = self._world
        self.steps, self._committed_steps = [Step((0, 0), "plan", 0)], 1
        self._started, self._cpu = self.steps[0].began, _cpu_seconds()
        self._phase, self._since, self._waited = "plan", self._started, world.waited
        self._marks = [(0.0,) * (1 + len(PHASES))]
        self._next_mark = self._started if self._timeline else float("inf")
        self._next_update = self._started + self.interval * (1 + world.rank / world.size)

    @contextmanager
    def attempt(self, counters: Counters) -> Iterator[None]:
        """Traces one attempt. Use it inside `together`, whose exit delivers the last update."""
        self._counters, self.stats, self.sent[:] = counters, replace(self._committed), 0
        self._split_from, self._is_estimated = None, False
        for step in self.steps[self._committed_steps :]:
            step.abandoned = True
        self._begin(Step((self.steps[-1].id[0] + 1, 0), "plan", 0))
        try:
            yield
        finally:
            if self.detailed:
                self._send_update()

    def commit(self) -> None:
        """Keeps the figures of an attempt that has succeeded. A chain's next job adds to them."""
        self._committed = self.stats = self.stats.plus(*self._counters, self.sent)
        self._counters, self.sent[:], self._committed_steps = ({}, {}), 0, len(self.steps)

    def phase(self, name: Phase) -> "_Timer":
        """Times a block as the phase `name`, excluding nested phases and waits for other ranks."""
        return _Timer(self._switch, name)

    def begin_step(self, name: str, total: int) -> None:
        """Starts a step whose progress is shown: all ranks together `advance` by `total`."""
        attempt, number = self.steps[-1].id
        self._begin(Step((attempt, number + 1), name, total))

    def announce(self, task: str) -> None:
        """Tells rank 0 before the task starts, as it may leave no chance to afterwards."""
        self.task = task
        if self._world.size <= MOST_ANNOUNCING:
            self._world.notify((self.steps[-1].id, self.done, task, None))

    def begin_split(self, size: int) -> None:
        self._split_from, self._split_size, self._split_began = self.done, size, time.monotonic()
        self._excused = 0.0

    def excuse(self, seconds: float) -> None:
        """Says that this much of the split's time went to dealing, which shows no slowness."""
        self._excused += seconds

    def end_split(self, finished: bool = True) -> None:
        """If it is `finished`, progress advances by its size, whatever was reported within it."""
        if self._split_from is None:
            return
        seconds, stats = time.monotonic() - self._split_began, self.stats
        size = self._split_size if finished else self.done - self._split_from
        self.pace = self.pace[0] + size, self.pace[1] + max(seconds - self._excused, 1e-6)
        if finished:
            stats.splits += 1
            stats.mapped_bytes += size
            stats.split_seconds += seconds
            stats.slowest_split = max(stats.slowest_split, seconds)
        self.done, self._split_from, self._is_estimated = self._split_from + size, None, False

    @property
    def seconds_per_byte(self) -> float | None:
        """This rank's mapping time per byte, or None until it has mapped long enough to tell."""
        size, seconds = self.pace
        return seconds / max(size, 1) if seconds > 0.5 else None

    def advance(self, amount: int) -> None:
        if not self._is_estimated:
            self.done += amount

    def estimate(self, mapped: int) -> None:
        """Says how many of the split's bytes are mapped, in place of its reader's `advance`.

        It is for a mapper that takes long over each batch.
        """
        if self._split_from is not None:
            self.done, self._is_estimated = self._split_from + min(mapped, self._split_size), True

    def tick(self) -> None:
        """Adds a timeline mark and sends an update if either is due. It is called often."""
        if (now := time.monotonic()) > self._next_mark:
            self._switch(self._phase)
        if now > self._next_update:
            self._next_update = now + self.interval
            with self._world.exclusive():
                self._send_update()
                self.on_update()

    def snapshot(self) -> RankStats:
        """This rank's figures so far, with the marks made since the last snapshot."""
        if self._timeline:
            self._next_mark = 0
        self._switch(self._phase)
        stats = self.stats.plus(*self._counters, self.sent)
        stats.phases, stats.marks, self._marks = dict(self._seconds), self._marks, self._marks[-1:]
        if self._split_from is not None:
            stats.mapped_bytes += self.done - self._split_from
        stats.cpu_seconds = _cpu_seconds() - self._cpu
        return stats

    def _begin(self, step: Step) -> None:
        self.steps[-1].done.clear()
        self.steps[-1].tasks.clear()
        self.steps.append(step)
        self.done = 0

    def _send_update(self) -> None:
        stats = self.snapshot() if self.detailed else None
        self._world.notify((self.steps[-1].id, self.done, self.task, stats))

    def _switch(self, name: str) -> str:
        now, waited = time.monotonic(), self._world.waited
        self._seconds[self._phase] += now - self._since - (waited - self._waited)
        self._seconds["wait"] += waited - self._waited
        before, self._phase, self._since, self._waited = self._phase, name, now, waited
        if now > self._next_mark:
            self._marks.append((now - self._started, *(self._seconds.get(p, 0) for p in PHASES)))
            self._next_mark = now + max((now - self._started) / MARKS, MARK_SECONDS)
        return before


def _cpu_seconds() -> float:
    return sum(os.times()[:4])  # with those of children that have ended


class _Timer:
    """Times a phase. It runs for every chunk, and @contextmanager would cost twice as much."""

    __slots__ = ("_name", "_switch")

    def __init__(self, switch: Callable[[str], str], name: str) -> None:
        self._switch, self._name = switch, name

    def __enter__(self) -> None:
        self._name = self._switch(self._name)

    def __exit__(self, *error: object) -> None:
        self._switch(self._name)
