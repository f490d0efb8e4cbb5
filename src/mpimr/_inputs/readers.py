"""How a job wants its input read: the public `mr.lines`, `mr.cells` and the like."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import Error, UsageError
from mpimr._base.options import Parameters
from mpimr._base.reading import LAYOUT_FLAGS, Reading, table_flags
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.registry import binary_format, identify
from mpimr._inputs.files import Access, File, FileNames, Input, only_files, probe_all
from mpimr._inputs.values import Values, ValueSource
from mpimr._storage.streams import TextFile
from mpimr._text.lines import PlainText

if TYPE_CHECKING:
    from mpimr._tables.declared import Wanted

_LAYOUT = "index_base", "shape", "symmetric", *LAYOUT_FLAGS, "columns", "tag", "scale"


@quick_dataclass
class Reader(Value):
    """A way to read files as records. Its sources are read one after another."""

    open: Callable[[Sequence[Input], Context], list[Source]]
    # If what it reads depends on the mapper: makes the input for one with these parameters.
    fitted: Callable[[Parameters], "Reader"] | None = None
    takes: Access = "file"  # how it needs a temporary result of an earlier step
    columns: "Wanted | None" = None  # those that it names, if it may read a table
    is_matrix: bool = False
    is_cut_by_budget: bool = False
    takes_lines: bool = False  # whether it reads text as lines, and only other formats as tables


def lines(kind: type = str, *, delimiter: str | bytes | None = None, group: int = 1) -> Reader:
    """Reads each line as a `kind`: str without its line end, or bytes less only the newline.

    With a `delimiter`, a record ends at that instead, and may span lines.

    With a `group`, a record is so many lines: one string, or one for each of a mapper's parameters.

    >>> @mr.job(input=mr.lines(bytes), reduce=mr.count)
    ... def lengths(line):
    ...     yield len(line), None
    """
    if delimiter is not None and not (isinstance(delimiter, str | bytes) and delimiter):
        raise UsageError(f"a delimiter is str or bytes, and is not empty: {delimiter!r}")
    if not isinstance(group, int) or group < 1 or (group > 1 and delimiter):
        raise UsageError(f"`group` is a number of lines, and goes with no delimiter: {group!r}")
    return _plain(
        kind, False, delimiter.encode() if isinstance(delimiter, str) else delimiter, group
    )


def words(kind: type = str) -> Reader:
    """Reads each word, as `bytes.split` finds them, as a `kind`: str or bytes.

    >>> @mr.job(input=mr.words(), reduce=mr.count)
    ... def initials(word):
    ...     yield word[0], None
    """
    return _plain(kind, words=True)


def _plain(kind: type, words: bool, delimiter: bytes | None = None, group: int = 1) -> Reader:
    if kind not in (str, bytes):
        raise UsageError(f"text is read as str or bytes, not as {kind!r}")

    def open_text(mapper: Parameters, inputs: Sequence[Input], context: Context) -> list[Source]:
        if (
            inputs
            and all(isinstance(each, Values) for each in inputs)
            and not (words or delimiter or group > 1)
        ):
            return [_listed_lines(each, kind) for each in inputs if isinstance(each, Values)]
        probe = partial(_text_of, context.engine) if kind is str else TextFile.of_bytes
        texts = probe_all(probe, only_files(inputs), context)
        if group > 1:
            from mpimr._text.grouped import GroupedLines

            if not (mapper.takes(1) or mapper.takes(group)):
                raise UsageError(
                    f"{mapper.function} must take a record, or each of its {group} lines"
                )
            return [GroupedLines(texts, group, kind is str, is_apart=not mapper.takes(1))]
        if delimiter:
            from mpimr._text.delimited import DelimitedText

            return [DelimitedText(texts, delimiter, utf8=kind is str)]
        return [PlainText(texts, words=words, utf8=kind is str)]

    def fitted(mapper: Parameters) -> Reader:
        return Reader(partial(open_text, mapper), fitted)

    return fitted(Parameters())


def documents() -> Reader:
    """Reads each record of JSON lines or Parquet as one dict, of what JSON can hold.

    A dict that is yielded with no key is written as that object. A batch is an `mr.Documents`.

    >>> @mr.job(input=mr.documents(), sort=False)
    ... def measured(page):
    ...     yield None, page | {"length": len(page["text"])}
    """

    def open_all(inputs: Sequence[Input], context: Context) -> list[Source]:
        from mpimr._inputs.documents import open_documents

        return open_documents(inputs, context)

    return Reader(open_all, takes="table")


def cells(**layout: Any) -> Reader:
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

    def open_cells(inputs: Sequence[Input], context: Context) -> list[Source]:
        paths, flags = only_files(inputs), table_flags(context.engine)
        flags = {} if flags and any(map(binary_format, paths)) else flags
        stated = {name: flags[name] for name in flags.keys() & {*_LAYOUT} - layout.keys()}
        source = open_for_mapper(inputs, context, **layout, **stated)
        source.obeys = [*stated]
        return [source]

    return Reader(open_cells, is_matrix=True)


def csv(**columns: Any) -> Reader:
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

    def open_csv(inputs: Sequence[Input], context: Context) -> list[Source]:
        from mpimr._inputs.tables import open_table

        only_files(inputs)
        return open_table(inputs, wanted, Parameters(), context, is_csv=True)

    return Reader(open_csv, columns=wanted)


def table(*names: str, **columns: Any) -> Reader:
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

    def open_tables(mapper: Parameters, inputs: Sequence[Input], context: Context) -> list[Source]:
        from mpimr._inputs.tables import open_table

        return open_table(inputs, wanted, mapper, context)

    def fitted(mapper: Parameters) -> Reader:
        return Reader(partial(open_tables, mapper), fitted, "table", columns=wanted)

    return fitted(Parameters())


def files() -> Reader:
    """Gives a mapper the path of each file, as a task of its own.

    >>> @mr.job(input=mr.files())
    ... def sizes(path):
    ...     with open(path, "rb") as file:
    ...         yield path, len(file.read())
    """

    def open_names(inputs: Sequence[Input], context: Context) -> list[Source]:
        return [FileNames(only_files(inputs))]

    return Reader(open_names, takes="path")


def natural(mapper: Parameters) -> Reader:
    """For a mapper that names no input: lines of text, or the columns of what has them."""

    takes_lines = mapper.required + mapper.is_variadic <= 1

    def open_any(inputs: Sequence[Input], context: Context) -> list[Source]:
        texts = (isinstance(each, File) and not binary_format(each.name) for each in inputs)
        is_text = takes_lines and (not inputs or any(texts))
        return fit(lines() if is_text else table(), mapper).open(inputs, context)

    return Reader(open_any, takes="table", columns={}, takes_lines=takes_lines)


def fit(input: Reader, mapper: Parameters) -> Reader:
    return input.fitted(mapper) if input.fitted else input


def _listed_lines(given: Values, kind: type) -> Source:
    if not isinstance(given.values, list) or not all(type(line) is kind for line in given.values):
        raise UsageError(f"this job reads files, or a list of {kind.__name__}, not {given.name}")
    return ValueSource(given, ["line"])


def _text_of(options: Reading, path: str) -> TextFile:
    if not isinstance(found := identify(path), TextFile):
        raise Error(f"{path} is {found}, but this job reads text")
    return found.decoded(options).bare()
