"""Looks after a rank whose main thread may be in a long call of a user's code.

A thread answers the other ranks in its place. When the task must end, a signal raises the
world's alarm inside that code; the engine's own code raises it only where it polls.
"""

import faulthandler
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from mpimr._base.errors import Overdue, is_in_users_code, show_users_stack
from mpimr._comm.signals import handling
from mpimr._engine.context import Context

PATIENCE = 0.05  # seconds without a poll, after which the thread takes over
GRACE = 5.0  # seconds that an overdue task gets to unwind, before the process is ended


class Watch:
    def __init__(self, context: Context) -> None:
        self._world, self._trace, self._thread = context.world, context.trace, threading.get_ident()
        self._timeout = min(context.engine.task_timeout or 0, 1e8)
        self._task, self._deadline = "", math.inf
        is_main = threading.current_thread() is threading.main_thread()
        self._signals = is_main and bool(self._timeout or context.engine.speculate)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._signals:
                stack.enter_context(handling(self._ring, [signal.SIGALRM]))
            stack.enter_context(self._world.serving(PATIENCE, self._look))
            stack.callback(self.end)
            yield

    def begin(self, task: str) -> None:
        """Starts a task, which has this name in messages."""
        self._trace.announce(task)
        if self._timeout:
            self._task, self._deadline = task, time.monotonic() + self._timeout
            if self._signals:  # which reaches code that holds the GIL, as a regex does
                signal.setitimer(signal.ITIMER_REAL, self._timeout)
            # For code that holds the GIL and takes no signals either.
            faulthandler.dump_traceback_later(self._timeout + 2 * GRACE, exit=True, file=2)

    def end(self) -> None:
        self._deadline, self._world.alarm, self._trace.task = math.inf, None, None
        if self._timeout:
            faulthandler.cancel_dump_traceback_later()
            if self._signals:
                signal.setitimer(signal.ITIMER_REAL, 0)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        self._check(frame)
        if self._world.alarm and is_in_users_code(frame):
            raise self._world.alarm

    def _look(self) -> None:
        """Runs in the thread."""
        self._trace.on_look()
        if self._timeout:
            self._check(sys._current_frames().get(self._thread))
        if (
            isinstance(alarm := self._world.alarm, Overdue)
            and time.monotonic() > self._deadline + GRACE
        ):
            self._world.abandon(alarm)
        if alarm and self._signals:
            signal.pthread_kill(self._thread, signal.SIGALRM)

    def _check(self, frame: FrameType | None) -> None:
        world = self._world
        if time.monotonic() >= self._deadline and not world.alarm:
            limit = f"--task-timeout {self._timeout:g}"
            message = f"{world.name(world.rank)} passed {limit} in {self._task}"
            world.alarm = Overdue(message + show_users_stack(frame))
