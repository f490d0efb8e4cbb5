"""A partition's records, sorted and grouped by key within the budget."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array
from mpimr._engine.blob import Delivery
from mpimr._engine.context import Context
from mpimr._engine.ranges import HEAD, Sampler, heads, splitters
from mpimr._engine.store import RECORD_COST, Store, read_records
from mpimr._ext.codec import pack
from mpimr._ext.order import group_numbers, range_partitions, sort
from mpimr._ext.records import scan
from mpimr._ext.text import Text

Batches = Iterator[tuple[Text, Text]]


@quick_dataclass
class Groups:
    """Ascending distinct keys. The i-th has values[bounds[i]:bounds[i + 1]], in no set order.

    A key with more values than fit in memory comes alone, in several parts that are not `whole`.
    """

    keys: Text
    bounds: Array
    values: Text
    whole: bool = True

    @classmethod
    def of(cls, keys: Text, values: Text) -> "Groups":
        order, repeats = sort(keys, np.array([0, len(keys)]))
        firsts = np.flatnonzero(~repeats)
        return cls(keys[order[firsts]], np.append(firsts, len(keys)), values[order])

    def part(self, start: int, stop: int) -> "Groups":
        """These of its keys, with their values."""
        bounds = self.bounds[start : stop + 1]
        return Groups(
            self.keys[start:stop], bounds - bounds[0], self.values[bounds[0] : bounds[-1]]
        )

    def numbers(self) -> Array:
        """The group that each value is in."""
        return group_numbers(self.bounds)

    def each_key(self) -> Text:
        """The key of each value."""
        return self.keys if len(self.keys) == len(self.values) else self.keys[self.numbers()]

    def sorted(self) -> "Groups":
        """Returns these groups with each key's values in ascending order."""
        return replace(self, values=self.values[sort(self.values, self.bounds)[0]])

    def __iter__(self) -> Iterator[tuple[bytes, Text]]:
        for key, start, stop in zip(self.keys, self.bounds, self.bounds[1:], strict=False):
            yield key, self.values[start:stop]


def group(delivery: Delivery, context: Context, sort: bool = True) -> Iterator[Groups]:
    """Without `sort`, a partition that fits in memory comes as it is, a record to each group."""
    blob, starts, stops = delivery.blob, delivery.starts, delivery.stops
    if blob.memory is not None and _fits(int((stops - starts).sum()), delivery.count, context):
        keys, values, _ = scan(blob.memory, starts, stops, delivery.count)
        yield Groups.of(keys, values) if sort else Groups(keys, np.arange(len(keys) + 1), values)
    else:
        yield from _split_again(
            lambda: (
                batch
                for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
                for batch in read_records(blob, start, stop, context)
            ),
            context,
        )


def _fits(size: int, count: int, context: Context) -> bool:
    return size + RECORD_COST * count <= context.budget.partition or count == 1


def _split_again(read: Callable[[], Batches], context: Context, skip: int = 0) -> Iterator[Groups]:
    """Cuts an oversized partition by ranges of keys, all of which share `skip` first bytes."""
    sampler = Sampler(4096, context.budget.run, skip)
    for keys, values in read():
        sampler.add(keys, values)
    cuts = splitters([sampler.sample()], context.budget.partition // 4, 255)
    store = Store(context, 2 * len(cuts) + 1)
    for keys, values in read():
        store.add(keys, values, range_partitions(heads(keys, skip), cuts))
    store.seal()
    for partition in np.flatnonzero(store.counts).tolist():
        yield from _group_range(store, partition, context, skip)


def _group_range(store: Store, partition: int, context: Context, skip: int) -> Iterator[Groups]:
    def read() -> Batches:
        for blob, start, stop in store.segments(partition):
            yield from read_records(blob, start, stop, context)

    size, count = int(store.sizes[partition]), int(store.counts[partition])
    if _fits(size, count, context):
        context.poll()
        parts = [blob.read(start, stop) for blob, start, stop in store.segments(partition)]
        data = parts.pop() if len(parts) == 1 else np.concatenate(parts)
        parts.clear()
        yield Groups.of(*scan(data, np.array([0]), np.array([size]), count)[:2])
    elif not partition % 2:
        yield from _split_again(read, context, skip)
    elif shared := _first_difference(read(), skip):  # the keys agree only in their heads
        yield from _split_again(read, context, shared)
    else:
        for keys, values in read():
            yield Groups(keys[:1], np.array([0, len(values)]), values, whole=False)


def _first_difference(batches: Batches, skip: int) -> int | None:
    """The first byte at which some keys with one head differ, or None if all are equal."""
    first, found = None, None
    for key in (np.frombuffer(key, np.uint8) for keys, _ in batches for key in keys):
        if len(key) < skip + HEAD:  # the head is all of it
            return None
        first = key if first is None else first
        size = min(len(key), len(first))
        differs = np.append(key[:size] != first[:size], len(key) != len(first))
        if differs.any():
            found = min(found or size, int(differs.argmax()))
    return found


def by_key(groups: Iterator[Groups]) -> Iterator[tuple[bytes | None, Iterator[Groups]]]:
    """Yields (key, its parts) for each oversized key, and (None, groups) for the rest."""
    return groupby(groups, lambda part: None if part.whole else bytes(part.keys[0]))


class Backlog:
    """A buffer for one key's values, which spills to disk and can be read many times."""

    def __init__(self, context: Context) -> None:
        self._store, self._context, self.count = Store(context, 1), context, 0

    def add(self, values: Text) -> None:
        self._store.add(values, pack([], len(values)), np.zeros(len(values), np.int32))
        self.count += len(values)

    def batches(self, ordered: bool = False) -> Iterator[Text]:
        if ordered:
            return (part.keys[part.numbers()] for part in self.grouped())
        return (values for values, _ in self._store.records())

    def grouped(self) -> Iterator[Groups]:
        """Returns the distinct values in ascending order, as keys. Group sizes are their counts."""
        return _split_again(self._store.records, self._context)


def enumerate_each(counts: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Yields every pair (i, n) with n < counts[i], as two arrays of at most `most` items."""
    ends = np.cumsum(counts)
    starts, total = ends - counts, int(ends[-1]) if len(ends) else 0
    for start in range(0, total, most):
        stop = min(start + most, total)
        first, last = ends.searchsorted([start, stop - 1], "right")
        part = slice(first, last + 1)
        taken = np.minimum(ends[part], stop) - np.maximum(starts[part], start)
        owners = np.repeat(np.arange(first, last + 1), taken)
        yield owners, np.arange(start, stop) - starts[owners]
