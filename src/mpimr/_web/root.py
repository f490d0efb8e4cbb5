"""The folder whose files jobs may read, and the checks that keep them inside it."""

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mpimr._base.errors import UsageError
from mpimr._storage.paths import is_store, split_dataset
from mpimr._web.references import referenced_files

MAX_ENTRIES = 100_000  # the most files that the server examines for one job
MAX_DEPTH = 64


class NoSuchFile(UsageError):
    pass


def can_be_typed(text: str) -> bool:
    """Whether it has no control character, and no byte that is not UTF-8."""
    return not re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", text)


def is_folder(path: Path) -> bool:
    """A Zarr store counts as one file."""
    return path.is_dir() and not is_store(str(path))


def may_be_url(text: str) -> bool:
    """Stricter than the engine, since a listed job may hand any part of a text to fsspec."""
    return "://" in text or "::" in text


def check_no_url(text: str) -> None:
    """The message does not repeat the URL, which may hold a password or a signature."""
    if may_be_url(text):
        raise UsageError(
            "the web launcher takes no URL, and nothing else with :// or :: in it. "
            "Copy the data into the data folder, and give its path there"
        )


@dataclass(frozen=True)
class Root:
    path: Path
    private: Path  # the server's own folder, which may lie inside

    def contains(self, path: Path) -> bool:
        """Whether the path ends in the root, once every link is followed."""
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.path) and not real.is_relative_to(self.private)

    def relative(self, name: str) -> str:
        """Makes a typed name relative to the root. It checks the text, and not the file system."""
        check_no_url(name)
        typed = name.removeprefix(f"{self.path}/").removeprefix("./")
        if not can_be_typed(typed):
            raise UsageError(f"{name!r} holds a character that cannot be printed")
        if typed.startswith("/") or ".." in typed.split("/"):
            raise UsageError(f"{name} is outside the data folder; give a path inside it")
        if any(part.startswith(".") for part in typed.split("/")):
            raise UsageError(f"{name}: files whose names start with a dot are not served")
        return typed

    def entries(self, folder: str) -> list[Path]:
        """Lists the entries of a folder that a user may see, subfolders first."""
        path = self.path / self.relative(folder)
        if not self.contains(path) or not os.path.isdir(path):
            raise UsageError(f"{folder}: no such folder")
        shown = [
            entry
            for entry in path.iterdir()
            if can_be_typed(entry.name) and entry.name[0] != "." and not may_be_url(entry.name)
            if self.contains(entry) and (os.path.isdir(entry) or os.path.isfile(entry))
        ]
        return sorted(shown, key=lambda entry: (not is_folder(entry), entry.name.casefold()))


class PathChecker:
    """Visits everything that one job's names lead to, and refuses at the first step outside.

    It never lists a folder outside the root, so its errors tell nothing of what is there.
    """

    def __init__(self, root: Root) -> None:
        self._root, self._entries = root, 0
        self._visited: dict[Path, None] = {}  # in order

    def input(self, name: str) -> str:
        """Checks a file, a folder, a glob or `file.h5:/path`, and returns it as a relative name."""
        relative = self._root.relative(name)
        # A name with `:/` in it may be a path, or a file and a dataset, so both are checked.
        meanings = filter(None, (relative or ".", relative.rpartition(":/")[0]))
        matches = [match for meaning in meanings for match in self._matches(meaning)]
        if not matches:
            raise NoSuchFile(f"{name}: no such file or folder")
        for match in matches:
            self._visit(match)
        return relative.rstrip("/")  # with the slash, the engine would take a file's name as a glob

    def file(self, name: str) -> str:
        """Checks one file, or a dataset in it."""
        relative = self.input(name)
        if not os.path.isfile(split_dataset(f"{self._root.path}/{relative}")[0]):
            raise UsageError(f"{name} is not a single file")
        return relative

    def first_file(self) -> Path | None:
        """The first of those that the checked names lead to."""
        return next((path for path in self._visited if not is_folder(path)), None)

    def _matches(self, name: str) -> list[Path]:
        path, parts = self._root.path, Path(name).parts
        if len(parts) > MAX_DEPTH:
            raise UsageError(f"folders are followed to a depth of {MAX_DEPTH}")
        for part in parts:
            path = self._enter(path / part)
        return [path] if os.path.exists(path) else [*self._glob(self._root.path, parts)]

    def _glob(self, path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
        """As `glob.glob(recursive=True)`, but it checks each link before following it."""
        if not parts:
            yield path
            return
        children = self._children(path)
        if parts[0] == "**":
            yield from self._glob(path, parts[1:] or ("*",))
            for child in filter(os.path.isdir, children):
                yield from self._glob(self._enter(child), parts)
        else:
            for child in children:
                if fnmatch.fnmatchcase(child.name, parts[0]):
                    yield from self._glob(self._enter(child), parts[1:])

    def _visit(self, path: Path) -> None:
        if path in self._visited:
            return
        self._visited[self._enter(path)] = None
        if os.path.isdir(path):
            in_store = any(map(is_store, map(str, (path, *path.parents))))
            if is_store(str(path.parent)):  # whose coordinates are read too
                self._visit(path.parent)
            for child in self._children(path, hidden=in_store):
                if in_store or not child.name.startswith("_"):  # as the engine skips them
                    self._visit(child)
        elif not os.path.isfile(path):
            raise UsageError(f"{self._show(path)} is not a regular file")
        else:
            self._follow_references(path)

    def _follow_references(self, path: Path) -> None:
        try:
            targets = referenced_files(path, self._root.contains)
        except ValueError as error:
            raise UsageError(f"{self._show(path)} {error}") from None
        except OSError as error:
            raise UsageError(f"{self._show(path)}: {error.strerror}") from None
        for target in targets:
            self._visit(target)

    def _children(self, path: Path, hidden: bool = False) -> list[Path]:
        try:
            names = os.listdir(path) if os.path.isdir(path) else []
        except OSError as error:
            raise UsageError(f"{self._show(path)}: {error.strerror}") from None
        self._entries += len(names) + 1
        if self._entries > MAX_ENTRIES:
            raise UsageError(f"the inputs span more than {MAX_ENTRIES:,} files; name fewer")
        return [path / name for name in sorted(names) if hidden or not name.startswith(".")]

    def _enter(self, path: Path) -> Path:
        if not self._root.contains(path):
            raise UsageError(f"{self._show(path)} leads outside the data folder")
        if len(path.parts) - len(self._root.path.parts) > MAX_DEPTH:
            raise UsageError(f"folders are followed to a depth of {MAX_DEPTH}")
        if os.path.islink(path) and path.parent.resolve().is_relative_to(os.path.realpath(path)):
            raise UsageError(f"{self._show(path)} is a link to a folder that holds it")
        return path

    def _show(self, path: Path) -> str:
        return os.path.relpath(path, self._root.path)
