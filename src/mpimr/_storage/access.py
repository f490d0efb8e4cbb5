"""Gives every rank access to the bytes of an input. All readers open their files here.

Paths name rank 0's files. Another host opens the file directly only if it sees the very
same one, as on a shared file system. Otherwise it reads through rank 0, a block at a time; if it
has a copy, rank 0 sends only the blocks whose digests differ.
"""

import functools
import io
import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mpimr._base.units import KIB, MIB
from mpimr._comm import leftovers, parent
from mpimr._comm.world import World
from mpimr._engine.context import Context

SMALLEST_BLOCK, LARGEST_BLOCK = 16 * KIB, MIB


class Stamp(NamedTuple):
    """Distinguishes a file from its copies. It omits the device number, which varies by host."""

    kind: int
    size: int
    inode: int
    modified: int
    changed: int


def stamp(path: str) -> Stamp | None:
    """Returns the stamp of the file at `path` on this host, or None if there is none."""
    try:
        s = os.stat(located(path))
    except (OSError, ValueError):
        return None
    return Stamp(stat.S_IFMT(s.st_mode), s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)


class _JobState:
    """What this rank keeps while a job runs."""

    folder = ""  # that relative paths start from
    stamps: dict[str, Stamp | None] | None = None
    counters: Counter[str] = Counter()  # noqa: RUF012


@contextmanager
def keeping_folder() -> Iterator[None]:
    """Relative paths keep their meaning in this block, even if a user's code calls `os.chdir`."""
    outer, _JobState.folder = _JobState.folder, os.getcwd()
    try:
        yield
    finally:
        folder, _JobState.folder = _JobState.folder, outer
        os.chdir(folder)


def job_folder() -> str:
    """The one that relative paths start from."""
    return _JobState.folder or os.getcwd()


def located(path: str) -> str:
    """A name for the file that holds in any working folder."""
    is_plain = not _JobState.folder or os.fspath(path).startswith(os.sep)
    return path if is_plain else f"{_JobState.folder}{os.sep}{path}"


@contextmanager
def sharing(paths: Sequence[str], output: str, context: Context) -> Iterator[None]:
    """Learns which files the hosts share, and counts the bytes that are fetched. Collective."""
    outer, world = (_JobState.stamps, _JobState.counters), context.world
    try:
        if len(set(world.hosts)) > 1:
            folder = os.path.dirname(output) or os.curdir
            _JobState.stamps = world.once(lambda: {path: stamp(path) for path in [*paths, folder]})
            _JobState.counters = context.counters
            looks = world.hosts.index(world.hosts[world.rank]) == world.rank  # one for each host
            context.shares_files = not context.total(looks and not all(map(is_here, paths)))
            is_shared = not context.total(looks and not is_here(folder)) and context.shares_files
            del _JobState.stamps[folder]  # which the job will change
            if world.rank == 0:
                parent.tell("shared", is_shared)
        yield
    finally:
        _JobState.stamps, _JobState.counters = outer


def original(path: str) -> Stamp | None:
    """Returns the stamp of the file at `path` on rank 0's host, or None if there is none."""
    if not World.remote:
        return stamp(path)
    known = {} if _JobState.stamps is None else _JobState.stamps
    if path not in known:
        known[path] = World.remote.ask(partial(stamp, path))()
    return known[path]


def is_file(path: str) -> bool:
    """Whether rank 0 has a regular file under the name."""
    return bool((found := original(path)) and found.kind == stat.S_IFREG)


def is_here(path: str) -> bool:
    """Whether `path` names the same file on this host as on rank 0's."""
    return not World.remote or original(path) == stamp(path)


def open_input(path: str) -> io.RawIOBase:
    """An unbuffered, seekable stream. It need not have a descriptor."""
    if not World.remote or (theirs := original(path)) == (mine := stamp(path)):
        return open(located(path), "rb", buffering=0)
    if not theirs:
        raise FileNotFoundError(2, os.strerror(2), path)
    has_copy = mine is not None and mine[:2] == theirs[:2] and os.access(located(path), os.R_OK)
    return _FetchedFile(path, theirs.size, has_copy, World.remote)


