"""What a module in _formats/ provides: a `Format`, and sinks that write results in it.

A sink's blocks or rows come from any rank, in any order.
"""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import box_at, find_runs
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error, Replan
from mpimr._base.extras import missing_extra
from mpimr._base.types import Array, Column, Field, Order, Pair, Shape, mask_of
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._ext.objects import Objects
from mpimr._output.file import Output
from mpimr._output.written import Content, Written
from mpimr._tables.table import Table

if TYPE_CHECKING:
    from mpimr._storage.streams import TextFile
    from mpimr._tables.probe import Probe, Query


class MatrixSink(ABC):
    def __init__(self, form: ArrayForm) -> None:
        self.form = form

    @abstractmethod
    def put(self, corner: Shape, block: Array) -> None:
        """Takes a block that has as many axes as the result."""

    def write(self, row: int, col: int, block: Array) -> None:
        """Takes a block that is shaped (channels, rows, cols)."""
        leading = self.form.shape[:-2]
        self.put((*[0] * len(leading), row, col), block.reshape(*leading, *block.shape[1:]))

    @abstractmethod
    def complete(self) -> None:
        """Collective."""

    def flush(self) -> None:  # noqa: B027
        """Says that all later blocks lie below those written so far. Collective."""


class TableSink(ABC):
    @abstractmethod
    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        """Takes a copy of some rows. Those of equal `order` stay in the order of their adding."""

    def reached(self, order: Order, names: Sequence[str], fields: Sequence[Field]) -> None:  # noqa: B027
        """Says that every row of a lower order has been added. Collective."""

    @abstractmethod
    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        """Collective. The output may be a `PartFolder`."""


class RawSink(MatrixSink):
    """Writes the values end to end, row by row, after a header.

    On rank 0, `lay_out` makes the file and returns the offset of the values.
    """

    def __init__(self, output: Output, form: ArrayForm, lay_out: Callable[[str], int]) -> None:
        super().__init__(form)
        self._output, self._offset = output, output.create_fixed(form.size, lay_out)

    def put(self, corner: Shape, block: Array) -> None:
        block = fit(block, self.form.dtype)
        starts = find_runs(box_at(corner, block.shape), self.form.shape)
        offsets = self._offset + starts * block.itemsize
        self._output.write_runs(offsets.tolist(), block)

    def complete(self) -> None:
        self._output.complete(self.form.size)


def lines_of(documents: Objects, path: str) -> Array:
    """Documents as JSON lines, for the file of this name."""
    from mpimr._ext.json_values import as_lines

    if mask_of(documents) is not None:
        raise Error(f"{path} cannot hold None among its documents; yield nothing to drop one")
    lines, size = as_lines(documents.raw)
    return lines[:size]


@contextmanager
def reading(path: str, format: str) -> Iterator[None]:
    """Turns what a library raises into an Error. Each of its codecs has exceptions of its own."""
    try:
        yield
    except (Error, MemoryError, Replan):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        raise Error(f"{path} cannot be read as {format}: {cause}") from error


@quick_dataclass
class Format:
    """Leave out what a format cannot do. Help, errors and the web form then do not offer it."""

    _: KW_ONLY
    name: str  # as `--input-format` takes it, and `mpimr info` shows it

    # To be read, a format needs this, and its magic in the registry.
    read: Callable[[str, Hints], ArraySource | Table] | None = None
    reading_library: str | None = None  # a module that all ranks import before that call
    # A table in text has no magic. It needs this instead, and TEXT in the registry.
    probe: "Callable[[TextFile, Query], Probe | None] | None" = None  # None for another's file

    # To be written, it needs a suffix and a sink. Every rank calls the function that makes one.
    suffixes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # other suffixes, which are accepted but never suggested
    compresses: bool = False  # whether .gz or .zst may follow; its sinks then write `Pieces`
    holds_stacks: bool = True  # whether a matrix may have more than two axes
    # Whether --compress applies. The sink's form then has `chunks`, and it gets only whole ones.
    compresses_chunks: bool = False
    tile: Pair | None = None  # the shape that those must have
    # For a folder of chunks: names anything in an older one that replacing it must not delete.
    find_stranger: Callable[[str], str | None] | None = None
    matrix_sink: Callable[[Output, ArrayForm, Context], MatrixSink] | None = None
    table_sink: Callable[[Output, Context, Pair | None], TableSink] | None = None
    # For a table of one column, which only a user's own job can have. It is never suggested.
    column_sink: Callable[[Output, Context, Pair | None], TableSink] | None = None
    # Makes one file of several results. For each it takes a path, and any new names of variables.
    gather: Callable[[Mapping[str, Mapping[str, str]], str], None] | None = None
    # Opens a file with the very values and types that were written, if `read` does not.
    read_back: Callable[[str, Written], Source] | None = None

    library: str | None = None  # a module that writing needs; rank 0 imports it while others map
    extra: str | None = None  # the extra of mpimr that installs it, if it is optional
    facts: Callable[[str], dict[str, Any]] = lambda path: {}  # more lines for `mpimr info`

    def writes(self, content: Content | None) -> bool:
        return bool({"matrix": self.matrix_sink, "table": self.table_sink}.get(content or ""))

    @property
    def is_installed(self) -> bool:
        return not (self.extra and self.library) or bool(importlib.util.find_spec(self.library))

    def check_installed(self) -> None:
        if not self.is_installed:
            raise missing_extra(self.name, str(self.extra))

    def __str__(self) -> str:
        return self.name
