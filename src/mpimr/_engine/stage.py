"""The one path that every job takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from mpimr._base.units import MIB, clamp
from mpimr._engine.assign import plan_waves
from mpimr._engine.context import Context
from mpimr._engine.exchange import Exchange
from mpimr._engine.groups import Groups, group
from mpimr._engine.splits import Split
from mpimr._engine.store import Store
from mpimr._ext.text import Text


class Stage(ABC):
    """A map, a shuffle and a reduce. Each rank has its own instance, made from the same plan."""

    name = "map"
    size = 0  # of the input, in bytes
    partitions = 1
    # The phases that a checkpoint can save. All that such a phase produces must be in the store,
    # in the counters, in a sink or on a shelf of the journal; and `map` may be called many times.
    resumes: Sequence[Literal["map", "reduce"]] = ()

    def splits(self) -> Iterable[Split]:
        """The map's tasks. Only rank 0 draws on them."""
        return ()

    @abstractmethod
    def map(self, splits: Iterator[Split], store: Store) -> None:
        """Adds this rank's records to the store. It uses no collectives."""

    def settle(self, store: Store) -> None:  # noqa: B027
        """Agrees on what mapping has shown, such as a shape or the types. Collective."""

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        """Takes one partition's records, in key order."""
        raise NotImplementedError(f"the stage {self.name} shuffled records that it cannot reduce")

    def show_key(self, key: Text) -> str | None:
        """The one key in `key` as the user knows it, or None if it is the engine's own."""
        return None


def execute(stage: Stage, context: Context) -> None:
    """Runs a stage. Collective."""
    world, trace, journal = context.world, context.trace, context.journal
    store = Store(context, journal.remember(lambda: stage.partitions), saved=True)
    stage.partitions = store.partitions

    with trace.step(stage.name, stage.size), trace.phase("map"):
        splits = world.deal(journal.unmapped(stage), len(context.mappers))
        for stretch in journal.stretches(splits):
            stage.map(_counted(stretch, context), store)
        stage.settle(store)
        store.seal()
    context.counters["shuffled_records"] += int(store.counts.sum())

    journal.drop_reduced(store)
    waves = plan_waves(store, context)
    exchange = Exchange(store, context)
    with trace.step("reduce", sum(int(wave.counts.sum()) for wave in waves)):
        for wave in waves:
            for delivery in journal.reducing(exchange.deliver(wave)):
                with trace.phase("reduce"):
                    groups = trace.weigh(group(delivery, context), stage.show_key)
                    stage.reduce(delivery.partition, groups)
                context.counters["_reduced_records"] += delivery.count
                trace.advance(delivery.count)
                context.poll()


def partitions_for(size: int, context: Context) -> int:
    """Many more than the reducers, for balance; and about a cache's worth of input in each."""
    weight = min(4 * MIB, context.budget.partition)
    return clamp(min(size // weight, size // 4096), 8 * len(context.reducers), 1 << 14)


def _counted(splits: Iterator[Split], context: Context) -> Iterator[Split]:
    for split in splits:
        while context.deferred:
            context.deferred.pop()()
        with context.trace.split(split.size):
            yield split
        context.counters.update(splits=1, input_bytes=split.size)
        context.poll()
