"""Writes to an output file that only rank 0's host can see."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from mpimr._base.units import MIB
from mpimr._comm.world import LocalFile, World

BUFFER_SIZE = MIB


class RelayedFile:
    """Sends its writes to rank 0. One buffer is in flight while the next is filled."""

    def __init__(self, path: str, world: World) -> None:
        self._path, self._world = path, world
        self._writes: list[tuple[int, bytes]] = []
        self._size = 0
        self._await_write: Callable[[], None] = lambda: None

    def write(self, offset: int, data: memoryview) -> None:
        for start in range(0, len(data), BUFFER_SIZE):
            piece = bytes(data[start : start + BUFFER_SIZE])
            self._writes.append((offset + start, piece))
            self._size += len(piece) + 128  # 128 for the Python objects around it
            if self._size >= BUFFER_SIZE:
                self._flush()

    def sync(self) -> None:
        self._flush(sync=True)
        self._await_write()

    def close(self) -> None:
        self._flush()
        self._await_write()

    def _flush(self, sync: bool = False) -> None:
        self._await_write()
        self._await_write = self._world.ask(partial(_write, self._path, self._writes, sync))
        self._writes, self._size = [], 0


def _write(path: str, writes: list[tuple[int, bytes]], sync: bool) -> None:
    with closing(LocalFile(path)) as file:
        for offset, data in writes:
            file.write(offset, memoryview(data))
        if sync:
            file.sync()
