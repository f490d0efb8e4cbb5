"""The ranks of a job, as the engine sees them. The base class is a single process, with no MPI."""

import errno
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Protocol, TypeVar

from mpimr._base.errors import Error, explain, print_error
from mpimr._base.types import Array
from mpimr._comm import leftovers, parent
from mpimr._comm.signals import catching, interruption
from mpimr._ext.pulse import on_exit
from mpimr._ext.records import start_writing

T = TypeVar("T")
MIN_SLEEP = 20e-6
SERVER_SLEEP = 0.01  # each waking of a thread takes the GIL from the one that is at work
LEAST_SHARE = 16  # items, for which it pays to ask a rank for help
WRITE_BACK, LARGE_FILE = 8 << 20, 64 << 20  # bytes, that one rank has written
LONG_RUN = 256 << 10  # bytes in a write
_exit = os._exit


class MessageBuffer(NamedTuple):
    """One side of an Alltoallv: rank r's bytes are data[starts[r]:][:sizes[r]]."""

    data: Array
    sizes: Array
    starts: Array


class _Chore(NamedTuple):
    """Rank 0's call for help, to the ranks that wait in `once`."""

    function: Callable[[Any], Any]


class SharedFile(Protocol):
    """An existing file, of which several ranks write disjoint ranges."""

    def write(self, offset: int, data: memoryview) -> None: ...
    def sync(self) -> None: ...
    def close(self) -> None: ...


