"""The world of an MPI job: collectives, messages and remote calls."""

import fcntl
import itertools
import math
import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from mpimr._base.errors import explain
from mpimr._base.types import Array
from mpimr._comm.failure import FailureProtocol
from mpimr._comm.mpi import NetworkFile
from mpimr._comm.relay import RelayedFile
from mpimr._comm.world import MessageBuffer, SharedFile, World

T = TypeVar("T")


class MpiWorld(FailureProtocol):
    def __init__(self, missed_signals: list[int]) -> None:
        super().__init__()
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
        self._start_heartbeat()

    @contextmanager
    def together(self) -> Iterator[None]:
        outer, World.remote = World.remote, self if self._on_other_host else None
        try:
            with super().together():
                yield
                if self._pending_calls:
                    self.wait_for(lambda: not self._pending_calls)
        finally:
            World.remote = outer
            self._early.clear()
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
            self.wait_for(lambda: call_id not in self._pending_calls)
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

    def post(self, rank: int, topic: str, message: Any) -> None:
        if rank == self.rank:
            super().post(rank, topic, message)
        else:
            self._send(rank, self._handle_post, (topic, message))

    def _handle_post(self, sender: int, content: tuple[str, Any]) -> None:
        if not self._failure and not self._closing:
            super()._handle_post(sender, content)

    def _answer(self, patience: float, answered: float) -> float:
        """Messages about failure, and replies, wait for the main thread."""
        if time.monotonic() < self._polled + patience or not self.can_serve:
            return -math.inf
        if not self._lock.acquire(blocking=False):  # then the main thread is answering
            return answered
        try:
            for sender, (method, content) in self._mpi.receive():
                if method in ("_handle_call", "_handle_post", "_handle_notify"):
                    self._run_callback(getattr(self, method), sender, content)
                    answered = answered if method == "_handle_notify" else time.monotonic()
                else:
                    self._inbox.append((sender, (method, content)))
            return answered
        finally:
            self._lock.release()

    def barrier(self) -> None:
        with self._collective():
            pass  # its vote has waited for every rank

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

    def scatter(self, values: Sequence[T]) -> T:
        parts = [pickle.dumps(value, 5) for value in values]
        with self._collective():
            return pickle.loads(self._mpi.scatter(parts))

    def allreduce(self, values: Array, how: Literal["sum", "max", "or"]) -> Array:
        with self._collective():
            return self._mpi.allreduce(values, how)

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        with self._collective():
            self._mpi.alltoallv(send, receive)

    def open(self, path: str, write_back: bool = False) -> SharedFile:
        if len(set(self.hosts)) == 1:
            return super().open(path, write_back)
        if self._on_other_host and not os.path.exists(path):
            return RelayedFile(path, self)
        if _has_locks(path):
            return NetworkFile(path)
        return RelayedFile(path, self) if self._on_other_host else super().open(path, write_back)


def _has_locks(path: str) -> bool:
    """MPI-IO aborts the job on an NFS that has none. Only one host may then write."""
    with open(path, "rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 1 << 62)  # far beyond any data
        except OSError:
            return False
    return True
