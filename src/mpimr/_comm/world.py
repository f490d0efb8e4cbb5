"""The ranks of a job, as the engine sees them. The base class is a single process, with no MPI."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from mpimr._base.errors import Error, explain
from mpimr._base.types import Array
from mpimr._comm.signals import catching, interruption

T = TypeVar("T")


class MessageBuffer(NamedTuple):
    """One side of an Alltoallv: rank r's bytes are data[starts[r]:][:sizes[r]]."""

    data: Array
    sizes: Array
    starts: Array


class SharedFile(Protocol):
    """An existing file, of which several ranks write disjoint ranges."""

    def write(self, offset: int, data: memoryview) -> None: ...
    def sync(self) -> None: ...
    def close(self) -> None: ...


class LocalFile:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY)

    def write(self, offset: int, data: memoryview) -> None:
        write_at(self._descriptor, offset, data)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def write_at(descriptor: int, offset: int, data: memoryview) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def sync(path: str) -> None:
    """Returns once a file, or the list of a folder's files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class World:
    """Use it inside `together`. All but poll, notify, ask, serving and open are collective."""

    rank = 0
    size = 1
    can_serve = True  # False if MPI was started without full support for threads
    remote: ClassVar["World | None"] = None  # set inside `together`, on hosts other than rank 0's

    def __init__(self) -> None:
        self.hosts = [os.uname().nodename]  # indexed by rank
        self.on_message: Callable[[int, Any], None] = lambda rank, message: None
        self.on_idle: Callable[[], None] = lambda: None
        self.on_abort: Callable[[Error], None] = lambda error: None
        self.waited = 0.0  # seconds spent waiting for other ranks
        self._signal: int | None = None  # a signal that has arrived but not yet stopped a job

    @contextmanager
    def together(self) -> Iterator[None]:
        """Runs a block on every rank. If it raises on one, the same error is raised on all."""
        with catching(self._interrupt):
            try:
                yield
                self.poll()
            except (Exception, KeyboardInterrupt) as cause:
                self._signal = None
                if (error := explain(cause)) is cause:
                    raise
                raise error from cause

    def poll(self) -> None:
        """Handles messages, and raises if a rank has failed. Long loops call it often."""
        if self._signal:  # a user's `except` swallowed the first interruption
            raise interruption(self._signal)

    def notify(self, message: Any) -> None:
        """Passes a message to `on_message` on rank 0, without waiting."""
        self.on_message(self.rank, message)

    def ask(self, call: Callable[[], T], rank: int = 0) -> Callable[[], T]:
        """Has a rank make a short call at its next poll. Returns a function that awaits it."""
        return call

    @contextmanager
    def serving(self) -> Iterator[None]:
        """In this block, the rank answers `ask` even if it never polls. It needs `can_serve`."""
        yield

    def deal(self, splits: Iterable[T], takers: int) -> Iterator[T]:
        """Yields this rank's splits. Rank 0 grants them on demand to the first `takers` ranks."""
        return iter(splits)

    def broadcast(self, value: T) -> T:
        """Returns rank 0's value on every rank."""
        return value

    def gather(self, value: T) -> list[T]:
        """Returns every rank's value on rank 0, and an empty list elsewhere."""
        return [value]

    def allreduce(self, values: Array, how: Literal["sum", "max"]) -> Array:
        return values

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        size, source, target = send.sizes[0], send.starts[0], receive.starts[0]
        receive.data[target : target + size] = send.data[source : source + size]

    def open(self, path: str) -> SharedFile:
        """Opens for writing a file that rank 0 has created. `path` is its path on rank 0's host."""
        return LocalFile(path)

    def once(self, compute: Callable[[], T]) -> T:
        """Calls `compute` on rank 0 only, and broadcasts the result."""
        return self.broadcast(compute() if self.rank == 0 else None)  # type: ignore[return-value]

    def merge(self, value: T, combine: Callable[[list[T]], Any]) -> Any:
        """Gathers the values, calls `combine` on them on rank 0, and broadcasts the result."""
        values = self.gather(value)
        return self.once(lambda: combine(values))

    def _interrupt(self, number: int) -> None:
        self._signal = number
        raise interruption(number)
