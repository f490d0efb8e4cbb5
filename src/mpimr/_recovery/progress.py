"""Work in small portions, so that a job can save and stop soon after its time is up."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from mpimr._engine.context import Context
from mpimr._engine.journal import Progress
from mpimr._recovery.checkpoint import Deadline

T = TypeVar("T")
LEAST_WORK = 1.0  # seconds. A shorter task is finished, since a stopped one must be read again


class Portion:
    """How much to do between two looks at the clock, so as to take about `seconds`."""

    def __init__(self, size: int, seconds: float) -> None:
        self.size, self._seconds, self._last = size, seconds, (0, 0.0)

    def adjust(self, size: int, seconds: float) -> None:
        (size_before, seconds_before), self._last = self._last, (size, seconds)
        # If half as much takes as long, the time goes into starting, as in opening a file.
        if size <= size_before // 2 + 1 and seconds > max(0.75 * seconds_before, self._seconds):
            self._seconds = 4 * seconds
        self.size = max(self.size, 2 * size) if seconds < self._seconds else size // 2 + 1


class TimedProgress(Progress):
    def __init__(self, resumed: int, batch: Portion, deadline: Deadline, context: Context) -> None:
        """`batch` is the number of items for one call of a function that takes many."""
        self.resumed, self.done = resumed, 0
        self._batch, self._deadline, self._context = batch, deadline, context
        self._began = time.monotonic()

    def reading(self, batches: Iterator[T]) -> Iterator[T]:
        counters, tallies = self._context.counters, self._context.tallies
        bad, tallied = 0, Counter[str]()
        while not self.stopped:
            bad -= counters["bad_records"]
            tallied.subtract(tallies)
            if (batch := next(batches, None)) is None:
                return
            bad += counters["bad_records"]
            tallied.update(tallies)
            yield batch
        # The run that finishes this split reads all of it, and counts these again.
        counters["bad_records"] -= bad
        tallies.subtract(tallied)

    def skip(self, count: int) -> int:
        if skipped := min(max(self.resumed - self.done, 0), count):
            self.done, self._began = self.done + skipped, time.monotonic()
        return skipped

    def advance(self, count: int) -> None:
        self.done += count
        self.stopped = self._deadline.is_due and time.monotonic() > self._began + LEAST_WORK

    def portions(self, count: int, is_whole: bool = False) -> Iterator[range]:
        rest = range(self.skip(count), count)
        while rest and not self.stopped:
            size = count if is_whole else self._batch.size
            some, rest, began = rest[:size], rest[size:], time.monotonic()
            yield some
            self._batch.adjust(len(some), time.monotonic() - began)
            self.advance(len(some))
