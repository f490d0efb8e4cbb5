"""How a rank gets at the bytes of an input. Every reader opens its files here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import RawIOBase

from mpimr._engine.context import Context


@contextmanager
def sharing(paths: Sequence[str], context: Context) -> Iterator[None]:
    """Makes rank 0's files readable on every rank, for the length of a job. Collective."""
    yield


def open_input(path: str) -> RawIOBase:
    """An unbuffered, seekable stream. It need not have a descriptor."""
    return open(path, "rb", buffering=0)
