"""Nameless files in the scratch folder, and the blobs that have spilled to them."""

import errno
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from mpimr._base.direct import BLOCK, aligned, bypass_cache, transfer, whole_blocks
from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB, clamp
from mpimr._comm.world import write_at
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._ext.records import read_extents

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

M = TypeVar("M", bound=Callable[..., Any])
SMALL_READ = 8 * KIB  # copying so many bytes takes about as long as a system call
SMALL_GAP = 64 * KIB  # and a disk reads so many in the time that it takes to start another read


class ScratchFile:
    """It is freed with its last blob, or when the process ends."""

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


class CachedBlob(Blob):
    """Bytes that go through the page cache, and so may be few, or be written in any order."""

    def __init__(self, file: ScratchFile, size: int) -> None:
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


class _Window(NamedTuple):
    start: int
    stop: int
    data: Array
    reading: "Future[None]"


def _locked(method: M) -> M:
    @wraps(method)
    def alone(self: "DirectFile", *arguments: Any) -> Any:
        with self.lock:
            return method(self, *arguments)

    return cast(M, alone)


class DirectFile(ScratchFile):
    """Threads write and read it past the page cache, while the rank goes on computing."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        bypass_cache(self.descriptor)
        self.lock = threading.RLock()  # the thread that answers other ranks reads it too
        self._piece = whole_blocks(clamp(context.budget.run // 2, 256 * KIB, 4 * MIB))
        self._writes: deque[tuple[int, Future[None]]] = deque()  # each with its offset
        self._tail, self._filled = np.empty(0, np.uint8), 0  # bytes that will follow `size`
        self._windows: list[_Window] = []  # the last read, and any that was started ahead

    @cached_property
    def threads(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(2)

    @_locked
    def keep(self, parts: Iterable[Array], size: int) -> "DirectBlob":
        """Appends a copy of some bytes. Small blobs are gathered, and written together."""
        blob = DirectBlob(self, self.size + self._filled, size)
        for part in parts:
            while len(part):
                self._tail = self._tail if self._filled else aligned(self._piece)
                taken, part = np.split(part, [self._piece - self._filled])
                self._tail[self._filled : self._filled + len(taken)] = taken
                self._filled += len(taken)
                if self._filled == self._piece:
                    self._flush()
        return blob

    @_locked
    def append(self, size: int, blocks: Iterable[Array]) -> "DirectBlob":
        """Appends aligned blocks, which a thread takes one by one."""
        self._flush()
        blob = DirectBlob(self, self.size, size)
        self._start_write(size, blocks)
        return blob

    def _flush(self) -> None:
        if filled := self._filled:
            self._tail[filled:], self._filled = 0, 0  # what the memory held stays off the disk
            self._start_write(filled, [self._tail[: whole_blocks(filled)]])

    def _start_write(self, size: int, blocks: Iterable[Array]) -> None:
        while self._writes and (self._writes[0][1].done() or len(self._writes) > 2):
            self.wait(self._writes.popleft()[1])
        self._writes.append((self.size, self.threads.submit(self._write, self.size, blocks)))
        self.size += whole_blocks(size)
        self.context.counters["spilled_bytes"] += size

    @_locked
    def is_written(self, stop: int) -> bool:
        return stop <= self.size and all(work.done() for at, work in self._writes if at < stop)

    @_locked
    def finish_writing(self, stop: int) -> None:
        """Returns once all the bytes before `stop` are on the disk."""
        if stop > self.size:
            self._flush()
        while self._writes and self._writes[0][0] < stop:
            self.wait(self._writes[0][1])
            self._writes.popleft()

    @_locked
    def read_range(self, start: int, stop: int) -> Array:
        """A reader that goes on where it was gets whole pieces, and the next is read ahead."""
        self.finish_writing(stop)
        windows = self._windows = [
            each for each in self._windows if each.stop >= start >= self._windows[0].start
        ]
        if not windows:
            windows.append(self._start_read(start - start % BLOCK, whole_blocks(stop)))
        else:
            while (end := windows[-1].stop) < min(stop + self._piece // 2, self.size):
                windows.append(self._start_read(end, min(end + self._piece, self.size)))
        parts = []
        for window in (each for each in windows if each.start < stop):
            self.wait(window.reading)
            parts.append(window.data[max(start - window.start, 0) : stop - window.start])
        return np.concatenate(parts)

    def _start_read(self, start: int, stop: int) -> _Window:
        self.finish_writing(stop)
        data = aligned(stop - start)
        arguments = np.array([start]), np.array([stop - start]), data
        return _Window(start, stop, data, self.threads.submit(self.read, *arguments))

    def _write(self, offset: int, blocks: Iterable[Array]) -> None:
        for block in blocks:
            if transfer(os.pwritev, self.descriptor, offset, block) < len(block):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            offset += len(block)

    def read(self, offsets: Array, sizes: Array, out: Array) -> None:
        """Reads ranges of whole blocks, end to end."""
        for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
            if transfer(os.preadv, self.descriptor, offset, out[:size]) < size:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            out = out[size:]

    def wait(self, work: "Future[None]") -> None:
        with self.using():
            work.result()


class DirectBlob(Blob):
    def __init__(self, file: DirectFile, offset: int, size: int) -> None:
        self.memory, self.size, self._file, self._offset = None, size, file, offset

    @property
    def is_written(self) -> bool:
        return self._file.is_written(self._offset + self.size)

    def wait(self) -> None:
        """Returns once it is on the disk."""
        self._file.finish_writing(self._offset + self.size)

    def read(self, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, np.uint8)
        return self._file.read_range(self._offset + start, self._offset + stop)

    def gather(self, starts: Array, sizes: Array, out: Array, places: Array) -> None:
        fetched, starts, wait = self.fetch(starts, sizes, aligned)
        wait()
        fetched.gather(starts, sizes, out, places)

    def fetch(
        self, starts: Array, sizes: Array, allocate: Callable[[int], Array]
    ) -> tuple[Blob, Array, Callable[[], None]]:
        if not (wanted := np.flatnonzero(sizes)).size:
            return Blob(np.empty(0, np.uint8)), 0 * starts, lambda: None
        self.wait()
        starts, wanted = starts + self._offset, wanted[starts[wanted].argsort()]
        lows, highs = starts[wanted] // BLOCK * BLOCK, -(-(starts + sizes)[wanted] // BLOCK) * BLOCK
        # Extents that lie close are read as one span, but gaps must not outweigh them.
        gap = min(SMALL_GAP, int(sizes.sum()) // len(wanted))
        is_first = np.append(True, lows[1:] > highs[:-1] + gap)
        lows, highs = lows[is_first], highs[np.append(is_first[1:], True)]
        ends, moved = (highs - lows).cumsum(), 0 * starts
        moved[wanted] = starts[wanted] + (ends - highs)[is_first.cumsum() - 1]
        out = allocate(int(ends[-1]))
        reading = self._file.threads.submit(self._file.read, lows, highs - lows, out)
        return Blob(out), moved, lambda: self._file.wait(reading)
