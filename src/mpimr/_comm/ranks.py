"""The world of an MPI job: rank 0 deals out splits and answers questions, and all exchange data."""

import itertools
import os
import pickle
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from mpimr._base.types import Array
from mpimr._comm.failure import FailureProtocol
from mpimr._comm.mpi import NetworkFile
from mpimr._comm.relay import RelayedFile
from mpimr._comm.world import MessageBuffer, SharedFile, World

T = TypeVar("T")


class MpiWorld(FailureProtocol):
    def __init__(self, missed_signals: list[int]) -> None:
        super().__init__()
        self._grants: deque[Any] = deque()
        self._serve: Callable[[int], None] | None = None
        self._tickets = itertools.count()
        self._questions: dict[int, list[Any]] = {}  # unanswered, each with a place for its outcome
        self._elsewhere = False  # than on rank 0's host
        with self.together():
            for number in missed_signals:
                signal.raise_signal(number)
            self.hosts = self.merge(self.hosts[0], list)
        self._elsewhere = self.hosts[self.rank] != self.hosts[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        outer, World.remote = World.remote, self if self._elsewhere else None
        try:
            with super().together():
                yield
                if self._questions:
                    self._wait_for(lambda: not self._questions)
        finally:
            World.remote, self._serve = outer, None
            self._grants.clear()
            self._questions.clear()

    def notify(self, message: Any) -> None:
        if self.rank == 0:
            super().notify(message)
        else:
            self._send(0, self._hear_message, message)

    def _hear_message(self, sender: int, message: Any) -> None:
        self.on_message(sender, message)

    def ask(self, call: Callable[[], T]) -> Callable[[], T]:
        if self.rank == 0:
            return call
        ticket = next(self._tickets)
        outcome = self._questions[ticket] = []
        self._send(0, self._hear_question, (ticket, call))

        def answer() -> T:
            self._wait_for(lambda: ticket not in self._questions)
            value = outcome[0] if outcome else OSError("the job has failed")
            if isinstance(value, OSError):
                raise value
            return value

        return answer

    def _hear_question(self, sender: int, question: tuple[int, Callable[[], Any]]) -> None:
        if self._failure or self._closing:
            return
        ticket, call = question
        try:
            value = call()
        except OSError as error:
            value = error
        self._send(sender, self._hear_answer, (ticket, value))

    def _hear_answer(self, sender: int, answer: tuple[int, Any]) -> None:
        self._questions.pop(answer[0]).append(answer[1])

    def deal(self, splits: Iterable[T], takers: int) -> Iterator[T]:
        if self.rank == 0:
            return self._grant(iter(splits), set(range(1, takers)))
        return self._take() if self.rank < takers else iter(())

    def _grant(self, splits: Iterator[T], takers: set[int]) -> Iterator[T]:
        def serve(rank: int) -> None:
            if (split := next(splits, None)) is None:
                takers.remove(rank)
            self._send(rank, self._hear_grant, split)

        split = next(splits, None)
        for rank in sorted(takers):  # unasked, so that none gets two before each has one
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
            self._send(0, self._hear_request)  # one ahead, so that the answer is here in time
            yield split

    def _hear_request(self, sender: int, nothing: None) -> None:
        if self._serve and not self._failure and not self._closing:
            self._serve(sender)

    def _hear_grant(self, sender: int, split: Any) -> None:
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
        if self._elsewhere and not os.path.exists(path):
            return RelayedFile(path, self)
        return NetworkFile(path)
