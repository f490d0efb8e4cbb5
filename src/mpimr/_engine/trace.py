"""Where a rank's time goes, and how far it has come."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mpimr._base.errors import explain
from mpimr._base.request import Request
from mpimr._base.settings import Engine
from mpimr._comm.world import World
from mpimr._engine.rank_stats import PHASES, Key, Phase, RankStats
from mpimr._report.progress import Progress, Step, StepId
from mpimr._report.summary import Summary

if TYPE_CHECKING:
    from mpimr._engine.context import Context
    from mpimr._engine.groups import Groups
    from mpimr._ext.text import Text
    from mpimr._kinds.work import Written
    from mpimr._report.writer import ReportWriter

INTERVAL = 0.5  # the fewest seconds between a rank's words to rank 0
WORDS = 200  # the most that rank 0 hears in a second
FINEST, MARKS = 0.002, 400  # marks are so many seconds apart, or 1/MARKS of the run so far


class Trace:
    """Without --report or --stats it only adds up times, and tells rank 0 its progress."""

    def __init__(self, world: World, request: Request, engine: Engine) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)  # in each phase
        self.sent = np.zeros(world.size, np.int64)  # bytes, to each rank
        self._world, self._request, self._engine = world, request, engine
        self._watched = bool(engine.report or engine.stats)
        self._interval = max(INTERVAL, world.size / WORDS)
        self._context: Context | None = None
        self._account, self._settled = RankStats(), RankStats()  # the latter of finished attempts
        self._summary: Summary | None = None
        self._written: Written | None = None
        self._depth = 0
        self._step, self._done = (0, 0), 0
        self._split_from: int | None = None  # what was done before the split in hand
        self._start_clock()

    def _start_clock(self) -> None:
        world = self._world
        self._progress = Progress(self._request.job, world.rank == 0 and not self._engine.quiet)
        self._started, self._cpu = self._progress.steps[0].began, _cpu_seconds()
        self._phase, self._since, self._waited = "plan", self._started, world.waited
        self._marks = [(0.0,) * (1 + len(PHASES))]
        self._next_mark = self._started if self._engine.report else float("inf")
        self._next_word = self._started + self._interval * (1 + world.rank / world.size)

    @cached_property
    def _board(self) -> "ReportWriter":
        from mpimr._report.writer import ReportWriter

        return ReportWriter(self._request, self._engine, self._world.hosts)

    # The run

    def __enter__(self) -> "Trace":
        """Collective. Each step of a chain enters it again; only the outermost block counts."""
        world = self._world
        if not self._depth:
            if self._watched:
                world.once(lambda: self._board.open(self._progress.steps))
                self._start_clock()  # on all ranks at once
            self._outer = world.on_message, world.on_idle, world.on_abort
            world.on_message, world.on_idle, world.on_abort = self._hear, self.tick, self._fail
        self._depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._world.on_message, self._world.on_idle, self._world.on_abort = self._outer
        if self._world.rank == 0 and error:
            self._fail(explain(error))
        elif self._world.rank == 0:
            self._succeed()

    @contextmanager
    def attempt(self, context: "Context") -> Iterator[None]:
        """One try at the job. It lies within `together`, whose end delivers the last word."""
        self._context, self._account, self.sent[:] = context, replace(self._settled), 0
        self._step, self._done, self._split_from = (self._step[0] + 1, 0), 0, None
        self._progress.abandon()
        self._progress.begin(Step(self._step, "plan", 0))
        try:
            yield
        finally:
            if self._watched:
                self._speak()

    def finish(self, summary: Summary, written: "Written | None" = None) -> None:
        """The attempt has succeeded, and its output is in place."""
        self._settled = self._account = self._tally()
        self._context, self.sent[:] = None, 0
        self._progress.settle()
        self._summary = summary.after(self._summary, self._request.output)
        if summary.output == self._request.output:
            self._written = written

    def _succeed(self) -> None:
        self._progress.clear()
        seconds = time.monotonic() - self._request.started
        summary = self._summary and replace(self._summary, seconds=seconds)
        if self._watched:
            self._board.hear(0, self._render_account())
            self._board.finish(self._progress.steps, summary, self._written)
        if summary and not self._engine.quiet:
            print(summary, file=sys.stderr, flush=True)

    def _fail(self, error: Exception) -> None:
        self._progress.clear()
        if self._watched:
            self._watched = False
            self._board.hear(self._world.rank, self._render_account())
            with suppress(OSError):  # the first error is the one to tell
                self._board.fail(self._progress.steps, error)

    # What the engine is doing

    def phase(self, name: Phase) -> "_Booking":
        """Books the time to `name`, less that of phases within it and of waits for other ranks."""
        return _Booking(self._switch, name)

    @contextmanager
    def step(self, name: str, total: int) -> Iterator[None]:
        """A step whose progress is shown: all ranks together `advance` by `total`."""
        self._step, self._done = (self._step[0], self._step[1] + 1), 0
        self._progress.begin(Step(self._step, name, total))
        yield

    @contextmanager
    def split(self, size: int) -> Iterator[None]:
        """A split counts as `size`, however much of that was reported on the way."""
        self._split_from = before = self._done
        began = time.monotonic()
        yield
        seconds, account = time.monotonic() - began, self._account
        account.splits += 1
        account.mapped_bytes += size
        account.split_seconds += seconds
        account.slowest_split = max(account.slowest_split, seconds)
        self._done, self._split_from = before + size, None

    @property
    def pace(self) -> float | None:
        """This rank's seconds for each byte that it has mapped, once there are enough to tell."""
        account = self._account
        telling = account.split_seconds > 1 and account.mapped_bytes
        return account.split_seconds / account.mapped_bytes if telling else None

    def advance(self, amount: int) -> None:
        self._done += amount

    def weigh(
        self, batches: Iterator["Groups"], show: Callable[["Text"], str | None]
    ) -> Iterator["Groups"]:
        """Passes a partition on, and notes the key that has the most records."""
        key, records = None, 0
        for groups in batches:
            if self._watched and len(counts := np.diff(groups.bounds)):
                most = int(counts.argmax())
                earlier = records if not groups.whole and groups.keys[most] == key else 0
                key, records = groups.keys[most], earlier + int(counts[most])
                heavier = records > self._account.heaviest.records
                if heavier and (name := show(groups.keys[most : most + 1])):
                    share = records / self._progress.steps[-1].total
                    self._account.heaviest = Key(records, name[:80], share)
            yield groups

    def tick(self) -> None:
        """Called often, at work and while waiting."""
        if (now := time.monotonic()) > self._next_mark:
            self._switch(self._phase)
        if now > self._next_word:
            self._next_word = now + self._interval
            self._speak()
            self._progress.show()
            if self._watched and self._world.rank == 0:
                self._board.refresh(self._progress.steps)

    # Bookkeeping

    def _switch(self, name: str) -> str:
        now, waited = time.monotonic(), self._world.waited
        self._seconds[self._phase] += now - self._since - (waited - self._waited)
        self._seconds["wait"] += waited - self._waited
        before, self._phase, self._since, self._waited = self._phase, name, now, waited
        if now > self._next_mark:
            self._marks.append((now - self._started, *(self._seconds.get(p, 0) for p in PHASES)))
            self._next_mark = now + max((now - self._started) / MARKS, FINEST)
        return before

    def _speak(self) -> None:
        account = self._render_account() if self._watched else None
        self._world.notify((self._step, self._done, account))

    def _hear(self, rank: int, news: tuple[StepId, int, RankStats | None]) -> None:
        step, done, account = news
        self._progress.hear(rank, step, done)
        if account:
            self._board.hear(rank, account)

    def _render_account(self) -> RankStats:
        if self._engine.report:
            self._next_mark = 0
        self._switch(self._phase)
        marks, self._marks = self._marks, self._marks[-1:]
        account = self._tally()
        account.phases, account.marks = dict(self._seconds), marks
        if self._split_from is not None:
            account.mapped_bytes += self._done - self._split_from
        account.cpu_seconds = _cpu_seconds() - self._cpu
        return account

    def _tally(self) -> RankStats:
        """The account so far, with what the engine has counted in this attempt."""
        context = self._context
        counters = (context.counters, context.user_counters) if context else ({}, {})
        return self._account.plus(*counters, self.sent)


def _cpu_seconds() -> float:
    return sum(os.times()[:4])  # with those of children that have ended


class _Booking:
    """A class, as it is entered for every chunk and a generator would cost twice as much."""

    __slots__ = ("_name", "_switch")

    def __init__(self, switch: Callable[[str], str], name: str) -> None:
        self._switch, self._name = switch, name

    def __enter__(self) -> None:
        self._name = self._switch(self._name)

    def __exit__(self, *error: object) -> None:
        self._switch(self._name)
