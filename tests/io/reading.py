"""Reads files as a job's mapper would get them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import mpimr as mr
from mpimr._base.options import Parameters
from mpimr._base.types import as_list
from mpimr._engine.context import Context
from mpimr._io.inputs import fit
from mpimr._io.paths import expand


def read(input, *paths, mapper="", notes=None, **settings):
    """`mapper` has the names of the mapper's parameters. Any notes are added to `notes`."""
    context = Context.alone(mr.Engine(**settings))
    input = fit(input, Parameters(tuple(mapper.split()), len(mapper.split())))
    rows = [
        row
        for source in input.open(expand(paths), context)
        for batch in source.read_all(context)
        for row in zip(*map(as_list, batch.columns), strict=True)
    ]
    if notes is not None:
        notes += context.notes
    return rows


def save(text, name="t.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def parquet(name="t.parquet", /, **columns):
    pq.write_table(pa.table(columns), save(b"", name))
    return name
