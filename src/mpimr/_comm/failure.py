"""How the ranks of an MPI job wait for each other, and fail together.

Every collective begins with a vote: an allreduce of whether any rank has failed. A failed rank
joins the next vote, so no collective is left half-entered and the next job can reuse the world.
The error is also sent point to point, through rank 0, to interrupt ranks that are still working.
If a rank does not reach the vote within seconds, the others clean up and abort.

A rank that freezes sends nothing, so each also listens to the heartbeat of the one before it.
"""

import atexit
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mpimr._base.errors import Error, Replan, explain, print_error
from mpimr._comm import parent
from mpimr._comm.heartbeat import Heartbeat
from mpimr._comm.mpi import Transport
from mpimr._comm.signals import catching, interruption
from mpimr._comm.world import MIN_SLEEP, World
from mpimr._ext.pulse import on_exit

MAX_SLEEP = 2e-3
VOTE_TIMEOUT = 3.0  # seconds that a failed job waits for a rank to answer


class _Stopped(BaseException):
    """Unwinds a rank because another has failed. User code does not catch it by accident."""


class _VoteResult(NamedTuple):
    """The lowest rank in each state (`size` if there is none), and the least `together` depth."""

    failed: int
    exiting: int
    running: int
    depth: int


class FailureProtocol(World):
    """A message names a `_handle_*` method, which the receiver calls with sender and content."""

    def __init__(self) -> None:
        super().__init__()
        self._mpi = Transport(self._sleep_until)
        self.rank, self.size = self._mpi.rank, self._mpi.size
        self._inbox: deque[tuple[int, Any]] = deque()  # messages that are yet to be handled
        self._failure: Error | Replan | None = None  # the first one that this rank learned of
        self._announced = False
        self._failed_vote: _VoteResult | None = None  # kept until its error is agreed on
        self._agreed: BaseException | None = None
        self._deadline = math.inf
        self._pending_abort: tuple[int, float] | None = None  # exit status and delay
        self._depth = 0  # how many `together` blocks this rank is inside
        self._closing = False  # a block has ended, and nothing more may be sent in it
        self._critical_depth = 0  # while above 0, a signal is recorded but not raised
        self._polled = 0.0  # when messages were last handled, other than by `serving`
        self._heartbeat: Heartbeat | None = None
        self._silence_limit = parent.launch.silence_limit
        if self.size > 1:
            sys.excepthook = self._report_uncaught
            atexit.register(self._at_exit, os.getpid())

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            self._depth += 1
            self.limit_silence(self._silence_limit)
            with catching(self._interrupt):
                try:
                    yield
                    with self.exclusive():
                        self._vote()
                        self._close_block()
                except BaseException as cause:
                    with self.exclusive():
                        self._agreed = self._agree_on(cause)
                    if self._agreed is cause:
                        raise
                    raise self._agreed from (None if isinstance(cause, _Stopped) else cause)
        finally:
            self._depth -= 1
            self.limit_silence(self._silence_limit)
            if self._pending_abort and not self._depth:
                self._abort(*self._pending_abort)
            late, self._signal = self._signal, None
            if late and not self._is_failing():  # it came after the last vote, so deliver it again
                signal.raise_signal(late)

    def poll(self) -> None:
        with self.exclusive():
            self._progress()
        self.check()

    def check(self) -> None:
        if self._is_failing():
            raise _Stopped

    def _is_failing(self) -> bool:
        return self._failure is not None or self._failed_vote is not None

    # Messages and waits

    def _send(self, rank: int, method: Callable[[int, Any], None], content: Any = None) -> None:
        with self.exclusive():
            self._mpi.send((method.__name__, content), rank)

    def _progress(self) -> None:
        self._polled = time.monotonic()
        self._inbox += self._mpi.receive()
        while self._inbox:
            sender, (method, content) = self._inbox.popleft()
            self._run_callback(getattr(self, method), sender, content)
        if self._pending_abort:
            raise _Stopped
        if self._failure and not self._announced and not self._closing:
            self._announced = True
            for rank in [0] if self.rank else range(1, self.size):
                self._send(rank, self._handle_failure, self._failure)

    def _run_callback(self, call: Callable[..., None], *arguments: Any) -> None:
        """Records a callback's exception as the failure, so that it cannot break off a wait."""
        try:
            call(*arguments)
        except Exception as error:
            self._failure = self._failure or explain(error)

    def wait_for(self, condition: Callable[[], bool]) -> None:
        with self.exclusive():
            self._progress()
            self._sleep_until(lambda: condition() or self._is_failing())
        self.check()

    def _sleep_until(self, done: Callable[[], bool], *, transferring: bool = False) -> None:
        start = now = time.monotonic()
        while not done():
            if isinstance(self._failure, Error):
                stagger = min(self.rank, 8) / 4 + self.rank / self.size  # one rank times out first
                self._deadline = min(self._deadline, now + VOTE_TIMEOUT + stagger)
                if now > self._deadline:
                    self._give_up(self._failure)
            time.sleep(min(MIN_SLEEP + (0 if transferring else (now - start) / 16), MAX_SLEEP))
            self._progress()
            before, now = now, time.monotonic()
            self.waited += 0 if transferring else now - before
            if not self._closing:
                self._run_callback(self.on_idle)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()  # which gets the signals
        self._critical_depth += is_main
        try:
            with self._lock:
                yield
        finally:
            self._critical_depth -= is_main

    # Votes

    @contextmanager
    def _collective(self) -> Iterator[None]:
        with self.exclusive():
            self._vote()
            yield

    def _vote(self) -> None:
        if self._pending_abort or self._failed_vote:
            raise _Stopped
        result = self._reduce_votes(exiting=False)
        if result.exiting < self.size:
            message = f"rank {result.exiting} has ended, but every rank must make the same calls"
            self._give_up(Error(message), report=self.rank == result.running)
        if result.failed < self.size:
            self._failed_vote = result
            raise _Stopped

    def _reduce_votes(self, exiting: bool) -> _VoteResult:
        marks = [bool(self._failure), exiting, not exiting]
        mine = np.array([*(self.rank if mark else self.size for mark in marks), self._depth])
        return _VoteResult(*self._mpi.allreduce(mine, "min").tolist())

    def _agree_on(self, cause: BaseException) -> Error | Replan:
        """Picks the error that all ranks raise, in the innermost block that they all are in."""
        if not isinstance(cause, _Stopped):
            self._failure = self._failure or explain(cause)
        with suppress(_Stopped):
            self._progress()
            self._vote()
        if self._pending_abort or not self._failed_vote or self._depth > self._failed_vote.depth:
            raise _Stopped
        mine, reporter = self._failure, self._failed_vote.failed
        agreed = pickle.loads(self._mpi.broadcast(pickle.dumps(mine), reporter))
        self._close_block()
        if isinstance(agreed, Error):
            self._signal = None
        return mine if mine and reporter == self.rank else agreed

    def _close_block(self) -> None:
        """Receives every message in flight, and resets the failure state for the next block."""
        self._closing = True
        self._progress()
        self._mpi.flush()
        self._failure = self._failed_vote = None
        self._announced = self._closing = False
        self._deadline = math.inf

    def _handle_failure(self, sender: int, failure: Error | Replan) -> None:
        self._failure = self._failure or failure
        self._announced |= self.rank > 0

    def _interrupt(self, number: int) -> None:
        self._signal = number
        if not self._failure:
            self._failure = interruption(number)
            if not self._critical_depth:
                raise self._failure

    # Silence

    def _start_heartbeat(self) -> None:
        """Collective."""
        if self.size == 1 or not self.can_serve:
            self._heartbeat = Heartbeat(self.rank)
            return
        self._heartbeat = Heartbeat(self.rank, self._mpi.open_ring(), self._report_silence)
        self._mpi.before_finalize(self._stop_heartbeat)

    def _stop_heartbeat(self) -> None:
        """Collective."""
        heartbeat, self._heartbeat = self._heartbeat, None
        if heartbeat and self.can_serve:
            heartbeat.stop()
            self._mpi.close_ring()

    def limit_silence(self, seconds: float) -> None:
        self._silence_limit = seconds
        if self._heartbeat:  # between jobs, the ranks are the script's affair
            self._heartbeat.pulse.limit = seconds if self._depth else 0

    def _report_silence(self) -> None:
        silent = (self.rank - 1) % self.size
        message = f"{self.name(silent)} gave no sign of life for {self._silence_limit:g} s"
        self.abandon(Error(message), died=True, silent=silent)

    # When agreement is impossible

    def _give_up(self, error: Error, report: bool = True) -> NoReturn:
        """Unwinds this rank so that it cleans up. The outermost block then calls MPI_Abort."""
        if report:
            for rank in set(range(self.size)) - {self.rank}:
                self._send(rank, self._handle_abort, error)
            self._mpi.receive()
            parent.tell_failure(error)
        self._handle_abort(self.rank if report else -1, error)
        raise _Stopped

    def _handle_abort(self, reporter: int, error: Error) -> None:
        self._failure = error
        self._pending_abort = error.status, 0.3 if reporter == self.rank else 2.0
        if self.rank in (0, reporter):
            self._run_callback(self.on_abort, error)

    def _abort(self, status: int, delay: float) -> NoReturn:
        time.sleep(delay)  # lets other ranks clean up, and the launcher forward what was printed
        on_exit(None)
        self._mpi.abort(status)
        super()._abort(status, 0)  # MPICH may return before its launcher has acted

    def _at_exit(self, pid: int) -> None:
        """Aborts if other ranks have begun another job, as MPI_Finalize would wait for ever."""
        if os.getpid() == pid and self._mpi.is_open:
            with suppress(_Stopped):
                if self._reduce_votes(exiting=True).running == self.size:
                    self._stop_heartbeat()
                    return
            self._abort(1, VOTE_TIMEOUT)

    def _report_uncaught(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        """Rank 0 prints an error that all ranks share. Any other aborts, so that no rank hangs."""
        if error is not self._agreed:
            sys.__excepthook__(kind, error, frames)
            sys.stderr.flush()
            self._abort(1, 0.1)
        elif self.rank == 0:
            print_error(error)
