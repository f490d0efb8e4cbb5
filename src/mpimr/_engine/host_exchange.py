"""The shuffle in two steps, so that hosts exchange few, large messages.

On each host, the n-th rank is the *relay* for the n-th rank of every host. A wave first moves
within each host to the relays, which may combine its records, and then on to its reducers. With k
ranks on a host, that makes k times fewer messages between hosts, each k times as large.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._base.types import Array
from mpimr._engine.assign import Wave
from mpimr._engine.blob import Delivery
from mpimr._engine.context import Context
from mpimr._engine.exchange import SMALL_MESSAGE, Arrival, Exchange
from mpimr._engine.groups import group
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store

MANY_RANKS = 16  # with fewer, small messages cost less than a second step does
WORTH_COMBINING = SMALL_MESSAGE  # bytes of a shuffle, for each rank
LEAST_SAVING = 1 / 4  # of the bytes, for which combining goes on


class HostExchange:
    """Relays a wave if that pays: if messages would be small, or while combining saves bytes."""

    def __init__(self, stage: Stage, store: Store, waves: Sequence[Wave]) -> None:
        context = self._context = stage.context
        ranks, size = context.world.size, context.total(int(store.sizes.sum()))
        self._gathers = has_small_messages(size, len(waves), context)
        may_combine = size >= WORTH_COMBINING * ranks and not context.engine.no_combine
        self._combine = stage.recombiner() if may_combine else None
        self._relays, self._peers, self._senders = find_relays(
            context.world.hosts, context.world.rank
        )
        self._within, self._between = Exchange(context, counts=False), Exchange(context)

    def deliver(self, store: Store, wave: Wave, following: Wave | None) -> Iterator[Delivery]:
        if not (self._gathers or self._combine):
            yield from self._between.deliver(store, wave, following)
            return
        relays = self._relays[wave.owners]
        order = np.lexsort((wave.partitions, relays))
        to_relays = Wave(wave.partitions[order], relays[order], wave.counts[order])
        held = self._hold(self._within.move(store, to_relays, self._peers), store.partitions)
        mine = relays == self._context.world.rank
        onward = Wave(wave.partitions[mine], wave.owners[mine], wave.counts[mine])
        yield from self._between.move(held, onward, self._senders).deliveries()

    def _hold(self, arrival: Arrival, partitions: int) -> Store:
        """Collective."""
        context, store = self._context, Store(self._context, partitions)
        if not self._combine:
            store.runs, store.sizes[arrival.partitions] = arrival.runs(), arrival.sizes.sum(axis=0)
            return store
        with context.trace.phase("shuffle"):
            for delivery in arrival.deliveries():
                for groups in group(delivery, context):
                    if count := len(groups.keys):
                        own = np.full(count, delivery.partition, np.int32)
                        store.add(groups.keys, self._combine(groups), own)
                context.poll()
            store.seal()
        sizes = np.array([arrival.sizes.sum(), store.sizes.sum()])
        before, after = context.world.allreduce(sizes, "sum")
        if after > (1 - LEAST_SAVING) * before:
            self._combine = None
        return store


def open_exchange(stage: Stage, store: Store, waves: Sequence[Wave]) -> Exchange | HostExchange:
    """Collective."""
    context = stage.context
    if 1 < len(set(context.world.hosts)) < context.world.size and not context.engine.no_locality:
        return HostExchange(stage, store, waves)
    return Exchange(context)


def has_small_messages(size: int, waves: int, context: Context) -> bool:
    """Whether a direct exchange of `size` bytes would send small messages among many ranks."""
    ranks = context.world.size
    received = min(size // max(waves * len(context.reducers), 1), context.budget.round)
    return ranks >= MANY_RANKS and received < SMALL_MESSAGE * len(context.mappers)


def find_relays(hosts: Sequence[str], rank: int) -> tuple[Array, Array, Array]:
    """The relay on this host for each rank, this host's ranks, and all the relays for this rank."""
    peers: defaultdict[str, list[int]] = defaultdict(list)
    places = np.empty(len(hosts), np.int64)  # of each rank among those of its host
    for other, host in enumerate(hosts):
        places[other] = len(peers[host])
        peers[host].append(other)
    here = np.array(peers[hosts[rank]])
    senders = sorted(ranks[places[rank] % len(ranks)] for ranks in peers.values())
    return here[places % len(here)], here, np.array(senders)
