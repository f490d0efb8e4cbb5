"""Estimate what rank 0 and the exchange would cost on a large cluster.

    mpirun -n 2 python -m bench.estimate STATS.json --ranks 1000 --size 1T

STATS.json is the --stats of a small run of the job. Its counters are scaled to the size, and the
engine's own planning code is run and timed on them. Nothing here measures a network.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mpimr import Engine
from mpimr._base.units import parse_size, show_size
from mpimr._engine import assign, source, splits, stage, store
from mpimr._engine.context import Budget
from mpimr._launch.join import join

RANKS_ON_A_HOST = 50


def seconds_per_grant(queue: int, count: int = 5000) -> float:
    """Rank 0's processor time to answer a request for a split, if they come `queue` at a time."""
    world, split = join(), partial(splits.Split, 0, 0, 1, 1)
    rounds = max(count // queue, 1)
    with world.together():
        started = time.process_time()
        for _ in range(rounds if world.rank == 1 else 0):
            for answer in [world.ask(split) for _ in range(queue)]:
                answer()
        world.gather(None)  # rank 0 answers while it waits here
        return (time.process_time() - started) / (rounds * queue)


def estimate(counters: dict[str, int], ranks: int, size: int, memory: int) -> dict[str, object]:
    everyone, budget = range(ranks), Budget(memory)
    context = SimpleNamespace(mappers=everyone, reducers=everyone, engine=Engine(), budget=budget)
    shuffled, records = (
        counters[name] * size // counters["input_bytes"]
        for name in ("shuffled_bytes", "shuffled_records")
    )
    partitions = stage.partitions_for(size, context)
    rng = np.random.default_rng(0)
    mean = (shuffled + store.RECORD_COST * records) / partitions
    weights = (mean * rng.uniform(0.5, 1.5, partitions)).astype(np.int64)
    hosts = [f"host{rank // RANKS_ON_A_HOST}" for rank in everyone]

    started = time.process_time()
    holders, reducers = rng.integers(ranks, size=partitions), dict.fromkeys(everyone, 1)
    waves = assign.schedule(weights, weights, holders, reducers, hosts, budget.partition)
    planning = time.process_time() - started
    loads = sum(np.bincount(w.owners, weights[w.partitions], ranks) for w in waves)
    return {
        "splits": sum(1 for _ in source.cut([size], context)),
        "partitions": partitions,
        "seconds to assign them": round(planning, 2),
        "heaviest reducer over the mean": round(loads.max() / loads.mean(), 2),
        "waves": len(waves),
        "shuffled by each rank": show_size(shuffled // ranks),
        "from one rank to another in a wave": show_size(shuffled // ranks**2 // len(waves)),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.estimate", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("stats", type=Path)
    parser.add_argument("--ranks", type=int, default=1000)
    parser.add_argument("--size", type=parse_size, default="1T", help="of the input")
    parser.add_argument("--memory-per-rank", type=parse_size, default="2G")
    options = parser.parse_args()
    if join().size < 2:
        parser.error("start it on two ranks, so that rank 0 has someone to grant splits to")
    singly, queued = seconds_per_grant(1), seconds_per_grant(options.ranks)
    if join().rank == 0:
        counters = json.loads(options.stats.read_text())["counters"]
        figures = estimate(counters, options.ranks, options.size, options.memory_per_rank)
        figures["seconds to grant splits one by one"] = round(singly * figures["splits"], 2)
        figures["and when all ranks ask at once"] = round(queued * figures["splits"], 2)
        print("\n".join(f"{name:<36}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
