"""Checksums of saved work that lies in an unfinished output, and not in the checkpoint."""

import os
import zlib
from dataclasses import dataclass, field

from mpimr._base.units import MIB


@dataclass
class Extents:
    """Some ranges of a file's bytes, and a CRC-32 of them in that order."""

    # Each is an offset, a size, a count and a step, so that a tile's rows take one entry.
    series: list[list[int]] = field(default_factory=list)
    checksum: int = 0

    @classmethod
    def around(cls, path: str, offset: int, size: int) -> "Extents":
        """All of a file but these bytes."""
        after = max(os.path.getsize(path) - offset - size, 0)
        extents = cls([[0, offset, 1, 0], [offset + size, after, 1, 0]])
        extents.checksum = extents._read(path) or 0
        return extents

    def add(self, offset: int, data: memoryview) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        if self.series:
            first, size, count, step = self.series[-1]
            if size == len(data) and (count == 1 or offset == first + count * step):
                self.series[-1][2:] = count + 1, (offset - first) // count
                return
        self.series.append([offset, len(data), 1, 0])

    def are_intact(self, path: str) -> bool:
        return self._read(path) == self.checksum

    def _read(self, path: str) -> int | None:
        """The checksum of what the file holds now, or None if it ends too soon."""
        checksum = 0
        with open(path, "rb", buffering=0) as file:
            for first, size, count, step in self.series:
                for start in (first + n * step for n in range(count)):
                    stop = start + size
                    while start < stop:
                        if not (data := os.pread(file.fileno(), min(stop - start, MIB), start)):
                            return None
                        start, checksum = start + len(data), zlib.crc32(data, checksum)
        return checksum
