"""Bytes that are kept for later: in memory while the budget lasts, and then in scratch files."""

from functools import cached_property

import numpy as np

from mpimr._base.direct import HUGE_PAGE, in_huge_pages
from mpimr._base.types import Array
from mpimr._base.units import MIB
from mpimr._engine.blob import Blob
from mpimr._engine.context import Budget, Context
from mpimr._engine.scratch import CachedBlob, DirectFile, ScratchFile

SLAB = 8 * MIB
CACHED = 8 * MIB  # so much may spill through the page cache, which is quickest for a little


class _HeldBlob(Blob):
    def __init__(self, memory: Array, budget: Budget) -> None:
        self.size, self._budget = 0, budget
        super().__init__(memory)
        budget.free -= self.size

    def __del__(self) -> None:
        self._budget.free += self.size


class Spool:
    """Allocates blobs. A blob returns its memory to the budget when it is garbage-collected."""

    def __init__(self, context: Context) -> None:
        self._context, self._spilled = context, 0

    @cached_property
    def _cached(self) -> ScratchFile:
        return ScratchFile(self._context)

    @cached_property
    def direct(self) -> DirectFile:
        return DirectFile(self._context)

    def reserve(self, size: int) -> Blob | None:
        """Memory to write to, if the budget has so much."""
        budget = self._context.budget
        return _HeldBlob(self._allocate(size), budget) if size <= budget.free else None

    def _allocate(self, size: int) -> Array:
        fills_pages = size >= HUGE_PAGE // 2 and -size % HUGE_PAGE <= size // 16
        return in_huge_pages(size) if fills_pages else np.empty(size, np.uint8)

    def reserve_on_disk(self, size: int) -> Blob:
        return CachedBlob(self._cached, size)

    def keep(self, *parts: Array) -> Blob:
        """A copy of these bytes, end to end."""
        size, start = sum(map(len, parts)), 0
        if not (blob := self.reserve(size)):
            self._spilled += size
            if size and self._spilled > CACHED:
                return self.direct.keep(parts, size)
            blob = self.reserve_on_disk(size)
        for part in parts:
            blob.write(start, part)
            start += len(part)
        return blob


class SlabSpool(Spool):
    """For many small blobs that are freed in the order of their making. They share huge pages.

    The heap would take a fault for each small page, and give none back until the last was freed.
    """

    _slab, _taken = np.empty(0, np.uint8), 0

    def _allocate(self, size: int) -> Array:
        self._taken += size
        if size > SLAB // 8 or self._taken < 2 * SLAB:
            return super()._allocate(size)
        if size > len(self._slab):
            self._slab = in_huge_pages(SLAB)
        memory, self._slab = self._slab[:size], self._slab[size + -size % 64 :]
        return memory
