"""Who may read what a job writes: its owner alone, until it replaces an older file or is new."""

import os
import stat
from contextlib import suppress
from pathlib import Path

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
_ACLS = "system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"


def private(path: str, flags: int) -> int:
    """An `opener` for `open`, which creates a file for its owner alone."""
    return os.open(path, flags, PRIVATE_FILE)


def create_private(path: str) -> None:
    """Makes an empty file if there is none. A library that then writes it keeps its mode."""
    os.close(private(path, os.O_WRONLY | os.O_CREAT))


def grant(hidden: str, older: str | int) -> None:
    """Gives a hidden file or folder the permissions of the one that it will replace, if any.

    `older` is its final name, or the descriptor of a file that had that name.
    """
    if os.path.exists(older):
        if os.path.isdir(hidden):
            _copy_inside(str(older), hidden)
        _copy(older, hidden)
        return
    # The umask and the folder's default ACL decide what a new file gets, so one is made to see.
    model, is_folder = Path(hidden + ".new"), os.path.isdir(hidden)
    model.mkdir(exist_ok=True) if is_folder else model.touch()
    try:
        _copy(str(model), hidden)
    finally:
        model.rmdir() if is_folder else model.unlink()


def _copy_inside(older: str, hidden: str) -> None:
    """The names of parts and chunks change between runs, so all follow the least readable one."""
    for is_kind in (Path.is_file, Path.is_dir):
        models = filter(is_kind, Path(older).rglob("*"))
        if model := min(models, key=_openness, default=None):
            for path in filter(is_kind, Path(hidden).rglob("*")):
                _copy(str(model), str(path))


def _openness(path: Path) -> int:
    return (path.stat().st_mode & 0o077).bit_count()


def _copy(model: str | int, path: str) -> None:
    """Copies the owner, group, ACLs and mode, as far as this user and the file system can."""
    wanted = os.stat(model)
    with suppress(OSError):
        os.chown(path, -1, wanted.st_gid)
        os.chown(path, wanted.st_uid, -1)  # which only root may do
    mode = stat.S_IMODE(wanted.st_mode)
    if os.stat(path).st_gid != wanted.st_gid:  # the group's rights would go to another group
        mode &= ~stat.S_IRWXG
    for acl in _ACLS if hasattr(os, "getxattr") else ():
        with suppress(OSError):
            os.removexattr(path, acl)  # which it may have inherited from its folder
        with suppress(OSError):
            os.setxattr(path, acl, os.getxattr(model, acl))
    with suppress(OSError):  # a file system such as FAT has no modes
        os.chmod(path, mode)
