"""Estimate what rank 0 and the exchange would cost on a large cluster.

    mpirun -n 2 python -m bench.estimate STATS.json --ranks 10000 --size 100T

STATS.json is the --stats of a small run of the job. Its counters are scaled to the size, and the
engine's own planning code is run and timed on them. Nothing here measures a network.
"""

import argparse
import json
import resource
import time
from itertools import cycle, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mpimr import Engine
from mpimr._base.units import parse_size, show_size
from mpimr._engine import assign, host_exchange, source, stage, store
from mpimr._engine.context import Budget
from mpimr._engine.split_queue import Pace, SplitQueue
from mpimr._engine.splits import Split
from mpimr._launch.join import join

RANKS_ON_A_HOST = 50


def seconds_per_grant(queue: int, count: int = 5000) -> float:
    """Rank 0's processor time to answer a request for a split, if they come `queue` at a time."""
    world, topic, granted = join(), f"{queue} at a time", []
    dealer, rounds = SplitQueue(repeat(Split(0, 0, 1, 1)), True, False), max(count // queue, 1)

    def listen(sender: int, message: object) -> None:
        if world.rank == 0:
            world.post(sender, topic, dealer.grant(sender, message))
        else:
            granted.append(message)

    with world.together(), world.listening(topic, listen):
        started = time.process_time()
        for _ in range(rounds if world.rank == 1 else 0):
            granted.clear()
            for _ in range(queue):
                world.post(0, topic, Pace(1, 1))
            world.wait_for(lambda: len(granted) == queue)
        world.barrier()  # rank 0 answers while it waits here
        return (time.process_time() - started) / (rounds * queue)


def count_requests(size: int, context: SimpleNamespace) -> tuple[int, int]:
    """The splits, and the requests for them that reach rank 0, if all ranks have one speed."""
    dealer, pace = SplitQueue(source.cut([size], context), True, False), Pace(1 << 27, 1)
    splits = 0
    for requests, rank in enumerate(cycle(context.mappers)):
        if not (split := dealer.grant(rank, pace).split):
            return splits, requests + len(context.mappers)  # each rank is told that none is left
        splits += split.shares
    raise AssertionError


def peak_memory() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def estimate(counters: dict[str, int], ranks: int, size: int, memory: int) -> dict[str, object]:
    everyone, budget = range(ranks), Budget(memory)
    context = SimpleNamespace(mappers=everyone, reducers=everyone, engine=Engine(), budget=budget)
    context.ranks_per_dealer = RANKS_ON_A_HOST if ranks > RANKS_ON_A_HOST else 1
    context.world, before = SimpleNamespace(size=ranks), peak_memory()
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
    owners = assign.assign(weights, holders, reducers, hosts)
    waves = assign.make_waves(weights, weights, owners, reducers, budget.partition)
    planning = time.process_time() - started
    loads = sum(np.bincount(w.owners, weights[w.partitions], ranks) for w in waves)
    message = min(shuffled // ranks // len(waves), budget.round) // ranks
    is_relayed = host_exchange.has_small_messages(shuffled, len(waves), context)
    splits, requests = count_requests(size, context)
    return {
        "splits": splits,
        "requests to rank 0": requests,
        "partitions": partitions,
        "seconds to assign them": round(planning, 2),
        "memory for all that": show_size(peak_memory() - before),
        "heaviest reducer over the mean": round(loads.max() / loads.mean(), 2),
        "waves": len(waves),
        "shuffled by each rank": show_size(shuffled // ranks),
        "a message from rank to rank": show_size(message),
        "a message between hosts": show_size(message * (RANKS_ON_A_HOST if is_relayed else 1)),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.estimate", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("stats", type=Path)
    parser.add_argument("--ranks", type=int, default=10000)
    parser.add_argument("--size", type=parse_size, default="100T", help="of the input")
    parser.add_argument("--memory-per-rank", type=parse_size, default="2G")
    options = parser.parse_args()
    if join().size < 2:
        parser.error("start it on two ranks, so that rank 0 has someone to grant splits to")
    singly, queued = seconds_per_grant(1), seconds_per_grant(100)
    if join().rank == 0:
        counters = json.loads(options.stats.read_text())["counters"]
        figures = estimate(counters, options.ranks, options.size, options.memory_per_rank)
        figures["seconds to grant splits one by one"] = round(
            singly * figures["requests to rank 0"], 2
        )
        figures["and when requests queue"] = round(queued * figures["requests to rank 0"], 2)
        print("\n".join(f"{name:<36}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
