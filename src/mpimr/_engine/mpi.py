"""The world of an MPI job. Importing this module starts MPI; no other imports mpi4py.

Every collective begins with a vote on whether all is well. A rank that fails joins the next vote
to say no, so no collective is ever left half-entered, and the world stays fit for the next job.
The error also travels point to point, through rank 0, to cut short the ranks that are at work.
"""

import math
import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Literal, TypeVar

import numpy as np
from mpi4py import MPI

from mpimr._engine.world import Parcels, SharedFile, World
from mpimr._errors import Error, Interrupted, Replan, explain
from mpimr._types import Array
from mpimr._units import GIB

T = TypeVar("T")

ASK, GRANT, NEWS, STOP = range(4)
BURST = 50  # tests between sleeps: MPI moves data only while it is being called
SHORTEST_NAP, LONGEST_NAP = 20e-6, 2e-3
PATIENCE = 3.0  # seconds that a failed job waits for a rank to answer


class _Stopped(BaseException):
    """Unwinds a rank because another has failed. User code does not catch it by accident."""


class MpiWorld(World):
    def __init__(self) -> None:
        super().__init__()
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self._sends: list[MPI.Request] = []
        self._grants: deque[Any] = deque()
        self._serve: Callable[[int], None] | None = None
        self._failure: Error | Replan | None = None  # the first that this rank knows of
        self._agreed: BaseException | None = None
        self._announced = False
        self._deadline = math.inf
        self._outvoted: int | None = None  # the rank that lost the last vote
        self._busy = 0  # above 0, a signal must not raise
        self._comm, request = MPI.COMM_WORLD.Idup()
        while not request.Test():
            time.sleep(SHORTEST_NAP)
        with self.together():
            self.hosts = self.merge(self.hosts[0], list)
        if self.size > 1:
            sys.excepthook = self._report_uncaught

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._catching_signals():
            try:
                yield
                self._vote()
            except BaseException as cause:
                if cause is self._agreed:  # by a block nested in this one
                    raise
                with self._calm():
                    self._agreed = self._agree_on(cause)
                if self._agreed is cause:
                    raise
                raise self._agreed from (None if isinstance(cause, _Stopped) else cause)
            with self._calm():
                self._drain()

    def poll(self) -> None:
        with self._calm():
            self._listen()
        if self._failure:
            raise _Stopped

    def tell(self, news: Any) -> None:
        if self.rank == 0:
            super().tell(news)
        else:
            self._send(news, 0, NEWS)

    def deal(self, splits: Iterable[T], takers: int) -> Iterator[T]:
        if self.rank == 0:
            return self._grant(iter(splits), set(range(1, takers)))
        return self._ask() if self.rank < takers else iter(())

    def _grant(self, splits: Iterator[T], takers: set[int]) -> Iterator[T]:
        def serve(rank: int) -> None:
            if (split := next(splits, None)) is None:
                takers.remove(rank)
            self._send(split, rank, GRANT)

        split = next(splits, None)
        for rank in sorted(takers):  # unasked, so that none gets two before each has one
            serve(rank)
        self._serve = serve
        while split is not None:
            yield split
            self.poll()
            split = next(splits, None)
        self._wait_for(lambda: not takers)

    def _ask(self) -> Iterator[Any]:
        while True:
            self._wait_for(lambda: bool(self._grants))
            if (split := self._grants.popleft()) is None:
                return
            self._send(None, 0, ASK)  # one ahead, so that the answer is here when it is needed
            yield split

    def broadcast(self, value: T) -> T:
        data = self._broadcast_bytes(pickle.dumps(value, 5) if self.rank == 0 else b"", self._vote)
        return value if self.rank == 0 else pickle.loads(data)

    def gather(self, value: T) -> list[T]:
        mine = pickle.dumps(value, 5)
        sizes = np.zeros(self.size, np.int64)
        with self._collective():
            self._wait(self._comm.Igather(np.array([len(mine)], np.int64), sizes))
            data = bytearray(int(sizes.sum()))
            self._wait(self._comm.Igatherv(mine, (data, sizes.tolist())))
        ends = sizes.cumsum() if self.rank == 0 else ()
        return [
            pickle.loads(data[end - size : end]) for size, end in zip(sizes, ends, strict=False)
        ]

    def allreduce(self, values: Array, how: Literal["sum", "max"]) -> Array:
        result = np.empty_like(values)
        with self._collective():
            self._wait(self._comm.Iallreduce(values, result, MPI.SUM if how == "sum" else MPI.MAX))
        return result

    def alltoallv(self, send: Parcels, receive: Parcels) -> None:
        sides: list[Any] = [
            (side.data, (side.sizes.tolist(), side.starts.tolist()), MPI.BYTE)
            for side in (send, receive)
        ]
        with self._collective():
            waited = self.waited
            self._wait(self._comm.Ialltoallv(*sides), longest_nap=SHORTEST_NAP)
            self.waited = waited  # every rank had arrived, so that was work

    def open(self, path: str) -> SharedFile:
        return super().open(path) if len(set(self.hosts)) == 1 else _NetworkFile(path)

    # Messages

    def _send(self, message: Any, rank: int, tag: int) -> None:
        # Synchronous, so that `_drain` can tell when none is left in flight.
        with self._calm():
            self._sends.append(self._comm.issend(message, rank, tag))

    def _listen(self) -> None:
        status = MPI.Status()
        while arrival := self._comm.improbe(status=status):
            message = arrival.recv()
            try:
                if status.tag == GRANT:
                    self._grants.append(message)
                elif status.tag == STOP:
                    self._failure = self._failure or message
                    self._announced |= self.rank > 0
                elif status.tag == NEWS:
                    self.on_news(status.source, message)
                elif self._serve and not self._failure:
                    self._serve(status.source)
            except Exception as error:
                self._failure = self._failure or explain(error)
        self._sends = [request for request in self._sends if not request.Test()]
        if self._failure and not self._announced:
            self._announced = True
            for rank in [0] if self.rank else range(1, self.size):
                self._send(self._failure, rank, STOP)

    def _wait(self, request: MPI.Request, longest_nap: float = LONGEST_NAP) -> None:
        self._sleep_until(lambda: any(request.Test() for _ in range(BURST)), longest_nap)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._calm():
            self._listen()
            self._sleep_until(lambda: condition() or bool(self._failure))
        if self._failure:
            raise _Stopped

    def _sleep_until(self, done: Callable[[], bool], longest_nap: float = LONGEST_NAP) -> None:
        """MPI's own waits spin, which starves the ranks at work when cores are shared."""
        start = time.monotonic()
        while not done():
            now = time.monotonic()
            if isinstance(self._failure, Error):
                # Staggered, so that one rank speaks.
                self._deadline = min(self._deadline, now + PATIENCE + min(self.rank, 8) / 4)
                if now > self._deadline:
                    self._abort(self._failure)
            time.sleep(min(SHORTEST_NAP + (now - start) / 16, longest_nap))
            self._listen()
            self.on_idle()
        self.waited += time.monotonic() - start

    def _broadcast_bytes(self, data: bytes, first: Callable[[], None], root: int = 0) -> Any:
        size = np.array([len(data)], np.int64)
        with self._calm():
            first()
            self._wait(self._comm.Ibcast(size, root))
            view = memoryview(data if self.rank == root else bytearray(int(size[0])))
            for start in range(0, len(view), GIB):
                self._wait(self._comm.Ibcast(view[start : start + GIB], root))
        return view

    # Failure

    @contextmanager
    def _calm(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1

    @contextmanager
    def _collective(self) -> Iterator[None]:
        with self._calm():
            self._vote()
            yield

    def _interrupt(self, error: Interrupted) -> None:
        if not isinstance(self._failure, Error):
            self._failure = error
            if not self._busy:
                raise error

    def _vote(self) -> None:
        lowest = np.empty(1, np.int64)
        with self._calm():
            mine = np.array([self.rank if self._failure else self.size], np.int64)
            self._wait(self._comm.Iallreduce(mine, lowest, MPI.MIN))
            if lowest[0] < self.size:
                self._outvoted = int(lowest[0])
                raise _Stopped

    def _agree_on(self, cause: BaseException) -> Error | Replan:
        """The one error that every rank will raise."""
        if not isinstance(cause, _Stopped):
            self._failure = self._failure or explain(cause)
        if self._outvoted is None:
            self._listen()
            try:
                self._vote()
            except _Stopped:
                self._announced = True
        assert self._outvoted is not None
        failure, speaker = self._failure, self._outvoted
        data = self._broadcast_bytes(pickle.dumps(failure), lambda: None, speaker)
        self._drain()
        return failure if failure and speaker == self.rank else pickle.loads(data)

    def _drain(self) -> None:
        """Receives every message in flight, and forgets the block that has ended."""
        self._announced, self._serve = True, None
        self._listen()
        self._sleep_until(lambda: not self._sends)
        self._wait(self._comm.Ibarrier())
        self._grants.clear()
        self._failure = self._outvoted = None
        self._announced, self._deadline = False, math.inf

    def _abort(self, error: Error) -> None:
        print(f"mpimr: error: {error}", file=sys.stderr, flush=True)
        self._silence_and_abort(error.status)

    def _silence_and_abort(self, status: int) -> None:
        time.sleep(0.1)  # for the launcher to pass on what was printed
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own message would add nothing
        MPI.COMM_WORLD.Abort(status)

    def _report_uncaught(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        """Ends a script: one message for an error that all ranks share, and no hang for another."""
        if error is not self._agreed:
            sys.__excepthook__(kind, error, frames)
            sys.stderr.flush()
            self._silence_and_abort(1)
        elif self.rank == 0:
            print(f"mpimr: error: {error}", file=sys.stderr, flush=True)


class _NetworkFile:
    """Writes through MPI-IO, which knows how NFS and Lustre must be treated."""

    def __init__(self, path: str) -> None:
        with self._as_os_error():
            self._file = MPI.File.Open(MPI.COMM_SELF, path, MPI.MODE_WRONLY)

    def write(self, offset: int, data: memoryview) -> None:
        status = MPI.Status()
        with self._as_os_error():
            while data:
                self._file.Write_at(offset, data[:GIB], status)
                if not (written := status.Get_count(MPI.BYTE)):
                    raise OSError("nothing more could be written; is the disk full?")
                data, offset = data[written:], offset + written

    def close(self) -> None:
        with self._as_os_error():
            self._file.Close()

    @staticmethod
    @contextmanager
    def _as_os_error() -> Iterator[None]:
        try:
            yield
        except MPI.Exception as error:
            raise OSError(MPI.Get_error_string(error.Get_error_class())) from error
