"""Tiles of listed cells: the unit in which they are shuffled and windows computed.

A tile's *home* is a rectangle of cells, a power of two on each side. It owns the windows that
start there, and so also needs a halo: the cells below and to the right that those windows reach.
"""

import math
from collections.abc import Iterator

from mpimr._base.boxes import overlap
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.types import Pair
from mpimr._base.units import MIB, clamp, show_shape, show_size
from mpimr._engine.context import Context
from mpimr._engine.stage import Stage
from mpimr._kinds.windows.axis import Axis

BYTES_PER_CELL = 32  # a tile, its mask, a padded copy and its result


@quick_dataclass
class TileAxis:
    axis: Axis
    bits: int

    @property
    def halo(self) -> int:
        axis = self.axis
        gap = (axis.before - 1) % math.gcd(axis.stride, 1 << self.bits)  # after the last start
        return max(axis.window - 1 - gap, 0)

    @property
    def reach(self) -> int:
        return (1 << self.bits) + self.halo

    def home(self, tile: int) -> range:
        return range(tile << self.bits, (tile + 1) << self.bits)

    def cells(self, tile: int, length: int) -> range:
        """The tile's home and halo, within a side of `length` cells."""
        return overlap(range(tile << self.bits, (tile << self.bits) + self.reach), range(length))

    def windows(self, tile: int) -> range:
        windows = self.axis.starting_in(self.home(tile))
        return windows if tile else range(windows.stop)  # also those that start in the padding

    def owner(self, window: int) -> int:
        return max(self.axis.start(window), 0) >> self.bits

    def owners(self, count: int) -> Iterator[int]:
        """The tiles that own any of the first `count` windows."""
        window = 0
        while window < count:
            yield (tile := self.owner(window))
            window = self.windows(tile).stop


@quick_dataclass
class Tiling:
    down: TileAxis
    across: TileAxis

    @property
    def shift(self) -> int:
        """A cell's place in its tile is row << shift | col."""
        return (self.across.reach - 1).bit_length()


def most_cells(context: Context, depth: int) -> int:
    """The most cells that a layer may compute at once, in each of `depth` channels."""
    return min(max(context.budget.total, 4 * MIB) // (BYTES_PER_CELL * depth), 1 << 28)


def too_large(axes: tuple[Axis, ...], cells: int, depth: int) -> UsageError:
    needed = f"--memory-per-rank {show_size(cells * BYTES_PER_CELL * depth)} or more"
    window = show_shape([axis.window for axis in axes])
    return UsageError(
        f"a window of {window} " + ("is too large" if cells >> 28 else f"needs {needed}")
    )


def plan_tiling(axes: tuple[Axis, ...], shape: Pair, stage: Stage, depth: int) -> Tiling:
    """Chooses tiles much larger than their halos, and as wide as the budget allows.

    Collective. `shape` may be an estimate, and `depth` is the number of channels.
    """
    context, most = stage.context, most_cells(stage.context, depth)
    balanced_cells = shape[0] * shape[1] // (4 * context.world.size)
    wanted = min(context.budget.tile // depth, max(balanced_cells, 4096))
    whole = [(side - 1).bit_length() for side in shape]
    least = [((axis.window - 1) // 8).bit_length() for axis in axes]

    def sides(bits: list[int]) -> list[int]:
        return [
            min(TileAxis(a, b).reach, max(n, a.window))
            for a, b, n in zip(axes, bits, shape, strict=True)
        ]

    bits = [
        clamp((16 * TileAxis(axis, 16).halo - 1).bit_length(), fewest, max(most_bits, fewest))
        for axis, fewest, most_bits in zip(axes, least, whole, strict=True)
    ]
    # Shrink toward `wanted` while the halos stay small, then further if memory requires it.
    for limit, spare in ((wanted, 5 if wanted > 4096 else 0), (most, 0)):
        while math.prod(sides(bits)) > limit:
            side = max((0, 1), key=lambda i: bits[i] - least[i])
            if bits[side] <= least[side] + spare:
                break
            bits[side] -= 1
    if (cells := math.prod(sides(bits))) > most:
        raise too_large(axes, cells, depth)

    for side in (1, 0):
        while 1 << bits[side] < shape[side] and 2 << sum(bits) <= wanted:
            bits[side] += 1
    bits = stage.remember("tiling", lambda: bits)
    return Tiling(TileAxis(axes[0], bits[0]), TileAxis(axes[1], bits[1]))
