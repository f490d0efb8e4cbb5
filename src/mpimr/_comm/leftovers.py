"""The hidden files and folders that must go even if their job cannot unwind to remove them."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from mpimr._comm import parent

known: set[str] = set()


def note(*paths: str, tell: bool = True) -> None:
    """Call it before making them. With `tell`, the parent removes them if the ranks are killed."""
    known.update(paths)
    if tell:
        parent.tell("hidden", *paths)


@contextmanager
def temporary(path: str) -> Iterator[None]:
    note(path)
    try:
        yield
    finally:
        remove([path])


def remove(paths: Iterable[str]) -> None:
    for path in [*paths]:
        known.discard(path)
        if os.path.basename(path).startswith((".mpimr-", "mpimr-")):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(path)
