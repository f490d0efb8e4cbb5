"""From what a user typed to the files that it means."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mpimr._base.errors import Error, UsageError
from mpimr._storage.access import original
from mpimr._storage.foreign import refuse_logged_tables

STORE_MARKS = "zarr.json", ".zgroup", ".zarray"


class Items(str):
    """A range, a list or an array as an input. It goes wherever a file's name does."""

    values: Any

    @classmethod
    def of(cls, values: Any) -> "Items":
        shape = "x".join(map(str, getattr(values, "shape", [len(values)])))
        kind = "a list" if isinstance(values, list) else "an array"
        items = cls(values if isinstance(values, range) else f"{kind} of {shape}")
        items.values = values
        return items


class Kept(str):
    """The path of a chain's result that has no file, because the ranks hold it in memory."""


def expand(names: Sequence[str]) -> list[str]:
    """Files, the files in folders at any depth, and the matches of globs, in a fixed order."""
    files: list[str] = []
    for name in names:
        if isinstance(name, Items | Kept):
            files.append(name)
            continue
        path, dataset = split_dataset(name)
        if not (matches := [path] if os.path.exists(path) else _match(path)):
            raise Error(f"{name}: no such file or folder")
        found = dict.fromkeys(file for match in matches for file in _walk(match))
        columnar = (file for file in found if file.endswith((".parquet", ".orc", ".avro")))
        refuse_logged_tables({*map(os.path.dirname, columnar), *filter(os.path.isdir, matches[:1])})
        files += (f"{file}:{dataset}" if dataset else file for file in found)
    return files


def refuse_paths(items: str) -> None:
    """Refuses a list that names files, since the job would get their names and not their data."""
    if not (isinstance(items, Items) and isinstance(items.values, list)):
        return
    found = [*filter(_names_files, first := items.values[:100])]
    found = found or first * all(isinstance(it, str) and os.path.isdir(it) for it in first)
    if found and 2 * len(found) >= len(first):
        raise UsageError(
            f"a list's items are records, but {os.fspath(found[0])} names a file. To read the "
            "files, pass them as *paths; for a mapper that opens each itself, also give the job "
            "input=mr.files(). Names that are only text may go in a NumPy array"
        )


def _names_files(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike) and os.path.exists(item)
    # A word such as "data" may name a folder by chance.
    is_path = re.search(r"\w/|\*\.\w", item) and "\0" not in item
    return os.path.isfile(item) or bool(is_path and any(glob.iglob(item)))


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
        for entry in sorted(os.listdir(name)):
            if not entry.startswith(("_", ".")):
                yield from _walk(os.path.join(name, entry), (*above, real))
    else:
        raise Error(f"{name} is not a regular file, so ranks cannot share it out; save it to one")
