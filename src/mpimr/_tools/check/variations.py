"""Reruns a job with changes that must not affect its result, and reports the first that does."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mpimr._base.errors import Error, Interrupted, UsageError
from mpimr._base.types import Array
from mpimr._base.units import GIB, KIB
from mpimr._comm.world import World
from mpimr._kinds.job import Job
from mpimr._kinds.provided import name_of
from mpimr._kinds.tables.job import TableJob
from mpimr._kinds.tables.spec import TableSpec
from mpimr._launch.mpirun import find_mpirun
from mpimr._tools.check.sample import PIECES
from mpimr._tools.check.trial import Trial
from mpimr._tools.diff.compare import compare
from mpimr._tools.diff.verdict import Tolerance

RANKS, PARTITIONS = 3, 7

_RANDOMNESS = (
    "depends on chance: random numbers, the time, hash() or the order of a set. "
    "Seed from the record or the key, and sort what comes from a set"
)
_STATE = (
    "keeps state between records, or looks at a batch as a whole. Each rank sees only some "
    "records, in any order and in batches of any size; leave such work to the reducer"
)
_ORDER = (
    "relies on the order of a key's values, which is not fixed. "
    "Sort them, or give the job sort_values=True"
)
_KEY_STATE = (
    "keeps state between keys, or expects all keys in one batch. Each rank reduces only some "
    "keys; leave such work to a further job"
)
_PARTITIONER = (
    "sends one key to several partitions. It must depend on the key alone, and not on hash(), "
    "which differs between processes; use zlib.crc32"
)
_COMBINER = (
    "changes the answer. It may run any number of times, on any part of a key's values, so it "
    "must lose nothing: a mean of means is not the mean, nor a count of counts the count. "
    "Yield (sum, count), and divide in the reducer"
)


@dataclass(frozen=True, kw_only=True)
class Rounding(Tolerance):
    """A tolerance for floats only: integers must be equal."""

    def admits(self, a: float, b: float) -> bool:
        return a == b if isinstance(a, int) and isinstance(b, int) else super().admits(a, b)

    def admits_each(self, a: Array, b: Array) -> Array:
        return super().admits_each(a, b) if "f" in (a.dtype.kind, b.dtype.kind) else a == b


@dataclass(frozen=True)
class Variation:
    name: str
    trial: Trial
    cause: str  # the explanation if the mappers are not at fault
    mapper_fault: str | None = _STATE  # None if the variation cannot affect the mappers


@dataclass(frozen=True)
class Finding:
    cause: str
    details: list[str]


class Check:
    """`plain` is the run that the others must agree with. Results are written in `folder`."""

    def __init__(self, job: Job, plain: Trial, tolerance: Tolerance, folder: str) -> None:
        self._spec = job._spec if isinstance(job, TableJob) else None
        self._plain, self._tolerance = plain, tolerance
        suffix = ".h5" if self._spec else job.suffix
        self._names = (
            os.path.join(tempfile.mkdtemp(dir=folder), f"result{suffix}") for _ in itertools.count()
        )
        self._expected, self.counters = self._run(plain)

    def variations(self) -> Iterator[Variation]:
        """Yields variations that each differ in one way from a run that has already agreed."""
        spec, plain = self._spec, self._plain
        if spec:
            reducer = (
                f"The reducer {name_of(spec.reduce) if callable(spec.reduce) else spec.reduce}"
            )
            order, state = f"{reducer} {_ORDER}", f"{reducer} {_KEY_STATE}"
        else:
            reducer = "The job"
            order = state = (
                "The job depends on how its input is split: a mapper keeps state between "
                "records, a reducer relies on the order of values, or a stencil looks beyond "
                "its window"
            )
        split_size = self.counters["input_bytes"] // PIECES + 1
        small = _vary(replace(plain, small=True), split_size=split_size)
        tight = max(self.counters["shuffled_bytes"] // 4, KIB)

        yield Variation(
            "nothing changed", replace(plain, fresh=True), f"{reducer} {_RANDOMNESS}", _RANDOMNESS
        )
        if spec:
            yield Variation("records in reverse", replace(plain, backwards=True), order)
        yield Variation("small splits", small, order)
        if spec and spec.reduce and not spec.partitions:
            small = replace(small, partitions=PARTITIONS)
            yield Variation(f"{PARTITIONS} partitions", small, self._partitioner_or(state), None)
        spilling = _vary(small, memory_per_rank=tight)
        yield Variation("forced spills", spilling, state)

        combiner = f"The combiner {name_of(spec.combine)}" if spec else "The job's combiner"
        combiner += f" {_COMBINER}"
        combines = not spec or spec.combine or spec.folds
        if combines:
            yield Variation("the combiner on", _vary(spilling, no_combine=False), combiner, None)
        if has_mpirun():
            spread = _vary(small, ranks=RANKS)
            yield Variation(f"{RANKS} ranks", spread, self._partitioner_or(state))
            if spec and callable(spec.combine):  # on several ranks, it sees only some values
                both = _vary(spread, no_combine=False)
                yield Variation(f"the combiner on {RANKS} ranks", both, combiner, None)

    def _partitioner_or(self, otherwise: str) -> str:
        if self._spec and self._spec.partition:
            partitioner = f"The partitioner {name_of(self._spec.partition)} {_PARTITIONER}"
            return f"{partitioner}. Or else: {otherwise}"
        return otherwise

    def examine(self, variation: Variation) -> Finding | None:
        if not (details := self._differences(self._expected, variation.trial)):
            return None
        cause = variation.cause
        if self._spec and variation.mapper_fault:
            name = next(self._differing_mappers(self._spec, variation.trial), None)
            cause = f"The mapper {name} {variation.mapper_fault}" if name else cause
        return Finding(cause, details)

    def _differing_mappers(self, spec: TableSpec, trial: Trial) -> Iterator[str]:
        for number, mapper in enumerate(spec.mappers):
            expected, _ = self._run(replace(self._plain, only_mapper=number))
            if self._differences(expected, replace(trial, only_mapper=number)):
                yield name_of(mapper.function)

    def _differences(self, expected: str, trial: Trial) -> list[str]:
        try:
            found, _ = self._run(trial)
        except (Interrupted, UsageError):
            raise
        except Error as error:
            return ["B failed:", *(f"  {line}" for line in str(error).splitlines())]
        engine = replace(self._plain.engine, input_format=None, split_size=None)
        return compare(expected, found, self._tolerance, engine, World(), False).differences

    def _run(self, trial: Trial) -> tuple[str, dict[str, int]]:
        try:
            return (output := next(self._names)), trial.run(output)
        except Error as error:
            budget = trial.engine.memory_per_rank or GIB
            if budget >= GIB or "--memory-per-rank" not in str(error):
                raise
        return self._run(_vary(trial, memory_per_rank=4 * budget))  # one key's values must fit


def _vary(trial: Trial, **settings: Any) -> Trial:
    return replace(trial, engine=replace(trial.engine, **settings))


def has_mpirun() -> bool:
    with suppress(UsageError):
        return bool(find_mpirun())
    return False
