"""What CSV and JSON lines share: compiled code reads a plain chunk, and Python any other."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import partial
from itertools import islice
from typing import Any

from mpimr._base.types import Column, with_mask
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.lists import Lists
from mpimr._ext.tables import Parser
from mpimr._ext.text import Text
from mpimr._io.tables.convert import column_of, convert_whole, with_nans
from mpimr._io.tables.declared import Types
from mpimr._io.tables.values import Misfit
from mpimr._io.text.chunks import Chunk, TextSource, last_line_end
from mpimr._io.text.streams import TextFile

# What a parser makes of a column of each kind. ext/column.h lists them.
ROLES: dict[Any, str] = {int: "i", float: "f", bool: "b", date: "d", datetime: "m"}
ROLES |= {str: "t", bytes: "t", list[int]: "I", list[float]: "F"}


def note_widening(name: str, guessed: Any, wider: Any, context: Context) -> None:
    """Numbers that became text compare as text, so that 9 is more than 10. The user must hear."""
    if guessed in (int, float) and wider is str:
        context.notes.append(
            f"read {name} as text, since a late value is no plain number; "
            "declare its type in mr.table to find that value"
        )


class ChunkedTable(TextSource):
    """In each method, `file` is a number in the list of files."""

    def __init__(self, files: Sequence[TextFile], types: Types) -> None:
        super().__init__(files)
        self.types, self.names = types, [*types]

    @abstractmethod
    def _parser(self, file: int) -> Parser | None:
        """None if only Python can read the file."""

    def _for_parser(self, chunk: Chunk, file: int) -> tuple[bytearray, int] | None:
        """A padded text and its size, unless the parser would misread the chunk."""
        return chunk.buffer, chunk.stop

    @abstractmethod
    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, Any]]:
        """Each record, after its offset in the chunk."""

    @abstractmethod
    def _values(self, record: Any, file: int) -> list[Any]:
        """Raises Misfit with what is wrong with the record."""

    def _chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        return self._text.chunks(split, context, last_line_end)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        file, types, parser = split.input, self.types.values(), self._parser(split.input)
        for chunk in self._chunks(split, context):
            describe = partial(self._describe, chunk, file)
            if not (columns := parser and self._read_quickly(parser, chunk, file)):
                starts, *values = [*zip(*self._rows(chunk, file, context), strict=True)] or [()]
                columns, describe = [*map(column_of, values, types)], partial(_at, chunk, starts)
            if columns and len(columns[0]):
                yield Batch(with_nans(columns, types, context), chunk.file.path, describe)

    def _read_quickly(self, parser: Parser, chunk: Chunk, file: int) -> list[Column] | None:
        """None if the chunk has a fault, or might be read otherwise than `_values` reads it."""
        if not (text := self._for_parser(chunk, file)) or not (found := parser.parse(*text)):
            return None
        columns = []
        for (values, mask), type in zip(found, self.types.values(), strict=True):
            column: Column | None = with_mask(values, mask)
            if isinstance(column, Text):
                column = convert_whole(Lists(column, type.item) if type.item else column, type)
            if column is None or (mask is not None and not type.may_miss):
                return None
            columns.append(column)
        return columns

    def _rows(self, chunk: Chunk, file: int, context: Context) -> Iterator[tuple[Any, ...]]:
        for start, record in self._records(chunk, file):
            try:
                yield start, *self._values(record, file)
            except Misfit as fault:
                context.reject(partial(chunk.describe, start, str(fault)))

    def _describe(self, chunk: Chunk, file: int, record: int) -> str:
        return chunk.describe(next(islice(self._records(chunk, file), record, None), (0,))[0])


def _at(chunk: Chunk, starts: Sequence[int], record: int) -> str:
    return chunk.describe(starts[record])
