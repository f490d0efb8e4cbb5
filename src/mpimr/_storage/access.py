"""Gives every rank access to the bytes of an input. All readers open their files here.

Paths name rank 0's files. Another host opens the file directly only if it sees the very
same one, as on a shared file system. Otherwise it reads through rank 0, a block at a time; if it
has a copy, rank 0 sends only the blocks whose digests differ. Every rank reads a URL by itself.
"""

import io
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter

from mpimr._base.units import KIB, MIB
from mpimr._base.urls import is_url
from mpimr._comm import parent
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._storage.seekable import FetchedStream
from mpimr._storage.stamps import Extent, Stamp

SMALLEST_BLOCK, LARGEST_BLOCK = 16 * KIB, MIB


def stamp(path: str) -> Stamp | None:
    """Returns the stamp of the file at `path` on this host, or None if there is none."""
    if is_url(path):
        from mpimr._storage.remote import listings

        return listings.stamp(path)
    try:
        s = os.stat(located(path))
    except (OSError, ValueError):
        return None
    return Stamp(stat.S_IFMT(s.st_mode), s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)


def is_folder(path: str) -> bool:
    return bool((found := stamp(path)) and found.kind == stat.S_IFDIR)


def entries(folder: str) -> dict[str, bool]:
    """The paths in a folder, in order, and whether each is a regular file."""
    if is_url(folder):
        from mpimr._storage.remote import listings

        return {url: not is_folder(url) for url in listings.entries(folder)}
    found = sorted(os.scandir(located(folder)), key=attrgetter("name"))
    start = os.path.join(folder, "")
    return {start + entry.name: entry.is_file() for entry in found}


def existing(paths: Sequence[str]) -> list[str]:
    """The paths that exist. An object that its store refuses to describe counts as absent."""
    if urls := [*filter(is_url, paths)]:
        from mpimr._storage.remote import listings

        listings.look_up(urls, optional=True)
    return [*filter(stamp, paths)]


def look_afresh(names: Iterable[object], is_new_job: bool = False) -> None:
    """Drops what is known of the stores that any of these are in, and starts to connect."""
    if urls := [name for name in names if isinstance(name, str) and is_url(name)]:
        from mpimr._storage.remote import listings, requests

        listings.forget()
        if is_new_job:
            requests.disconnect()
        for url in urls:
            requests.file_system(url)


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
    is_plain = not _JobState.folder or os.fspath(path).startswith(os.sep) or is_url(path)
    return path if is_plain else f"{_JobState.folder}{os.sep}{path}"


@contextmanager
def sharing(paths: Sequence[str], output: str, context: Context) -> Iterator[None]:
    """Learns which files the hosts share, and counts the bytes that are fetched. Collective."""
    outer, world = (_JobState.stamps, _JobState.counters), context.world
    local = [path for path in paths if not is_url(path)]
    with ExitStack() as stack:
        stack.callback(_restore, *outer)
        if len(local) < len(paths) or is_url(output):
            from mpimr._storage.remote import downloads, listings, requests

            listings.share(world)
            memory = stack.enter_context(requests.limited(context.budget.total, world.check))
            stack.callback(downloads.clear)
            context.budget.free = max(context.budget.free - memory, 0)
            context.prefetches, paths = len(local) < len(paths), local
        if len(set(world.hosts)) > 1:
            folder = os.curdir if is_url(output) else os.path.dirname(output) or os.curdir
            _JobState.stamps = world.once(lambda: {path: stamp(path) for path in [*paths, folder]})
            _JobState.counters = context.counters
            looks = world.hosts.index(world.hosts[world.rank]) == world.rank  # one for each host
            context.shares_files = not context.total(looks and not all(map(is_here, paths)))
            is_shared = not context.total(looks and not is_here(folder)) and context.shares_files
            del _JobState.stamps[folder]  # which the job will change
            if world.rank == 0:
                parent.tell("shared", is_shared)
        yield


def _restore(stamps: dict[str, Stamp | None] | None, counters: Counter[str]) -> None:
    _JobState.stamps, _JobState.counters = stamps, counters


def original(path: str) -> Stamp | None:
    """Returns the stamp of the file at `path` on rank 0's host, or None if there is none."""
    if not World.remote or is_url(path):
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
    if is_url(path):
        from mpimr._storage.remote.downloads import ObjectFile

        return ObjectFile(path)
    if not World.remote or (theirs := original(path)) == (mine := stamp(path)):
        return open(located(path), "rb", buffering=0)
    if not theirs:
        raise FileNotFoundError(2, os.strerror(2), path)
    has_copy = mine is not None and mine[:2] == theirs[:2] and os.access(located(path), os.R_OK)
    return _FetchedFile(path, theirs.size, has_copy, World.remote)


def expect(extents: Sequence[Extent], in_step: bool = False) -> None:
    """Says what is read next, in order or side by side, so that a store can be asked ahead."""
    if extents and is_url(extents[0][0]):
        from mpimr._storage.remote import downloads

        downloads.expect(extents, in_step)


def prefetch(extents: Sequence[Extent]) -> None:
    """As `expect`, for what a later task reads."""
    if remote := [extent for extent in extents if is_url(extent[0])]:
        from mpimr._storage.remote import downloads

        downloads.prefetch(remote)


class _FetchedFile(FetchedStream):
    """A file read through rank 0. Sequential reads use growing blocks, and prefetch the next."""

    def __init__(self, path: str, size: int, has_copy: bool, world: World) -> None:
        super().__init__(path, size)
        self._has_copy, self._world = has_copy, world
        self._start, self._block = 0, memoryview(b"")
        self._ahead: Callable[[], bytes] | None = None  # the block that follows
        self._sequential = 0  # bytes read since the last non-sequential read

    def _bytes_here(self, wanted: int) -> memoryview:
        if not 0 <= self._position - self._start < len(self._block):
            self._load(wanted)
        return self._block[self._position - self._start :]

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
                mine = read_range(self.name, start, size)
        answer = self._world.ask(partial(_fetch, self.name, start, size, mine and _digest(mine)))

        def block() -> bytes:
            if (theirs := answer()) is None:
                return mine
            _JobState.counters["fetched_bytes"] += len(theirs)
            return theirs

        return block


def _fetch(path: str, start: int, size: int, digest: bytes) -> bytes | None:
    """Runs on rank 0. Returns the block, or None if the caller's copy has the same digest."""
    block = read_range(path, start, size)
    return None if digest and digest == _digest(block) else block


def read_range(path: str, start: int, size: int) -> bytes:
    with open(located(path), "rb") as file:
        file.seek(start)
        return file.read(size)


def _digest(block: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(block).digest()
