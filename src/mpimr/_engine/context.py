"""What one rank knows while it runs one job."""

import copy
import gc
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.settings import Engine
from mpimr._base.units import GIB, KIB, MIB, clamp
from mpimr._comm import parent
from mpimr._comm.world import World
from mpimr._engine.journal import Journal
from mpimr._engine.resources import default_budget, default_scratch
from mpimr._engine.trace import Trace

T = TypeVar("T")
MANY_MAPPERS = 32  # from so many on, rank 0 hands out splits through one rank of each host
COUNTED = ("counters", "user_counters", "tallies")  # what a context counts
ENGINE_COUNTERS = {
    *("cells", "records", "splits", "checkpoints", "output_rows", "unlisted_cells"),
    "guarded_formulas",
    *(f"{kind}_records" for kind in ("bad", "mapped", "shuffled")),
    *(f"{kind}_bytes" for kind in ("input", "output", "shuffled", "spilled", "resumed", "fetched")),
}


class Budget:
    """Divides a rank's memory among its uses. Upper limits keep each kind of work in cache."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.free = total * 7 // 16  # for finished runs and results; any excess spills to disk
        self.index = max(total // 16, 256 * KIB)  # for the runs' index; above it they are merged
        self.chunk = clamp(total // 64, 256, 256 * KIB)  # of input, read at a time
        self.batch = clamp(total // 64, 8 * self.chunk, 8 * MIB)  # of columns, mapped at a time
        self.run = clamp(total // 32, 256, 256 * MIB)  # of records, grouped at a time
        self.table = clamp(total // 8, KIB, GIB)  # a combiner's, which doubles as it grows
        self.sparse = min(total // 128, 2 * MIB)  # a hash table this small stays nearly empty
        self.round = clamp(total // 32, 256, GIB)  # sent or received in one Alltoallv
        self.partition = clamp(total // 8, KIB, GIB)  # reduced in memory
        # The limits of one record, which is never cut, and of which several copies are in memory.
        self.key, self.value = max(total // 32, 4 * MIB), max(total // 8, 16 * MIB)
        self.tile = clamp(total // 128, 16, 1 << 20)  # cells, at about 32 bytes each


class Context:
    """One attempt at a job. A `Replan` ends it, and the next attempt gets a new one."""

    def __init__(
        self, world: World, engine: Engine, trace: Trace, corrections: dict[str, Any]
    ) -> None:
        self.world, self.engine, self.trace = world, engine, trace
        self.journal = Journal(engine.speculate)
        self.corrections = corrections  # what earlier attempts have learned about the input
        self.may_restart = False  # whether a `Replan` would be caught
        self.shares_files = True  # whether every host sees the inputs itself
        self.prefetches = False  # whether an input is so far off that splits are asked for early
        self.slowness = 1.0  # of the slowest reducer, against the usual one
        self.cleanup = ExitStack()  # closed when the attempt ends
        self.deferred: list[Callable[[], object]] = []  # slow calls, put off until mapping starts
        self.counters: Counter[str] = Counter()  # for people to read
        self.user_counters: Counter[str] = Counter()
        self.tallies: Counter[str] = Counter()  # for the code's own checks: saved, never shown
        self.notes: list[str] = []  # only rank 0's notes appear in the summary
        self.skipped: list[str] = []  # the first few bad records

        ranks_here = world.hosts.count(world.hosts[world.rank])
        # All ranks take the smallest budget, so that they make the same plan.
        total = engine.memory_per_rank or world.merge(default_budget(ranks_here), min)
        self.budget = Budget(total)
        self.scratch = os.fspath(engine.scratch or default_scratch())
        if not os.path.isdir(self.scratch):
            raise UsageError(f"--scratch {self.scratch} is not a folder")
        self.scratch = os.path.abspath(self.scratch)  # since a user's code may call os.chdir

        most = world.size if parent.launch.lacks_hosts else 1 << 62
        self.mappers = range(min(engine.map_ranks or world.size, most))
        self.reducers = range(world.size - min(engine.reduce_ranks or world.size, most), world.size)
        self.ranks_per_dealer = 1  # how many ranks a split may be for
        if len(self.mappers) >= MANY_MAPPERS and not (engine.speculate or engine.split_size):
            hosts = len({*world.hosts[: len(self.mappers)]})
            self.ranks_per_dealer = len(self.mappers) // hosts if hosts > 1 else 1
        for flag, ranks in (("--map-ranks", self.mappers), ("--reduce-ranks", self.reducers)):
            if len(ranks) > world.size:
                raise UsageError(f"{flag} {len(ranks)} is more than the job's {world.size} ranks")

    @classmethod
    def alone(cls, engine: Engine | None = None) -> "Context":
        """Makes a single-rank context, for reading or writing files apart from any job."""
        engine = replace(engine, map_ranks=None, reduce_ranks=None) if engine else Engine()
        return cls(world := World(), engine, Trace(world), {})

    def poll(self) -> None:
        """Called between batches: grants splits, learns of failures, and reports progress."""
        self.world.poll()
        self.trace.tick()
        self.journal.check()
        if alarm := self.world.alarm:
            raise alarm

    @property
    def deals_streams(self) -> bool:
        """Whether a scan for splits is left to another rank than rank 0, as a `Stream`."""
        return len(self.mappers) > 1 and self.shares_files

    def for_one_mapper(self) -> "Context":
        """A copy to find splits with, for a rank that will read them all."""
        context = copy.copy(self)
        context.mappers, context.ranks_per_dealer = range(1), 1
        return context

    def total(self, count: int) -> int:
        """The sum of every rank's count. Collective."""
        return int(self.world.allreduce(np.array([count], np.int64), "sum")[0])

    def reject(self, describe: Callable[[], str]) -> None:
        """Skips a bad record if --max-bad-records allows, and raises if not."""
        self.counters["bad_records"] += 1
        if len(self.skipped) < 3:  # finding a line's number is costly
            self.skipped.append(describe())
        self.check_rejects(self.counters["bad_records"], self.skipped[0])

    def check_rejects(self, count: int, example: str) -> None:
        allowed = self.engine.max_bad_records
        if count > allowed:
            more = f"more bad records than --max-bad-records {allowed} allows, such as "
            raise Error((more if allowed else "") + example)


def replanning(attempt: Callable[[Context], T], context: Context) -> T:
    """Calls `attempt`, and again with corrections whenever it raises `Replan`."""
    while True:
        context.may_restart = True
        try:
            return attempt(context)
        except Replan as replan:
            corrections = context.corrections | replan.corrections
        finally:
            gc.collect()  # stages form reference cycles, which would hold memory and scratch
        context = Context(context.world, context.engine, context.trace, corrections)
