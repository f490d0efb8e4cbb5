"""From what a user typed to the files that it means."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from mpimr._base.errors import Error
from mpimr._base.urls import censored, is_url, is_web, public, real_path
from mpimr._storage.access import entries, existing, is_folder, original, stamp
from mpimr._storage.foreign import refuse_logged_tables
from mpimr._storage.zarr_names import STORE_MARKS


def expand(names: Sequence[str]) -> list[str]:
    """Files, the files in folders at any depth, and the matches of globs, in a fixed order."""
    files: list[str] = []
    for name in map(public_name, names):
        path, dataset = split_dataset(name)
        if not (matches := find(path)):
            raise Error(f"{censored(name)}: {_missing(path)}")
        found = dict.fromkeys(file for match in matches for file in _walk(match))
        if is_url(path):
            from mpimr._storage.remote.listings import refuse_unfinished

            refuse_unfinished(found)
        columnar = (file for file in found if file.endswith((".parquet", ".orc", ".avro")))
        refuse_logged_tables({*map(os.path.dirname, columnar), *filter(is_folder, matches[:1])})
        files += (f"{file}:{dataset}" if dataset else file for file in found)
    return files


def _missing(path: str) -> str:
    if is_web(path):
        return "no such object; a web server has no folders and no globs"
    return "no such object, folder or bucket" if is_url(path) else "no such file or folder"


def public_name(name: str) -> str:
    """Without the secrets of a URL. A dataset may be named before its query, or after it."""
    if not is_web(name):
        return public(name)
    path, dataset = split_dataset(name)
    if dataset and re.search(r"^//|[?&]", dataset):  # the mark is a part of the query
        return public(name)
    return public(path) + (f":{dataset}" if dataset else "")


def split_dataset(name: str) -> tuple[str, str | None]:
    """`file.h5:/path` as the file and the dataset in it."""
    file, mark, dataset = name.rpartition(":/")
    if is_url(name):
        is_dataset = "://" in file and (is_web(name) or not existing([name]))
    else:
        is_dataset = bool(mark) and not original(name)
    return (file, "/" + dataset) if is_dataset else (name, None)


def is_store(path: str) -> bool:
    """Whether it is one of Zarr's folders, which counts as one file."""
    marks = [f"{path}/{name}" for name in STORE_MARKS]
    return bool(existing([path]) and is_folder(path) and existing(marks))


def files_under(path: str) -> Iterator[str]:
    """A file itself, or every file in a folder, at any depth."""
    if is_folder(path):
        for entry in entries(path):
            yield from files_under(entry)
    else:
        yield path


def size_of(path: str) -> int:
    """The bytes of a file, or of all the files in a folder such as a Zarr store."""
    return sum(found.size for found in map(stamp, files_under(path)) if found)


def is_integer(value: str) -> bool:
    """Whether a folder's value is one that int64 holds, spelled as it would be written."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value))


def folder_values(path: str) -> dict[str, str | None]:
    """The columns that folders such as year=2020 give to the files in them, as Hive has it."""
    from urllib.parse import unquote

    folder = unquote(os.path.dirname(path)) if is_web(path) else os.path.dirname(path)
    pairs = (part.partition("=") for part in folder.split(os.sep))
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, mark, value in pairs
        if name and mark
    }


def find(pattern: str) -> list[str]:
    """The name, if it exists, or else its matches. A wildcard skips names that start with _."""
    typed = [part for part in pattern.split(os.sep) if part.startswith("_")]

    def is_wanted(part: str) -> bool:
        return not part.startswith("_") or any(fnmatchcase(part, name) for name in typed)

    if is_url(pattern) and not is_web(pattern) and glob.has_magic(pattern):
        from mpimr._storage.remote.listings import match

        found = [pattern] if "*" not in pattern and stamp(pattern) else match(pattern)
    elif stamp(pattern):
        return [pattern]
    else:
        found = [] if is_url(pattern) else glob.glob(pattern, recursive=True)
    return sorted(path for path in found if all(map(is_wanted, path.split(os.sep))))


def _walk(name: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    kind = found.kind if (found := stamp(name)) else None
    inside = entries(name) if kind == stat.S_IFDIR else {}
    if kind == stat.S_IFREG or is_store(name):
        yield name
    elif kind == stat.S_IFDIR:
        if (real := name if is_url(name) else real_path(name)) in above:
            raise Error(f"{name} is a link to a folder that holds it")
        for entry, is_file in inside.items():
            if not os.path.basename(entry).startswith(("_", ".")):
                yield from [entry] if is_file else _walk(entry, (*above, real))
    else:
        raise Error(f"{name} is not a regular file, so ranks cannot share it out; save it to one")
