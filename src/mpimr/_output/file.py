"""The one file that all ranks write. It has a hidden name until it is whole."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.permissions import create_private, grant
from mpimr._base.settings import Engine
from mpimr._base.types import Array, Order
from mpimr._base.units import show_size
from mpimr._base.urls import is_url
from mpimr._comm import leftovers, parent
from mpimr._comm.world import SharedFile, World, sync
from mpimr._engine.context import Context
from mpimr._engine.resources import default_scratch
from mpimr._output.target import OutputName
from mpimr._output.written import Written

T = TypeVar("T")
Write = Callable[[int, Array], None]  # writes an array's bytes at an offset in a file


class Output:
    partitioning: Any = None  # how a job has spread its rows; a kept table tells its readers
    compress = False  # whether a matrix is written as compressed chunks
    has_chunks = False  # whether the user has chosen them
    own_sink: Callable[[Context], Any] | None = None  # in place of the format's table sink
    state = "output"  # the name under which a checkpoint keeps its rows
    others: Mapping[str, "Output | None"] = {}  # the job's named outputs; None if only counted
    stored_types: Mapping[str, Any] = {}  # of the job's inputs, which Parquet gives documents again

    def __init__(self, path: str, context: Context) -> None:
        self.path, self.target, self._context = path, OutputName.of(path), context
        self.is_durable = True  # False for a file that only this run will read
        self.is_private = False  # True for a chain's temporary result, which stays hidden
        self.older: str | None = None  # where to keep what it replaces, as `Call.older` says
        self.suffix = self.target.suffix
        # A link is followed, not replaced. Rank 0 follows it, as other hosts may differ.
        self._real = context.world.once(lambda: local_place(self.target.path, context.engine))
        name = context.world.once(lambda: f".mpimr-{context.journal.output_id(self._real)}.partial")
        self.partial = os.path.join(os.path.dirname(self._real), name)
        self.written = Written()  # what it holds, once it is complete
        self._file: SharedFile | None = None
        self._outlasts_failure = False
        # The sink sets this, if its format can record how the result was made.
        self.write_provenance: Callable[[str, dict[str, Any]], None] = lambda path, facts: None
        context.cleanup.push(self._discard)

    def __str__(self) -> str:
        return self.path

    def beside(self, ending: str) -> "Output":
        """A hidden file for the ranks to write and read, which is never published. Collective."""
        file = Output(self._real + ending, self._context)
        file.path, file.is_durable = self.path, False  # the path is for errors
        return file

    def _discard(self, failure: type[BaseException] | None, *details: object) -> None:
        # Every rank tries, since the first to fail may be the only one that still can.
        is_kept = failure and self._outlasts_failure
        leftovers.remove([self.draft] if is_kept else [self.partial, self.draft])
        with suppress(OSError):
            self._close()

    @property
    def draft(self) -> str:
        """The name of what the ranks wrote, while rank 0 converts it to the final format."""
        return self.partial + ".draft"

    def room(self) -> int:
        """The bytes that the disk has for this file, with those that an earlier run wrote."""
        taken = os.stat(self.partial).st_blocks if os.path.exists(self.partial) else 0
        return shutil.disk_usage(os.path.dirname(self.partial)).free + 512 * taken

    def check_room(self, size: int) -> None:
        if size > (free := self.room()):
            room = f"it needs {show_size(size)}, and {show_size(free)} is free"
            raise Error(f"cannot write {self.path}: no space left on the disk; {room}")

    def create(self, size: int, lay_out: Callable[[str], T]) -> T:
        """Rank 0 makes the file for `size` bytes of data, and says where they go. Collective."""

        def checked() -> T:
            self.check_room(size)
            with self.writing():
                self._make_hidden()
                return lay_out(self.partial)

        doomed = [self.draft] if self._outlasts_failure else [self.draft, self.partial]
        leftovers.note(*doomed, tell=self._context.world.rank == 0)
        places = self._context.world.once(checked)
        self._open()
        return places

    def _make_hidden(self) -> None:
        create_private(self.partial)

    def _open(self) -> None:
        world = self._context.world
        if self._file is None:
            with self.writing():
                self._file = world.open(self.partial, self.is_durable)
            world.barrier()  # a rank that fails removes the name, so all must hold it by then

    def create_fixed(self, size: int, lay_out: Callable[[str], int]) -> int:
        """As `create`, for a file that is written during a stage, and so is kept for a resume."""
        journal = self._context.journal
        self._outlasts_failure = journal.keeps(
            self.partial, lambda: self._file.sync() if self._file else None
        )
        return self.create(size, lambda path: journal.lay_out(path, size, lay_out))

    def write(self, offset: int, data: Array) -> None:
        self.write_runs([offset], data)

    def write_runs(self, offsets: Sequence[int], data: Array) -> None:
        """Cuts the data into equal runs, one for each offset."""
        assert self._file
        raw, size, wrote = bytes_of(data), data.nbytes // len(offsets), self._context.journal.wrote
        with self.writing():
            for number, offset in enumerate(offsets):
                self._file.write(offset, run := raw[number * size : (number + 1) * size])
                wrote(self.partial, offset, run)
        self._context.tallies[self.partial] += data.nbytes

    # A sink that uses these three can write a folder of parts too.

    def deal(self, sizes: Sequence[int]) -> list[range]:
        """Which of some consecutive pieces, of these sizes, each file should hold."""
        return [range(len(sizes))]

    def create_files(self, count: int, size: int, lay_out: Callable[[int, str], T]) -> list[T]:
        """As `create`, for the files that `deal` asked for. `lay_out` gets the number of each."""
        return [self.create(size, lambda path: lay_out(0, path))]

    @contextmanager
    def open_file(self, number: int) -> Iterator[Write]:
        yield self.write

    def complete(self, size: int, convert: Callable[[str, str], object] | None = None) -> None:
        """Checks that `size` bytes were written. Collective.

        Rank 0 then replaces the file by what any `convert(source, target)` makes of it.
        """

        def check(written: list[int]) -> None:
            if sum(written) != size:  # a gap would read as zeros
                raise Error(
                    f"cannot write {self.path}: {sum(written)} of {size} bytes were written"
                )
            if convert:
                with self.writing():
                    self._context.journal.release(self.partial)
                    os.rename(self.partial, self.draft)
                    create_private(self.partial)
                    convert(self.draft, self.partial)

        with self.writing():
            if self._file and self.is_durable and not convert:
                self._file.sync()  # rank 0 cannot reach what another host has cached
            self._close()
        self._context.world.merge(self._context.tallies[self.partial], check)

    def publish(self, provenance: dict[str, Any]) -> int:
        """Gives the file its name, on rank 0, and returns its size."""
        with self.writing():
            if os.path.exists(self._real) and not self._context.engine.overwrite:
                raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
            self._context.journal.release(self.partial, publishing=True)
            self.write_provenance(self.partial, provenance)
            self._seal()
            if self.older:
                with suppress(OSError):  # there is no older result, or no hard links
                    os.link(self._real, self.older)
            os.replace(self.partial, self._real)
            self._sync(os.path.dirname(self._real))
        return os.path.getsize(self._real)

    def _seal(self) -> None:
        """Syncs before renaming, so that a crash cannot leave a finished-looking file of zeros."""
        if not self.is_private:
            grant(self.partial, self._real)
        self._sync(self.partial)
        parent.tell("publishing", self.path)

    def _sync(self, path: str) -> None:
        if self.is_durable:
            sync(path)

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            with self._context.trace.phase("write"):
                yield
        except (OSError, RuntimeError) as error:  # h5py raises either
            buried = re.search(r"errno = (\d+)", str(error))
            number = getattr(error, "errno", 0) or (buried and int(buried[1]))
            cause = os.strerror(number) if number else error
            raise Error(f"cannot write {self.path}: {cause}") from error


def local_place(path: str, engine: Engine) -> str:
    """The path beside which an output is made. For a URL, that must outlast a checkpoint's run."""
    if not is_url(path):
        return os.path.realpath(path)
    folder = os.path.dirname(os.path.abspath(engine.checkpoint)) if engine.checkpoint else None
    folder = folder or os.path.abspath(engine.scratch or default_scratch())
    return os.path.join(folder, f"{zlib.crc32(os.fsencode(path)):x}")


