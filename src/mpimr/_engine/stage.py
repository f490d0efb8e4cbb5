"""A stage: one map, shuffle and reduce. Each kind of job subclasses it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB, clamp
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split, tag, untag
from mpimr._engine.store import Store
from mpimr._ext.text import Text

T = TypeVar("T")
Phases = Sequence[Literal["map", "reduce"]]
Recombine = Callable[[Groups], Text]  # makes one value of the values of each key


class Stage(ABC):
    """`execute` calls `start`, `prime`, `map`, `verify`, `settle`, `reduce` and then `finish`.

    Every rank has its own instance. Making one must write no output, so that a plan can be shown
    without being run: work on files and saved state begins in `start`.
    """

    activity = "map"  # what the progress line calls the map
    partitions = 1  # `start` may set it
    owners: Array | None = None  # the reducer of each partition, if `start` must choose them
    sorts_keys = True  # False if `reduce` needs its records neither sorted nor grouped
    splits_are_known = True  # False if they depend on what `start` decides
    counts_input = True  # False if its input was already counted, or was made by this job
    # The phases that a checkpoint can save. All that such a phase produces must be in the store,
    # the counters, the output or a saved state; and `map` may then be called many times.
    resumes: Phases = ()

    def __init__(
        self, name: str, inputs: Sequence[Source], output: object, context: Context
    ) -> None:
        """`name` is unique in the plan. `output` is a dataset, a file being written, or None."""
        self.name, self.inputs, self.output, self.context = name, inputs, output, context

    @property
    def size(self) -> int:
        """The total of the splits' sizes."""
        return sum(source.size for source in self.inputs)

    def splits(self) -> Iterable[Split]:
        """The map's tasks, which rank 0 hands out."""
        return tag(source.splits(self.context) for source in self.inputs)

    def resolve(self) -> "Stage":
        """The stage to run in its place, now that the earlier ones have finished. Collective."""
        return self

    def start(self) -> None:  # noqa: B027
        """Prepares to map, once the earlier stages have finished. Collective."""

    def prime(self, store: Store) -> None:  # noqa: B027
        """Adds any records that are at hand, as in a dataset. A checkpoint does not save them."""

    @abstractmethod
    def map(self, splits: Iterator[Split], store: Store) -> None:
        """Adds this rank's records to the store. It must use no collectives."""

    def verify(self) -> None:
        """Runs the checks that need the whole input, once it has been mapped. Collective."""
        for source in self.inputs:
            source.verify(self.context)

    def settle(self, store: Store) -> None:  # noqa: B027
        """Agrees on what mapping has shown, such as a shape or the types. Collective."""

    def recombiner(self) -> Recombine | None:
        """What may be applied to some of a key's records before `reduce` gets the rest."""
        return None

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        """Takes one partition's records, in key order."""
        raise NotImplementedError(f"the stage {self.name} shuffled records that it cannot reduce")

    def reached(self, partition: int) -> None:  # noqa: B027
        """Says, between waves, that every partition below this one is reduced. Collective."""

    def finish(self) -> None:  # noqa: B027
        """Completes the output. Collective."""

    def flush(self) -> None:  # noqa: B027
        """Puts what the stage still buffers into saved state. It is called before each save."""

    def forget(self) -> None:  # noqa: B027
        """Drops what it still buffers of a `map` that was broken off."""

    def prefetch(self, split: Split) -> None:
        number, own = untag(split)
        if self.inputs:
            self.inputs[number].prefetch(own)

    def locate(self, split: Split) -> str:
        """Where a split is, for a message."""
        number, own = untag(split)
        return self.inputs[number].locate(own) if self.inputs else f"part {split.start:,}"

    def show_key(self, key: Text) -> str | None:
        """Formats the single key in `key` for the user, or returns None if it is internal."""
        return None

    # Helpers for subclasses

    def batches(self, splits: Iterable[Split]) -> Iterator[tuple[int, Batch]]:
        """The records of these splits, each batch with the number of its input."""
        for number, split in map(untag, splits):
            for batch in self.inputs[number].batches(split, self.context):
                yield number, batch

    def state(self, role: str) -> str:
        """The name under which the journal saves something of this stage."""
        return f"{self.name}/{role}"

    def remember(self, role: str, compute: Callable[[], T]) -> T:
        """Returns the value saved for `role`, or else computes and saves it. Collective."""
        return self.context.journal.remember(self.state(role), compute)


def partitions_for(size: int, context: Context, cached: int = 4 * MIB) -> int:
    """Chooses a partition count: many per reducer for balance, and each of the `cached` weight."""
    weight = clamp(context.budget.partition // 2, 4 * KIB, cached)
    reducers = len(context.reducers)
    return clamp(size // weight, 8 * reducers, max(32 * reducers, 1 << 14))
