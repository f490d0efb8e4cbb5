"""The signals that stop a job."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from mpimr._base.errors import Interrupted

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


Handler = Callable[[int, FrameType | None], object]

_replaced: dict[int, Any] = {}  # the handlers that the process had before mpimr's
_masks = threading.local()


@contextmanager
def handling(handler: Handler, numbers: Iterable[int]) -> Iterator[None]:
    """Installs a handler for this process, and not for those that it forks.

    An ignored SIGHUP, as under nohup, stays ignored.
    """
    before, outer = {}, {*_replaced}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                before[number] = signal.signal(number, handler) or signal.SIG_DFL
                _replaced.setdefault(number, before[number])
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
            if number not in outer:
                _replaced.pop(number, None)


def catching(
    handle: Callable[[int], None], numbers: tuple[int, ...] = STOPS
) -> AbstractContextManager[None]:
    """Passes the number of each of these signals to `handle`."""
    return handling(lambda number, frame: handle(number), numbers)


def _hold() -> None:
    _masks.before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, _replaced)


def _resume() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.before_fork)


def _restore_in_child() -> None:
    """A pool ends its workers with SIGTERM, and would wait for ever for one that caught it."""
    while _replaced:
        signal.signal(*_replaced.popitem())
    _resume()


# Signals wait during a fork, so that none reaches the child before it has its own handlers.
os.register_at_fork(before=_hold, after_in_parent=_resume, after_in_child=_restore_in_child)


def release() -> None:
    """Unblocks the signals that `__main__` blocks during start-up."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*STOPS, signal.SIGUSR1))


def interruption(number: int) -> Interrupted:
    name = signal.Signals(number).name
    return Interrupted(f"interrupted by {name}" + " (Ctrl-C)" * (number == signal.SIGINT))
