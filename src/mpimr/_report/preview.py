"""A look at the result, which costs little whatever its size."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._formats.registry import output_format, read_back
from mpimr._output.target import OutputName
from mpimr._output.written import Written
from mpimr._report.picture import Picture, draw
from mpimr._storage.paths import expand, size_of
from mpimr._storage.streams import TextFile
from mpimr._tables.table import Table
from mpimr._text.dialect import Dialect

WHOLE, ROWS = 50, 12  # the most rows of a table that is shown whole; those shown of a longer one
COLUMNS = 12
SIDE, BUDGET = 400, 8 * MIB  # of a picture, in pixels; and what may be read for it


@dataclass(frozen=True)
class Preview:
    picture: Picture | None = None
    names: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    has_more: bool = False
    error: str | None = None  # why there is neither a picture nor any row


def look_at(output: str, written: Written) -> Preview:
    path = OutputName.of(output).path
    try:
        if written.matrix and len(written.matrix.shape) == 1:
            return Preview(error="it has one axis; write it as .csv to see its values")
        if picture := picture_of(path, written):
            return Preview(picture)
        if not written.columns and (format := output_format(path)) and format.gather:
            return Preview(error="it holds several variables")
        names, files = list(written.columns or ()), expand([path])
        found = (
            row for file in files for row in (read_rows(file, written) if names else _lines(file))
        )
        first = [list(row[:COLUMNS]) for row in islice(found, WHOLE + 1)]
        has_more = len(first) > WHOLE
        return Preview(None, names, first[:ROWS] if has_more else first, has_more)
    except (Error, OSError) as error:  # the result is sound, and so the job has succeeded
        return Preview(error=str(error))


def picture_of(path: str, written: Written, side: int = SIDE, channel: int = 0) -> Picture | None:
    """Of a matrix, or of a small table of its cells. Other tables have none."""
    if written.matrix:
        rows, cols = written.matrix.shape[-2:]
        return draw([path], side, channel=channel, shape=(rows, cols), budget=BUDGET)
    if [*(written.columns or ())] == ["row", "col", "value"]:
        files = expand([path])
        if sum(map(size_of, files)) <= BUDGET:
            with suppress(Error):  # it may be a sparse matrix, of which a sample would mislead
                return draw(files, side)
    return None


def read_rows(path: str, written: Written, start: int = 0) -> Iterator[tuple[Any, ...]]:
    """A table's rows from the one numbered `start`, as Python values. Text is read from its top."""
    context = Context.alone(Engine(memory_per_rank=(16 if start else 1) * MIB))  # small batches
    source = read_back(path, context, written)
    at, splits = source.seek(start) if isinstance(source, Table) else (0, source.splits(context))
    for batch in (batch for split in splits for batch in source.batches(split, context)):
        for row in range(max(start - at, 0), len(batch), WHOLE):
            yield from zip(*(c[row : row + WHOLE].tolist() for c in batch.columns), strict=True)
        at += len(batch)


def _lines(path: str) -> Iterator[Any]:
    """The fields of the first lines of a Streaming job's part."""
    head = TextFile.of_bytes(path).peek(MIB)
    lines = [line.decode(errors="replace") for line in head.splitlines(True)]
    yield from (fields for _, _, fields in Dialect("\t", quoted=False).records(lines) if fields)
