"""Reads a large file that is not cached at the disk's speed: past the page cache, and ahead."""

import io
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mpimr._base.direct import BLOCK, bypass_cache, in_huge_pages, transfer
from mpimr._base.types import Array
from mpimr._base.units import MIB

PIECE, PIECES = 2 * MIB, 4  # what is read at a time, and how many of those are under way
_spare: list[Array] = []  # buffers, which one split leaves for the next


class ColdStream(io.RawIOBase):
    """For reading start:stop nearly in order. Any other bytes come from the plain `stream`."""

    def __init__(self, stream: io.FileIO, start: int, stop: int) -> None:
        self._stream, self._position = stream, start
        self._next, self._stop = start - start % BLOCK, stop
        self._pieces: deque[tuple[int, Array, Future[int]]] = deque()
        self._threads, self._direct = ThreadPoolExecutor(2), open(stream.name, "rb", buffering=0)  # noqa: SIM115
        if not os.path.sameopenfile(stream.fileno(), self._direct.fileno()):
            self._stop = 0  # another file has just taken the name
        bypass_cache(self._direct.fileno())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        out, pieces, done = memoryview(buffer), self._pieces, 0
        while pieces and pieces[0][0] + PIECE <= self._position:
            self._drop()
        while len(pieces) < PIECES and self._next < self._stop:
            memory = _spare.pop() if _spare else in_huge_pages(PIECE)
            arguments = os.preadv, self._direct.fileno(), self._next, memory
            pieces.append((self._next, memory, self._threads.submit(transfer, *arguments)))
            self._next += PIECE
        for offset, memory, reading in pieces:
            if done < len(out) and 0 <= (at := self._position + done - offset) < PIECE:
                part = memory[at : reading.result()][: len(out) - done]
                out[done : done + len(part)] = part.data
                done += len(part)
        if done < len(out):
            self._stream.seek(self._position + done)
            done += self._stream.readinto(out[done:])
        self._position += done
        return done

    def _drop(self) -> None:
        _, memory, reading = self._pieces.popleft()
        reading.exception()  # which waits until the thread has let go of the memory
        _spare.append(memory)

    def close(self) -> None:
        while self._pieces:
            self._drop()
        self._threads.shutdown()
        self._direct.close()
        super().close()
