"""Where the engine meets checkpoints. These classes are the journal of a job that saves nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from mpimr._engine.exchange import Delivery
    from mpimr._engine.splits import Split
    from mpimr._engine.spool import Blob
    from mpimr._engine.stage import Stage
    from mpimr._engine.store import Store

T = TypeVar("T")
Item = tuple[Any, Sequence["Blob"]]  # a label that JSON can hold, and bytes


def written_to(path: str) -> str:
    """The name of the counter of the bytes written to an output."""
    return f"_written to {path}"


class SavedState:
    """Holds what finished work has produced, so that the two are saved together."""

    saving = False  # whether the work in hand will be saved
    restored: Sequence[Item] = ()  # this rank's share of what earlier runs put here

    def put(self, label: Any, blobs: Sequence["Blob"] = ()) -> None:
        pass


class Journal:
    """Every rank makes the same calls in the same order, and so does a run that resumes."""

    def remember(self, compute: Callable[[], T]) -> T:
        """A choice that saved work depends on: a literal, the same on every rank."""
        return compute()

    def shelf(self, flush: Callable[[], object] | None = None) -> SavedState:
        """`flush` is called at the end of each stretch of work, to `put` what is still in hand."""
        return SavedState()

    def unmapped(self, stage: "Stage") -> Iterable["Split"]:
        """Begins a stage. The parts of its splits that are yet to be mapped."""
        return stage.splits()

    def stretches(self, splits: Iterator["Split"]) -> Iterator[Iterator["Split"]]:
        """The splits, in stretches between which a save may be made."""
        yield splits

    def drop_reduced(self, store: "Store") -> None:
        pass

    def reducing(self, deliveries: Iterator["Delivery"]) -> Iterator["Delivery"]:
        return deliveries

    def check(self) -> None:
        """Raises if the job must stop now, in work that cannot be saved."""

    def name_for(self, output: str) -> str:
        """A token for the name of an output in the making. On rank 0."""
        return os.urandom(6).hex()

    def lay_out(self, path: str, make: Callable[[str], T]) -> T:
        """Makes a file that saved work may be written to, unless an earlier run did. On rank 0."""
        return make(path)

    def keeps(self, path: str, sync: Callable[[], None]) -> bool:
        """Whether such a file outlasts a failure. If so, `sync` is called before each save."""
        return False

    def release(self, path: str, publishing: bool = False) -> None:
        """The file is about to change in a way that cannot be resumed. On rank 0."""
