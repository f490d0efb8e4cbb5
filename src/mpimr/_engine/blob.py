"""Bytes that are read in the same way whether they are in memory or in a file."""

from collections.abc import Callable

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array
from mpimr._ext.records import copy_extents


class Blob:
    """Bytes in memory. Subclasses that are backed by a file set `memory` to None."""

    def __init__(self, memory: Array) -> None:
        self.memory: Array | None = memory
        self.size = len(memory)

    def write(self, start: int, data: Array) -> None:
        self.read(start, start + len(data))[:] = data

    def read(self, start: int, stop: int) -> Array:
        if self.memory is not None:
            return self.memory[start:stop]
        out = np.empty(stop - start, np.uint8)
        self.gather(np.array([start]), np.array([len(out)]), out, np.array([0]))
        return out

    def gather(self, starts: Array, sizes: Array, out: Array, places: Array) -> None:
        """Copies the extent at each of `starts` to its place in `out`."""
        copy_extents(self.read(0, self.size), starts, sizes, out, places)

    def fetch(
        self, starts: Array, sizes: Array, allocate: Callable[[int], Array]
    ) -> "tuple[Blob, Array, Callable[[], None]]":
        """Starts to bring extents into aligned memory, if that is quicker than gathering them.

        Returns the blob to gather from, their starts in it, and what to call before gathering.
        """
        return self, starts, lambda: None


@quick_dataclass
class Delivery:
    """A partition at its reducer: `count` records, in extents of a blob."""

    partition: int
    count: int
    blob: Blob
    starts: Array
    stops: Array
