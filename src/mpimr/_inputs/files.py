"""What a job is given to read. Most inputs are files, and many of those are probed by all ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Column
from mpimr._base.units import KIB
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, rows_from
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._output.written import Written
from mpimr._storage.access import prefetch
from mpimr._storage.copies import borrowed
from mpimr._storage.paths import expand, size_of, split_dataset

T = TypeVar("T")
# As a table that the ranks hold; as a file, while the job runs; or by a path that a user may keep.
Access = Literal["table", "file", "path"]
_AT_ONCE, _END = 16, 64 * KIB  # objects that are probed together, and what is fetched of each end


class Input:
    """A `File`, some `Values` in memory, or a `KeptTable` that an earlier step left."""

    name: str  # for people
    written: Written | None = None  # what it holds, if it was given as a `Result`
    is_derived = False  # whether a step made it that has obeyed --limit and the flags for text

    def taken_as(self, access: Access) -> "Input":
        """What a job reads in its place, at the start of a step. Collective."""
        return self


class File(Input):
    """As a user names it, it may be a folder or a glob. A job's planner gets single files."""

    def __init__(self, name: str, written: Written | None = None, is_derived: bool = False) -> None:
        self.name, self.written, self.is_derived = name, written, is_derived


def find_files(*names: str) -> list[File]:
    return [*map(File, expand(names))]


def flatten(inputs: Iterable[Iterable[Input]]) -> list[Input]:
    """All that the names which a job was given stand for, in order."""
    return [each for given in inputs for each in given]


def paths_of(inputs: Iterable[Input]) -> list[str]:
    """Of those that are files."""
    return [each.name for each in inputs if isinstance(each, File)]


def only_files(inputs: Sequence[Input]) -> list[str]:
    """The paths, for a job that can read nothing else."""
    for other in (each for each in inputs if not isinstance(each, File)):
        raise UsageError(f"this job reads files, not {other.name}; pass each path as an input")
    return paths_of(inputs)


def probe_all(probe: Callable[..., T], inputs: Sequence[object], context: Context) -> list[T]:
    """Calls `probe` for each input, or each path. Other ranks help, if they see the files."""
    if not all(isinstance(each, File | str) for each in inputs):
        return [*map(probe, inputs)]
    spread = context.world.spread if context.shares_files else World().spread
    if not context.prefetches:
        return spread(probe, inputs)
    runs = [inputs[at : at + _AT_ONCE] for at in range(0, len(inputs), _AT_ONCE)]
    return [found for run in spread(partial(_probe_objects, probe), runs) for found in run]


def _probe_objects(probe: Callable[..., T], inputs: Sequence[Any]) -> list[T]:
    """Asks for the ends of all at once, since that is where formats describe themselves."""
    for path in (split_dataset(getattr(each, "name", each))[0] for each in inputs):
        prefetch([(path, 0, _END), (path, -_END, None)])
    return [*map(probe, inputs)]


class FileNames(Source):
    """Each file's path is a split. A host that does not see the file gets a copy."""

    names = ("path",)
    format = "whole files"

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._sizes = [size_of(split_dataset(path)[0]) for path in paths]
        self.path = paths[0] if paths else "no file"
        self.size, self.files = sum(self._sizes), len(paths)

    def splits(self, context: Context) -> Iterator[Split]:
        return (Split(number, 0, 1, size, whole=True) for number, size in enumerate(self._sizes))

    def prefetch(self, split: Split) -> None:
        prefetch([(self._paths[split.input], 0, None)])

    def locate(self, split: Split) -> str:
        return self._paths[split.input]

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        path = self._paths[split.input]
        with borrowed(path, context.scratch) as local:
            columns = [_column(local)]
            yield Batch(columns, path, lambda _: path, rows_from(0, columns))
        context.trace.advance(split.size)


def _column(path: str) -> Column:
    try:
        return Text.of([path], True)
    except UnicodeError:  # a name that is not UTF-8
        return np.array([path], object)
