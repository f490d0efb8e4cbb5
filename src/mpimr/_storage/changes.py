"""Notices a file that has changed, or that is named twice, by its identity, size and time."""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.units import MIB
from mpimr._base.urls import is_url, is_web, real_path
from mpimr._comm.world import World
from mpimr._storage.access import entries, is_folder, look_afresh, open_input, original, stamp
from mpimr._storage.paths import split_dataset
from mpimr._storage.stamps import Changed, Stamp

Version = tuple[int, int, int] | None  # a file's inode, size and time; None if it does not exist
Versions = dict[str, Version]  # by path
_BLOCK = 8 * MIB


def version_of(path: str, on_first_host: bool = False) -> Version:
    """As it is now. That of a folder in a store comes from all its objects."""
    if is_url(path):
        look_afresh([path])
        return _whole_version(path)
    return _version(original(path) if on_first_host else stamp(path))


def _version(found: Stamp | None) -> Version:
    return found and (found.inode, found.size, found.modified)


def _whole_version(url: str) -> Version:
    from mpimr._storage.remote.calls import digest

    versions = [version for _, version in _walk(url) if version]
    return (digest(versions), sum(size for _, size, _ in versions), 0) if versions else None


def lasting_stamp(name: str) -> tuple[Any, ...]:
    """What a later run compares, to know that an input is as it was."""
    path, dataset = split_dataset(name)
    if not is_url(path):
        files = [each.stat() for each in (Path(path), *Path(path).rglob("*"))]  # a store has many
        size, modified = sum(s.st_size for s in files), max(s.st_mtime_ns for s in files)
        return real_path(path), dataset, size, modified
    if not (found := stamp(path)) or not (found.inode or (is_folder(path) and not is_web(path))):
        raise UsageError(
            f"the server of {path} tells no version of it, so a later run could not know that it "
            "has changed; leave out --checkpoint and --incremental, or download it"
        )
    return real_path(path), dataset, *(_whole_version(path) or ())


def versions_of(paths: Iterable[str], known: Mapping[str, Version] = {}) -> Versions:
    """Those of the files, and of the files in any store. `known` has some from an earlier time."""
    return {file: known.get(file) or version for path in paths for file, version in _walk(path)}


def _walk(name: str) -> Iterator[tuple[str, Version]]:
    if not (found := stamp(path := split_dataset(name)[0])):
        return
    yield path, _version(found)
    for entry in entries(path) if found.kind == stat.S_IFDIR else ():
        yield from _walk(entry)


def check_unchanged(before: Versions) -> None:
    if urls := [*filter(is_url, before)]:
        from mpimr._storage.remote.listings import renew

        renew(urls)
    for path, version in before.items():
        if (now := _version(stamp(path))) != version:
            raise Changed.of(path, exists=bool(now))


def check_distinct(paths: Sequence[str]) -> None:
    """Refuses a file that would be counted twice, whether by one name or through a link."""
    seen: dict[object, str] = {}
    for name in paths if len(paths) > 1 else ():
        path, dataset = split_dataset(name)
        found = stamp(path)
        if (identity := (found if found and found.inode else path, dataset)) in seen:
            also = "" if seen[identity] == name else f", once as {seen[identity]}"
            raise UsageError(f"{name} is among the inputs twice{also}; name each file once")
        seen[identity] = name


def checksum(path: str, world: World) -> int:
    """Of a file, or of the files in a folder. The ranks share the reading. Collective."""
    if is_url(path):  # a store checks its objects itself
        return world.once(lambda: (version_of(path) or (0,))[0])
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
    if is_url(path):
        return (version := version_of(path)) and (version[1], version[0])
    return (found := stamp(path)) and (found.size, found.modified)
