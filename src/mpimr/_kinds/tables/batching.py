"""Batches of the size that a job asks for, whatever the size of its source's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpimr._base.types import concatenate
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split


def batches_of(size: int, source: Source, split: Split, context: Context) -> Iterator[Batch]:
    """The last one may be smaller."""
    held: list[Batch] = []  # copies, since a source reuses its memory
    count = done = 0

    def take() -> Batch:
        columns = [*map(concatenate, zip(*(batch.columns for batch in held), strict=True))]
        places = [batch.places() for batch in held if batch.places]
        describe = partial(_describe, source, split, context, done)
        return Batch(
            columns, held[0].path, describe, partial(np.concatenate, places) if places else None
        )

    for batch in source.batches(split, context):
        places, start = batch.places() if batch.places else None, 0
        while start < len(batch):
            rows = slice(start, start := min(start + size - count, len(batch)))
            columns = [column[rows].copy() for column in batch.columns]
            own = None if places is None else places[rows].copy().view
            held.append(Batch(columns, batch.path, batch.describe, own))
            if (count := count + len(held[-1])) == size:
                yield take()
                held, count, done = [], 0, done + size
    if held:
        yield take()


def _describe(source: Source, split: Split, context: Context, first: int, record: int) -> str:
    """Reads the split again, as the text that held the record is gone."""
    record += first
    for batch in source.batches(split, Context.alone(context.engine)):
        if record < len(batch):
            return batch.describe(record)
        record -= len(batch)
    return source.locate(split)
