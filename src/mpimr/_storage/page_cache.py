"""Makes the most of the page cache: maps what is in it, and has the rest fetched ahead.

A mapping saves the kernel's copy in `read`. What is not cached is never mapped, since a network's
file system is slow to fetch pages one fault at a time.
"""

import mmap
import os
from contextlib import suppress
from io import FileIO, RawIOBase

from mpimr._base.units import GIB, MIB
from mpimr._ext.guard import Guard

LARGE_FILE = GIB  # a smaller one is left in the cache, for the user's next run
LEAST_COLD = MIB
_read_cold: dict[tuple[int, int], list[tuple[int, int]]] = {}  # the ranges, by device and inode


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
            _probe(stream, start, stop)
            mapping = cls(stream.fileno(), stop - offset, prot=mmap.PROT_READ, offset=offset)
            mapping.offset, mapping._guard = offset, Guard(mapping)
            return mapping
        return None

    @property
    def is_intact(self) -> bool:
        return not self._guard.faulted and self.size() >= self.offset + len(self)


def _probe(stream: RawIOBase, start: int, stop: int) -> None:
    """Raises BlockingIOError unless both ends of the range are cached."""
    for at in (start, stop - 1):
        os.preadv(stream.fileno(), [bytearray(1)], at, os.RWF_NOWAIT)


def for_range(stream: RawIOBase, start: int, stop: int) -> RawIOBase | None:
    """A quicker stream for much of a large file, if that is not cached."""
    if (
        not isinstance(stream, FileIO)
        or stop - start < LEAST_COLD
        or not _is_cold(stream, start, stop)
    ):
        return None
    from mpimr._storage.cold import ColdStream

    return ColdStream(stream, start, stop)


def _is_cold(stream: FileIO, start: int, stop: int) -> bool:
    """Not if an earlier job of this process has read the range: then the cache may pay."""
    file = os.fstat(stream.fileno())
    if file.st_size < LARGE_FILE or not hasattr(os, "RWF_NOWAIT"):
        return False
    earlier = _read_cold.setdefault((file.st_dev, file.st_ino), [])
    if any(low < stop and start < high for low, high in earlier):
        return False
    try:
        _probe(stream, (start + stop) // 2, stop - (stop - start) // 4)
    except OSError as error:
        earlier.append((start, stop))
        return isinstance(error, BlockingIOError)
    return False


def read_ahead(stream: RawIOBase, start: int, size: int) -> None:
    """Starts to fetch these bytes, and does not wait. The kernel's own read-ahead is too short."""
    with suppress(OSError, AttributeError):  # the file is on another host, or this is not Linux
        os.posix_fadvise(stream.fileno(), start, size, os.POSIX_FADV_WILLNEED)
