"""Bytes that are kept for later: in memory while the budget lasts, and then in a scratch file."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB
from mpimr._comm.world import write_at
from mpimr._engine.blob import Blob
from mpimr._engine.context import Budget, Context
from mpimr._ext.records import read_extents

HUGE_PAGE = 2 * MIB
SMALL_READ = 8 * KIB  # copying so many bytes takes about as long as a system call


def _allocate(size: int) -> Array:
    """In huge pages if it nearly fills them, since a fault for each small page costs far more."""
    padding = -size % HUGE_PAGE
    if size < HUGE_PAGE // 2 or padding > size // 16 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.empty(size, np.uint8)
    memory = mmap.mmap(-1, size + padding, mmap.MAP_PRIVATE)
    with suppress(OSError):  # the kernel has none
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8, size)


class _HeldBlob(Blob):
    def __init__(self, size: int, budget: Budget) -> None:
        self.size, self._budget = 0, budget
        super().__init__(_allocate(size))
        budget.free -= size

    def __del__(self) -> None:
        self._budget.free += self.size


class _SpilledBlob(Blob):
    def __init__(self, file: "_ScratchFile", size: int) -> None:
        self.memory, self.size = None, size
        self._file, self._offset = file, file.size
        file.size += size

    def write(self, start: int, data: Array) -> None:
        with self._file.using():
            write_at(self._file.descriptor, self._offset + start, data.data)
        self._file.context.counters["spilled_bytes"] += len(data)

    def gather(self, starts: Array, sizes: Array, out: Array, places: Array) -> None:
        wanted = np.flatnonzero(sizes)
        if len(wanted) > 4:
            first, last = int(starts[wanted].min()), int((starts + sizes)[wanted].max())
            # One read of close extents and the gaps between them costs less than a read of each.
            if last - first < min(len(wanted) * SMALL_READ, MIB):
                span = Blob(self.read(first, last))
                span.gather(starts[wanted] - first, sizes[wanted], out, places[wanted])
                return
        with self._file.using():
            read_extents(self._file.descriptor, starts + self._offset, sizes, out, places)


class _ScratchFile:
    """An unlinked temporary file. It is freed with its last blob, or when the process ends."""

    def __init__(self, context: Context) -> None:
        self.context, self.size = context, 0
        with self.using(), tempfile.TemporaryFile(dir=context.scratch) as file:
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)

    @contextmanager
    def using(self) -> Iterator[None]:
        try:
            with self.context.trace.phase("spill"):
                yield
        except OSError as error:
            raise Error(
                f"cannot spill to {self.context.scratch}: {error.strerror}. "
                "Name another folder with --scratch, or raise --memory-per-rank"
            ) from error


class Spool:
    """Allocates blobs. A blob returns its memory to the budget when it is garbage-collected."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._file: _ScratchFile | None = None

    def reserve(self, size: int) -> Blob:
        budget = self._context.budget
        if size > budget.free:
            return self.reserve_on_disk(size)
        return _HeldBlob(size, budget)

    def reserve_on_disk(self, size: int) -> Blob:
        self._file = self._file or _ScratchFile(self._context)
        return _SpilledBlob(self._file, size)

    def keep(self, *parts: Array) -> Blob:
        """A copy of these bytes, end to end."""
        blob, start = self.reserve(sum(map(len, parts))), 0
        for part in parts:
            blob.write(start, part)
            start += len(part)
        return blob
