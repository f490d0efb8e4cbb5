"""A result that is a folder of parts. It has a hidden name until it is whole."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._base.units import MIB, clamp
from mpimr._comm import parent
from mpimr._engine.context import Context
from mpimr._io.access import is_here
from mpimr._io.output import Output, T, Write, bytes_of

SMALLEST_PART, LARGEST_PART = 16 * MIB, 128 * MIB  # about
MOST_PARTS = 100_000  # with more, their names would not sort
_OF_A_RESULT = re.compile(r"\.?(?:part-(?:[mr]-)?\d{5,}|_SUCCESS)(.*?)(?:\.crc)?")


class PartFolder(Output):
    def __init__(self, path: str, context: Context, endings: Collection[str] = ()) -> None:
        """It may replace a folder of parts that have one of these `endings`, or none."""
        super().__init__(path, context)
        self._endings = {"", *endings}
        self._ending = self.suffix + self.target.packing if self.target.has_parts else ""
        context.world.once(self._check_replaceable)

    def file_beside(self) -> Output:
        """A hidden file for the ranks to write and read, which is never published. Collective."""
        file = Output(self._real + ".draft", self._context)
        file.path, file.is_durable = self.path, False  # the path is for errors
        return file

    def parts_for(self, size: int) -> int:
        """How many parts so many bytes should make: one for each rank, if that is sensible."""
        count = min(self._context.world.size, size // SMALLEST_PART)
        return clamp(max(count, -(-size // LARGEST_PART)), 1, MOST_PARTS)

    def deal(self, sizes: Sequence[int]) -> list[range]:
        if not (size := sum(sizes)):
            return [range(len(sizes))]
        starts, count = np.cumsum([0, *sizes[:-1]]), self.parts_for(size)
        cuts = starts[starts.searchsorted(np.arange(count) * (size // count), "right") - 1]
        firsts = dict.fromkeys(starts.searchsorted(cuts).tolist())
        return [range(*ends) for ends in pairwise([*firsts, len(sizes)])]

    def create_files(self, count: int, size: int, lay_out: Callable[[int, str], T]) -> list[T]:
        def lay_out_all(path: str) -> list[T]:
            shutil.rmtree(path, ignore_errors=True)  # of a run that died, and is being resumed
            os.mkdir(path)
            return [lay_out(number, self._name(number)) for number in range(count)]

        return self.create(size, lay_out_all)

    def create_parts(self, count: int, size: int = 0, head: bytes = b"") -> None:
        """Makes the folder for `size` bytes, and its parts, which each hold `head`. Collective."""
        self.create_files(count, size, lambda number, path: Path(path).write_bytes(head))

    def _open(self) -> None:
        """Each part is opened by the rank that writes it."""

    def _name(self, number: int) -> str:
        return os.path.join(self.partial, f"part-{number:05}{self._ending}")

    def _check_replaceable(self) -> None:
        if not os.path.exists(self._real):
            return
        if not self._context.engine.overwrite:
            raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
        for entry in list(os.scandir(self._real)):
            found = _OF_A_RESULT.fullmatch(entry.name)
            if entry.is_dir() or not found or found[1] not in self._endings:
                raise UsageError(
                    f"{self.target.path} holds {entry.name}, which is no part of a result, so it "
                    "is not replaced; name another output"
                )

    @contextmanager
    def open_file(self, number: int) -> Iterator[Write]:
        def write(offset: int, data: Array) -> None:
            with self._writing():
                file.write(offset, bytes_of(data))
            self._context.tallies[self.partial] += data.nbytes

        with self._writing():
            file = self._context.world.open(self._name(number), self.is_durable)
        try:
            yield write
            if self.is_durable:
                with self._writing():
                    file.sync()
        finally:
            with self._writing():
                file.close()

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
        with self._writing():
            if is_here(path := self._name(number)):
                yield path
                return
            with tempfile.TemporaryDirectory(dir=self._context.scratch) as folder:
                yield (path := os.path.join(folder, "part"))
                with open(path, "rb") as file, self.part(number) as append:
                    for block in iter(partial(file.read, MIB), b""):
                        append(block)

    def publish(self, provenance: dict[str, Any]) -> int:
        older = self.partial + ".older"
        with self._writing():
            for name in os.listdir(self.partial):
                self.write_provenance(part := os.path.join(self.partial, name), provenance)
                self._sync(part)
            size = sum(entry.stat().st_size for entry in os.scandir(self.partial))
            open(os.path.join(self.partial, "_SUCCESS"), "x").close()
            self._check_replaceable()
            self._context.journal.release(self.partial, publishing=True)
            self._sync(self.partial)
            parent.tell("publishing", self.path)
            if os.path.exists(self._real):
                os.rename(self._real, older)
            try:
                os.rename(self.partial, self._real)
            except OSError:
                if os.path.exists(older):
                    os.rename(older, self._real)
                raise
            self._sync(os.path.dirname(self._real))
        shutil.rmtree(older, ignore_errors=True)
        return size
