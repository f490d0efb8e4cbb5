"""Notices a file that has changed, or that is named twice, by its identity, size and time."""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.units import MIB
from mpimr._comm.world import World
from mpimr._storage.access import located, open_input, original, stamp
from mpimr._storage.paths import split_dataset

Version = tuple[int, int, int] | None  # a file's inode, size and time; None if it does not exist
Versions = dict[str, Version]  # by path
_BLOCK = 8 * MIB


class Changed(Error):
    """An input changed during the job, so any work that was saved may mix two versions of it."""


def version_of(path: str, on_first_host: bool = False) -> Version:
    found = original(path) if on_first_host else stamp(path)
    return found and (found.inode, found.size, found.modified)


def versions_of(paths: Iterable[str], known: Mapping[str, Version] = {}) -> Versions:
    """Those of the files, and of the files in any store. `known` has some from an earlier time."""
    return {file: known.get(file) or version for path in paths for file, version in _walk(path)}


def _walk(name: str) -> Iterator[tuple[str, Version]]:
    if not (found := stamp(path := split_dataset(name)[0])):
        return
    yield path, (found.inode, found.size, found.modified)
    for entry in os.listdir(located(path)) if found.kind == stat.S_IFDIR else ():
        yield from _walk(os.path.join(path, entry))


def check_unchanged(before: Versions) -> None:
    for path, version in before.items():
        if (now := version_of(path)) != version:
            event = "changed" if now else "was removed"
            raise Changed(f"{path} {event} while it was being read; run the job again")


def check_distinct(paths: Sequence[str]) -> None:
    """Refuses a file that would be counted twice, whether by one name or through a link."""
    seen: dict[object, str] = {}
    for name in paths if len(paths) > 1 else ():
        path, dataset = split_dataset(name)
        if (identity := (stamp(path) or path, dataset)) in seen:
            also = "" if seen[identity] == name else f", once as {seen[identity]}"
            raise UsageError(f"{name} is among the inputs twice{also}; name each file once")
        seen[identity] = name


def checksum(path: str, world: World) -> int:
    """Of a file, or of the files in a folder. The ranks share the reading. Collective."""
    sizes = world.once(
        lambda: sorted((file, it[1]) for file, it in _walk(path) if it and os.path.isfile(file))
    )
    blocks = [(file, start) for file, size in sizes for start in range(0, size, _BLOCK)]
    sums = np.zeros(len(blocks), np.int64)
    for number in range(world.rank, len(blocks), world.size):
        with open_input(blocks[number][0]) as stream:
            stream.seek(blocks[number][1])
            sums[number] = zlib.crc32(stream.read(_BLOCK) or b"")
        world.poll()
    return zlib.crc32(world.allreduce(sums, "sum").data)


def size_and_time(path: str) -> tuple[int, int] | None:
    """Unlike a version, it outlasts a copy of the whole folder."""
    return (found := stamp(path)) and (found.size, found.modified)
