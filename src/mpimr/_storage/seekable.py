"""A stream over bytes that come from elsewhere, a block at a time."""

import io
import os
from typing import Any


class FetchedStream(io.RawIOBase):
    def __init__(self, name: str, size: int) -> None:
        self.name, self._size, self._position = name, size, 0

    def _bytes_here(self, wanted: int) -> memoryview:
        """Some bytes from the present position on. None are left if the file has shrunk."""
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        out, done = memoryview(buffer).cast("B"), 0
        while (wanted := len(out) - done) and self._position < self._size:
            if not (some := self._bytes_here(wanted)[:wanted]):
                break
            out[done : done + len(some)] = some
            done, self._position = done + len(some), self._position + len(some)
        return done
