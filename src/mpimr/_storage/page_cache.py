"""Makes the most of the page cache: maps what is in it, and has the rest fetched ahead.

A mapping saves the kernel's copy in `read`. What is not cached is never mapped, since a network's
file system is slow to fetch pages one fault at a time.
"""

import mmap
import os
from contextlib import suppress
from io import RawIOBase

from mpimr._ext.guard import Guard


class Mapping(mmap.mmap):
    """Some of a file. What is found in it holds only if it `is_intact` afterwards."""

    offset: int
    _guard: Guard

    @classmethod
    def if_cached(cls, stream: RawIOBase, start: int, stop: int) -> "Mapping | None":
        """It starts at the edge of a page, at `start` or before."""
        offset = start - start % mmap.ALLOCATIONGRANULARITY
        # The probe would wait, or the file is now too short, or this is not Linux.
        with suppress(OSError, ValueError, AttributeError):
            for at in (start, stop - 1):
                os.preadv(stream.fileno(), [bytearray(1)], at, os.RWF_NOWAIT)
            mapping = cls(stream.fileno(), stop - offset, prot=mmap.PROT_READ, offset=offset)
            mapping.offset, mapping._guard = offset, Guard(mapping)
            return mapping
        return None

    @property
    def is_intact(self) -> bool:
        return not self._guard.faulted and self.size() >= self.offset + len(self)


def read_ahead(stream: RawIOBase, start: int, size: int) -> None:
    """Starts to fetch these bytes, and does not wait. The kernel's own read-ahead is too short."""
    with suppress(OSError, AttributeError):  # the file is on another host, or this is not Linux
        os.posix_fadvise(stream.fileno(), start, size, os.POSIX_FADV_WILLNEED)
