"""Buckets: cells grouped in the shuffle by the position in the result that needs them."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error, warn
from mpimr._base.types import Array
from mpimr._base.units import MIB, show_size
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups, by_key
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.order import sort
from mpimr._ext.pairs import STRAY
from mpimr._ext.parse import CELL
from mpimr._ext.text import Text
from mpimr._kinds.windows.sums import group_sums

WARN_ABOVE_SECONDS = 900  # a job that is expected to take longer prints a warning first
SECONDS_PER_RECORD = 150e-9  # to emit, shuffle, sort and reduce one


class Values(NamedTuple):
    """Some cells of a result, row by row."""

    rows: Array
    cols: Array
    values: Array  # (channels, cells)


def make_keys(rows: Array | int, cols: Array | int) -> Array:
    """Encodes (row, col) positions as keys whose bytes sort in row-major order."""
    places = np.asarray(rows, np.uint64) << np.uint64(32) | np.asarray(cols, np.uint64)
    return places.astype(">u8").view(np.uint64)


def items(array: Array) -> Text:
    return Text.packed(
        np.ascontiguousarray(array).view(np.uint8), np.full(len(array), array.itemsize)
    )


@quick_dataclass
class Buckets:
    """Bucket g is at (rows[g], cols[g]) in the result, and holds cells[bounds[g]:bounds[g + 1]]."""

    rows: Array
    cols: Array
    bounds: Array
    cells: Array

    @classmethod
    def of(cls, groups: Groups) -> "Buckets":
        """Makes a bucket for each key. One record's value may hold any number of cells."""
        rows, cols = groups.keys.joined().view(">u4").astype(np.int64).reshape(-1, 2).T
        ends = np.append(0, groups.values.sizes().cumsum() // CELL.itemsize)
        return cls._nonempty(rows, cols, ends[groups.bounds], groups.values.joined().view(CELL))

    @classmethod
    def _nonempty(cls, rows: Array, cols: Array, bounds: Array, cells: Array) -> "Buckets":
        if (used := bounds[:-1] < bounds[1:]).all():
            return cls(rows, cols, bounds, cells)
        return cls(rows[used], cols[used], np.append(bounds[:-1][used], len(cells)), cells)

    def __len__(self) -> int:
        return len(self.rows)

    def spread(self, each: Array) -> Array:
        """Repeats each bucket's value once for every cell in that bucket."""
        return np.repeat(each, np.diff(self.bounds))

    def owners(self, cells: Array) -> Array:
        """Returns the index of the bucket that holds each of these cell indices."""
        return self.bounds.searchsorted(cells, "right") - 1

    def select(self, wanted: Array) -> "Buckets":
        """Keeps the cells that the mask selects, and drops buckets that become empty."""
        if wanted.all():
            return self
        bounds = np.append(0, wanted.cumsum())[self.bounds]
        return self._nonempty(self.rows, self.cols, bounds, self.cells[wanted])

    def sorted(self) -> tuple["Buckets", Array]:
        """Sorts each bucket in row-major order. Also returns a mask of the duplicate cells."""
        order, repeats = sort(items(make_keys(self.cells["row"], self.cells["col"])), self.bounds)
        return replace(self, cells=self.cells[order]), repeats

    def summed(self, repeats: Array, is_real: Array | bool) -> "Buckets":
        """Merges duplicate cells by summing their values."""
        merged = self.select(~repeats)
        bounds = np.append(np.flatnonzero(~repeats), len(repeats))
        for kind, chosen in ((np.float64, is_real), (np.int64, np.logical_not(is_real))):
            values = np.where(chosen, self.cells["value"], 0).view(kind)
            where = np.broadcast_to(chosen, len(repeats))[~repeats]
            np.copyto(merged.cells["value"], group_sums(bounds, values).view(np.int64), where=where)
        return merged

    def records(self) -> tuple[Array, Text]:
        sizes = np.diff(self.bounds) * CELL.itemsize
        return make_keys(self.rows, self.cols), Text.packed(self.cells.view(np.uint8), sizes)


class BucketStage(Stage):
    """Each partition is a band of the result's rows, so results come out in order."""

    resumes = ("map", "reduce")

    def cut_bands(self, height: int, records: int, dense: bool) -> None:
        """Sets the partitions; call it in `start`. If `dense`, empty bands are written too."""
        bands = self.remember("bands", lambda: partitions_for(records * RECORD_COST, self.context))
        self._band, self._height, self._dense = ceil_div(height, bands), height, dense
        self.partitions = ceil_div(height, self._band)

    @abstractmethod
    def write(self, rows: range, parts: Iterator[Values]) -> None:
        """Writes all the results of one band."""

    @abstractmethod
    def compute(self, buckets: Buckets) -> Values | None:
        """Computes the result at each bucket's position."""

    def send(self, keys: Array, values: Text, store: Store) -> None:
        rows, cols = keys.view(">u4").reshape(-1, 2).T.astype(np.uint32)
        bands = rows // np.uint32(self._band)
        if (strays := rows >= STRAY).any():
            bands[strays] = (rows[strays] ^ cols[strays]) % self.partitions
        store.add(items(keys), values, bands.view(np.int32))
        self.context.poll()

    def settle(self, store: Store) -> None:
        if self._dense and self.context.world.rank == 0:
            keys = make_keys(np.arange(0, self._height, self._band), 0)
            self.send(keys, Text.of([b""] * len(keys)), store)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        rows = range(partition * self._band, min((partition + 1) * self._band, self._height))
        results = (
            self.compute(buckets) for buckets in whole_buckets(groups, self.context) if buckets
        )
        self.write(rows, filter(None, results))


def whole_buckets(groups: Iterator[Groups], context: Context) -> Iterator[Buckets]:
    """Yields complete buckets, reassembling any large one that arrives in several parts."""
    budget = max(context.budget.total, 4 * MIB)
    for key, parts in by_key(groups):
        if key is None:
            yield from map(Buckets.of, parts)
            continue
        held, size = [], 0
        for part in parts:
            held.append(part.values.joined())
            if (size := size + 8 * len(held[-1])) > budget:
                raise Error(
                    f"one value of the result depends on over {size // RECORD_COST:,} listed "
                    f"cells, which need more than --memory-per-rank {show_size(budget)}"
                )
        data = np.concatenate(held)
        yield Buckets.of(Groups(Text.of([key]), np.array([0, 1]), Text.packed(data, [len(data)])))


def warn_if_slow(work: str, seconds: float, instead: str, context: Context) -> None:
    """Warns before a long job. `seconds` is the estimated time on a single rank."""
    seconds /= len(context.mappers)
    if seconds > WARN_ABOVE_SECONDS and context.world.rank == 0:
        amount = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        warn(f"{work}, which may take about {amount}; {instead}")
