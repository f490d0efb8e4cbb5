"""The one file that all ranks write. It has a hidden name until it is whole."""

import importlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array
from mpimr._base.units import show_size
from mpimr._comm.world import SharedFile
from mpimr._engine.context import Context
from mpimr._engine.journal import written_to
from mpimr._engine.spool import Spool
from mpimr._io.formats import hdf5
from mpimr._io.paths import split_dataset
from mpimr._recovery.files import sync

T = TypeVar("T")
Order = tuple[int, ...]

SUFFIXES = {".hdf5": "h5", ".tiff": "tif"} | {
    f".{kind}": kind for kind in ("h5", "npy", "csv", "tsv", "txt", "parquet", "tif")
}


def format_of(path: str) -> str | None:
    return SUFFIXES.get(os.path.splitext(path)[1].lower())


def check_output(
    path: str, formats: Sequence[str] | None, inputs: Sequence[str], overwrite: bool
) -> None:
    """Refuses an output before any work is done. `formats` is empty for a folder, None for any."""
    if formats and format_of(path) not in formats:
        raise UsageError(f"{path}: this job writes .{', .'.join(formats)}; name one of those")
    if not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise UsageError(f"{path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise UsageError(f"{path}: the folder {folder} is not writable")
    if not os.path.exists(path):
        return
    for file in (split_dataset(name)[0] for name in inputs):
        inside = os.path.realpath(file).startswith(os.path.realpath(path) + os.sep)
        if inside or os.path.samefile(file, path):
            raise UsageError(f"{path} is an input too; name another output")
    if formats is not None and not (os.path.isfile if formats else os.path.isdir)(path):
        raise UsageError(f"{path} exists, and is not a {'regular file' if formats else 'folder'}")
    if not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite (overwrite=True) to replace it")


class Output:
    def __init__(self, path: str, context: Context) -> None:
        self.path, self.format, self._context = path, format_of(path), context
        # Through a link, not over it; and as rank 0 sees it, as other hosts may differ.
        self._target = context.world.once(lambda: os.path.realpath(path))
        name = context.world.once(
            lambda: f".mpimr-{context.journal.name_for(self._target)}.partial"
        )
        self.partial = os.path.join(os.path.dirname(self._target), name)
        self._file: SharedFile | None = None
        self._outlasts_failure = False
        if self.format == "h5" and context.world.rank == 0:
            # Left until it is needed, this import would keep every rank waiting.
            context.deferred.append(lambda: importlib.import_module("h5py"))

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        # Every rank tries, since the first to fail may be the only one that still can.
        for path in [] if failure and self._outlasts_failure else [self.partial, self.draft]:
            with suppress(OSError):
                os.unlink(path)
        with suppress(OSError):
            self._close()

    @property
    def draft(self) -> str:
        """A name for the parallel form of a result that rank 0 must convert."""
        return self.partial + ".draft"

    def room(self) -> int:
        """The bytes that the disk has for this file, with those that an earlier run wrote."""
        taken = os.stat(self.partial).st_blocks if os.path.exists(self.partial) else 0
        return shutil.disk_usage(os.path.dirname(self.partial)).free + 512 * taken

    def create(self, size: int, lay_out: Callable[[str], T]) -> T:
        """Rank 0 makes the file for `size` bytes of data, and says where they go. Collective."""

        def checked() -> T:
            if size > (free := self.room()):
                room = f"it needs {show_size(size)}, and {show_size(free)} is free"
                raise Error(f"cannot write {self.path}: no space left on the disk; {room}")
            with self._writing():
                return lay_out(self.partial)

        places = self._context.world.once(checked)
        self._open()
        return places

    def _open(self) -> None:
        world = self._context.world
        if self._file is None:
            with self._writing():
                self._file = world.open(self.partial)
            world.gather(None)  # a rank that fails removes the name, so all must hold it by then

    def create_fixed(self, size: int, lay_out: Callable[[str], int]) -> int:
        """As `create`, for a file that is written during a stage, and so is kept for a resume."""
        journal = self._context.journal
        self._outlasts_failure = journal.keeps(
            self.partial, lambda: self._file.sync() if self._file else None
        )
        return self.create(size, lambda path: journal.lay_out(path, lay_out))

    def write(self, offset: int, data: Array) -> None:
        assert self._file
        with self._writing():
            self._file.write(offset, np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        self._context.counters[written_to(self.partial)] += data.nbytes

    def complete(self, size: int, finish: Callable[[], object] = lambda: None) -> None:
        """Checks that `size` bytes were written, and lets rank 0 finish the file. Collective."""

        def check(written: list[int]) -> None:
            if sum(written) != size:  # a gap would read as zeros
                raise Error(
                    f"cannot write {self.path}: {sum(written)} of {size} bytes were written"
                )
            with self._writing():
                finish()

        with self._writing():
            self._close()
        self._context.world.merge(self._context.counters[written_to(self.partial)], check)

    def convert(self, translate: Callable[[str, str], object]) -> None:
        """Replaces the file by what `translate(source, target)` makes of it."""
        self._context.journal.release(self.partial)
        os.rename(self.partial, self.draft)
        translate(self.draft, self.partial)

    def publish(self, provenance: dict[str, Any]) -> int:
        """Gives the file its name, on rank 0, and returns its size."""
        with self._writing():
            if os.path.exists(self._target) and not self._context.engine.overwrite:
                raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
            self._context.journal.release(self.partial, publishing=True)
            if self.format == "h5":
                hdf5.write_provenance(self.partial, provenance)
            if os.path.exists(self._target):  # or a crash could lose both results
                sync(self.partial)
            os.replace(self.partial, self._target)
        return os.path.getsize(self._target)

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._context.trace.phase("write"):
                yield
        except (OSError, RuntimeError) as error:  # h5py raises either
            buried = re.search(r"errno = (\d+)", str(error))
            number = getattr(error, "errno", 0) or (buried and int(buried[1]))
            cause = os.strerror(number) if number else error
            raise Error(f"cannot write {self.path}: {cause}") from error


class Pieces:
    """Stretches of text whose places in the file are known only when all their sizes are."""

    def __init__(self, output: Output, context: Context) -> None:
        self._output, self._context = output, context
        self._spool = Spool(context)
        self._shelf = context.journal.shelf()
        self._held = [(tuple(order), blob) for order, (blob,) in self._shelf.restored]
        self._size = 0

    def add(self, order: Order, text: Array) -> None:
        self._held.append((order, blob := self._spool.keep(text)))
        self._shelf.put(order, [blob])

    def flush(self) -> None:
        """Writes every rank's pieces in order, after those of the last flush. Collective."""
        world = self._context.world
        offsets, size = world.merge([(order, blob.size) for order, blob in self._held], in_order)
        mode = "ab" if self._size else "wb"
        self._output.create(self._size + size, lambda path: open(path, mode).close())
        self._held.reverse()
        for offset in offsets[world.rank]:
            _, blob = self._held.pop()  # so that its pages can become the file's
            self._output.write(self._size + offset, blob.read(0, blob.size))
            self._context.poll()
        self._size += size

    def complete(self) -> None:
        self.flush()
        self._output.complete(self._size)


def in_order(pieces: list[list[tuple[Order, Any]]]) -> tuple[list[list[Any]], Any]:
    """Lays each rank's (order, size) end to end. Returns their offsets by rank, and the total."""
    offsets: list[list[Any]] = [[0] * len(held) for held in pieces]
    total: Any = 0
    for _, rank, i in sorted(
        (order, rank, i) for rank, held in enumerate(pieces) for i, (order, _) in enumerate(held)
    ):
        offsets[rank][i], total = total, total + pieces[rank][i][1]
    return offsets, total
