"""The folder whose files jobs may read, and the checks that keep them inside it."""

import fnmatch
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mpimr._base.errors import UsageError
from mpimr._io.paths import split_dataset
from mpimr._web.references import referenced_files

MAX_ENTRIES = 100_000  # that the inputs of one job may make the server look at
MAX_DEPTH = 64


@dataclass(frozen=True)
class Root:
    path: Path
    private: Path  # the server's own folder, which may lie inside

    def holds(self, path: Path) -> bool:
        """Whether the path ends in the root, once every link is followed."""
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.path) and not real.is_relative_to(self.private)

    def relative(self, name: str) -> str:
        """A name as typed, checked by its spelling alone."""
        typed = name.removeprefix(f"{self.path}/").removeprefix("./")
        if not typed.isprintable():
            raise UsageError(f"{name!r} holds a character that cannot be printed")
        if typed.startswith("/") or ".." in typed.split("/"):
            raise UsageError(f"{name} is outside the data folder; give a path inside it")
        if any(part.startswith(".") for part in typed.split("/")):
            raise UsageError(f"{name}: files whose names start with a dot are not served")
        return typed

    def entries(self, folder: str) -> list[Path]:
        """What a user may see of a folder: folders first."""
        path = self.path / self.relative(folder)
        if not self.holds(path) or not os.path.isdir(path):
            raise UsageError(f"{folder}: no such folder")
        shown = [
            entry
            for entry in path.iterdir()
            if entry.name.isprintable() and entry.name[0] != "." and self.holds(entry)
            if os.path.isdir(entry) or os.path.isfile(entry)
        ]
        return sorted(shown, key=lambda entry: (not entry.is_dir(), entry.name.casefold()))


class Inspection:
    """Visits everything that one job's names lead to, and refuses at the first step outside.

    It never lists a folder outside the root, so its errors tell nothing of what is there.
    """

    def __init__(self, root: Root) -> None:
        self._root, self._entries = root, 0
        self._sound: set[Path] = set()

    def input(self, name: str) -> str:
        """Checks a file, a folder, a glob or `file.h5:/path`, and returns it as a relative name."""
        relative = self._root.relative(name)
        # With `:/` in it, a name has two readings.
        readings = filter(None, (relative or ".", relative.rpartition(":/")[0]))
        matches = [match for reading in readings for match in self._matches(reading)]
        if not matches:
            raise UsageError(f"{name}: no such file or folder")
        for match in matches:
            self._visit(match)
        return relative.rstrip("/")  # as it was checked: with a slash, a file's name is a pattern

    def file(self, name: str) -> str:
        """Checks one file, or a dataset in it."""
        relative = self.input(name)
        if not os.path.isfile(split_dataset(f"{self._root.path}/{relative}")[0]):
            raise UsageError(f"{name} is not a single file")
        return relative

    def _matches(self, name: str) -> list[Path]:
        path, parts = self._root.path, Path(name).parts
        if len(parts) > MAX_DEPTH:
            raise UsageError(f"folders are followed to a depth of {MAX_DEPTH}")
        for part in parts:
            path = self._enter(path / part)
        return [path] if os.path.exists(path) else [*self._glob(self._root.path, parts)]

    def _glob(self, path: Path, parts: tuple[str, ...]) -> Iterator[Path]:
        """As `glob.glob(recursive=True)`, but it looks before it follows a link."""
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
        if path in self._sound:
            return
        self._sound.add(self._enter(path))
        if os.path.isdir(path):
            for child in self._children(path):
                if not child.name.startswith("_"):  # as the engine skips them
                    self._visit(child)
        elif not os.path.isfile(path):
            raise UsageError(f"{self._show(path)} is not a regular file")
        else:
            self._follow_references(path)

    def _follow_references(self, path: Path) -> None:
        try:
            targets = referenced_files(path, self._root.holds)
        except ValueError as fault:
            raise UsageError(f"{self._show(path)} {fault}") from None
        except OSError as error:
            raise UsageError(f"{self._show(path)}: {error.strerror}") from None
        for target in targets:
            self._visit(target)

    def _children(self, path: Path) -> list[Path]:
        try:
            names = os.listdir(path) if os.path.isdir(path) else []
        except OSError as error:
            raise UsageError(f"{self._show(path)}: {error.strerror}") from None
        self._entries += len(names) + 1
        if self._entries > MAX_ENTRIES:
            raise UsageError(f"the inputs span more than {MAX_ENTRIES:,} files; name fewer")
        return [path / name for name in sorted(names) if not name.startswith(".")]

    def _enter(self, path: Path) -> Path:
        if not self._root.holds(path):
            raise UsageError(f"{self._show(path)} leads outside the data folder")
        if len(path.parts) - len(self._root.path.parts) > MAX_DEPTH:
            raise UsageError(f"folders are followed to a depth of {MAX_DEPTH}")
        if os.path.islink(path) and path.parent.resolve().is_relative_to(os.path.realpath(path)):
            raise UsageError(f"{self._show(path)} is a link to a folder that holds it")
        return path

    def _show(self, path: Path) -> str:
        return os.path.relpath(path, self._root.path)
