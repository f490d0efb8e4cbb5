"""Cuts several arrays alike into blocks, by the names of their axes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpimr._arrays.axes import axes_of, by_axis, find_axes
from mpimr._arrays.grids import difference_by_axes
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import Tiles, ceil_div, grow, overlap
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Box, Shape
from mpimr._base.units import MIB, show_shape, show_size
from mpimr._engine.context import Context

Axes = str | Sequence[str]
Sizes = int | str | Mapping[str, int]

BYTES_PER_CELL = 80  # a block, the copies that a function makes of it, and its result
FAIR_SIZE = 1 << 23  # cells, beyond which a block gains nothing


class Cutting:
    """Its axes are those of all the arrays. An array that lacks one is the same all along it."""

    tiles: Tiles

    def __init__(self, sources: Sequence[ArraySource]) -> None:
        self.sources, self._own = sources, [axes_of(source.form) for source in sources]
        lengths: dict[str, int] = {}
        for source in sorted(sources, key=lambda source: -source.count):
            for axis, length in zip(axes_of(source.form), source.shape, strict=True):
                lengths.setdefault(axis, length)
        self.axes, self.shape = tuple(lengths), tuple(lengths.values())
        self.whole: tuple[str, ...] = ()
        self.halo: Mapping[str, int] = {}
        self.align: Mapping[str, int] = {}

    def check_alike(self) -> None:
        """Refuses arrays that differ along an axis that they share. It reads their coordinates."""
        for number, one in enumerate(self.sources):
            for other in self.sources[:number]:
                if fault := difference_by_axes(other.form, one.form):
                    raise Error(f"{other.path} and {one.path} {fault}")

    def choose(self, total: int, ranks: int) -> Shape:
        """The blocks' shape: of whole chunks if those fit, and else as small as is allowed."""
        depth = sum(s.count for s in self.sources) / math.prod(self.shape)
        # With a halo, blocks may be twice as large: small ones would be mostly overlap.
        most = int(total / (BYTES_PER_CELL / 2 if self.halo else BYTES_PER_CELL) / max(depth, 1))
        least = [
            n if a in self.whole else min(self.align.get(a, 1), n)
            for a, n in zip(self.axes, self.shape, strict=True)
        ]
        size = self._cells(least) * max(s.dtype.itemsize for s in self.sources)
        if size > max(total // 4, MIB):
            named = ", ".join(map("{}={}".format, self.axes, least))
            raise UsageError(
                f"the least block, of {named} and any halo, takes {show_size(size)}; "
                f"it needs --memory-per-rank {ceil_div(4 * size, MIB)}M"
            )
        first = max(range(len(self.sources)), key=lambda n: self.sources[n].count)
        grain = dict(zip(self._own[first], self.sources[first].grain, strict=True))
        unit = [
            min(n * ceil_div(grain.get(a, 1), n), side)
            for a, n, side in zip(self.axes, least, self.shape, strict=True)
        ]
        is_by_chunks = self._cells(unit) <= most
        sizes = unit if is_by_chunks else least
        share = math.prod(self.shape) // (4 * ranks)
        wanted = min(most, FAIR_SIZE, max(share, 1 << 16))
        if not self.halo:
            return grow(sizes, self.shape, wanted)
        # The side with the most halo for its length doubles, until the block is large enough.
        while axes := [n for n, side in enumerate(self.shape) if sizes[n] < side]:
            at = max(axes[::-1], key=lambda n: self.halo.get(self.axes[n], 0) / sizes[n])
            larger = [*sizes[:at], min(2 * sizes[at], self.shape[at]), *sizes[at + 1 :]]
            if self._cells(larger) > most or math.prod(larger) > wanted:
                break
            sizes = larger
        return tuple(sizes)

    def _cells(self, sizes: Sequence[int]) -> int:
        sides = zip(self.axes, sizes, self.shape, strict=True)
        return math.prod(min(n + 2 * self.halo.get(axis, 0), side) for axis, n, side in sides)

    def rereads(self, number: int) -> float:
        """How often each chunk of an input would be decoded if every block read its own cells."""
        steps = dict(zip(self.axes, self.tiles.steps, strict=True))
        source = self.sources[number]
        sides = zip(self._own[number], source.grain, source.shape, strict=True)
        return math.prod(max(min(grain, side) / steps[axis], 1) for axis, grain, side in sides)

    def with_halo(self, box: Box) -> Box:
        sides = zip((self.halo.get(axis, 0) for axis in self.axes), box, self.shape, strict=True)
        return tuple(
            overlap(range(r.start - halo, r.stop + halo), range(n)) for halo, r, n in sides
        )

    def of_input(self, number: int, box: Box) -> Box:
        """The sides of a box along the axes that one input has, in that input's order."""
        return tuple(box[self.axes.index(axis)] for axis in self._own[number])

    def from_input(self, number: int, box: Box) -> Box:
        """The reverse of `of_input`. The box spans all of any axis that the input lacks."""
        own = dict(zip(self._own[number], box, strict=True))
        return tuple(own.get(axis, range(n)) for axis, n in zip(self.axes, self.shape, strict=True))

    def __str__(self) -> str:
        return f"{len(self.tiles):,} blocks of {show_shape(self.tiles.steps)}"


class Rules(NamedTuple):
    """What a user has said of the blocks."""

    whole: Axes
    halo: Sizes
    align: Sizes
    is_local: bool = True

    def cutting(self, sources: Sequence[ArraySource]) -> Cutting:
        (cutting := Cutting(sources)).check_alike()
        cutting.whole = find_axes(self.whole, cutting.axes, "`whole`")
        free = [axis for axis in cutting.axes if axis not in cutting.whole]

        def sizes(given: Sizes, whose: str) -> dict[str, int]:
            named = given if isinstance(given, str | Mapping) else dict.fromkeys(free, given)
            found = by_axis(named, cutting.axes, whose) if given else {}
            return {axis: size for axis, size in found.items() if axis in free}

        cutting.halo, cutting.align = sizes(self.halo, "`halo`"), sizes(self.align, "`align`")
        return cutting


def steady_budget(context: Context) -> tuple[int, int]:
    """A budget and a number of ranks to cut by, where the cuts must be the same on any ranks."""
    return context.engine.memory_per_rank or 256 * MIB, 4
