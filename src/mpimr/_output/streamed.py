"""A part that one rank writes while it computes, past the page cache."""

import os
from concurrent.futures import Future, ThreadPoolExecutor

from mpimr._base.direct import bypass_cache, in_huge_pages, transfer, whole_blocks
from mpimr._base.types import Array, Order
from mpimr._base.units import MIB

BUFFER = 4 * MIB  # one is filled while another is written


class StreamedPart:
    def __init__(self, path: str, order: Order) -> None:
        self.path, self.order, self.size = path, order, 0
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._buffers = [in_huge_pages(BUFFER) for _ in range(2)]
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[int] | None = None
        bypass_cache(self._file.fileno())

    def append(self, data: Array) -> None:
        while len(data):
            held = self.size % BUFFER
            some, data = data[: BUFFER - held], data[BUFFER - held :]
            self._buffers[0][held : held + len(some)] = some
            self.size += len(some)
            if not self.size % BUFFER:
                self._write(self.size - BUFFER, BUFFER)

    def _write(self, offset: int, size: int) -> None:
        if self._writing:
            self._writing.result()
        arguments = os.pwritev, self._file.fileno(), offset, self._buffers[0][:size]
        self._writing = self._thread.submit(transfer, *arguments)
        self._buffers.reverse()

    def finish(self) -> None:
        held = self.size % BUFFER
        self._write(self.size - held, whole_blocks(held))
        assert self._writing
        self._writing.result()
        self._file.truncate(self.size)
        os.fsync(self._file.fileno())
        self.close()

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()
        self._buffers.clear()
