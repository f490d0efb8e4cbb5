"""How the ranks of an MPI job wait for each other, and fail together.

Every collective begins with a vote on whether all is well. A rank that fails joins the next vote
to say no, so no collective is ever left half-entered, and the world stays fit for the next job.
The error also travels point to point, through rank 0, to cut short the ranks that are at work.
If one does not come to the vote within seconds, the others clean up and abort.
"""

import atexit
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mpimr._base.errors import Error, Replan, explain
from mpimr._comm.mpi import Transport
from mpimr._comm.signals import catching, interruption
from mpimr._comm.world import World

SHORTEST_NAP, LONGEST_NAP = 20e-6, 2e-3
PATIENCE = 3.0  # seconds that a failed job waits for a rank to answer


class _Stopped(BaseException):
    """Unwinds a rank because another has failed. User code does not catch it by accident."""


class _Tally(NamedTuple):
    """The first rank of each kind, or `size` for none; and the fewest blocks that any is in."""

    failed: int
    leaving: int
    staying: int
    depth: int


class FailureProtocol(World):
    """A message is the name of a method, which is called with its sender and its content."""

    def __init__(self) -> None:
        super().__init__()
        self._mpi = Transport(self._sleep_until)
        self.rank, self.size = self._mpi.rank, self._mpi.size
        self._failure: Error | Replan | None = None  # the first that this rank knows of
        self._announced = False
        self._outvoted: _Tally | None = None  # the vote that was lost, until its error is agreed on
        self._agreed: BaseException | None = None
        self._deadline = math.inf
        self._doom: tuple[int, float] | None = None  # the status to abort with, and the delay
        self._depth = 0  # of `together` blocks
        self._closing = False  # a block has ended, and nothing more may be sent in it
        self._busy = 0  # above 0, a signal must not raise
        self._lock = threading.RLock()  # a library may read an input from a thread of its own
        if self.size > 1:
            sys.excepthook = self._report_uncaught
            atexit.register(self._leave, os.getpid())

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            self._depth += 1
            with catching(self._interrupt):
                try:
                    yield
                    with self._calm():
                        self._vote()
                        self._close_block()
                except BaseException as cause:
                    with self._calm():
                        self._agreed = self._agree_on(cause)
                    if self._agreed is cause:
                        raise
                    raise self._agreed from (None if isinstance(cause, _Stopped) else cause)
        finally:
            self._depth -= 1
            if self._doom and not self._depth:
                self._abort(*self._doom)
            late, self._signal = self._signal, None
            if late and not self._is_failing():  # too late for this block, so it is the next one's
                signal.raise_signal(late)

    def poll(self) -> None:
        with self._calm():
            self._listen()
        if self._is_failing():
            raise _Stopped

    def _is_failing(self) -> bool:
        return self._failure is not None or self._outvoted is not None

    # Messages and waits

    def _send(self, rank: int, method: Callable[[int, Any], None], content: Any = None) -> None:
        with self._calm():
            self._mpi.send((method.__name__, content), rank)

    def _listen(self) -> None:
        for sender, (method, content) in self._mpi.receive():
            self._attempt(getattr(self, method), sender, content)
        if self._doom:
            raise _Stopped
        if self._failure and not self._announced and not self._closing:
            self._announced = True
            for rank in [0] if self.rank else range(1, self.size):
                self._send(rank, self._hear_failure, self._failure)

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        """Calls back from within a wait, which an exception must not cut short."""
        try:
            call(*arguments)
        except Exception as error:
            self._failure = self._failure or explain(error)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        """Waits for what a message will bring about, unless a rank fails first."""
        with self._calm():
            self._listen()
            self._sleep_until(lambda: condition() or self._is_failing())
        if self._is_failing():
            raise _Stopped

    def _sleep_until(self, done: Callable[[], bool], *, moving: bool = False) -> None:
        start = now = time.monotonic()
        while not done():
            if isinstance(self._failure, Error):
                turn = min(self.rank, 8) / 4 + self.rank / self.size  # so that one rank speaks
                self._deadline = min(self._deadline, now + PATIENCE + turn)
                if now > self._deadline:
                    self._give_up(self._failure)
            time.sleep(min(SHORTEST_NAP + (0 if moving else (now - start) / 16), LONGEST_NAP))
            self._listen()
            before, now = now, time.monotonic()
            self.waited += 0 if moving else now - before
            if not self._closing:
                self._attempt(self.on_idle)

    @contextmanager
    def _calm(self) -> Iterator[None]:
        self._busy += 1
        try:
            with self._lock:
                yield
        finally:
            self._busy -= 1

    # SchemaTracker

    @contextmanager
    def _collective(self) -> Iterator[None]:
        with self._calm():
            self._vote()
            yield

    def _vote(self) -> None:
        if self._doom or self._outvoted:
            raise _Stopped
        tally = self._ballot(leaving=False)
        if tally.leaving < self.size:
            message = f"rank {tally.leaving} has ended, but every rank must make the same calls"
            self._give_up(Error(message), speak=self.rank == tally.staying)
        if tally.failed < self.size:
            self._outvoted = tally
            raise _Stopped

    def _ballot(self, leaving: bool) -> _Tally:
        marks = [bool(self._failure), leaving, not leaving]
        mine = np.array([*(self.rank if mark else self.size for mark in marks), self._depth])
        return _Tally(*self._mpi.allreduce(mine, "min").tolist())

    def _agree_on(self, cause: BaseException) -> Error | Replan:
        """The one error that every rank will raise, from the innermost block that all are in."""
        if not isinstance(cause, _Stopped):
            self._failure = self._failure or explain(cause)
        with suppress(_Stopped):
            self._listen()
            self._vote()
        if self._doom or not self._outvoted or self._depth > self._outvoted.depth:
            raise _Stopped
        mine, speaker = self._failure, self._outvoted.failed
        agreed = pickle.loads(self._mpi.broadcast(pickle.dumps(mine), speaker))
        self._close_block()
        if isinstance(agreed, Error):
            self._signal = None
        return mine if mine and speaker == self.rank else agreed

    def _close_block(self) -> None:
        """Receives every message in flight, and forgets the block that has ended."""
        self._closing = True
        self._listen()
        self._mpi.flush()
        self._failure = self._outvoted = None
        self._announced = self._closing = False
        self._deadline = math.inf

    def _hear_failure(self, sender: int, failure: Error | Replan) -> None:
        self._failure = self._failure or failure
        self._announced |= self.rank > 0

    def _interrupt(self, number: int) -> None:
        self._signal = number
        if not self._failure:
            self._failure = interruption(number)
            if not self._busy:
                raise self._failure

    # When agreement is impossible

    def _give_up(self, error: Error, speak: bool = True) -> NoReturn:
        """Unwinds this rank, so that it cleans up, to the outermost block, which aborts."""
        if speak:
            for rank in set(range(self.size)) - {self.rank}:
                self._send(rank, self._hear_doom, error)
            self._mpi.receive()
            _print_error(error)
        self._hear_doom(self.rank if speak else -1, error)
        raise _Stopped

    def _hear_doom(self, speaker: int, error: Error) -> None:
        self._failure, self._doom = error, (error.status, 0.3 if speaker == self.rank else 2.0)
        if self.rank in (0, speaker):
            self._attempt(self.on_abort, error)

    def _abort(self, status: int, delay: float) -> None:
        time.sleep(delay)  # for others to clean up, and the launcher to pass on what was printed
        self._mpi.abort(status)

    def _leave(self, pid: int) -> None:
        """At exit. MPI_Finalize would wait for ever for ranks that have gone on to another job."""
        if os.getpid() == pid and self._mpi.is_open:
            with suppress(_Stopped):
                if self._ballot(leaving=True).staying == self.size:
                    return
            self._abort(1, PATIENCE)

    def _report_uncaught(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        """Ends a script: one message for an error that all ranks share, and no hang for another."""
        if error is not self._agreed:
            sys.__excepthook__(kind, error, frames)
            sys.stderr.flush()
            self._abort(1, 0.1)
        elif self.rank == 0:
            _print_error(error)


def _print_error(error: BaseException) -> None:
    print(f"mpimr: error: {error}", file=sys.stderr, flush=True)
