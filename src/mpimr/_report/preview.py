"""A look at the result, which costs little whatever its size."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.units import KIB, MIB
from mpimr._engine.context import Context
from mpimr._io.form import Written
from mpimr._io.paths import expand
from mpimr._io.registry import read_back
from mpimr._io.target import Target
from mpimr._io.text.dialect import Dialect
from mpimr._io.text.streams import TextFile
from mpimr._report.picture import Picture, draw

ROWS, COLUMNS = 12, 12
SIDE, BUDGET = 400, 8 * MIB  # of a picture, in pixels; and what may be read for it


@dataclass(frozen=True)
class Preview:
    picture: Picture | None = None
    names: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    error: str | None = None  # for having neither


def look_at(output: str, written: Written) -> Preview:
    path = Target.of(output).path
    try:
        if written.matrix:
            rows, cols = written.matrix.shape[-2:]
            return Preview(draw([path], SIDE, shape=(rows, cols), budget=BUDGET))
        names = list(written.columns or ())
        files = expand([path])
        if names == ["row", "col", "value"] and sum(map(os.path.getsize, files)) <= BUDGET:
            with suppress(Error):  # it may be a sparse matrix, of which a sample would mislead
                return Preview(draw(files, SIDE))
        found = (row for file in files for row in (_rows(file, written) if names else _lines(file)))
        return Preview(None, names[:COLUMNS], [list(row[:COLUMNS]) for row in islice(found, ROWS)])
    except (Error, OSError) as error:  # the result is sound, and so the job has succeeded
        return Preview(error=str(error))


def _rows(path: str, written: Written) -> Iterator[Any]:
    context = Context.alone(Engine(memory_per_rank=MIB))  # for small batches
    for batch in read_back(path, context, written).read_all(context):
        yield from zip(*(column[:ROWS].tolist() for column in batch.columns), strict=True)


def _lines(path: str) -> Iterator[Any]:
    """Of a streaming job's part."""
    head = TextFile.of_bytes(path).peek(64 * KIB)
    lines = [line.decode(errors="replace") for line in head.splitlines(True)]
    yield from (fields for _, _, fields in Dialect("\t", quoted=False).records(lines) if fields)
