"""The tasks that rank 0 hands out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from mpimr._base.units import KIB, MIB, clamp
from mpimr._engine.context import Context

_INPUTS = 1 << 32  # that one source may have


@dataclass(frozen=True)
class Split:
    """The units start:stop of one of a stage's inputs: bytes of text, or rows, or tiles."""

    input: int
    start: int
    stop: int
    size: int  # in bytes
    whole: bool = False  # it cannot be trimmed, and its ends do not depend on the number of ranks


def cut(lengths: Sequence[int], context: Context, unit: int = 1) -> Iterator[Split]:
    """Splits of inputs that are `lengths` units long, with `unit` bytes in each.

    They shrink as the work runs out, so that the ranks end together with few splits in all.
    """
    ranks, left = len(context.mappers), unit * sum(lengths)
    smallest = clamp(left // (16 * ranks), 4 * KIB, 4 * MIB)
    for number, length in enumerate(lengths):
        start = 0
        while start < length:
            size = context.engine.split_size or clamp(left // (4 * ranks), smallest, 128 * MIB)
            stop = min(start + max(size // unit, 1), length)
            yield Split(number, start, stop, unit * (stop - start))
            left, start = left - unit * (stop - start), stop


def numbered(sources: Iterable[Iterable[Split]]) -> Iterator[Split]:
    """The splits of several sources, as those of one stage."""
    for number, splits in enumerate(sources):
        for split in splits:
            yield replace(split, input=number * _INPUTS + split.input)


def traced(split: Split) -> tuple[int, Split]:
    """The number of a numbered split's source, and the split as that source made it."""
    number, own = divmod(split.input, _INPUTS)
    return number, replace(split, input=own)
