"""How a job wants its input read: the public `mr.lines`, `mr.cells` and the like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mpimr._engine.context import Context
from mpimr._errors import Error, UsageError
from mpimr._formats import hdf5
from mpimr._formats.arrays import ArrayRecords
from mpimr._formats.lines import PlainText
from mpimr._formats.matrix import MatrixOptions, open_matrix
from mpimr._formats.paths import binary_format, split_dataset
from mpimr._formats.source import ArraySource, Source
from mpimr._formats.table_reader import Hdf5Table, is_table


@dataclass(frozen=True)
class Input:
    """A way to read files as records. Its sources are read one after another."""

    open: Callable[[Sequence[str], Context], list[Source]]


def lines(kind: type = str) -> Input:
    """Each line without its end. As `bytes`, only the newline is taken off, and nothing checked."""
    return _plain(kind, words=False)


def words(kind: type = str) -> Input:
    """Each word, as `bytes.split` finds them."""
    return _plain(kind, words=True)


def _plain(kind: type, words: bool) -> Input:
    if kind not in (str, bytes):
        raise UsageError(f"text is read as str or bytes, not as {kind!r}")

    def open_text(paths: Sequence[str], context: Context) -> list[Source]:
        for path in paths if kind is str else ():
            if found := binary_format(path):
                raise Error(f"{path} is {found}, but this job reads text")
        return [PlainText(paths, words=words, utf8=kind is str)]

    return Input(open_text)


def cells(*, index_base: int = 0) -> Input:
    """The listed cells of a matrix in any format: row, col and value, with indices from 0."""
    options = MatrixOptions(index_base=index_base)  # type: ignore[arg-type]

    def open_cells(paths: Sequence[str], context: Context) -> list[Source]:
        source = open_matrix(paths, options, context)
        return [ArrayRecords(source) if isinstance(source, ArraySource) else source]

    return Input(open_cells)


def table() -> Input:
    """The columns of an earlier result."""
    return Input(lambda paths, context: [s for path in paths for s in _stored(path, context)])


def _stored(path: str, context: Context) -> list[Source]:
    if binary_format(path) == "hdf5":
        with hdf5.reading(path), hdf5.open_file(split_dataset(path)[0]) as file:
            if is_table(file):
                return [Hdf5Table(file.filename)]
    return cells().open([path], context)


def natural() -> Input:
    """Lines of text, or the columns of files that have them."""

    def open_any(paths: Sequence[str], context: Context) -> list[Source]:
        stored = paths and all(map(binary_format, paths))
        return (table() if stored else lines()).open(paths, context)

    return Input(open_any)
