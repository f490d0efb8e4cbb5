"""How a job wants its input read: the public `mr.lines`, `mr.cells` and the like."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import Error, UsageError
from mpimr._base.options import Parameters
from mpimr._base.settings import table_flags
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.registry import binary_format
from mpimr._inputs.temporary import hand_out
from mpimr._storage.paths import Items
from mpimr._storage.streams import TextFile
from mpimr._text.lines import PlainText

if TYPE_CHECKING:
    from mpimr._tables.declared import Wanted

_LAYOUT = (
    *("index_base", "shape", "symmetric", "separator", "decimal", "skip_lines", "header"),
    *("skip_footer", "row_labels", "columns", "tag", "scale"),
)


@quick_dataclass
class Input(Value):
    """A way to read files as records. Its sources are read one after another."""

    open: Callable[[Sequence[str], Context], list[Source]]
    # If what it reads depends on the mapper: makes the input for one with these parameters.
    fitted: Callable[[Parameters], "Input"] | None = None
    is_table: bool = False  # if so, it can read a chain's earlier result where the ranks hold it
    columns: "Wanted | None" = None  # those that it names, if it may read a table
    is_matrix: bool = False
    takes_lines: bool = False  # whether it reads text as lines, and only other formats as tables


def lines(kind: type = str, *, delimiter: str | bytes | None = None) -> Input:
    """Reads each line as a `kind`: str without its line end, or bytes less only the newline.

    With a `delimiter`, a record ends at that instead, and may span lines.

    >>> @mr.job(input=mr.lines(bytes), reduce=mr.count)
    ... def lengths(line):
    ...     yield len(line), None
    """
    if delimiter is not None and not (isinstance(delimiter, str | bytes) and delimiter):
        raise UsageError(f"a delimiter is str or bytes, and is not empty: {delimiter!r}")
    return _plain(kind, False, delimiter.encode() if isinstance(delimiter, str) else delimiter)


def words(kind: type = str) -> Input:
    """Reads each word, as `bytes.split` finds them, as a `kind`: str or bytes.

    >>> @mr.job(input=mr.words(), reduce=mr.count)
    ... def initials(word):
    ...     yield word[0], None
    """
    return _plain(kind, words=True)


def _plain(kind: type, words: bool, delimiter: bytes | None = None) -> Input:
    if kind not in (str, bytes):
        raise UsageError(f"text is read as str or bytes, not as {kind!r}")

    def open_text(paths: Sequence[str], context: Context) -> list[Source]:
        _check_files(paths, text=kind is str)
        texts = [
            TextFile.of_text(path, context.engine) if kind is str else TextFile.of_bytes(path)
            for path in paths
        ]
        if delimiter:
            from mpimr._text.delimited import DelimitedText

            return [DelimitedText(texts, delimiter, utf8=kind is str)]
        return [PlainText(texts, words=words, utf8=kind is str)]

    return Input(open_text)


def cells(**layout: Any) -> Input:
    """Reads the listed cells of a matrix in any format: row, col and value, with indices from 0.

    layout: any of index_base, shape, symmetric, separator, decimal, skip_lines, skip_footer,
        header, row_labels, columns, tag and scale, as in `mpimr run convert --help-all`.

    >>> @mr.job(input=mr.cells(index_base=1), reduce=mr.sum)
    ... def row_sums(row, col, value):
    ...     yield row, value
    """
    from mpimr._arrays.options import MatrixOptions
    from mpimr._inputs.matrix import open_for_mapper

    if unknown := layout.keys() - {*_LAYOUT}:
        raise UsageError(f"mr.cells takes {', '.join(_LAYOUT)}, not {min(unknown)}")
    MatrixOptions(**layout)  # so that a wrong one is refused at once

    def open_cells(paths: Sequence[str], context: Context) -> list[Source]:
        _check_files(paths)
        flags = table_flags(context.engine) if not any(map(binary_format, paths)) else {}
        stated = {name: flags[name] for name in flags.keys() & {*_LAYOUT} - layout.keys()}
        context.honoured.update(stated)
        return [open_for_mapper(paths, context, **layout, **stated)]

    return Input(open_cells, is_matrix=True)


def csv(**columns: Any) -> Input:
    """As `mr.table(**columns)` for delimited text, whose columns may also be found by position.

    They are found by the names in the header, or else taken in order from the first.

    >>> @mr.job(input=mr.csv(city=str, amount=float), reduce=mr.sum)
    ... def totals(city, amount):
    ...     yield city, amount
    """
    from mpimr._tables.declared import declare

    if not columns:
        raise UsageError("mr.csv takes columns and their types, such as city=str")
    wanted: Wanted = {**declare(columns)}

    def open_csv(paths: Sequence[str], context: Context) -> list[Source]:
        from mpimr._inputs.tables import open_table

        _check_files(paths, text=True)
        return open_table(paths, wanted, Parameters(), context, is_csv=True)

    return Input(open_csv, columns=wanted)


def table(*names: str, **columns: Any) -> Input:
    """Reads a table from CSV, JSON lines, Parquet or a result. A matrix gives row, col and value.

    columns: those to read, by name, each as str, bytes, int, float, bool, date, datetime, dict,
        list[int], list[float], list[str] or a NumPy number such as np.float32, and perhaps
        `| None`. A nested field is `**{"user.id": int}`, and a folder such as year=2020 gives a
        column too. A value that would change in its type is an error.
    names: those to read in the types that they are stored in. With neither, all are read.

    >>> @mr.job(input=mr.table(value=int | None), reduce=mr.count)
    ... def histogram(value):
    ...     yield value, None
    """
    from mpimr._tables.declared import declare

    if (names and columns) or not all(isinstance(name, str) for name in names):
        raise UsageError('mr.table takes names, as in ("a", "b"), or types, as in (a=int, b=str)')
    wanted: Wanted = {**declare(columns), **dict.fromkeys(names)}

    def open_tables(mapper: Parameters, paths: Sequence[str], context: Context) -> list[Source]:
        from mpimr._inputs.tables import open_table

        return open_table(paths, wanted, mapper, context)

    def fitted(mapper: Parameters) -> Input:
        return Input(partial(open_tables, mapper), fitted, is_table=True, columns=wanted)

    return fitted(Parameters())


def files() -> Input:
    """Gives a mapper the path of each file, as a task of its own.

    >>> @mr.job(input=mr.files())
    ... def sizes(path):
    ...     with open(path, "rb") as file:
    ...         yield path, len(file.read())
    """

    def open_names(paths: Sequence[str], context: Context) -> list[Source]:
        from mpimr._inputs.items import FileNames

        _check_files(paths)
        return [FileNames([*map(hand_out, paths)])]

    return Input(open_names)


def natural(mapper: Parameters) -> Input:
    """For a mapper that names no input: lines of text, or the columns of what has them."""

    takes_lines = mapper.required + mapper.is_variadic <= 1

    def open_any(paths: Sequence[str], context: Context) -> list[Source]:
        stored = paths and all(isinstance(path, Items) or binary_format(path) for path in paths)
        return fit(lines() if takes_lines and not stored else table(), mapper).open(paths, context)

    return Input(open_any, is_table=True, columns={}, takes_lines=takes_lines)


def fit(input: Input, mapper: Parameters) -> Input:
    return input.fitted(mapper) if input.fitted else input


def _check_files(paths: Sequence[str], text: bool = False) -> None:
    for path in paths:
        if isinstance(path, Items):
            raise UsageError(f"this job reads files, not {path}; pass each path as an input")
        if found := text and binary_format(path):
            raise Error(f"{path} is {found}, but this job reads text")
