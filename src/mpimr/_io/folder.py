"""A result that is a folder. It has a hidden name until it is whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._comm import leftovers, parent
from mpimr._engine.context import Context
from mpimr._io.output import Output, T, Write, bytes_of
from mpimr._io.paths import size_of


class Folder(Output):
    def __init__(self, path: str, context: Context, marks: tuple[str, ...] = ()) -> None:
        """It may replace a folder that is empty, or has a file with one of these names."""
        super().__init__(path, context)
        self._marks = marks
        context.world.once(self._check_replaceable)

    def create_folder(self, size: int, lay_out: Callable[[str], T]) -> T:
        """As `create`, but `lay_out` gets an empty folder."""

        def make(path: str) -> T:
            shutil.rmtree(path, ignore_errors=True)  # of a run that died, and is being resumed
            os.mkdir(path)
            return lay_out(path)

        return self.create(size, make)

    def _open(self) -> None:
        """Each file is opened by the rank that writes it."""

    @contextmanager
    def open_path(self, path: str) -> Iterator[Write]:
        """A file in the folder that exists already."""

        def write(offset: int, data: Array) -> None:
            with self._writing():
                file.write(offset, bytes_of(data))
            self._context.tallies[self.partial] += data.nbytes

        with self._writing():
            file = self._context.world.open(path, self.is_durable)
        try:
            yield write
            if self.is_durable:
                with self._writing():
                    file.sync()
        finally:
            with self._writing():
                file.close()

    def add_file(self, name: str, data: Array) -> None:
        """Any rank may call it. Rank 0 makes the file for a host that does not see the folder."""
        path, world = os.path.join(self.partial, name), self._context.world
        with self._writing():
            world.ask(Path(path).touch, world.rank if os.path.isdir(self.partial) else 0)()
        with self.open_path(path) as write:
            write(0, data)

    def _check_replaceable(self) -> None:
        if not os.path.exists(self._real):
            return
        if not self._context.engine.overwrite:
            raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
        if stranger := self._find_stranger():
            raise UsageError(
                f"{self.target.path} holds {stranger}, which is no part of a result, so it "
                "is not replaced; name another output"
            )

    def _find_stranger(self) -> str | None:
        names = os.listdir(self._real)
        return None if {*names} & {*self._marks} else min(names, default=None)

    def _finish_files(self, provenance: dict[str, Any]) -> None:
        """The last changes to the files, on rank 0."""

    def publish(self, provenance: dict[str, Any]) -> int:
        older = self.partial + ".older"
        with self._writing():
            self._finish_files(provenance)
            size = size_of(self.partial)
            self._check_replaceable()
            self._context.journal.release(self.partial, publishing=True)
            self._sync(self.partial)
            parent.tell("publishing", self.path)
            if os.path.exists(self._real):
                shutil.rmtree(older, ignore_errors=True)  # of a run that died while removing it
                os.rename(self._real, older)
            try:
                os.rename(self.partial, self._real)
            except OSError:
                if os.path.exists(older):
                    os.rename(older, self._real)
                raise
            with leftovers.temporary(older):
                self._sync(os.path.dirname(self._real))
        return size
