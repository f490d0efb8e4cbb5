"""A stage that shuffles by ranges of keys, so that its partitions in order are sorted."""

from collections.abc import Iterator, Sequence
from typing import Any

from mpimr._base.types import Order
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.ranges import Sampler, splitters
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.order import range_partitions
from mpimr._ext.text import Text


class SampledDataset(Dataset):
    def open(self, state: str, context: Context) -> Dataset:
        super().open(state, context)
        self.sampler = Sampler(max((1 << 14) // context.world.size, 128), context.budget.run)
        for _, batch in self.held:  # which a checkpoint has restored
            self.sampler.add(*batch.columns(self.fields))
        return self

    def add(self, columns: Sequence[Any], order: Order = ()) -> None:
        self.sampler.add(*columns)
        super().add(columns, order)


class SortStage(Stage):
    """The stage before it writes `dataset`. The ranges are cut from a sample of that."""

    activity = "sort"
    resumes = ("reduce",)

    def __init__(self, name: str, reads: str, output: object, context: Context) -> None:
        self.dataset = SampledDataset(reads)
        super().__init__(name, [self.dataset], output, context)

    def start(self) -> None:
        self.cuts = Text.of(self.remember("ranges", self._choose_cuts))
        self.partitions = 2 * len(self.cuts) + 1

    def _choose_cuts(self) -> list[bytes]:
        context, sampler = self.context, self.dataset.sampler
        most = partitions_for(context.total(sampler.weight), context)
        return context.world.merge(sampler.sample(), lambda each: splitters(each, 1, most).tolist())

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for keys, values in self.dataset.consume():
            store.add(keys, values, range_partitions(keys, self.cuts))
