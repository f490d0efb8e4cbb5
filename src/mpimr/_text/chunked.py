"""What tables in text share: compiled code reads a plain chunk, and Python any other.

The type of a column that is not declared is guessed from the head. A rank that meets a value
which needs a wider one maps no more, and reads on only to find all such values. The job then
starts again, once, with the types that suit the whole input.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from mpimr._base.errors import Replan
from mpimr._base.types import Array, Column, Field, with_mask
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.tables import Parser
from mpimr._storage.streams import TextFile
from mpimr._tables.convert import column_of, convert_column
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.spelling import Misfit, Spelling, day_order
from mpimr._text.chunks import Chunk, TextSource, last_line_end

Kinds = dict[str, str]  # of `Field`, by the name of each column that is guessed

# What a parser makes of a column of each kind. ext/tables/column.h lists them.
ROLES = {"int": "i", "float": "f", "bool": "b", "date": "d", "datetime": "m"}
_SLASHED = re.compile(rb'(?<![^\s,;|"])(\d\d?)[-/](\d\d?)[-/]\d{4}(?![^\s,;|"])')
_SEARCHED = 64  # MiB of a file, for a date that shows the order of day and month


class ChunkedTable(TextSource):
    """In each method, `file` is a number in the list of files."""

    def __init__(
        self, files: Sequence[TextFile], wanted: Wanted, guessed: Kinds, context: Context | None
    ) -> None:
        super().__init__(files)
        self._wanted, self._name = wanted, f"types of {json.dumps([self.path, [*wanted]])}"
        corrected = context.corrections.get(self._name, {}) if context else {}
        self._guessed = guessed | corrected
        self.types = self._typed(self._guessed)
        self.names = [*self.types]

    def _typed(self, kinds: Kinds) -> Types:
        guesses = {name: Declared(Field(kind), optional=True) for name, kind in kinds.items()}
        return {name: type or guesses[name] for name, type in self._wanted.items()} or guesses

    @abstractmethod
    def _joined(self, kind: str, other: str) -> str:
        """The narrowest guess that holds the values of both."""

    def _parser(self, file: int, types: Types) -> Parser | None:
        """None if only Python can read the file."""
        return None

    def _for_parser(self, chunk: Chunk, file: int) -> tuple[bytearray, int] | None:
        """A padded text and its size, unless the parser would misread the chunk."""
        return chunk.buffer, chunk.stop

    def _finish(self, parsed: Column, type: Declared, file: int) -> Column | None:
        """What a column of the parser's stands for, or None if that takes a closer look."""
        return parsed

    @abstractmethod
    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, Any]]:
        """Each record, after its offset in the chunk."""

    @abstractmethod
    def _values(self, record: Any, file: int, types: Types, kinds: Kinds) -> list[Any]:
        """Raises Misfit with what is wrong with the record. It widens `kinds` where it must."""

    def _chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        return self._text.chunks(split, context, last_line_end)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        has_findings = context.tallies[self._name]  # the tallies may be too many to search often
        file, kinds = split.input, self._widened(self._findings(context) if has_findings else [])
        parser = self._parser(file, types := self._typed(kinds))
        for chunk in self._chunks(split, context):
            starts = None
            if not (columns := parser and self._read_quickly(parser, chunk, file, types)):
                rows = [*self._rows(chunk, file, types, wider := dict(kinds), context)]
                if wider != kinds:
                    self._note(kinds := wider, context)
                    parser = self._parser(file, types := self._typed(kinds))
                    continue
                starts, *values = [*zip(*rows, strict=True)] or [()]
                fields = (type.field for type in types.values())
                columns = [*map(column_of, values, fields)]
            if columns and len(columns[0]) and kinds == self._guessed:
                if starts:
                    yield chunk.batch(columns, np.array(starts))
                else:
                    describe = partial(self._describe, chunk, file)
                    yield Batch(
                        columns, chunk.file.path, describe, partial(self._places, chunk, file)
                    )

    def read_all(self, context: Context) -> Iterator[Batch]:
        """No collective will follow, so a wrong guess must raise at once."""
        context = copy(context)
        context.may_restart = False
        return super().read_all(context)

    def _read_quickly(
        self, parser: Parser, chunk: Chunk, file: int, types: Types
    ) -> list[Column] | None:
        """None if the chunk has a fault, or might be read otherwise than `_values` reads it."""
        if not (text := self._for_parser(chunk, file)) or not (found := parser.parse(*text)):
            return None
        columns = []
        for (values, mask), type in zip(found, types.values(), strict=True):
            if mask is not None and not type.optional:
                return None
            if (column := self._finish(with_mask(values, mask), type, file)) is None:
                return None
            columns.append(column)
        return columns

    def _rows(
        self, chunk: Chunk, file: int, types: Types, kinds: Kinds, context: Context
    ) -> Iterator[tuple[Any, ...]]:
        for start, record in self._records(chunk, file):
            try:
                yield start, *self._values(record, file, types, kinds)
            except Misfit as fault:
                context.reject(partial(chunk.describe, start, str(fault)))

    def _describe(self, chunk: Chunk, file: int, record: int) -> str:
        return chunk.describe(next(islice(self._records(chunk, file), record, None), (0,))[0])

    def _places(self, chunk: Chunk, file: int) -> Array:
        return chunk.offset + np.array([start for start, _ in self._records(chunk, file)])

    # Findings are kept in tallies, so that a checkpoint saves them with the splits that were read.

    def _note(self, kinds: Kinds, context: Context) -> None:
        if not context.may_restart:
            raise Replan({self._name: kinds})
        context.tallies[self._name] = 1
        for name, kind in kinds.items() - self._guessed.items():
            context.tallies[self._name + json.dumps([name, kind])] = 1

    def _findings(self, context: Context) -> list[list[str]]:
        own = (key for key, n in context.tallies.items() if n and key.startswith(self._name + "["))
        return [json.loads(key.removeprefix(self._name)) for key in own]

    def _widened(self, findings: list[list[str]]) -> Kinds:
        kinds = dict(self._guessed)
        for name, kind in sorted(findings):
            kinds[name] = self._joined(kinds.get(name, "none"), kind)
        return kinds

    def verify(self, context: Context) -> None:
        if self._guessed:
            self._restart(
                context.world.merge(self._findings(context), lambda each: [*chain(*each)])
            )

    def confirm(self, context: Context) -> None:
        self._restart(self._findings(context))

    def _restart(self, findings: list[list[str]]) -> None:
        if findings:
            raise Replan({self._name: self._widened(findings)})


def converted(parsed: Column, type: Declared, spelling: Spelling) -> Column | None:
    column, faults = convert_column(parsed, type, spelling)
    return None if faults else column


def with_day_order(spelling: Spelling, file: TextFile, wanted: Wanted) -> Spelling:
    """Settles dates such as 01/02/2024 by the first ones in the file that have a day above 12."""
    has_dates = any(type and type.kind in ("date", "datetime") for type in wanted.values())
    if spelling.dates or not has_dates or not _SLASHED.search(file.peek(MIB // 32)):
        return spelling
    with file.open() as (text, _):
        for _block in range(_SEARCHED):
            found = _SLASHED.findall(text.read(MIB) + text.readline(MIB))
            dates = [pair for pair in found if _may_be_day_and_month(*sorted(map(int, pair)))]
            if any(int(number) > 12 for date in dates for number in date):
                return spelling._replace(dates=day_order(dates))
    return spelling


def _may_be_day_and_month(lesser: int, greater: int) -> bool:
    """A code such as 10-45-2024, in another column, says nothing about the dates."""
    return 1 <= lesser <= 12 and greater <= 31
