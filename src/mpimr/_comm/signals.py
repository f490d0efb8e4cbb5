"""The signals that stop a job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mpimr._base.errors import Interrupted

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def catching(handle: Callable[[int], None], numbers: tuple[int, ...] = STOPS) -> Iterator[None]:
    """Passes these signals to `handle`. An ignored SIGHUP, as under nohup, stays ignored."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                before[number] = signal.signal(number, lambda number, frame: handle(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def release() -> None:
    """Unblocks the signals that `__main__` blocks during start-up."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*STOPS, signal.SIGUSR1))


def interruption(number: int) -> Interrupted:
    name = signal.Signals(number).name
    return Interrupted(f"interrupted by {name}" + " (Ctrl-C)" * (number == signal.SIGINT))
