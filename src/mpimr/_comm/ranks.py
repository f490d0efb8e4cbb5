"""The world of an MPI job: collectives, remote calls, and rank 0's service of splits."""

import itertools
import math
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from mpimr._base.errors import explain
from mpimr._base.types import Array
from mpimr._comm.failure import MIN_SLEEP, FailureProtocol
from mpimr._comm.mpi import NetworkFile
from mpimr._comm.relay import RelayedFile
from mpimr._comm.world import MessageBuffer, SharedFile, World

T = TypeVar("T")
SERVER_SLEEP = 0.01  # the longest. Each waking takes the GIL from the thread that is at work


class MpiWorld(FailureProtocol):
    def __init__(self, missed_signals: list[int]) -> None:
        super().__init__()
        self._grants: deque[Any] = deque()
        self._serve: Callable[[int], None] | None = None
        self._call_ids = itertools.count()
        self._pending_calls: dict[int, list[Any]] = {}  # each list receives its call's outcome
        self._on_other_host = False  # whether this rank's host is not rank 0's
        with self.together():
            for number in missed_signals:
                signal.raise_signal(number)
            ranks = self.merge((self.hosts[0], self._mpi.allows_threads), list)
        self.hosts = [host for host, _ in ranks]
        self.can_serve = all(allows_threads for _, allows_threads in ranks)
        self._on_other_host = self.hosts[self.rank] != self.hosts[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        outer, World.remote = World.remote, self if self._on_other_host else None
        try:
            with super().together():
                yield
                if self._pending_calls:
                    self._wait_for(lambda: not self._pending_calls)
        finally:
            World.remote, self._serve = outer, None
            self._grants.clear()
            self._pending_calls.clear()

    def notify(self, message: Any) -> None:
        if self.rank == 0:
            super().notify(message)
        else:
            self._send(0, self._handle_notify, message)

    def _handle_notify(self, sender: int, message: Any) -> None:
        self.on_message(sender, message)

    def ask(self, call: Callable[[], T], rank: int = 0) -> Callable[[], T]:
        if rank == self.rank:
            return call
        call_id = next(self._call_ids)
        outcome = self._pending_calls[call_id] = []
        self._send(rank, self._handle_call, (call_id, call))

        def reply() -> T:
            self._wait_for(lambda: call_id not in self._pending_calls)
            value = outcome[0] if outcome else OSError("the job has failed")
            if isinstance(value, Exception):
                raise value
            return value

        return reply

    def _handle_call(self, sender: int, content: tuple[int, Callable[[], Any]]) -> None:
        if self._failure or self._closing:
            return
        call_id, call = content
        try:
            value = call()
        except Exception as error:
            value = error if isinstance(error, OSError) else explain(error)
        self._mpi.send((self._handle_reply.__name__, (call_id, value)), sender)

    def _handle_reply(self, sender: int, reply: tuple[int, Any]) -> None:
        self._pending_calls.pop(reply[0]).append(reply[1])

    @contextmanager
    def serving(self) -> Iterator[None]:
        stop = threading.Event()
        server = threading.Thread(target=self._answer_until, args=(stop,), daemon=True)
        server.start()
        try:
            yield
        finally:
            stop.set()
            server.join()

    def _answer_until(self, stop: threading.Event) -> None:
        """Answers calls while the main thread is in a user's code. Other messages wait for it."""
        answered = -math.inf
        while not stop.wait(min(MIN_SLEEP + (time.monotonic() - answered) / 16, SERVER_SLEEP)):
            if not self._lock.acquire(blocking=False):  # then the main thread is answering
                continue
            try:
                for sender, (method, content) in self._mpi.receive():
                    if method == self._handle_call.__name__:
                        self._run_callback(self._handle_call, sender, content)
                        answered = time.monotonic()
                    else:
                        self._inbox.append((sender, (method, content)))
            finally:
                self._lock.release()

    def deal(self, splits: Iterable[T], takers: int) -> Iterator[T]:
        if self.rank == 0:
            return self._grant(iter(splits), set(range(1, takers)))
        return self._take() if self.rank < takers else iter(())

    def _grant(self, splits: Iterator[T], takers: set[int]) -> Iterator[T]:
        def serve(rank: int) -> None:
            if (split := next(splits, None)) is None:
                takers.remove(rank)
            self._send(rank, self._handle_grant, split)

        split = next(splits, None)
        for rank in sorted(takers):  # every rank gets one split before any gets a second
            serve(rank)
        self._serve = serve
        while split is not None:
            yield split
            self.poll()
            split = next(splits, None)
        self._wait_for(lambda: not takers)

    def _take(self) -> Iterator[Any]:
        while True:
            self._wait_for(lambda: bool(self._grants))
            if (split := self._grants.popleft()) is None:
                return
            self._send(0, self._handle_split_request)  # prefetch the next split
            yield split

    def _handle_split_request(self, sender: int, nothing: None) -> None:
        if self._serve and not self._failure and not self._closing:
            self._serve(sender)

    def _handle_grant(self, sender: int, split: Any) -> None:
        self._grants.append(split)

    def broadcast(self, value: T) -> T:
        data = pickle.dumps(value, 5) if self.rank == 0 else b""
        with self._collective():
            received = self._mpi.broadcast(data, 0)
        return value if self.rank == 0 else pickle.loads(received)

    def gather(self, value: T) -> list[T]:
        data = pickle.dumps(value, 5)
        with self._collective():
            parts = self._mpi.gather(data)
        return [pickle.loads(part) for part in parts]

    def allreduce(self, values: Array, how: Literal["sum", "max"]) -> Array:
        with self._collective():
            return self._mpi.allreduce(values, how)

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        with self._collective():
            self._mpi.alltoallv(send, receive)

    def open(self, path: str) -> SharedFile:
        if len(set(self.hosts)) == 1:
            return super().open(path)
        if self._on_other_host and not os.path.exists(path):
            return RelayedFile(path, self)
        return NetworkFile(path)
