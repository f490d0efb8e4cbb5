"""A result that is a folder. It has a hidden name until it is whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._base.permissions import PRIVATE_FOLDER
from mpimr._base.types import Array
from mpimr._comm import leftovers
from mpimr._comm.world import SharedFile
from mpimr._engine.context import Context
from mpimr._output.file import Output, Write, bytes_of
from mpimr._storage.paths import size_of

# Takes a folder, and returns the name of something in it that is no part of a result.
FindStranger = Callable[[str], str | None]


class Folder(Output):
    def __init__(self, path: str, context: Context, find_stranger: FindStranger) -> None:
        """It replaces an older folder only if `find_stranger` finds nothing in that."""
        super().__init__(path, context)
        self._find_stranger = find_stranger
        context.world.once(self._check_replaceable)

    def _make_hidden(self) -> None:
        shutil.rmtree(self.partial, ignore_errors=True)  # of a run that died, and is being resumed
        os.mkdir(self.partial, PRIVATE_FOLDER)

    def _open(self) -> None:
        """Each file is opened by the rank that writes it."""

    @contextmanager
    def open_path(self, path: str) -> Iterator[Write]:
        """A file in the folder that exists already."""

        def write(offset: int, data: Array) -> None:
            with self.writing():
                file.write(offset, bytes_of(data))
            self._context.tallies[self.partial] += data.nbytes

        with self.writing():
            file = self._open_member(path)
        try:
            yield write
            if self.is_durable:
                with self.writing():
                    file.sync()
        finally:
            with self.writing():
                file.close()

    def _open_member(self, path: str) -> SharedFile:
        return self._context.world.open(path, self.is_durable)

    def add_file(self, name: str, data: Array) -> None:
        """Any rank may call it. Rank 0 makes the file for a host that does not see the folder."""
        path, world = os.path.join(self.partial, name), self._context.world
        with self.writing():
            world.ask(Path(path).touch, world.rank if os.path.isdir(self.partial) else 0)()
        with self.open_path(path) as write:
            write(0, data)

    def _check_replaceable(self) -> None:
        if not os.path.exists(self._real):
            return
        if not self._context.engine.overwrite:
            raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
        self._refuse_stranger(self._real)

    def _refuse_stranger(self, folder: str) -> None:
        if stranger := self._find_stranger(folder):
            raise UsageError(
                f"{self.target.path} holds {stranger}, which is no part of a result, so it "
                "is not replaced; name another output"
            )

    def _finish_files(self, provenance: dict[str, Any]) -> None:
        """The last changes to the files, on rank 0."""

    def _add_last_files(self) -> None:
        """Those that tell a reader that the result is whole, on rank 0."""

    def publish(self, provenance: dict[str, Any]) -> int:
        older = self.older or self.partial + ".older"
        with self.writing():
            self._finish_files(provenance)
            size = size_of(self.partial)
            self._check_replaceable()
            self._context.journal.release(self.partial, publishing=True)
            self._seal()
            if os.path.exists(self._real):
                shutil.rmtree(older, ignore_errors=True)  # of a run that died while removing it
                os.rename(self._real, older)
            try:
                os.rename(self.partial, self._real)
            except OSError:
                if os.path.exists(older):
                    os.rename(older, self._real)
                raise
            with nullcontext() if self.older else leftovers.temporary(older):
                self._sync(os.path.dirname(self._real))
        return size
