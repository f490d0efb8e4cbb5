"""One page of a result: some rows of a table, or a plane of an array, with its figures."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from mpimr._arrays.axes import STATISTIC
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error
from mpimr._base.units import MIB, clamp, show_count
from mpimr._engine.context import Context
from mpimr._formats.registry import output_format, read_back
from mpimr._output.written import Written
from mpimr._report.figures import written_from
from mpimr._report.preview import picture_of, read_rows
from mpimr._web import plot
from mpimr._web.arrays import Axis, axes_in, open_variable, reading, show_meaning, show_sizes
from mpimr._web.folder import STATS
from mpimr._web.runs import Run

PLACES = "variable", "channel", "row", "col"  # what says where a page starts, each counted from 0
ROWS, COLUMNS = 100, 20  # of a page
MAX_TEXT = 64 * MIB  # text is read from its top, so its pages reach only so far
MAX_CHOICES = 400  # that are listed for an axis; a longer one has every so many
MAX_LINE = 50_000  # values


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
class Chooser:
    """Leads along one of the axes before the last two. Its numbers are those of channels."""

    axis: Axis
    index: int
    choices: dict[int, str]
    moves: dict[str, int | None]

    @classmethod
    def of(cls, axis: Axis, channel: int, step: int) -> "Chooser":
        """`step` is the number of channels from one of its indices to the next."""
        index = channel // step % axis.size
        first = channel - index * step
        listed = sorted({index, *range(0, axis.size, ceil_div(axis.size, MAX_CHOICES))})
        choices = {first + i * step: m for i, m in zip(listed, axis.marks(listed), strict=True)}
        moves = Span.at(index, 1, axis.size, axis.size).moves.items()
        return cls(
            axis, index, choices, {k: None if i is None else first + i * step for k, i in moves}
        )


@dataclass
class Page:
    title: str = "Result"
    facts: str = ""
    error: str = ""
    variables: Sequence[str] = ()  # if it has several; the title is one of them
    channel: int = 0
    choosers: list[Chooser] = field(default_factory=list)
    plots: list[plot.Plot] = field(default_factory=list)

    spans: dict[str, Span] = field(default_factory=dict)  # for "row", and perhaps "col"
    first: int = 1  # the number of the first row, which is 0 in a matrix
    corner: str = ""
    names: Sequence[Any] = ()  # of the columns
    heads: Sequence[Any] = ()  # of the rows
    rows: Sequence[Sequence[Any]] = ()
    are_counts: bool = False  # whether the values are stored with a scale, which they do not show

    @property
    def is_whole(self) -> bool:
        return all(span.is_whole for span in self.spans.values())


def read_page(run: Run, starts: Mapping[str, int]) -> Page | None:
    """None if the run has no result, or is older than the record of what a result holds."""
    size = run.folder.size(run.output)
    if run.state != "finished" or size is None or not run.folder.size(STATS):
        return None
    stats, path = json.loads((run.folder.path / STATS).read_bytes()), str(run.result)
    format = output_format(path)
    if not stats.get("result") and not (format and format.gather):
        return None
    is_text = format and not format.read
    reader = _Reader(path, starts, max(size, MAX_TEXT) if is_text else MAX_TEXT)
    try:
        with nullcontext() if is_text else reading:
            if not stats.get("result"):
                reader.variables()
            elif (written := written_from(stats["result"])).matrix:
                array = read_back(path, Context.alone(), written)
                assert isinstance(array, ArraySource)
                reader.array(array, written)
            else:
                reader.table(written, stats["counters"])
    except (Error, OSError) as error:
        reader.page.error = str(error).replace(path, run.output)
    return reader.page


class _Reader:
    """Fills in a page. The pages reach the share of the rows that MAX_TEXT is of `size`."""

    def __init__(self, path: str, starts: Mapping[str, int], size: int) -> None:
        self._path, self._starts, self._size, self.page = path, starts, size, Page()

    def table(self, written: Written, counters: Mapping[str, int]) -> None:
        page, rows = self.page, self._span("row", counters.get("output_rows", 0))
        total = page.spans["row"].total
        page.facts = show_count(total, "document" if written.has_documents else "row")
        if "removed rows" in counters:
            page.facts += f" kept, {counters['removed rows']:,} removed"
        page.names, page.heads = [*(written.columns or ())], [row + 1 for row in rows]
        page.rows = [*islice(read_rows(self._path, written, rows.start), len(rows))]
        if written.has_documents:
            documents = [document for (document,) in page.rows]
            page.names = [*dict.fromkeys(key for each in documents for key in each)]
            if len(page.names) > COLUMNS:
                page.names = page.names[:COLUMNS]
                page.facts += f"; the first {COLUMNS} keys"
            page.rows = [[_flat(each.get(key)) for key in page.names] for each in documents]
        if picture := picture_of(self._path, written, plot.HEIGHT):
            page.plots = [plot.heat_map(picture, *map(Axis, ("row", "col"), picture.shape))]

    def variables(self) -> None:
        """For a file of several, which the figures of its job do not describe."""
        array = open_variable(self._path, "all")
        if names := array.siblings:
            self._path += ":" + names[clamp(self._starts.get("variable", 0), 0, len(names) - 1)]
            array, self.page.variables = open_variable(self._path), [name[1:] for name in names]
        self.array(array, Written(array.form))

    def array(self, array: ArraySource, written: Written) -> None:
        page, axes, labels = self.page, axes_in(array), array.labels
        form = written.matrix or array.form
        page.title = labels.name if labels and labels.name != "result" else page.title
        page.facts = " · ".join(
            filter(None, [show_meaning(array), show_sizes(array), form.dtype.name])
        )
        page.are_counts = bool(labels and labels.scaling)
        if len(axes) == 1 or (len(axes) == 2 and axes[0].name == STATISTIC):
            self._series(array, axes)
            return

        *leading, down, across = axes
        page.channel = clamp(self._starts.get("channel", 0), 0, math.prod(form.shape[:-2]) - 1)
        for at, axis in enumerate(leading):
            page.choosers.append(Chooser.of(axis, page.channel, math.prod(form.shape[at + 1 : -2])))
        rows, cols = self._span("row", down.size), self._span("col", across.size)
        page.first, page.heads, page.names = 0, down.marks(rows), across.marks(cols)
        page.corner = f"{down.name} \\ {across.name}" if labels else ""
        page.rows = array.stored.read_channel(page.channel, rows, cols).astype(form.dtype).tolist()
        side = clamp(plot.HEIGHT * across.size // down.size, plot.HEIGHT, plot.WIDTH)
        if picture := picture_of(self._path, written, side, page.channel):
            page.plots = [plot.heat_map(picture, down, across)]

    def _series(self, array: ArraySource, axes: list[Axis]) -> None:
        """One axis, with a column and a line for each statistic."""
        page, axis = self.page, axes[-1]

        def read(indices: range) -> Any:
            box = *map(range, array.shape[:-1]), indices
            return array.with_nan(array.read_box(box)).reshape(-1, len(indices))

        rows = self._span("row", axis.size)
        page.corner, page.heads, page.rows = axis.title, axis.marks(rows), read(rows).T.tolist()
        own = page.title if page.title != "Result" else "value"
        page.names = axes[0].marks(range(axes[0].size)) if len(axes) > 1 else [own]
        if axis.name != STATISTIC and axis.size > 1 and array.count <= MAX_LINE:
            height = max(plot.HEIGHT * 2 // 3 // len(page.names), plot.THINNEST)
            pairs = zip(page.names, read(range(axis.size)), strict=True)
            page.plots = [*filter(None, (plot.line(*pair, axis, height) for pair in pairs))]

    def _span(self, name: str, total: int) -> range:
        reach = min(total * MAX_TEXT // self._size + 1, total) if name == "row" else total
        step = ROWS if name == "row" else COLUMNS
        self.page.spans[name] = Span.at(self._starts.get(name, 0), step, reach, total)
        return self.page.spans[name].shown


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value
