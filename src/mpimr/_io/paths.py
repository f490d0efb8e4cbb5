"""From what a user typed to the files that it means."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from mpimr._base.errors import Error
from mpimr._io.access import original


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
        if os.path.exists(split_dataset(name)[0]):
            matches = [name]
        elif not (matches := _match(name)):
            raise Error(f"{name}: no such file or folder")
        files += dict.fromkeys(file for match in matches for file in _walk(match))
    return files


def split_dataset(name: str) -> tuple[str, str | None]:
    """`file.h5:/path` as the file and the dataset in it."""
    file, mark, dataset = name.rpartition(":/")
    return (file, "/" + dataset) if mark and not original(name) else (name, None)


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
    if os.path.isdir(name):
        if (real := os.path.realpath(name)) in above:
            raise Error(f"{name} is a link to a folder that holds it")
        for entry in sorted(os.listdir(name)):
            if not entry.startswith(("_", ".")):
                yield from _walk(os.path.join(name, entry), (*above, real))
    elif os.path.isfile(split_dataset(name)[0]):
        yield name
    else:
        raise Error(f"{name} is not a regular file, so ranks cannot share it out; save it to one")
