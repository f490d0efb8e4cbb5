"""Turns the ranks' traces into the progress line, the summary, --stats and --report, on rank 0."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mpimr._base.errors import explain
from mpimr._base.settings import Engine, Request
from mpimr._comm.world import World
from mpimr._engine.trace import RankStats, StepId, Trace
from mpimr._output.written import Written
from mpimr._report.progress import ProgressLine
from mpimr._report.summary import Step, Summary

if TYPE_CHECKING:
    from mpimr._report.writer import ReportWriter


class Monitor:
    """Entering it is collective. Each job of a chain enters it again; only the outermost counts."""

    def __init__(self, world: World, request: Request, engine: Engine) -> None:
        self.trace = Trace(world, bool(engine.report or engine.stats), bool(engine.report))
        self.trace.on_update = self._refresh
        self.trace.on_look = self._show_progress
        self._world, self._request, self._engine = world, request, engine
        self._progress = ProgressLine(request.job, world, world.rank == 0 and not engine.quiet)
        self._writes_files = self.trace.detailed
        self.summary: Summary | None = None  # of all the jobs so far
        self._written: Written | None = None
        self._profile: Counter[str] = Counter()
        self._depth = 0

    def __enter__(self) -> "Monitor":
        world = self._world
        if not self._depth:
            if self._writes_files:
                world.once(lambda: self._writer.open(self.trace.steps))
                self.trace.start_clock()  # on all ranks at once
            self._outer = world.on_message, world.on_idle, world.on_abort
            world.on_message, world.on_idle = self.receive, self.trace.tick
            world.on_abort = self._fail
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

    def receive(self, rank: int, update: tuple[StepId, int, str | None, RankStats | None]) -> None:
        step, done, task, stats = update
        if step == self.trace.steps[-1].id:
            self.trace.steps[-1].hear(rank, done, task)
        if stats:
            self._writer.update(rank, stats)

    def profiling(self) -> AbstractContextManager[None]:
        """Collective."""
        if not self._engine.profile:
            return nullcontext()
        from mpimr._report.profile import profiled

        return profiled(self._profile, self._world)

    def begin_step(self, number: int, job: str) -> None:
        """Says that a chain is about to run a job."""
        self._progress.steps[self._depth - 1 :] = [f"step {number} ({job.lstrip('_')})"]

    @contextmanager
    def as_one_step(self, job: str) -> Iterator[None]:
        """A chain that runs in this block counts as one step of the outer chain."""
        before = len(self.summary.steps) if self.summary else 0
        yield
        if self.summary and (inner := self.summary.steps[before:]):
            bad = max(step.bad_records for step in inner)
            self.summary.steps[before:] = [
                Step(job.lstrip("_"), inner[0].records, inner[-1].rows, bad)
            ]

    def record(self, summary: Summary, written: Written) -> None:
        """Takes note of a job that has published its output."""
        self.trace.commit()
        self.summary = summary.after(self.summary, self._request.output)
        if summary.output == self._request.output:
            self._written = written

    def recall(self, summary: Summary, output: str, written: Written) -> None:
        """Takes note of a job that an earlier run finished. `summary` includes those before it."""
        self.summary = replace(summary, ranks=self._world.size)
        if output == self._request.output:
            self._written = written

    @cached_property
    def _writer(self) -> "ReportWriter":
        from mpimr._report.writer import ReportWriter

        return ReportWriter(self._request, self._engine, self._world.hosts)

    def _show_progress(self) -> None:
        self._progress.show(self.trace.steps, self.trace.interval)

    def _refresh(self) -> None:
        self._show_progress()
        if self._writes_files and self._world.rank == 0:
            self._writer.refresh(self.trace.steps)

    def _succeed(self) -> None:
        self._progress.clear()
        seconds = time.monotonic() - self._request.started
        summary = self.summary and replace(self.summary, seconds=seconds)
        if self._writes_files:
            self._writer.update(0, self.trace.snapshot())
            self._writer.finish(self.trace.steps, summary, self._written)
        if summary and not self._engine.quiet:
            print(summary, file=sys.stderr, flush=True)
        if self._engine.profile:
            from mpimr._report.profile import show_profile

            print(show_profile(self._profile), file=sys.stderr, flush=True)

    def _fail(self, error: Exception) -> None:
        """On rank 0; or, if that hangs, on the rank that aborts the job."""
        self._progress.clear()
        if self._writes_files:
            self._writes_files = False
            self._writer.update(self._world.rank, self.trace.snapshot())
            with suppress(OSError):  # the first error is the one to tell
                self._writer.fail(self.trace.steps, error)
