"""Replaces a small file at one stroke."""

import os
from pathlib import Path


def save(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new, and never a part."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_bytes(data)
        return
    target = path.resolve()
    partial = target.with_name(f".mpimr-{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
