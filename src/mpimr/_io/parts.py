"""A result that is a folder of parts. It has a hidden name until it is whole."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._engine.context import Context
from mpimr._io.output import Output

_OF_A_RESULT = re.compile(r"\.?(part-([mr]-)?\d{5,}|_SUCCESS)(\.crc)?")


class PartFolder(Output):
    def __init__(self, path: str, context: Context) -> None:
        super().__init__(path, context)
        context.world.once(self._check_replaceable)

    def _discard(self, *error: object) -> None:
        shutil.rmtree(self.partial, ignore_errors=True)

    def create_parts(self, count: int) -> None:
        """Makes the folder and its empty parts. Collective."""

        def lay_out(path: str) -> None:
            shutil.rmtree(path, ignore_errors=True)  # of a run that died, and is being resumed
            os.mkdir(path)
            for number in range(count):
                open(self._name(number), "x").close()

        self.create(0, lay_out)

    def _open(self) -> None:
        """Each part is opened by the rank that writes it."""

    def _name(self, number: int) -> str:
        return os.path.join(self.partial, f"part-{number:05}")

    def _check_replaceable(self) -> None:
        if not os.path.exists(self._target):
            return
        if not self._context.engine.overwrite:
            raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
        for entry in list(os.scandir(self._target)):
            if entry.is_dir() or not _OF_A_RESULT.fullmatch(entry.name):
                raise UsageError(
                    f"{self.path} holds {entry.name}, which is no part of a result, so it is not "
                    "replaced; name another output"
                )

    @contextmanager
    def part(self, number: int) -> Iterator[Callable[[bytes], None]]:
        """A function that appends to a part."""
        size = 0

        def write(data: bytes) -> None:
            nonlocal size
            with self._writing():
                file.write(size, memoryview(data))
            size += len(data)

        with self._writing():
            file = self._context.world.open(self._name(number))
        try:
            yield write
        finally:
            with self._writing():
                file.close()

    def publish(self, provenance: dict[str, Any]) -> int:
        with self._writing():
            size = sum(entry.stat().st_size for entry in os.scandir(self.partial))
            open(os.path.join(self.partial, "_SUCCESS"), "x").close()
            self._check_replaceable()
            self._context.journal.release(self.partial, publishing=True)
            if os.path.exists(self._target):
                os.rename(self._target, self.draft)
            os.rename(self.partial, self._target)
        shutil.rmtree(self.draft, ignore_errors=True)
        return size
