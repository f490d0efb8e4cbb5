"""From what a user typed to the files that it means."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path

from mpimr._base.errors import Error
from mpimr._storage.access import original
from mpimr._storage.foreign import refuse_logged_tables

STORE_MARKS = "zarr.json", ".zgroup", ".zarray"


def expand(names: Sequence[str]) -> list[str]:
    """Files, the files in folders at any depth, and the matches of globs, in a fixed order."""
    files: list[str] = []
    for name in names:
        path, dataset = split_dataset(name)
        if not (matches := [path] if os.path.exists(path) else _match(path)):
            raise Error(f"{name}: no such file or folder")
        found = dict.fromkeys(file for match in matches for file in _walk(match))
        columnar = (file for file in found if file.endswith((".parquet", ".orc", ".avro")))
        refuse_logged_tables({*map(os.path.dirname, columnar), *filter(os.path.isdir, matches[:1])})
        files += (f"{file}:{dataset}" if dataset else file for file in found)
    return files


def split_dataset(name: str) -> tuple[str, str | None]:
    """`file.h5:/path` as the file and the dataset in it."""
    file, mark, dataset = name.rpartition(":/")
    return (file, "/" + dataset) if mark and not original(name) else (name, None)


def is_store(path: str) -> bool:
    """Whether it is one of Zarr's folders, which counts as one file."""
    return os.path.isdir(path) and any(os.path.isfile(os.path.join(path, n)) for n in STORE_MARKS)


def size_of(path: str) -> int:
    """The bytes of a file, or of all the files in a folder such as a Zarr store."""
    if not os.path.isdir(path):
        return os.path.getsize(path)
    return sum(each.stat().st_size for each in Path(path).rglob("*") if each.is_file())


def folder_values(path: str) -> dict[str, str | None]:
    """The columns that folders such as year=2020 give to the files in them, as Hive has it."""
    from urllib.parse import unquote

    pairs = (part.partition("=") for part in os.path.dirname(path).split(os.sep))
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, mark, value in pairs
        if name and mark
    }


def _match(pattern: str) -> list[str]:
    """As in a folder, a wildcard passes over names such as _SUCCESS."""
    typed = [part for part in pattern.split(os.sep) if part.startswith("_")]

    def is_wanted(part: str) -> bool:
        return not part.startswith("_") or any(fnmatchcase(part, name) for name in typed)

    found = glob.glob(pattern, recursive=True)
    return sorted(path for path in found if all(map(is_wanted, path.split(os.sep))))


def _walk(name: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    if os.path.isfile(name) or is_store(name):
        yield name
    elif os.path.isdir(name):
        if (real := os.path.realpath(name)) in above:
            raise Error(f"{name} is a link to a folder that holds it")
        for entry in sorted(os.scandir(name), key=attrgetter("name")):
            if not entry.name.startswith(("_", ".")):
                yield from [entry.path] if entry.is_file() else _walk(entry.path, (*above, real))
    else:
        raise Error(f"{name} is not a regular file, so ranks cannot share it out; save it to one")
