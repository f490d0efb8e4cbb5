"""A split: the part of an input that is one task of a map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

_INPUTS = 1 << 32  # the most files that one source may have


@dataclass(frozen=True)
class Split:
    """The units start:stop of one of a stage's inputs: bytes of text, or rows, or tiles."""

    input: int
    start: int
    stop: int
    size: int  # in bytes
    whole: bool = False  # if True, it is never trimmed, and does not depend on the rank count


def tag(sources: Iterable[Iterable[Split]]) -> Iterator[Split]:
    """Joins the splits of several sources, and tags each with the number of its source."""
    for number, splits in enumerate(sources):
        for split in splits:
            yield replace(split, input=number * _INPUTS + split.input)


def untag(split: Split) -> tuple[int, Split]:
    """The number of a tagged split's source, and the split as that source made it."""
    number, own = divmod(split.input, _INPUTS)
    return number, replace(split, input=own)
