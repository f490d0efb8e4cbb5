"""A split: the part of an input that is one task of a map."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from typing import Any, Self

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

    def part(self, start: int, stop: int) -> Self:
        def bytes_before(unit: int) -> int:
            return self.size * (unit - self.start) // (self.stop - self.start)

        return replace(self, start=start, stop=stop, size=bytes_before(stop) - bytes_before(start))

    def divide(self, size: int) -> tuple[Self, Self | None]:
        """Its first `size` bytes, but at least one unit; and any rest."""
        middle = self.start + max(size * (self.stop - self.start) // max(self.size, 1), 1)
        if self.whole or self.mapped or middle >= self.stop:
            return self, None
        return self.part(self.start, middle), self.part(middle, self.stop)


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


def untag(split: Split) -> tuple[int, Split]:
    """The number of a tagged split's source, and the split as that source made it."""
    number, own = divmod(split.input, _INPUTS)
    return number, replace(split, input=own) if number else split