def local_path(path: str) -> str:
    """Returns a local path to a file or folder of rank 0's, copying it here if necessary."""
    if is_here(path) or not original(path):
        return located(path)
    folder = tempfile.mkdtemp(dir=_copies().name)
    copy = os.path.join(folder, os.path.basename(os.path.abspath(path)))
    _copy(path, copy)
    return copy


def with_local_paths(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options, with each Path to a file of rank 0's replaced by a local path."""

    def local(value: Any) -> Any:
        if isinstance(value, Path) and is_file(str(value)):
            return Path(local_path(str(value)))
        return [*map(local, value)] if type(value) is list else value

    return {name: local(value) for name, value in options.items()} if World.remote else options


@functools.cache
def _copies() -> "tempfile.TemporaryDirectory[str]":
    leftovers.note((folder := tempfile.TemporaryDirectory(prefix="mpimr-")).name)
    return folder


def _copy(source: str, target: str) -> None:
    assert World.remote
    mode = World.remote.ask(partial(_mode, source))()
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        for name in World.remote.ask(partial(_list, source))():
            _copy(os.path.join(source, name), os.path.join(target, name))
    elif stat.S_ISREG(mode):
        with open_input(source) as theirs, open(target, "wb") as mine:
            shutil.copyfileobj(theirs, mine)
        os.chmod(target, stat.S_IMODE(mode))


class _FetchedFile(io.RawIOBase):
    """A file read through rank 0. Sequential reads use growing blocks, and prefetch the next."""

    def __init__(self, path: str, size: int, has_copy: bool, world: World) -> None:
        self.name, self._size, self._has_copy, self._world = path, size, has_copy, world
        self._position = self._start = 0
        self._block = memoryview(b"")
        self._ahead: Callable[[], bytes] | None = None  # the block that follows
        self._sequential = 0  # bytes read since the last non-sequential read

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, done = memoryview(buffer).cast("B"), 0
        while done < len(out) and self._position < self._size:
            if not 0 <= self._position - self._start < len(self._block):
                self._load(len(out) - done)
            piece = self._block[self._position - self._start :][: len(out) - done]
            if not piece:  # the file has shrunk
                break
            out[done : done + len(piece)] = piece
            done, self._position = done + len(piece), self._position + len(piece)
        return done

    def _load(self, wanted: int) -> None:
        if self._position != self._start + len(self._block):
            self._ahead, self._sequential = None, 0
        block = (self._ahead or self._request(self._position, wanted))()
        self._start, self._block = self._position, memoryview(block)
        self._sequential += len(block)
        # What is read ahead may be wasted, so it is kept to a small share of what has been used.
        end, share = self._start + len(block), self._sequential // 8
        self._ahead = self._request(end, share) if share >= wanted and end < self._size else None

    def _request(self, start: int, size: int) -> Callable[[], bytes]:
        size = min(max(size, SMALLEST_BLOCK), LARGEST_BLOCK)
        mine = b""
        if self._has_copy:
            with suppress(OSError):
                mine = _read(self.name, start, size)
        answer = self._world.ask(partial(_fetch, self.name, start, size, mine and _digest(mine)))

        def block() -> bytes:
            if (theirs := answer()) is None:
                return mine
            _JobState.counters["fetched_bytes"] += len(theirs)
            return theirs

        return block


def _fetch(path: str, start: int, size: int, digest: bytes) -> bytes | None:
    """Runs on rank 0. Returns the block, or None if the caller's copy has the same digest."""
    block = _read(path, start, size)
    return None if digest and digest == _digest(block) else block


def _mode(path: str) -> int:
    return os.stat(located(path)).st_mode


def _list(path: str) -> list[str]:
    return os.listdir(located(path))


def _read(path: str, start: int, size: int) -> bytes:
    with open(located(path), "rb") as file:
        file.seek(start)
        return file.read(size)


def _digest(block: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(block).digest()
