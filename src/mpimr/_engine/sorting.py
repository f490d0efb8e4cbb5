"""A stage that shuffles by ranges of keys, so that its partitions in order are sorted.

The ranges are cut from the records that the stage before it leaves in a dataset. If those would
spill, that stage maps only a sample. The rest then goes straight to its range, and spills once.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mpimr._base.errors import Replan
from mpimr._base.types import Order
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.ranges import Sampler, splitters
from mpimr._engine.sampling import Piece, pick_pieces, select
from mpimr._engine.splits import Split
from mpimr._engine.stage import Phases, Stage, partitions_for
from mpimr._engine.store import RECORD_COST, Store
from mpimr._ext.order import range_partitions
from mpimr._ext.text import Text

_MISLED = "the sample was unlike the rest"


class SampledDataset(Dataset):
    ranges: tuple[Store, Text] | None = None  # once they are cut, records go there instead

    def open(self, state: str, context: Context) -> Dataset:
        super().open(state, context)
        self.sampler = Sampler(max((1 << 14) // context.world.size, 128), context.budget.run)
        for _, batch in self.held:  # which a checkpoint has restored
            self.sampler.add(*batch.columns(self.fields))
        return self

    def add(self, columns: Sequence[Any], order: Order = ()) -> None:
        keys, values = columns
        if self.ranges:
            store, cuts = self.ranges
            store.add(keys, values, range_partitions(keys, cuts))
        else:
            self.sampler.add(keys, values)
            super().add(columns, order)


class SampleStage(Stage):
    """Runs a stage that only maps: on a sample if its input is large, and else on all of it."""

    pieces: list[Piece] | None = None

    def __init__(self, whole: Stage) -> None:
        super().__init__(whole.name, whole.inputs, whole.output, whole.context)
        self.whole, self.resumes, self.counts_input = whole, whole.resumes, whole.counts_input

    def resolve(self) -> Stage:
        self.pieces = self.remember("sample", self._pick)
        if not self.pieces:
            return self.whole
        self._size = self.context.world.once(lambda: sum(split.size for split in self.splits()))
        return self

    def _pick(self) -> list[Piece] | None:
        context, whole = self.context, self.whole
        is_large = whole.size > context.budget.total * len(context.mappers) // 4
        if not is_large or _MISLED in context.corrections:
            return None
        if context.total(any(any(source.local_splits()) for source in self.inputs)):
            return None
        return context.world.once(lambda: pick_pieces(whole.splits(), context))

    @property
    def size(self) -> int:
        return self._size

    def splits(self) -> Iterable[Split]:
        return (
            select(self.whole.splits(), self.pieces, True) if self.pieces else self.whole.splits()
        )

    def start(self) -> None:
        self.whole.start()

    def map(self, splits: Iterator[Split], store: Store) -> None:
        self.whole.map(splits, store)

    def verify(self) -> None:
        """The next stage does, when it has mapped the rest."""

    def flush(self) -> None:
        self.whole.flush()

    def forget(self) -> None:
        self.whole.forget()


class SortStage(Stage):
    """The stage before it writes `dataset`. A subclass reduces."""

    activity = "sort"
    resumes: Phases = ("reduce",)
    _sample: SampleStage | None = None
    _rest: Stage | None = None  # the stage whose map it completes

    def __init__(self, name: str, reads: str, output: object, context: Context) -> None:
        self.dataset = SampledDataset(reads)
        super().__init__(name, [self.dataset], output, context)

    def after(self, first: Stage) -> list[Stage]:
        """The plan of both, if the stage before it only maps."""
        self._sample = SampleStage(first)
        return [self._sample, self]

    @property
    def size(self) -> int:
        return super().size - (self._sample.size if self._sample and self._rest else 0)

    def start(self) -> None:
        if self._sample and self._sample.pieces:
            self._rest, self._pieces = self._sample.whole, self._sample.pieces
            self.inputs, self.resumes = self._rest.inputs, ("map", "reduce")
        self.cuts = Text.of(self.remember("ranges", self._choose_cuts))
        self.partitions = 2 * len(self.cuts) + 1

    def _choose_cuts(self) -> list[bytes]:
        context, sampler = self.context, self.dataset.sampler
        scale = self._rest.size / self._sample.size if self._sample and self._rest else 1
        most = partitions_for(int(context.total(sampler.weight) * scale), context)
        return context.world.merge(sampler.sample(), lambda each: splitters(each, 1, most).tolist())

    def splits(self) -> Iterable[Split]:
        return select(self._rest.splits(), self._pieces, False) if self._rest else ()

    def prime(self, store: Store) -> None:
        self.dataset.ranges = store, self.cuts
        for records in self.dataset.consume():
            self.dataset.add(records)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        if self._rest:
            self._rest.map(splits, store)

    def settle(self, store: Store) -> None:
        if not self._rest:
            return
        self._rest.settle(store)
        self._rest.finish()
        store.seal()
        # An odd partition is one key, which no sample would have divided.
        context, reducers = self.context, len(self.context.reducers)
        weights = context.world.allreduce(store.sizes + RECORD_COST * store.counts, "sum")
        fair = max(weights.sum() // reducers, 4 * context.budget.partition)
        if reducers > 1 and weights[::2].max() > fair:
            raise Replan({_MISLED: True})

    def flush(self) -> None:
        if self._rest:
            self._rest.flush()

    def forget(self) -> None:
        if self._rest:
            self._rest.forget()
