"""Decides which rank maps which split. It sends nothing: `dealing` carries its decisions."""

import itertools
import time
from collections.abc import Iterable
from typing import NamedTuple

from mpimr._engine.splits import Split, Stream

FIRST_SHARE = 1 / 8  # of a split, for a rank whose speed is not yet known
LEAST_SHARE = 1 / 32
LEAST_SECONDS = 0.01  # of work, below which a split is not trimmed
OVERDUE = 3  # times the usual time for its size, after which a split may be repeated
LEAST_OVERDUE = 0.2  # seconds
MOST_COPIES = 3

Address = tuple[int, int]  # of a dealer: its rank, and the number of the stream that it deals


class Pace(NamedTuple):
    """What a rank has mapped in this stage."""

    size: int = 0
    seconds: float = 0


class Grant(NamedTuple):
    split: Split | None
    number: int = 0
    later: bool = False  # with no split: one may yet fall overdue, so ask again
    streams: tuple[Address, ...] = ()  # with no split: other dealers, who may have some left


class SplitQueue:
    """With `trims`, a slow rank gets part of a split. With `repeats`, overdue ones go out again."""

    def __init__(self, splits: Iterable[Split], trims: bool, repeats: bool) -> None:
        self._splits, self._trims, self._repeats = iter(splits), trims, repeats
        self._numbers = itertools.count(1)
        self._rest: Split | None = None  # of the last split, if it was trimmed
        self._size = 0  # of that split, before it was
        self._paces: dict[int, Pace] = {}
        self._total = Pace()
        self._streams: list[Address] = []
        # The splits that are out, oldest first: each with its ranks, and when the last got it.
        self._open: dict[int, tuple[Split, list[int], float]] = {}

    def refill(self, splits: Iterable[Split]) -> None:
        """Call it only once the queue is empty."""
        self._splits = iter(splits)

    def peek(self) -> Split | None:
        if not self._rest and (split := next(self._splits, None)):
            self._rest, self._size = split, split.size
        return self._rest

    def grant(self, rank: int, pace: Pace) -> Grant:
        before, self._paces[rank] = self._paces.get(rank, Pace()), pace
        size, seconds = (a + b - c for a, b, c in zip(self._total, pace, before, strict=True))
        self._total = Pace(int(size), seconds)
        if not (split := self.peek()):
            return self._repeat(rank) if self._open else Grant(None, streams=self._refer(rank))
        self._rest, number = None, next(self._numbers)
        if isinstance(split, Stream):
            self._streams.append((rank, number))
            return Grant(split, number)
        if self._trims and split.shares == 1:
            # A sliver takes as long to start as a split, so it would make the rank look slower.
            least = LEAST_SECONDS * pace.size / pace.seconds if pace.seconds else 0
            split, self._rest = split.divide(int(max(self._size * self._share(pace), least)))
        if self._repeats:
            self._open[number] = split, [rank], time.monotonic()
        return Grant(split, number)

    def close(self, number: int) -> list[int]:
        """Returns the ranks that have copies of a finished split; none if another was first."""
        return self._open.pop(number)[1] if number in self._open else []

    def _share(self, pace: Pace) -> float:
        if not pace.seconds or not self._total.size:
            return FIRST_SHARE
        speed = (pace.size / pace.seconds) / (self._total.size / self._total.seconds)
        return 1 if speed > 1 / 2 else max(speed, LEAST_SHARE)

    def _repeat(self, rank: int) -> Grant:
        now, total = time.monotonic(), self._total
        for number, (split, ranks, since) in itertools.islice(self._open.items(), 16):
            usual = split.size * total.seconds / max(total.size, 1)
            is_overdue = total.seconds and now - since > max(OVERDUE * usual, LEAST_OVERDUE)
            if is_overdue and len(ranks) < MOST_COPIES:
                del self._open[number]
                self._open[number] = split, [*ranks, rank], now
                return Grant(split, number)
        return Grant(None, later=True)

    def _refer(self, rank: int) -> tuple[Address, ...]:
        """A few of the streams. Ranks start at different ones, so that all get help."""
        count = len(self._streams)
        return tuple(self._streams[(rank + n) % count] for n in range(min(count, 8)))
