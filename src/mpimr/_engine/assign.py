"""Gives partitions to reducers, once mapping has shown how heavy they are and where they lie."""

import heapq
from dataclasses import dataclass

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.store import RECORD_COST, Store
from mpimr._types import Array
from mpimr._units import MIB

TOLERANCE = 1.02  # how far above the mean a reducer may be loaded to spare the network


@dataclass(frozen=True)
class Wave:
    """Partitions that are exchanged and reduced together, in order of their owners."""

    partitions: Array
    owners: Array
    counts: Array  # of records


def plan_waves(store: Store, context: Context) -> list[Wave]:
    """Collective."""
    world = context.world
    sizes, counts = world.allreduce(np.stack([store.sizes, store.counts]), "sum")
    holders = world.allreduce(store.sizes * world.size + world.rank, "max") % world.size
    limits = world.allreduce(np.array([-context.budget.partition]), "max")

    def plan() -> list[Wave]:
        weights = sizes + RECORD_COST * counts
        owners = assign(weights, holders, context.reducers)
        # Small waves stay in cache, but each costs a few collectives.
        share = int(weights.sum()) // len(context.reducers)
        numbers = _number_waves(weights, owners, max(share // 32, 8 * MIB), -limits[0])
        order = np.lexsort((owners, numbers))[np.count_nonzero(weights == 0) :]
        waves = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        return [Wave(wave, owners[wave], counts[wave]) for wave in waves if len(wave)]

    return world.once(plan)


def assign(weights: Array, holders: Array, reducers: range) -> Array:
    """Heaviest first, each goes to the rank that holds most of it, or else to the least loaded."""
    owners = np.full(len(weights), reducers.start)
    loads = dict.fromkeys(reducers, 0)
    lightest = [(0, rank) for rank in reducers]
    fair = TOLERANCE * weights.sum() / len(reducers)
    for partition in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)].tolist():
        weight, owner = int(weights[partition]), int(holders[partition])
        if owner not in loads or loads[owner] + weight > fair:
            while lightest[0][0] != loads[lightest[0][1]]:  # an outdated entry
                heapq.heappop(lightest)
            owner = lightest[0][1]
        owners[partition] = owner
        loads[owner] += weight
        heapq.heappush(lightest, (loads[owner], owner))
    return owners


def _number_waves(weights: Array, owners: Array, wanted: int, limit: int) -> Array:
    """The wave of each partition, or -1 if it is empty. One that is too heavy travels alone."""
    numbers = np.full(len(weights), -1)
    filling: dict[int, tuple[int, int]] = {}
    for partition in np.flatnonzero(weights).tolist():
        weight, owner = int(weights[partition]), int(owners[partition])
        wave, load = filling.get(owner, (0, 0))
        if load and (load >= wanted or load + weight > limit):
            wave, load = wave + 1, 0
        numbers[partition], filling[owner] = wave, (wave, load + weight)
    return numbers
