"""A result that is a folder of parts."""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.permissions import PRIVATE_FOLDER
from mpimr._base.units import MIB, clamp
from mpimr._comm import leftovers
from mpimr._engine.context import Context
from mpimr._output.file import T, Write
from mpimr._output.folder import Folder
from mpimr._storage.access import entries, is_here

SMALLEST_PART, LARGEST_PART = 16 * MIB, 128 * MIB  # about
MOST_PARTS = 100_000
_HADOOP_PACKINGS = ".deflate", ".gz", ".bz2", ".zst", ".snappy", ".lz4"
_OF_A_RESULT = re.compile(
    r"\.?(?:part-(?:[mr]-)?\d{5,}|_SUCCESS|_INPUTS|_UNFINISHED)(.*?)(?:\.crc)?"
)


class PartFolder(Folder):
    _digits = 5

    def __init__(self, path: str, context: Context, endings: Collection[str] = ()) -> None:
        """It may replace a folder of parts that have one of these `endings`, or none."""
        super().__init__(path, context, partial(_find_stranger, {"", *_HADOOP_PACKINGS, *endings}))
        self.ending = self.suffix + self.target.packing if self.target.has_parts else ""

    def _sees(self, path: str) -> bool:
        return is_here(path)

    def may_stream(self) -> bool:
        """Whether this rank can write parts before the folder is made."""
        return not self._context.journal.is_needed and self._sees(os.path.dirname(self._real))

    def name_draft(self) -> str:
        """A new name for such a part."""
        leftovers.note(self.draft)
        os.makedirs(self.draft, PRIVATE_FOLDER, exist_ok=True)
        return os.path.join(self.draft, os.urandom(8).hex())

    def parts_for(self, size: int) -> int:
        """How many parts so many bytes should make: one for each rank, if that is sensible."""
        count = min(self._context.world.size, size // SMALLEST_PART)
        return clamp(max(count, ceil_div(size, LARGEST_PART)), 1, MOST_PARTS)

    def deal(self, sizes: Sequence[int]) -> list[range]:
        if not (size := sum(sizes)):
            return [range(len(sizes))]
        starts, count = np.cumsum([0, *sizes[:-1]]), self.parts_for(size)
        cuts = starts[starts.searchsorted(np.arange(count) * (size // count), "right") - 1]
        firsts = dict.fromkeys(starts.searchsorted(cuts).tolist())
        return [range(*ends) for ends in pairwise([*firsts, len(sizes)])]

    def create_files(self, count: int, size: int, lay_out: Callable[[int, str], T]) -> list[T]:
        self._digits = max(len(str(count - 1)), 5)  # so that the names sort
        return self.create(size, lambda _: [lay_out(n, self.name_of(n)) for n in range(count)])

    def create_parts(self, count: int, size: int = 0, head: bytes = b"") -> None:
        """Makes the folder for `size` bytes, and its parts, which each hold `head`. Collective."""
        self.create_files(count, size, lambda number, path: Path(path).write_bytes(head))

    def name_of(self, number: int) -> str:
        return os.path.join(self.partial, f"part-{number:0{self._digits}}{self.ending}")

    @contextmanager
    def open_file(self, number: int) -> Iterator[Write]:
        with self.open_path(self.name_of(number)) as write:
            yield write

    @contextmanager
    def part(self, number: int) -> Iterator[Callable[[bytes], None]]:
        """A function that appends to a part."""
        size = 0

        def append(data: bytes) -> None:
            nonlocal size
            write(size, np.frombuffer(data, np.uint8))
            size += len(data)

        with self.open_file(number) as write:
            yield append

    @contextmanager
    def part_by_name(self, number: int) -> Iterator[str]:
        """A name under which a library can write a part, even on a host that does not see it."""
        with self.writing():
            if self._sees(path := self.name_of(number)):
                yield path
                return
            with tempfile.TemporaryDirectory(dir=self._context.scratch) as folder:
                yield (path := os.path.join(folder, os.path.basename(path)))
                with open(path, "rb") as file, self.part(number) as append:
                    for block in iter(partial(file.read, MIB), b""):
                        append(block)

    def _finish_files(self, provenance: dict[str, Any]) -> None:
        for name in os.listdir(self.partial):
            self.write_provenance(part := os.path.join(self.partial, name), provenance)
            self._sync(part)
        self._add_last_files()

    def _add_last_files(self) -> None:
        open(os.path.join(self.partial, "_SUCCESS"), "x").close()


def _find_stranger(endings: Collection[str], folder: str) -> str | None:
    for entry, is_file in entries(folder).items():
        found = _OF_A_RESULT.fullmatch(name := os.path.basename(entry))
        if not is_file or not found or found[1] not in endings:
            return name
    return None