def bytes_of(data: Array) -> memoryview:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


def in_order(pieces: list[list[tuple[Order, Any]]]) -> tuple[list[list[Any]], Any]:
    """Lays each rank's (order, size) end to end. Returns their offsets by rank, and the total."""
    offsets: list[list[Any]] = [[0] * len(held) for held in pieces]
    total: Any = 0
    for _, rank, i in sorted(
        (order, rank, i) for rank, held in enumerate(pieces) for i, (order, _) in enumerate(held)
    ):
        offsets[rank][i], total = total, total + pieces[rank][i][1]
    return offsets, total


def find_offsets(pieces: list[tuple[Order, Any]], world: World) -> tuple[list[Any], Any]:
    """The offsets of this rank's pieces among those of all ranks, and the total. Collective."""
    totals: dict[Order, Any] = {}  # pieces of one order are neighbours, so they travel as one
    inner = []
    for order, size in pieces:
        inner.append(totals.get(order, 0))
        totals[order] = inner[-1] + size

    def divide(held: list[list[tuple[Order, Any]]]) -> list[tuple[list[Any], Any]]:
        offsets, total = in_order(held)
        return [(own, total) for own in offsets]

    offsets, total = world.share_out([*totals.items()], divide)
    starts = dict(zip(totals, offsets, strict=True))
    return [starts[order] + at for (order, _), at in zip(pieces, inner, strict=True)], total
