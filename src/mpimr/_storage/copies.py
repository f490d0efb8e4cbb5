"""Local copies of another host's files and of objects, for code that can only open a path."""

import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mpimr._base.permissions import PRIVATE_FILE
from mpimr._base.urls import is_url
from mpimr._comm import leftovers
from mpimr._comm.world import World
from mpimr._storage.access import (
    entries,
    expect,
    is_file,
    is_here,
    located,
    open_input,
    original,
    stamp,
)
from mpimr._storage.changes import versions_of


def _is_local(path: str) -> bool:
    return not is_url(path) and (is_here(path) or not original(path))


def local_path(path: str) -> str:
    """Returns a local path to a file, a folder or an object, copying it here if necessary."""
    return located(path) if _is_local(path) else _kept_copy(path, _version(path))


def _version(path: str) -> object:
    """A folder's own stamp stays the same when a file in it is rewritten."""
    found, world = original(path), World.remote
    if found and found.kind == stat.S_IFDIR and world and not is_url(path):
        return frozenset(world.ask(partial(versions_of, [path]))().items())
    return found


@functools.cache
def _kept_copy(path: str, version: object) -> str:
    return _copy_into(tempfile.mkdtemp(dir=_copies().name), path)


@contextmanager
def borrowed(path: str, scratch: str) -> Iterator[str]:
    """As `local_path`, but a copy goes at the end of the block."""
    if _is_local(path):
        yield path
        return
    with leftovers.temporary(folder := tempfile.mkdtemp(prefix="mpimr-", dir=scratch)):
        yield _copy_into(folder, path)


def _copy_into(folder: str, path: str) -> str:
    _copy(path, copy := os.path.join(folder, os.path.basename(os.path.abspath(path))))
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
    def ask(call: Callable[[str], Any]) -> Any:
        world = None if is_url(source) else World.remote
        return world.ask(partial(call, source))() if world else call(source)

    mode = ask(_mode)
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        for path in ask(entries):
            _copy(path, os.path.join(target, os.path.basename(path)))
    elif stat.S_ISREG(mode):
        expect([(source, 0, None)])
        with open_input(source) as theirs, open(target, "wb") as mine:
            shutil.copyfileobj(theirs, mine)
        os.chmod(target, stat.S_IMODE(mode))


def _mode(path: str) -> int:
    found = stamp(path) if is_url(path) else None
    return found.kind | PRIVATE_FILE if found else os.stat(located(path)).st_mode
