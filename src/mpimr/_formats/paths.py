"""From what a user typed to the files that it means."""

import glob
import os
from collections.abc import Iterator, Sequence

from mpimr._errors import Error


def expand(names: Sequence[str]) -> list[str]:
    """Files, the files in folders at any depth, and the matches of globs, in a fixed order."""
    files: list[str] = []
    for name in names:
        if os.path.exists(split_dataset(name)[0]):
            matches = [name]
        elif not (matches := sorted(glob.glob(name, recursive=True))):
            raise Error(f"{name}: no such file or folder")
        files += dict.fromkeys(file for match in matches for file in _walk(match))
    return files


def split_dataset(name: str) -> tuple[str, str | None]:
    """`file.h5:/path` as the file and the dataset in it."""
    file, mark, dataset = name.rpartition(":/")
    return (file, "/" + dataset) if mark and not os.path.exists(name) else (name, None)


def _walk(name: str) -> Iterator[str]:
    if os.path.isdir(name):
        for entry in sorted(os.listdir(name)):
            if not entry.startswith(("_", ".")):
                yield from _walk(os.path.join(name, entry))
    elif os.path.isfile(split_dataset(name)[0]):
        yield name
    else:
        raise Error(f"{name} is not a regular file, so ranks cannot share it out; save it to one")


def binary_format(name: str) -> str | None:
    """The format that a file's first bytes announce, if any."""
    with open(split_dataset(name)[0], "rb") as file:
        head = file.read(8)
    magic = {b"\x93NUMPY": "npy", b"\x89HDF\r\n\x1a\n": "hdf5", b"PAR1\x15": "parquet"}
    return next((kind for start, kind in magic.items() if head.startswith(start)), None)
