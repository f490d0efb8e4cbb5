"""The stage of `aggregate`. Mappers keep running totals, and reducers merge those of each group.

The tasks do not depend on the ranks, and totals are merged in the order of their tasks. So the
result has the same bits on any ranks.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import ArraySource, has_data
from mpimr._base.boxes import Tiles, corner_of, grow, shape_of, slices
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Field, Shape
from mpimr._base.units import clamp
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.source import cut
from mpimr._engine.splits import Split, units_in
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext import totals as kernels
from mpimr._ext.codec import pack, unpack
from mpimr._ext.text import Text
from mpimr._kinds.blocks.cutting import steady_budget
from mpimr._kinds.blocks.statistics import Statistics
from mpimr._kinds.windows.destination import Destination

READ = 1 << 19  # cells that are read at a time, if chunks allow
TASK = 1 << 23  # cells in a task, at most
SPAN = 64  # groups that one reducer takes together, at most
_KEY = (Field("int"),) * 3  # the box of the kept axes, the group, and the task


class Question(NamedTuple):
    """What to aggregate, with axes by their numbers."""

    source: ArraySource
    reduced: tuple[int, ...]  # the axes that are reduced. One that has `groups` comes first
    groups: Array | None  # the group of each step along the first reduced axis
    count: int  # type: ignore[assignment]  # the number of groups
    zones: ArraySource | None  # a raster that groups the last two axes, in place of `groups`
    weights: Sequence[tuple[tuple[int, ...], Array | ArraySource]]  # each factor's axes and values
    place: int | None  # where the result has its axis of groups among the kept axes, if it has one


class AggregateStage(Stage):
    """A *box* is a part of the kept axes, and a *piece* a part of the reduced ones."""

    resumes = ("map", "reduce")
    splits_are_known = False

    def __init__(
        self,
        question: Question,
        statistics: Statistics,
        form_for: Callable[[Array], ArrayForm],
        target: Destination,
        context: Context,
    ) -> None:
        """`form_for` takes the zones, or else the numbers of the groups."""
        super().__init__("aggregate", [question.source], target, context)
        self._asked, self._statistics = question, statistics
        self._form_for, self._target = form_for, target
        self._source, self._reduced = question.source, question.reduced
        self._kept = tuple(at for at in range(len(self._source.shape)) if at not in self._reduced)
        # Kept axes that follow all the reduced ones stay innermost, so that nothing is transposed.
        self._before = sum(at < max(self._reduced) for at in self._kept)
        self._order = (*self._kept[: self._before], *self._reduced, *self._kept[self._before :])
        context.counters["cells"] = self._source.count * (context.world.rank == 0)

    def start(self) -> None:
        self._room = steady_budget(self.context)[0] // 16  # bytes, for the totals of a task
        lanes, source = self._statistics.lanes, self._source
        steps = [*grow(source.grain, source.shape, min(READ, self._room // (8 * lanes)))]
        if self._asked.groups is not None and source.grain[lead := self._reduced[0]] == 1:
            steps[lead] = 1  # so that a task can take the steps of one group, wherever they lie
            if math.prod(steps) < READ // 16:
                steps[lead] = min(READ // 16 // math.prod(steps), source.shape[lead])
        self._boxes, self._pieces = (
            Tiles(tuple(source.shape[at] for at in axes), [steps[at] for at in axes])
            for axes in (self._kept, self._reduced)
        )
        group_size = 8 * lanes * math.prod(self._boxes.steps)  # bytes, of its totals in one box
        self._runs = self._plan_runs(math.prod(steps), group_size)
        self._task_size = max(self.size // (len(self._boxes) * len(self._runs)), 1)
        self._span = clamp(self._room // group_size, 1, min(self._asked.count // 4 or SPAN, SPAN))
        self.partitions = 1024
        self._seen: list[Array] = []
        self._put_zones = self.context.journal.state(self.state("zones"), self._keep_zones)

    def _plan_runs(self, cells: int, size: int) -> list[list[int]]:
        """The pieces of each task. A piece has `cells`, and a group's totals take `size`."""
        numbers, most, groups = range(len(self._pieces)), max(TASK // cells, 1), self._asked.groups
        if groups is None:
            most = 1 if self._asked.zones else most
            return [[*numbers[at : at + most]] for at in numbers[::most]]
        own = [{*groups[slices(self._pieces[n][:1])].tolist()} for n in numbers]
        runs: list[list[int]] = []
        met: set[int] = set()
        for number in sorted(numbers, key=lambda n: min(own[n])):
            is_too_large = len(met | own[number]) * size > max(self._room, len(met) * size)
            if not runs or len(runs[-1]) == most or is_too_large:
                runs.append([])
                met = set()
            runs[-1].append(number)
            met |= own[number]
        return runs

    def _keep_zones(self, label: None, blobs: Sequence[Blob]) -> None:
        self._seen.append(blobs[0].read(0, blobs[0].size).view(np.int64))
        if len(self._seen) > 256:
            self._seen = [_union(self._seen)]

    def splits(self) -> Iterable[Split]:
        return cut([len(self._boxes) * len(self._runs)], self.context, self._task_size)

    def locate(self, split: Split) -> str:
        return f"{self._source.path}, part {split.start:,}"

    # Map

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for task in units_in(splits):
            number, run = divmod(task, len(self._runs))
            present, totals = self._totals(self._kept_box(number), self._runs[run])
            if count := len(present):
                keys = pack([np.full(count, number), present, np.full(count, run)], count)
                sizes = np.full(count, totals[0].nbytes)
                values = Text.packed(totals.reshape(-1).view(np.uint8), sizes)
                partitions = (number * 389 + present // self._span) % self.partitions
                store.add(keys, values, partitions.astype(np.int32))
            self.context.trace.advance(self._task_size)

    def _kept_box(self, number: int) -> Box:
        return self._boxes[number] if self._kept else ()

    def _totals(self, kept: Box, run: list[int]) -> tuple[Array, Array]:
        """The groups that a task meets, and their totals."""
        asked, pieces = self._asked, [self._pieces[number] for number in run]
        before, after = self._sides(kept)
        # `numbers` says where in `present` each cell's group is. It broadcasts to a piece.
        numbers: Array = np.zeros(1, np.int32)
        present = np.zeros(1, np.int64)
        if asked.zones:
            present, numbers = self._zones(pieces[0][-2:], asked.zones)
        elif asked.groups is not None:
            met = [asked.groups[slices(piece[:1])] for piece in pieces]
            if run is self._runs[0]:  # a period with no steps has a result too
                met.append(np.setdiff1d(np.arange(asked.count), asked.groups))
            present = _union(met)
        totals = self._statistics.start(len(present), before, after)
        for piece in pieces:
            sides = dict(zip((*self._kept, *self._reduced), (*kept, *piece), strict=True))
            box = tuple(sides[at] for at in range(len(sides)))
            if asked.groups is not None:
                numbers = present.searchsorted(asked.groups[slices(piece[:1])])
                numbers = numbers.reshape(-1, *[1] * (len(piece) - 1))
            groups = np.ascontiguousarray(np.broadcast_to(numbers, shape_of(piece)), np.int32)
            with self.context.trace.phase("read"):
                values = self._source.read_box(box)
            values = self._source.with_nan(values).transpose(self._order)
            values = values.reshape(before, groups.size, after)
            self._statistics.add(totals, values, groups.ravel(), self._weights(box, values.shape))
            self.context.poll()
        return present, totals

    def _sides(self, kept: Box) -> tuple[int, int]:
        """The cells of a box along the axes that come before the reduced ones, and after."""
        shape = shape_of(kept)
        return math.prod(shape[: self._before]), math.prod(shape[self._before :])

    def _zones(self, box: Box, source: ArraySource) -> tuple[Array, Array]:
        """The zones in a box, and for each cell the index of its zone among them, or -1."""
        with self.context.trace.phase("read"):
            zones = source.read_box((*[range(1)] * (len(source.shape) - 2), *box)).reshape(-1)
        # Neighbours mostly share a zone, so only the first cell of each run is looked at.
        starts = np.flatnonzero(np.append(True, zones[1:] != zones[:-1]))
        firsts = zones[starts]
        if (is_zone := has_data(firsts, source.nodata)) is None:
            is_zone = np.ones(len(firsts), bool)
        with np.errstate(invalid="ignore"):
            names = firsts[is_zone].astype(np.int64)
        if (is_odd := names != firsts[is_zone]).any():
            raise Error(f"zones are integers, but {source.path} has {firsts[is_zone][is_odd][0]}")
        numbers = np.full(len(firsts), -1, np.int32)
        present, numbers[is_zone] = np.unique(names, return_inverse=True)
        self._put_zones(None, [Blob(present.view(np.uint8))])
        return present, numbers.repeat(np.diff(starts, append=len(zones))).reshape(shape_of(box))

    def _weights(self, box: Box, shape: Shape) -> Array | None:
        factors = []
        for axes, factor in self._asked.weights:
            own = tuple(box[at] for at in axes)
            if isinstance(factor, ArraySource):
                values = factor.with_nan(factor.read_box(own))
                if (values < 0).any():
                    raise Error(f"{factor.path} has a weight below 0")
                values = np.nan_to_num(values.astype(float), posinf=np.inf)
            else:
                values = factor[slices(own)]
            lacking = [at for at in range(len(box)) if at not in axes]
            factors.append(np.expand_dims(values.transpose(np.argsort(axes)), lacking))
        if not factors:
            return None
        weights = np.broadcast_to(reduce(np.multiply, factors), shape_of(box))
        return weights.transpose(self._order).reshape(shape)

    def settle(self, store: Store) -> None:
        self._names = np.arange(self._asked.count)
        if zones := self._asked.zones:
            self._names = self.context.world.merge(_union(self._seen), _union)
            if not len(self._names):
                raise Error(f"{zones.path} has no zones: every cell is no-data")
        groups = self._asked.groups
        self._is_absent = (
            np.zeros(len(self._names), bool) if groups is None else ~np.isin(self._names, groups)
        )
        self._target.open(self._form_for(self._names))

    # Reduce

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for (number, span), runs in groupby(self._runs_of(groups), lambda run: run[0]):
            kept = self._kept_box(number)
            first = int(self._names.searchsorted(span * self._span))
            count = int(self._names.searchsorted((span + 1) * self._span - 1, "right")) - first
            totals = self._statistics.start(count, *self._sides(kept))
            for _, names, values in runs:
                others = values.joined().view(float).reshape(len(names), *totals.shape[1:])
                places = self._names.searchsorted(names) - first
                kernels.merge(totals, others, places.astype(np.int32))
            self._write(kept, first, totals)

    def _runs_of(self, groups: Iterator[Groups]) -> Iterator[tuple[tuple[int, int], Array, Text]]:
        """Cuts the records where box or span changes. Yields the two, the groups and the totals."""
        for part in groups:
            numbers, names, _ = map(np.asarray, unpack(part.keys, _KEY))
            spans = names // self._span
            changes = np.flatnonzero((numbers[1:] != numbers[:-1]) | (spans[1:] != spans[:-1])) + 1
            for start, stop in pairwise([0, *changes.tolist(), len(names)]):
                place = int(numbers[start]), int(spans[start])
                yield place, names[start:stop], part.values[start:stop]

    def _write(self, kept: Box, first: int, totals: Array) -> None:
        results = self._statistics.finish(totals, self._is_absent[first : first + len(totals)])
        block, corner = results.reshape(*results.shape[:2], *shape_of(kept)), [*corner_of(kept)]
        if (place := self._asked.place) is None:
            block = block[:, 0]
        else:
            block = np.moveaxis(block, 1, 1 + place)
            corner.insert(place, int(first))
        if len(block) > 1 or not corner:
            self._target.put((0, *corner), block)
        else:
            self._target.put(tuple(corner), block[0])

    def finish(self) -> None:
        self._target.complete()


def _union(parts: Sequence[Array]) -> Array:
    return np.unique(np.concatenate([np.empty(0, np.int64), *parts]))
