"""One page of a result's values: some rows of a table, or a rectangle of a matrix."""

import json
import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error
from mpimr._base.units import MIB, clamp
from mpimr._engine.context import Context
from mpimr._formats.registry import output_format, read_back
from mpimr._output.written import Written
from mpimr._report.figures import written_from
from mpimr._report.preview import read_rows
from mpimr._web.folder import STATS
from mpimr._web.runs import Run

SIDES = {"channel": 1, "row": 100, "col": 20}  # of a page
MAX_TEXT = 64 * MIB  # text is read from its top, so its pages reach only so far
_reading = threading.Lock()  # the netCDF library must not be used by two threads at once


@dataclass(frozen=True)
class Span:
    """The part of one axis that a page shows."""

    shown: range
    step: int  # from one page to the next
    reach: int  # where the pages end
    total: int

    @classmethod
    def at(cls, start: int, step: int, reach: int, total: int) -> "Span":
        start = clamp(start, 0, reach - 1)
        return cls(range(start, min(start + step, reach)), step, reach, total)

    @property
    def is_whole(self) -> bool:
        return len(self.shown) == self.total

    @property
    def moves(self) -> dict[str, int | None]:
        """Where each of the pager's links leads, if anywhere."""
        start, stop = self.shown.start, self.shown.stop
        last = (self.reach - 1) // self.step * self.step
        return {
            "First": 0 if start else None,
            "Previous": max(start - self.step, 0) if start else None,
            "Next": stop if stop < self.reach else None,
            "Last": last if stop < self.reach else None,
        }


@dataclass(frozen=True)
class Page:
    written: Written
    spans: dict[str, Span]  # by the keys of SIDES
    rows: Sequence[Sequence[Any]] = ()
    error: str = ""

    @property
    def is_whole(self) -> bool:
        return all(span.is_whole for span in self.spans.values())

    @property
    def names(self) -> Sequence[Any]:
        return self.spans["col"].shown if self.written.matrix else [*(self.written.columns or ())]


def read_page(run: Run, starts: Mapping[str, int]) -> Page | None:
    """None if the run has no result, or is older than the record of what a result holds."""
    size = run.folder.size(run.output)
    if run.state != "finished" or size is None or not run.folder.size(STATS):
        return None
    stats = json.loads((run.folder.path / STATS).read_bytes())
    if not stats.get("result"):
        return None
    written, path = written_from(stats["result"]), str(run.result)
    totals = {"row": stats["counters"].get("output_rows", 0)}
    if form := written.matrix:
        totals = dict(zip(SIDES, (math.prod(form.shape[:-2]), *form.shape[-2:]), strict=True))
    reach, format = dict(totals), output_format(path)
    is_text = format and not format.read
    if is_text and size > MAX_TEXT:
        reach["row"] = totals["row"] * MAX_TEXT // size + 1
    spans = {n: Span.at(starts.get(n, 0), SIDES[n], reach[n], totals[n]) for n in totals}
    page = Page(written, spans)
    try:
        with nullcontext() if is_text else _reading:
            return replace(page, rows=_values(path, page))
    except (Error, OSError) as error:
        return replace(page, error=str(error).replace(path, run.output))


def _values(path: str, page: Page) -> Sequence[Sequence[Any]]:
    rows = page.spans["row"].shown
    if not page.written.matrix:
        return [*islice(read_rows(path, page.written, rows.start), len(rows))]
    array = read_back(path, Context.alone(), page.written)
    assert isinstance(array, ArraySource)
    channel, cols = page.spans["channel"].shown.start, page.spans["col"].shown
    return array.stored.read_channel(channel, rows, cols).astype(page.written.matrix.dtype).tolist()
