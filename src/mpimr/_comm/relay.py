"""An output file that only rank 0's host can see."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from mpimr._base.units import MIB
from mpimr._comm.world import LocalFile, World

PARCEL = MIB


class RelayedFile:
    """Sends its writes to rank 0. One parcel travels while the next is filled."""

    def __init__(self, path: str, world: World) -> None:
        self._path, self._world = path, world
        self._writes: list[tuple[int, bytes]] = []
        self._size = 0
        self._written: Callable[[], None] = lambda: None

    def write(self, offset: int, data: memoryview) -> None:
        for start in range(0, len(data), PARCEL):
            piece = bytes(data[start : start + PARCEL])
            self._writes.append((offset + start, piece))
            self._size += len(piece) + 128  # with its Python objects
            if self._size >= PARCEL:
                self._dispatch()

    def sync(self) -> None:
        self._dispatch(sync=True)
        self._written()

    def close(self) -> None:
        self._dispatch()
        self._written()

    def _dispatch(self, sync: bool = False) -> None:
        self._written()
        self._written = self._world.ask(partial(_write, self._path, self._writes, sync))
        self._writes, self._size = [], 0


def _write(path: str, writes: list[tuple[int, bytes]], sync: bool) -> None:
    with closing(LocalFile(path)) as file:
        for offset, data in writes:
            file.write(offset, memoryview(data))
        if sync:
            file.sync()
