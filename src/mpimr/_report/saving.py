"""Replaces a small file at one stroke."""

import os
from pathlib import Path
from typing import BinaryIO

from mpimr._base.permissions import create_private, grant


def save(path: Path, data: bytes, older: BinaryIO | None = None) -> None:
    """A reader sees the old file or the new, and never a part. `older` is one that was removed."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_bytes(data)
        return
    target = path.resolve()
    partial = target.with_name(f".mpimr-{os.urandom(6).hex()}.partial")
    try:
        create_private(str(partial))
        partial.write_bytes(data)
        grant(str(partial), older.fileno() if older else str(target))
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
