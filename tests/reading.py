"""Reads files as a job's mapper would get them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import mpimr as mr
from mpimr._base.options import Parameters
from mpimr._base.types import as_list
from mpimr._engine.context import Context, replanning
from mpimr._inputs.files import find_files
from mpimr._inputs.readers import fit
from mpimr._tables.views import bound


def read(input, *paths, mapper="", notes=None, **settings):
    """`mapper` has the names of the mapper's parameters. Any notes are added to `notes`."""
    context = Context.alone(mr.Engine(**settings))
    parameters = Parameters(tuple(mapper.split()), len(mapper.split()))

    def attempt(context):
        rows, sources = [], fit(input, parameters).open(find_files(*paths), context)
        for source in sources:
            for batch in bound(source, parameters).read_all(context):
                rows += zip(*map(as_list, batch.columns), strict=True)
        for source in sources:
            source.verify(context)
        if notes is not None:
            notes.extend(context.notes)
        return rows

    return replanning(attempt, context)


def save(text, name="t.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def parquet(name="t.parquet", /, **columns):
    pq.write_table(pa.table(columns), save(b"", name))
    return name
