"""The shuffle: one wave of partitions moves to its reducers, in Alltoallv rounds of bounded size.

What one rank sends another is a stream: the wave's partitions in order, and within each the
runs in order. Every round carries an equal part of every stream.
"""

from collections.abc import Iterator

import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB
from mpimr._comm.world import MessageBuffer, World
from mpimr._engine.assign import Wave
from mpimr._engine.blob import Blob, Delivery
from mpimr._engine.context import Context
from mpimr._engine.spool import Spool
from mpimr._engine.store import Store


class Exchange:
    def __init__(self, store: Store, context: Context) -> None:
        self._store, self._context = store, context
        self._outbox = self._inbox = np.empty(0, np.uint8)  # reused, as fresh pages are costly

    def deliver(self, wave: Wave) -> Iterator[Delivery]:
        """Shuffles a wave and yields this rank's partitions, valid until the next. Collective."""
        world = self._context.world
        mine = wave.owners == world.rank
        sizes = self._store.sizes[wave.partitions]
        arriving = _exchange_sizes(world, sizes, wave.owners)  # by sender, then partition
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
        extents = _Extents(self._store, wave, outgoing)
        _count_traffic(context, outgoing, incoming)

        # Small rounds stay in cache, but each visits every run and every rank.
        wanted = max(4 * MIB, 64 * KIB * max(len(self._store.runs), world.size))
        most = max(outgoing.sum(), incoming.sum()) // min(wanted, context.budget.round) + 1
        rounds = int(world.allreduce(np.array([most]), "max")[0])
        blob = self._receive_buffer(int(incoming.sum()))
        for number in range(rounds):
            context.poll()
            begin, end = outgoing * number // rounds, outgoing * (number + 1) // rounds
            send = self._pack(extents, begin, end)
            begin, end = incoming * number // rounds, incoming * (number + 1) // rounds
            targets = _starts(incoming) + begin
            if blob.memory is not None:
                world.alltoallv(send, MessageBuffer(blob.memory, end - begin, targets))
                continue
            received = _contiguous(np.empty((end - begin).sum(), np.uint8), end - begin)
            world.alltoallv(send, received)
            for size, start, target in zip(received.sizes, received.starts, targets, strict=True):
                blob.write(int(target), received.data[start : start + size])
        return blob

    def _receive_buffer(self, size: int) -> Blob:
        if size > self._context.budget.partition:
            return Spool(self._context).reserve_on_disk(size)
        self._inbox = _at_least(self._inbox, size)
        return Blob(self._inbox[:size])

    def _pack(self, extents: "_Extents", begin: Array, end: Array) -> MessageBuffer:
        """Packs bytes begin[r]:end[r] of the stream to each rank r into the send buffer."""
        self._outbox = _at_least(self._outbox, int((end - begin).sum()))
        packed = _contiguous(self._outbox, end - begin)
        owners, places = extents.owners, extents.places
        low = np.maximum(places, begin[owners])
        taken = np.maximum(np.minimum(places + extents.sizes, end[owners]) - low, 0)
        sources, targets = extents.starts + low - places, low + (packed.starts - begin)[owners]
        for i in np.flatnonzero(taken.any(axis=1)).tolist():
            self._store.runs[i].blob.gather(sources[i], taken[i], self._outbox, targets[i])
        return packed


class _Extents:
    """For each run and partition of a wave: where the bytes are, and their place in a stream."""

    def __init__(self, store: Store, wave: Wave, outgoing: Array) -> None:
        found = np.array([run.extents(wave.partitions) for run in store.runs], np.int64)
        self.starts, self.sizes = found.reshape(-1, 2, len(wave.partitions)).swapaxes(0, 1)
        firsts = _starts(store.sizes[wave.partitions]) - _starts(outgoing)[wave.owners]
        self.places = firsts + self.sizes.cumsum(axis=0) - self.sizes
        self.owners = wave.owners


def all_gather(store: Store, context: Context) -> Blob:
    """Gives every rank the records of all ranks' stores, in one order. Collective."""
    world, totals = context.world, np.zeros((2, context.world.size), np.int64)
    totals[:, world.rank] = store.sizes.sum(), store.counts.sum()
    sizes, counts = world.allreduce(totals, "sum")
    own = [np.empty(0, np.uint8), *(run.blob.read(0, run.blob.size) for run in store.runs)]
    data, outgoing = np.empty(sizes.sum(), np.uint8), np.full(world.size, sizes[world.rank])
    with context.trace.phase("shuffle"):
        world.alltoallv(
            MessageBuffer(np.concatenate(own), outgoing, 0 * sizes), _contiguous(data, sizes)
        )
    _count_traffic(context, outgoing, sizes)
    context.counters["shuffled_records"] += int(counts[world.rank])
    return Blob(data)


def _count_traffic(context: Context, outgoing: Array, incoming: Array) -> None:
    context.counters["shuffled_bytes"] += int(outgoing.sum())
    context.trace.stats.received_bytes += int(incoming.sum())
    context.trace.sent += outgoing


def _exchange_sizes(world: World, sizes: Array, owners: Array) -> Array:
    """Tells each reducer how much of each of its partitions every rank holds."""
    owned = np.bincount(owners, minlength=world.size)
    arriving = np.empty((world.size, owned[world.rank]), np.int64)
    world.alltoallv(
        _contiguous(sizes.view(np.uint8), 8 * owned),
        _contiguous(
            arriving.reshape(-1).view(np.uint8), np.full(world.size, 8 * owned[world.rank])
        ),
    )
    return arriving


def _starts(sizes: Array) -> Array:
    return sizes.cumsum() - sizes


def _contiguous(data: Array, sizes: Array) -> MessageBuffer:
    return MessageBuffer(data, sizes, _starts(sizes))


def _at_least(buffer: Array, size: int) -> Array:
    return buffer if len(buffer) >= size else np.empty(size + size // 8, np.uint8)
