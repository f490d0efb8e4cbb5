"""The result of a chain's job that named no output: a file, or a kept table that may become one."""

import os
import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from mpimr._comm.world import World

if TYPE_CHECKING:
    from mpimr._formats.kept import KeptTable

_live: dict[str, "Temporary"] = {}  # by path


class Temporary:
    """Its flags are this rank's own, until the ranks agree on them at the start of a step."""

    def __init__(self, path: str, is_kept: bool) -> None:
        self.path = path
        self.table: KeptTable | None = None  # set once a kept result is complete
        self.is_needed = True  # whether anything refers to it
        self.is_handed_out = False  # if so, the user may read the file at any time, or change it
        self.is_written = not is_kept
        _live[path] = self

    def keep(self, table: "KeptTable") -> None:
        self.table = table

    def hand_out(self) -> None:
        """Makes the path valid until the job ends. Any rank may call it, alone or not."""
        self.is_handed_out = True
        # A host that lacks the folder cannot open the file. The next step writes it for the rest.
        if self.table and not self.is_written and os.path.isdir(os.path.dirname(self.path)):
            _write_once(self.table)
            self.is_written = True

    def free(self, world: World) -> None:
        del _live[self.path]
        if self.table:
            self.table.free()
            self.table = None
        if self.is_written and not self.is_handed_out and world.rank == 0:
            shutil.rmtree(self.path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(self.path)


def hand_out(path: str) -> str:
    """Call it before a user's code sees the path of an input, which may be a temporary one."""
    if _live and (found := _live.get(path) or _live.get(path.rpartition(os.sep)[0])):
        found.hand_out()
    return path


def _write_once(table: "KeptTable") -> None:
    """The first rank to come writes the file, and any others wait for it."""
    lock = table.path + ".lock"
    while not os.path.exists(table.path):
        try:
            os.mkdir(lock)  # which is atomic even on NFS, where file locks may be lacking
        except FileExistsError:
            table.world.poll()
            time.sleep(0.001)
            continue
        try:
            if not os.path.exists(table.path):
                table.save_alone()
        finally:
            os.rmdir(lock)


def _spread() -> list[Temporary]:
    return [each for each in _live.values() if each.table and each.table.world.size > 1]


def _write_for_child() -> None:
    """A forked process, such as a worker of a pool, cannot ask other ranks for their rows."""
    for temporary in _spread():
        if temporary.is_needed:
            temporary.hand_out()


def _forget_in_child() -> None:
    for temporary in _spread():
        temporary.table = None


os.register_at_fork(before=_write_for_child, after_in_child=_forget_in_child)
