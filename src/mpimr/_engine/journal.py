"""The engine's interface to checkpoints. This base class is for jobs that save nothing.

All that a checkpoint keeps has a name, such as "map/partitions": a stage's name and a role in it.
The names are part of the checkpoint format, so a released one must never change its meaning.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from mpimr._engine.blob import Blob, Delivery
from mpimr._engine.splits import Split

T = TypeVar("T")
Put = Callable[[Any, Sequence[Blob]], None]  # takes a label that JSON can hold, and any bytes


class Progress:
    """How far a task has got through its items: a split's records, or a partition's keys.

    With a checkpoint, a slow task stops between two items when time is up, and a later run goes on
    from there. This base class never stops.
    """

    resumed = 0  # the items that earlier runs did
    stopped = False

    def reading(self, batches: Iterator[T]) -> Iterator[T]:
        """Passes on a split's batches until it stops. What reading counts is then taken back."""
        return batches

    def skip(self, count: int) -> int:
        """How many of the next `count` items were done before, and must be passed over."""
        return 0

    def advance(self, count: int) -> None:
        """Says that so many more items are done. It may set `stopped`."""

    def portions(self, count: int, is_whole: bool = False) -> Iterator[range]:
        """Those of the next `count` items that are to be done, as many as one call should take.

        With `is_whole`, one call takes all.
        """
        yield range(count)


class Journal:
    def __init__(self, speculates: bool = False) -> None:
        self.progress = Progress()  # of the task at hand
        self.is_needed = speculates  # if False, a stage may bypass `state` where that is faster
        self._held: list[Callable[[], None]] | None = None

    def restore(self, stages: Sequence[str]) -> None:
        """Loads the saved work of a plan whose stages have these names. Collective."""

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """Returns the value saved under `name`, or else computes and saves it. Collective."""
        return compute()

    def remembers(self, name: str) -> bool:
        return False

    def state(self, name: str, keep: Put) -> Put:
        """Returns a function that puts an item of work's result into the state of this name.

        An item reaches `keep` once its work counts, and is saved in the file that marks that work
        as done. This rank's share of what earlier runs saved reaches `keep` at once.
        """

        def put(label: Any, blobs: Sequence[Blob]) -> None:
            if self._held is None:
                keep(label, blobs)
            else:
                self._held.append(partial(keep, label, blobs))

        return put

    @contextmanager
    def holding(self) -> Iterator[Callable[[], None]]:
        """Holds back what is put in the block. Call what it yields, afterwards, if that counts."""
        held = self._held = []

        def release() -> None:
            while held:
                held.pop(0)()

        try:
            yield release
        finally:
            self._held = None

    def begin(self, stage: str, resumes: Sequence[str], flush: Callable[[], None]) -> None:
        """Starts a stage. `flush` puts all that the stage still buffers into saved state."""

    def unmapped(self, splits: Iterable[Split]) -> Iterable[Split]:
        """The parts of these splits that no earlier run has mapped."""
        return splits

    def intervals(self, splits: Iterator[Split]) -> Iterator[Iterator[Split]]:
        """Groups the splits into intervals of work, between which a save may be made."""
        yield splits

    def each(self, splits: Iterable[Split], map: Callable[[Split], bool]) -> None:
        """In place of `intervals`, for a `map` that says of each split whether its work counts."""
        for split in splits:
            map(split)

    def reduced(self) -> Iterable[tuple[int, int]]:
        """The ranges of partitions that earlier runs have reduced."""
        return ()

    def reducing(self, deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        """Passes partitions on to be reduced. A save may be made after each."""
        return deliveries

    def check(self) -> None:
        """Raises if the job must stop now, in work that cannot be saved."""

    def output_id(self, path: str) -> str:
        """Part of the hidden name of an unfinished output. A resumed run gets the same one."""
        return os.urandom(6).hex()

    def lay_out(self, path: str, size: int, make: Callable[[str], int]) -> int:
        """Makes a file that saved work may be written to, unless an earlier run did. On rank 0.

        `make` returns the offset of the `size` bytes that the ranks will write.
        """
        return make(path)

    def wrote(self, path: str, offset: int, data: memoryview) -> None:
        """Notes a write to an output, so that a resumed run can check it."""

    def keeps(self, path: str, sync: Callable[[], None]) -> bool:
        """Whether the file is kept after a failure. If so, `sync` is called before each save."""
        return False

    def release(self, path: str, publishing: bool = False) -> None:
        """Says that the file is about to change in a way that cannot be resumed. On rank 0."""
