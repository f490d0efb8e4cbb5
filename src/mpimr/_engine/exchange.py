"""The shuffle: one wave of partitions moves to its reducers, in Alltoallv rounds of bounded size.

What one rank sends another is a stream: the wave's partitions in order, and within each the
runs in order. Every round carries an equal part of every stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpimr._engine.assign import Wave
from mpimr._engine.context import Context
from mpimr._engine.spool import Blob, Spool
from mpimr._engine.store import Store
from mpimr._engine.world import Parcels, World
from mpimr._types import Array


@dataclass(frozen=True)
class Delivery:
    """A partition at its reducer: `count` records, in extents of a blob."""

    partition: int
    count: int
    blob: Blob
    starts: Array
    stops: Array


class Exchange:
    def __init__(self, store: Store, context: Context) -> None:
        self._store, self._context = store, context
        self._outbox = self._inbox = np.empty(0, np.uint8)  # reused, as fresh pages are costly

    def deliver(self, wave: Wave) -> Iterator[Delivery]:
        """Collective. What it yields is valid until the next wave."""
        world = self._context.world
        mine = wave.owners == world.rank
        sizes = self._store.sizes[wave.partitions]
        arriving = _swap_sizes(world, sizes, wave.owners)  # by sender, then partition
        with self._context.trace.phase("shuffle"):
            blob = self._move(wave, sizes, arriving.sum(axis=1))
        stops = arriving.cumsum().reshape(arriving.shape)
        for i, (partition, count) in enumerate(
            zip(wave.partitions[mine], wave.counts[mine], strict=True)
        ):
            starts = stops[:, i] - arriving[:, i]
            yield Delivery(int(partition), int(count), blob, starts, starts + arriving[:, i])

    def _move(self, wave: Wave, sizes: Array, incoming: Array) -> Blob:
        context, world = self._context, self._context.world
        outgoing = np.zeros(world.size, np.int64)
        np.add.at(outgoing, wave.owners, sizes)
        places = _starts(sizes) - _starts(outgoing)[wave.owners]  # in their streams
        context.counters["shuffled_bytes"] += int(outgoing.sum())
        context.counters["_received_bytes"] += int(incoming.sum())
        context.trace.sent += outgoing

        most = max(outgoing.sum(), incoming.sum()) // context.budget.round + 1
        rounds = int(world.allreduce(np.array([most]), "max")[0])
        blob = self._room_for(int(incoming.sum()))
        for number in range(rounds):
            context.poll()
            begin, end = outgoing * number // rounds, outgoing * (number + 1) // rounds
            send = self._pack(wave, places, begin, end)
            begin, end = incoming * number // rounds, incoming * (number + 1) // rounds
            targets = _starts(incoming) + begin
            if blob.memory is not None:
                world.alltoallv(send, Parcels(blob.memory, end - begin, targets))
                continue
            received = _parcels(np.empty((end - begin).sum(), np.uint8), end - begin)
            world.alltoallv(send, received)
            for size, start, target in zip(received.sizes, received.starts, targets, strict=True):
                blob.write(int(target), received.data[start : start + size])
        return blob

    def _room_for(self, size: int) -> Blob:
        if size > self._context.budget.partition:
            return Spool(self._context).reserve_on_disk(size)
        self._inbox = _at_least(self._inbox, size)
        return Blob(self._inbox[:size])

    def _pack(self, wave: Wave, places: Array, begin: Array, end: Array) -> Parcels:
        """Bytes begin[r]:end[r] of the stream to each rank r."""
        self._outbox = _at_least(self._outbox, int((end - begin).sum()))
        parcels = _parcels(self._outbox, end - begin)
        first, last = begin[wave.owners], end[wave.owners]
        shifts = parcels.starts[wave.owners] - first
        for run in self._store.runs:
            starts, sizes = run.extents(wave.partitions)
            low = np.maximum(places, first)
            taken = np.maximum(np.minimum(places + sizes, last) - low, 0)
            if taken.any():
                run.blob.gather(starts + low - places, taken, self._outbox, low + shifts)
            places = places + sizes
        return parcels


def _swap_sizes(world: World, sizes: Array, owners: Array) -> Array:
    """Tells each reducer how much of each of its partitions every rank holds."""
    owned = np.bincount(owners, minlength=world.size)
    arriving = np.empty((world.size, owned[world.rank]), np.int64)
    world.alltoallv(
        _parcels(sizes.view(np.uint8), 8 * owned),
        _parcels(arriving.reshape(-1).view(np.uint8), np.full(world.size, 8 * owned[world.rank])),
    )
    return arriving


def _starts(sizes: Array) -> Array:
    return sizes.cumsum() - sizes


def _parcels(data: Array, sizes: Array) -> Parcels:
    return Parcels(data, sizes, _starts(sizes))


def _at_least(buffer: Array, size: int) -> Array:
    return buffer if len(buffer) >= size else np.empty(size + size // 8, np.uint8)