class LocalFile:
    """With `write_back`, the disk works while the rank does, so that a `sync` has little left.

    A large file's pages are then freed once they are on the disk, and serve for the next ones.
    Those of short runs stay, as a page that two runs share would have to be read back.
    """

    def __init__(self, path: str, write_back: bool = False) -> None:
        self._descriptor = os.open(path, os.O_WRONLY)
        self._write_back, self._dirty, self._size, self._writes = write_back, 0, 0, 0

    def write(self, offset: int, data: memoryview) -> None:
        write_at(self._descriptor, offset, data)
        self._dirty, self._writes = self._dirty + len(data), self._writes + 1
        if self._write_back and self._dirty > WRITE_BACK:
            is_in_long_runs = self._dirty > LONG_RUN * self._writes
            self._dirty, self._writes, self._size = 0, 0, self._size + self._dirty
            start_writing(self._descriptor)
            if is_in_long_runs and self._size > LARGE_FILE and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def write_at(descriptor: int, offset: int, data: memoryview) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def sync(path: str) -> None:
    """Returns once a file, or the list of a folder's files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems, such as CIFS, cannot sync a folder and have no need to.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not os.path.isdir(path):
            raise
    finally:
        os.close(descriptor)


class World:
    """Use it inside `together`."""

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
        self.alarm: BaseException | None = None  # set from outside, to end the task at hand
        self._signal: int | None = None  # a signal that has arrived but not yet stopped a job
        self._has_helpers = False
        self._lock = threading.RLock()
        self._listeners: dict[str, Callable[[int, Any], None]] = {}
        self._early: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)  # by topic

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

    # What a rank does alone

    def poll(self) -> None:
        """Handles messages, and raises if a rank has failed. Long loops call it often."""
        if self._signal:  # a user's `except` swallowed the first interruption
            raise interruption(self._signal)

    def check(self) -> None:
        """Raises if a rank is known to have failed. Unlike `poll`, a listener may call it."""

    def notify(self, message: Any) -> None:
        """Passes a message to `on_message` on rank 0, without waiting."""
        self.on_message(self.rank, message)

    def ask(self, call: Callable[[], T], rank: int = 0) -> Callable[[], T]:
        """Has a rank make a short call at its next poll. Returns a function that awaits it."""
        return call

    def post(self, rank: int, topic: str, message: Any) -> None:
        """Passes a message to a rank's listener for the topic, once it has one."""
        with self.exclusive():
            self._handle_post(self.rank, (topic, message))

    def _handle_post(self, sender: int, content: tuple[str, Any]) -> None:
        topic, message = content
        if listener := self._listeners.get(topic):
            listener(sender, message)
        else:
            self._early[topic].append((sender, message))

    @contextmanager
    def listening(self, topic: str, listener: Callable[[int, Any], None]) -> Iterator[None]:
        """The listener gets each sender and message. It is `exclusive`, and must not wait."""
        try:
            with self.exclusive():
                self._listeners[topic] = listener
                for sender, message in self._early.pop(topic, ()):
                    listener(sender, message)
            yield
        finally:
            self._listeners.pop(topic, None)

    def wait_for(self, condition: Callable[[], bool]) -> None:
        """Handles messages until `condition()` is true. Raises if a rank fails first."""
        assert condition(), "a rank that is alone has nothing to wait for"

    def exclusive(self) -> AbstractContextManager[Any]:
        """A block in which no other thread handles a message."""
        return self._lock

    @contextmanager
    def serving(
        self, patience: float = 0, chore: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Runs a thread that answers other ranks once this one has not polled for `patience`.

        That needs `can_serve`. The thread also calls `chore` whenever it wakes.
        """
        stop, longest = threading.Event(), max(patience, SERVER_SLEEP)

        def serve() -> None:
            answered = -math.inf
            while not stop.wait(min(MIN_SLEEP + (time.monotonic() - answered) / 16, longest)):
                answered = self._answer(patience, answered)
                chore()

        server = threading.Thread(target=serve, daemon=True)
        server.start()
        try:
            yield
        finally:
            stop.set()
            server.join()

    def _answer(self, patience: float, answered: float) -> float:
        """Answers any requests. Returns the time of the last one: `answered`, if none came."""
        return answered

    def open(self, path: str, write_back: bool = False) -> SharedFile:
        """Opens for writing a file that rank 0 has created. `path` is its path on rank 0's host."""
        return LocalFile(path, write_back)

    # Ending without the other ranks' agreement

    def limit_silence(self, seconds: float) -> None:
        """From now on, a rank that gives no sign of life for so long is dead. 0 is no limit."""

    def name(self, rank: int) -> str:
        return f"rank {rank} on {self.hosts[rank]}"

    @contextmanager
    def guarding_exit(self) -> Iterator[None]:
        """In this block, an exit of the process is a death, whatever status it asks for."""
        if os._exit is not _exit:  # an outer block has seen to it
            yield
            return
        process = os.getpid()

        def exit(status: int | None = None) -> NoReturn:
            if os.getpid() != process:  # a child that the job has forked
                _exit(status or 0)
            call = "exit" if status is None else f"os._exit({status})"
            self.abandon(Error(f"{self.name(self.rank)} called {call} during the job"), died=True)

        os._exit = exit
        on_exit(exit)
        try:
            yield
        finally:
            os._exit = _exit
            on_exit(None)

    def abandon(self, error: Error, died: bool = False, silent: int | None = None) -> NoReturn:
        """Ends every rank at once, from any thread. If a rank `died`, the parent may try again."""
        with suppress(Exception):
            self.on_abort(error)
        leftovers.remove(leftovers.known)
        if not died:
            parent.tell_failure(error)
        elif parent.launch.token:
            parent.tell("dead", str(error), silent)
        else:
            print_error(error)
        self._abort(error.status, 0.3)

    def _abort(self, status: int, delay: float) -> NoReturn:
        _exit(status)

    # Collectives

    def barrier(self) -> None:
        """Returns once every rank has called it."""

    def broadcast(self, value: T) -> T:
        """Returns rank 0's value on every rank."""
        return value

    def gather(self, value: T) -> list[T]:
        """Returns every rank's value on rank 0, and an empty list elsewhere."""
        return [value]

    def scatter(self, values: Sequence[T]) -> T:
        """Returns this rank's item of rank 0's values."""
        return values[0]

    def allreduce(self, values: Array, how: Literal["sum", "max", "or"]) -> Array:
        return values

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        size, source, target = send.sizes[0], send.starts[0], receive.starts[0]
        receive.data[target : target + size] = send.data[source : source + size]

    def once(self, compute: Callable[[], T]) -> T:
        """Calls `compute` on rank 0 only, and broadcasts the result. It may call `spread`."""
        if self.rank:
            while isinstance(value := self.broadcast(None), _Chore):
                self._help(value.function, [])
            return value  # type: ignore[return-value]
        outer, self._has_helpers = self._has_helpers, self.size > 1
        try:
            result = compute()
        finally:
            self._has_helpers = outer
        return self.broadcast(result)

    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """As `map`. Inside `once`, the ranks that wait for rank 0 each take some of the items."""
        if not self._has_helpers or (ranks := min(self.size, len(items) // LEAST_SHARE)) < 2:
            return [*map(function, items)]
        self.broadcast(_Chore(function))
        edges = [len(items) * min(rank, ranks) // ranks for rank in range(self.size + 1)]
        shares = self._help(function, [items[start:stop] for start, stop in pairwise(edges)])
        for share in shares:
            if isinstance(share, BaseException):  # that of the first item, on any number of ranks
                raise share
        return [result for share in shares for result in share]

    def _help(self, function: Callable[[Any], Any], shares: list[Sequence[Any]]) -> list[Any]:
        results: Any = []
        for item in self.scatter(shares):
            self.poll()
            try:
                results.append(function(item))
            except Exception as error:
                results = explain(error)
                break
        return self.gather(results)

    def merge(self, value: T, combine: Callable[[list[T]], Any]) -> Any:
        """Gathers the values, calls `combine` on them on rank 0, and broadcasts the result."""
        values = self.gather(value)
        return self.once(lambda: combine(values))

    def share_out(self, value: Any, divide: Callable[[list[Any]], Sequence[T]]) -> T:
        """As `merge`, but `divide` returns a part for each rank, which gets only its own."""
        values = self.gather(value)
        return self.scatter(divide(values) if self.rank == 0 else ())

    def _interrupt(self, number: int) -> None:
        self._signal = number
        raise interruption(number)
