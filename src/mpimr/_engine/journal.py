"""The engine's interface to checkpoints. This base class is for jobs that save nothing.

All that a checkpoint keeps has a name, such as "map/partitions": a stage's name and a role in it.
The names are part of the checkpoint format, so a released one must never change its meaning.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from mpimr._engine.blob import Blob, Delivery
from mpimr._engine.splits import Split

T = TypeVar("T")
Item = tuple[Any, Sequence[Blob]]  # a label that JSON can hold, and any bytes that go with it


class SavedState(NamedTuple):
    """State of a stage. Each `put` is saved in the same file that marks its work as done."""

    restored: Sequence[Item] = ()  # this rank's share of what earlier runs put here
    put: Callable[[Any, Sequence[Blob]], None] = lambda label, blobs: None
    is_saved: bool = False


class Journal:
    def restore(self, stages: Sequence[str]) -> None:
        """Loads the saved work of a plan whose stages have these names. Collective."""

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """Returns the value saved under `name`, or else computes and saves it. Collective."""
        return compute()

    def state(self, name: str) -> SavedState:
        return SavedState()

    def begin(self, stage: str, resumes: Sequence[str], flush: Callable[[], None]) -> None:
        """Starts a stage. `flush` puts all that the stage still buffers into saved state."""

    def unmapped(self, splits: Iterable[Split]) -> Iterable[Split]:
        """The parts of these splits that no earlier run has mapped."""
        return splits

    def intervals(self, splits: Iterator[Split]) -> Iterator[Iterator[Split]]:
        """Groups the splits into intervals of work, between which a save may be made."""
        yield splits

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
