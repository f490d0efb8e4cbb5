"""Keeps the latest figures of every rank, and writes the --stats and --report files from them."""

import json
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from mpimr._base.errors import Interrupted, Suspended, UsageError
from mpimr._base.settings import Engine, Request
from mpimr._engine.trace import RankStats, Step
from mpimr._output.written import Written
from mpimr._report import figures
from mpimr._report.bottlenecks import find_bottlenecks
from mpimr._report.saving import save
from mpimr._report.summary import Summary
from mpimr._report.timeline import Timeline

if TYPE_CHECKING:
    from mpimr._report.preview import Preview

INTERVAL = 0.9  # the minimum time between rewrites of the report, in seconds
OVERHEAD = 0.01  # the fraction of rank 0's time that rewrites may take


class ReportWriter:
    def __init__(self, request: Request, engine: Engine, hosts: list[str]) -> None:
        self._request, self._engine, self._hosts = request, engine, hosts
        self._stats = [RankStats() for _ in hosts]  # the latest of each rank
        self._timeline = Timeline(len(hosts))
        self._due = 0.0
        self._older_stats: BinaryIO | None = None  # kept open for its permissions
        self._folder = Path.cwd()  # since a user's code may call os.chdir

    def open(self, steps: list[Step]) -> None:
        """Replaces an earlier run's files, so that they are not mistaken for this run's."""
        for path in filter(None, (self._engine.report, self._engine.stats)):
            if path.is_dir():
                raise UsageError(f"{path} is a folder; name a file")
        if self._engine.stats and self._engine.stats.is_file():
            self._older_stats = self._engine.stats.open("rb")
            self._engine.stats.resolve().unlink()
        self._draw(self._figures("running", steps))

    def update(self, rank: int, stats: RankStats) -> None:
        if len(stats.marks) > 1:
            self._timeline.add(rank, stats.marks)
        self._stats[rank], stats.marks = stats, []

    def refresh(self, steps: list[Step]) -> None:
        if self._engine.report and (began := time.monotonic()) > self._due:
            with suppress(OSError):  # a failed refresh must not fail the job
                self._draw(self._figures("running", steps))
            latest = max((began - steps[0].began) / 20, 2 * INTERVAL)  # caps the delay
            self._due = began + min(max((time.monotonic() - began) / OVERHEAD, INTERVAL), latest)

    def finish(self, steps: list[Step], summary: Summary | None, written: Written | None) -> None:
        run, preview = self._figures("finished", steps, summary), None
        run["result"] = written and figures.describe_result(written)
        if self._engine.report and written:
            from mpimr._report.preview import look_at

            preview = look_at(self._request.output, written)
        self._close(run, preview)

    def fail(self, steps: list[Step], error: Exception) -> None:
        state = "stopped" if isinstance(error, Interrupted | Suspended) else "failed"
        self._close(self._figures(state, steps) | {"error": str(error)}, None)

    def _figures(
        self, state: str, steps: list[Step], summary: Summary | None = None
    ) -> figures.Figures:
        run = figures.describe(self._request, self._engine, state, steps)
        run |= figures.measure(self._stats, self._hosts, summary, run["seconds"])
        return run | {"findings": find_bottlenecks(run)}

    def _close(self, run: figures.Figures, preview: "Preview | None") -> None:
        if self._engine.stats:
            with self._older_stats or nullcontext() as older:
                text = json.dumps(run, indent=2).encode() + b"\n"
                save(self._folder / self._engine.stats, text, older)
        self._draw(run, preview)

    def _draw(self, run: figures.Figures, preview: "Preview | None" = None) -> None:
        if self._engine.report:
            from mpimr._report.page import render

            save(self._folder / self._engine.report, render(run, self._timeline, preview))
