"""What tells one version of a file from another."""

from typing import NamedTuple

from mpimr._base.errors import Error

Extent = tuple[str, int, int | None]  # a file, and a slice of its bytes


class Stamp(NamedTuple):
    """Distinguishes a file from its copies. It omits the device number, which varies by host."""

    kind: int
    size: int
    inode: int  # for an object, a digest of its name and its version; 0 if it has no version
    modified: int = 0
    changed: int = 0  # its ctime; for an object, the index of the header that gave its version


class Changed(Error):
    """An input changed during the job, so any work that was saved may mix two versions of it."""

    @classmethod
    def of(cls, path: str, exists: bool) -> "Changed":
        event = "changed" if exists else "was removed"
        return cls(f"{path} {event} while it was being read; run the job again")


class Unreachable(Error):
    """A store did not answer, however often it was asked."""
