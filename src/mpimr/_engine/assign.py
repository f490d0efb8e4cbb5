"""Assigns partitions to reducers, once mapping has shown their sizes and locations."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array
from mpimr._base.units import MIB
from mpimr._comm.world import MessageBuffer, World
from mpimr._engine.context import Context
from mpimr._engine.store import RECORD_COST, Store

HEAVY = 1 / 16  # of a reducer's load. Lighter partitions are placed all at once
TOLERANCE = 1.02  # a reducer's load may exceed the mean by this factor, to keep data local


@quick_dataclass
class Wave:
    """Partitions that are exchanged and reduced together, in order of their owners."""

    partitions: Array
    owners: Array
    counts: Array  # of records


def plan_waves(store: Store, context: Context, owners: Array | None = None) -> list[Wave]:
    """Assigns any partitions without `owners`, and groups them into waves. Collective."""
    world = context.world
    sizes, counts = world.allreduce(np.stack([store.sizes, store.counts]), "sum")
    holders = None if context.engine.no_locality else _find_holders(store.sizes, world)
    weights, limit = sizes + RECORD_COST * counts, context.budget.partition

    def plan(seconds_per_byte: list[float | None]) -> tuple[list[Wave], float]:
        reducers = rate_slowness(seconds_per_byte, context.reducers)
        chosen = assign(weights, holders, reducers, world.hosts) if owners is None else owners
        return make_waves(weights, counts, chosen, reducers, limit), max(reducers.values())

    waves, context.slowness = world.merge(context.trace.seconds_per_byte, plan)
    return waves


def rate_slowness(seconds_per_byte: Sequence[float | None], reducers: range) -> dict[int, float]:
    """Estimates each reducer's slowness relative to the median, from its speed while mapping.

    A ratio up to 2 may be noise, so counts as 1.
    """
    known = sorted(filter(None, seconds_per_byte)) or [1]
    usual = known[(len(known) - 1) // 2]
    ratios = {rank: (seconds_per_byte[rank] or 0) / usual for rank in reducers}
    return {rank: ratio if ratio > 2 else 1 for rank, ratio in ratios.items()}


def make_waves(
    weights: Array, counts: Array, owners: Array, reducers: Mapping[int, float], limit: int
) -> list[Wave]:
    """A reducer gets at most `limit` of weight in each wave, or a single partition.

    `reducers` gives the slowness of each.
    """
    # Small waves stay in cache, but each costs a few collectives, at the slowest rank's pace.
    share = int(weights.sum()) // len(reducers)
    wanted = int(max(share // 32, 8 * MIB) * max(reducers.values()))
    slowness = np.ones(max(*reducers, owners.max()) + 1)
    slowness[[*reducers]] = [*reducers.values()]
    numbers = _number_waves(weights * slowness[owners], owners, wanted, limit)
    order = np.lexsort((owners, numbers))[np.count_nonzero(weights == 0) :]
    waves = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return [Wave(wave, owners[wave], counts[wave]) for wave in waves if len(wave)]


def _find_holders(sizes: Array, world: World) -> Array:
    """For each partition, the rank that holds most of it on the host that holds most of it."""
    scores = sizes * world.size + world.rank
    if 1 < len(set(world.hosts)) < world.size:
        # The first rank of each host collects the sizes of all the ranks on that host.
        peers = np.flatnonzero(np.array(world.hosts) == world.hosts[world.rank])
        held = np.zeros((len(peers) if world.rank == peers[0] else 1, len(sizes)), np.int64)
        out, back = np.zeros((2, world.size), np.int64)
        out[peers[0]] = sizes.nbytes
        back[peers] = sizes.nbytes * (world.rank == peers[0])
        world.alltoallv(
            MessageBuffer(sizes.view(np.uint8), out, 0 * out),
            MessageBuffer(held.reshape(-1).view(np.uint8), back, back.cumsum() - back),
        )
        scores = held.sum(axis=0) * world.size + peers[held.argmax(axis=0)]
    return world.allreduce(scores, "max") % world.size


def assign(
    weights: Array, holders: Array | None, reducers: Mapping[int, float], hosts: Sequence[str]
) -> Array:
    """Assigns partitions heaviest first: to the holder, else its host, else the least loaded."""
    owners = np.full(len(weights), min(reducers))
    loads = dict.fromkeys(reducers, 0.0)  # weight times slowness
    max_load = TOLERANCE * weights.sum() / sum(1 / slowness for slowness in reducers.values())
    heaps: defaultdict[str | None, list[tuple[float, int]]] = defaultdict(list)  # None: all hosts

    def push(rank: int) -> None:
        for host in (hosts[rank], None):
            heapq.heappush(heaps[host], (loads[rank], rank))

    def lightest(host: str | None) -> int:
        heap = heaps[host]
        while heap and heap[0][0] != loads[heap[0][1]]:  # an outdated entry
            heapq.heappop(heap)
        return heap[0][1] if heap else -1

    def place(partitions: Array) -> None:
        for rank in reducers:
            push(rank)
        for partition in partitions.tolist():
            weight, owner = int(weights[partition]), lightest(None)
            if holders is not None:
                holder = int(holders[partition])
                near = (holder, lightest(hosts[holder]))
                fits = (
                    r for r in near if r in loads and loads[r] + weight * reducers[r] <= max_load
                )
                owner = next(fits, owner)
            owners[partition] = owner
            loads[owner] += weight * reducers[owner]
            push(owner)

    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    heavy, light = np.split(order, [np.count_nonzero(weights > HEAVY * max_load)])
    place(heavy)
    # Most of the light ones fit where they are. With no holders, they go round in turn.
    ranks, room = np.array([*reducers]), np.zeros(len(hosts))
    room[ranks] = [(max_load / TOLERANCE - loads[rank]) / reducers[rank] for rank in reducers]
    homes = np.resize(ranks, len(light)) if holders is None else holders[light]
    stays = _running_totals(weights[light], homes) <= room[homes]
    owners[light[stays]] = homes[stays]
    taken = np.bincount(homes[stays], weights[light[stays]], len(hosts))
    loads.update({rank: loads[rank] + taken[rank] * reducers[rank] for rank in reducers})
    place(light[~stays])
    return owners


def _running_totals(weights: Array, groups: Array) -> Array:
    """For each item, its weight and those of the earlier items of its group."""
    order, totals = groups.argsort(kind="stable"), np.empty_like(weights)
    ends = weights[order].cumsum()
    totals[order] = ends - (ends - weights[order])[groups[order].searchsorted(groups[order])]
    return totals


def _number_waves(weights: Array, owners: Array, wanted: int, limit: int) -> Array:
    """Returns each partition's wave number, or -1 if it is empty. An oversized one goes alone."""
    order = np.flatnonzero(weights)
    order = order[owners[order].argsort(kind="stable")]
    ends, numbers = np.append(0, weights[order].cumsum()), np.full(len(weights), -1)
    # Each owner's partitions lie in order[start:stop]. All owners fill their next wave at once.
    starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    stops, begins = np.append(starts[1:], len(order)), np.zeros(len(order), np.int64)
    while len(starts):
        full = np.minimum(ends.searchsorted(ends[starts] + wanted), stops)
        fitting = ends.searchsorted(ends[starts] + limit, "right") - 1
        starts = np.maximum(np.minimum(full, fitting), starts + 1)
        starts, stops = starts[starts < stops], stops[starts < stops]
        begins[starts] = 1
    numbers[order] = _running_totals(begins, owners[order])
    return numbers
