"""A split: the part of an input that is one task of a map."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import Value, quick_dataclass

_INPUTS = 1 << 32  # the most files that one source may have


@quick_dataclass
class Split(Value):
    """The units start:stop of one of a stage's inputs: bytes of text, or rows, or tiles."""

    input: int
    start: int
    stop: int
    size: int  # in bytes
    whole: bool = False  # if True, it is never trimmed, and does not depend on the rank count
    mapped: int = 0  # its first so many records, by a run that then stopped. It is not trimmed
    shares: int = 1  # above 1, it is for the ranks of a host, whose dealer cuts it in so many

    def part(self, start: int, stop: int) -> Self:
        def bytes_before(unit: int) -> int:
            return self.size * (unit - self.start) // (self.stop - self.start)

        size = bytes_before(stop) - bytes_before(start)
        shares = ceil_div(self.shares * (stop - start), self.stop - self.start)
        return replace(self, start=start, stop=stop, size=size, shares=shares)

    def divide_evenly(self) -> list[Self]:
        """Its shares, each for one rank."""
        edges = (
            self.start + (self.stop - self.start) * n // self.shares for n in range(self.shares + 1)
        )
        return [replace(self.part(*ends), shares=1) for ends in pairwise(edges)]

    def divide(self, size: int) -> tuple[Self, Self | None]:
        """Its first `size` bytes, but at least one unit; and any rest."""
        middle = self.start + max(size * (self.stop - self.start) // max(self.size, 1), 1)
        if self.whole or self.mapped or middle >= self.stop:
            return self, None
        return self.part(self.start, middle), self.part(middle, self.stop)


def units_in(splits: Iterable[Split]) -> Iterator[int]:
    """The number of each unit, for a stage whose units are tasks."""
    for split in splits:
        yield from range(split.start, split.stop)


@quick_dataclass
class Stream(Split):
    """Stands for splits that are found only by reading, as in a compressed file.

    One rank calls `scan` with its context, and deals out what that gives.
    """

    input: int = 0
    start: int = 0
    stop: int = 0
    size: int = 0
    whole: bool = True
    scan: Callable[[Any], Iterator[Split]] = field(kw_only=True)


def tag(sources: Iterable[Iterable[Split]]) -> Iterator[Split]:
    """Joins the splits of several sources, and tags each with the number of its source."""
    for number, splits in enumerate(sources):
        for split in splits:
            yield replace(split, input=number * _INPUTS + split.input) if number else split


def gaps(ranges: Sequence[tuple[int, int]], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The parts of start:stop that lie in none of the ranges, which are ascending and apart."""
    for i in range(bisect_right(ranges, start, key=itemgetter(1)), len(ranges)):
        if ranges[i][0] >= stop:
            break
        if ranges[i][0] > start:
            yield start, ranges[i][0]
        start = ranges[i][1]
    if start < stop:
        yield start, stop


def untag(split: Split) -> tuple[int, Split]:
    """The number of a tagged split's source, and the split as that source made it."""
    number, own = divmod(split.input, _INPUTS)
    return number, replace(split, input=own) if number else split
