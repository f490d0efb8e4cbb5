"""The shuffle: one wave of partitions moves to its reducers, in Alltoallv rounds of bounded size.

What one rank sends another is a stream: the wave's partitions in order, and within each the
runs in order. Every round carries an equal part of every stream.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.direct import in_huge_pages
from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB
from mpimr._comm.world import MessageBuffer
from mpimr._engine.assign import Wave
from mpimr._engine.blob import Blob, Delivery
from mpimr._engine.context import Context
from mpimr._engine.runs import Run
from mpimr._engine.spool import Spool
from mpimr._engine.store import Store
from mpimr._ext.text import Text

SMALL_MESSAGE = 64 * KIB  # below this, a network's latency counts for more than its bandwidth


@quick_dataclass
class Arrival:
    """What a wave has brought to one rank: a stream from each sender, end to end."""

    blob: Blob
    partitions: Array
    counts: Array  # the most records that each partition can have
    sizes: Array  # by sender, then partition

    def deliveries(self) -> Iterator[Delivery]:
        stops = self.sizes.cumsum().reshape(self.sizes.shape)
        for partition, count, sizes, ends in zip(
            self.partitions.tolist(), self.counts.tolist(), self.sizes.T, stops.T, strict=True
        ):
            yield Delivery(partition, count, self.blob, ends - sizes, ends.copy())

    def runs(self) -> list[Run]:
        starts = _starts(self.sizes.sum(axis=1))
        offsets = np.column_stack([starts, self.sizes]).cumsum(axis=1)
        return [Run(self.blob, self.partitions, own) for own in offsets]


class Exchange:
    """With `counts`, the bytes that it moves are counted as shuffled."""

    def __init__(self, context: Context, counts: bool = True) -> None:
        self._context, self._counts = context, counts
        # These are reused, as fresh pages are costly.
        self._outbox = self._inbox = self._fetched = np.empty(0, np.uint8)
        self._ahead: _Extents | None = None
        hosts = np.array(context.world.hosts)
        self._is_remote = hosts != hosts[context.world.rank]

    def deliver(self, store: Store, wave: Wave, following: Wave | None) -> Iterator[Delivery]:
        """Shuffles a wave and yields this rank's partitions, valid until the next. Collective.

        While they are reduced, what has spilled of the `following` wave is read.
        """
        arrival = self.move(store, wave, np.arange(self._context.world.size))
        self._ahead = self._find(store, following) if following else None
        yield from arrival.deliveries()

    def _find(self, store: Store, wave: Wave) -> "_Extents":
        """Finds a wave's bytes. It reuses one buffer, so its previous result becomes invalid."""
        wanted, used = int(store.sizes[wave.partitions].sum()), 0

        def allocate(size: int) -> Array:
            nonlocal used
            if used + size > len(self._fetched):  # earlier parts keep the old memory alive
                self._fetched, used = in_huge_pages(max(size, wanted + wanted // 4)), 0
            used += size
            return self._fetched[used - size : used]

        fits = wanted <= 2 * self._context.budget.partition
        return _Extents(store, wave, self._context.world.size, allocate if fits else None)

    def move(self, store: Store, wave: Wave, senders: Array) -> "Arrival":
        """`senders` are the ranks, ascending, whose waves have this one's partitions."""
        mine, sizes = wave.owners == self._context.world.rank, store.sizes[wave.partitions]
        arriving = self._exchange_sizes(sizes, wave.owners, senders)
        outgoing, incoming = np.zeros((2, self._context.world.size), np.int64)
        np.add.at(outgoing, wave.owners, sizes)
        incoming[senders] = arriving.sum(axis=1)
        if self._counts:
            _count_traffic(self._context, outgoing, incoming)
        ahead, self._ahead = self._ahead, None
        extents = ahead if ahead and ahead.wave is wave else self._find(store, wave)
        extents.wait()
        with self._context.trace.phase("shuffle"):
            blob = self._stream(extents, outgoing, incoming)
        return Arrival(blob, wave.partitions[mine], wave.counts[mine], arriving)

    def _exchange_sizes(self, sizes: Array, owners: Array, senders: Array) -> Array:
        """Tells each owner how much of each of its partitions every sender holds."""
        world = self._context.world
        owned, expected = np.bincount(owners, minlength=world.size), np.zeros(world.size, np.int64)
        arriving = np.empty((len(senders), owned[world.rank]), np.int64)
        expected[senders] = owned[world.rank]
        self._alltoallv(
            _contiguous(sizes.view(np.uint8), 8 * owned),
            _contiguous(arriving.reshape(-1).view(np.uint8), 8 * expected),
        )
        return arriving

    def _stream(self, extents: "_Extents", outgoing: Array, incoming: Array) -> Blob:
        context, world = self._context, self._context.world
        # Small rounds stay in cache, but each visits every run and every rank.
        wanted = max(
            int(4 * MIB * context.slowness), SMALL_MESSAGE * max(len(extents.blobs), world.size)
        )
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
                self._alltoallv(send, MessageBuffer(blob.memory, end - begin, targets))
                continue
            received = _contiguous(np.empty((end - begin).sum(), np.uint8), end - begin)
            self._alltoallv(send, received)
            for size, start, target in zip(received.sizes, received.starts, targets, strict=True):
                blob.write(int(target), received.data[start : start + size])
        return blob

    def _alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        if messages := int(np.count_nonzero(send.sizes[self._is_remote])):
            self._context.counters["messages_between_hosts"] += messages
        self._context.world.alltoallv(send, receive)

    def _receive_buffer(self, size: int) -> Blob:
        if size > self._context.budget.partition:
            return Spool(self._context).reserve_on_disk(size)
        self._inbox = _at_least(self._inbox, size)
        return Blob(self._inbox[:size])

    def _pack(self, extents: "_Extents", begin: Array, end: Array) -> MessageBuffer:
        """Packs bytes begin[r]:end[r] of the stream to each rank r into the send buffer."""
        self._outbox = _at_least(self._outbox, int((end - begin).sum()))
        packed = _contiguous(self._outbox, end - begin)
        owners, places = extents.wave.owners, extents.places
        low = np.maximum(places, begin[owners])
        taken = np.maximum(np.minimum(places + extents.sizes, end[owners]) - low, 0)
        sources, targets = extents.starts + low - places, low + (packed.starts - begin)[owners]
        for i in np.flatnonzero(taken.any(axis=1)).tolist():
            extents.blobs[i].gather(sources[i], taken[i], self._outbox, targets[i])
        return packed


class _Extents:
    """For each run and partition of a wave: where the bytes are, and their place in a stream."""

    def __init__(
        self, store: Store, wave: Wave, ranks: int, allocate: Callable[[int], Array] | None
    ) -> None:
        """With `allocate`, it starts to fetch those that have spilled."""
        found = np.array([run.extents(wave.partitions) for run in store.runs], np.int64)
        self.starts, self.sizes = found.reshape(len(found), 2, len(wave.owners)).swapaxes(0, 1)
        self.wave, self.blobs, self._waits = wave, [run.blob for run in store.runs], []
        sizes, outgoing = store.sizes[wave.partitions], np.zeros(ranks, np.int64)
        np.add.at(outgoing, wave.owners, sizes)
        firsts = _starts(sizes) - _starts(outgoing)[wave.owners]
        self.places = firsts + self.sizes.cumsum(axis=0) - self.sizes
        for i, blob in enumerate(self.blobs):
            if allocate and blob.memory is None:
                self.blobs[i], self.starts[i], wait = blob.fetch(
                    self.starts[i], self.sizes[i], allocate
                )
                self._waits.append(wait)

    def wait(self) -> None:
        for wait in self._waits:
            wait()


def all_gather(records: Iterable[Sequence[Text]], context: Context) -> Blob:
    """Gives every rank the keys and values of all ranks, in one order. Collective."""
    store = Store(context, 1)
    for keys, values in records:
        store.add(keys, values, np.zeros(len(keys), np.int32))
    store.seal()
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


def _starts(sizes: Array) -> Array:
    return sizes.cumsum() - sizes


def _contiguous(data: Array, sizes: Array) -> MessageBuffer:
    return MessageBuffer(data, sizes, _starts(sizes))


def _at_least(buffer: Array, size: int) -> Array:
    return buffer if len(buffer) >= size else np.empty(size + size // 8, np.uint8)
