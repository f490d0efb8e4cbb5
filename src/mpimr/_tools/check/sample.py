"""A sample of a job's input: records that a trial deals out as it likes, or else smaller files."""

import copy
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from mpimr._base.settings import Engine
from mpimr._base.types import Column
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._io import inputs
from mpimr._io.arrays import ArrayRecords
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.paths import binary_format, expand
from mpimr._io.source import ArraySource, Batch, Source
from mpimr._kinds.tables.combiners import concatenate

T = TypeVar("T")
PLACES = 16  # in a large input, that records are taken from
PIECES = 48  # that a sample is cut into, when it is cut small


@dataclass(frozen=True)
class _Stretch:
    """The first records of a split."""

    source: Source
    split: Split
    path: str
    columns: list[Column]

    def __len__(self) -> int:
        return len(self.columns[0])

    def describe(self, rows: range, context: Context, record: int) -> str:
        record = rows[record]
        for batch in self.source.batches(self.split, _reader(context, None)):
            if record < len(batch):
                break
            record -= len(batch)
        return batch.describe(record)


class Sample(Source):
    """Up to `most` records, in memory. `small` deals them in uneven pieces."""

    def __init__(
        self, sources: Sequence[Source], most: int, small: bool, backwards: bool, context: Context
    ) -> None:
        # A source that has been read may hold a parser, and then cannot be sent to other ranks.
        unread = {id(source): copy.deepcopy(source) for source in sources}
        self._stretches = [
            replace(stretch, source=unread[id(stretch.source)])
            for stretch in _draw(sources, most, context)
        ]
        self._small, self._backwards = small, backwards

    @property
    def size(self) -> int:
        return sum(map(len, self._stretches))

    def splits(self, context: Context) -> Iterator[Split]:
        unit = self.size // (2 * PIECES) + 1 if self._small else self.size
        sizes, splits = itertools.cycle([unit, 2 * unit, 3 * unit]), []
        for number, stretch in enumerate(self._stretches):
            stop = 0
            while (start := stop) < len(stretch):
                stop = min(start + next(sizes), len(stretch))
                splits.append(Split(number, start, stop, stop - start))
        return reversed(splits) if self._backwards else iter(splits)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        stretch = self._stretches[split.input]
        rows = range(split.start, split.stop)[:: -1 if self._backwards else 1]
        columns = [column[np.array(rows)] for column in stretch.columns]
        yield Batch(columns, stretch.path, partial(stretch.describe, rows, context))


def _reader(context: Context, split_size: int | None) -> Context:
    """Reads alike in every trial, whatever its budget."""
    reader = Context.alone(
        replace(context.engine, split_size=split_size, memory_per_rank=256 * MIB)
    )
    reader.corrections = context.corrections
    return reader


def _draw(sources: Sequence[Source], most: int, context: Context) -> list[_Stretch]:
    def splits(size: int) -> Iterator[tuple[Source, Split]]:
        reader = _reader(context, size)
        return ((source, split) for source in sources for split in source.splits(reader))

    head, left, reader, seekable = [], most + 1, _reader(context, None), True
    for source, split in splits(MIB):
        seekable &= not split.whole
        head += (found := _take(source, split, left, reader))
        if not (left := left - sum(map(len, found))):
            break
    if left or not seekable:  # all that there is; or the rest can be reached only by reading it
        return head
    every = list(splits(sum(source.size for source in sources) // PLACES + 1))
    chosen, reader = _spread(every, PLACES), _reader(context, None)
    return [s for place in chosen for s in _take(*place, -(-most // len(chosen)), reader)]


def _spread(items: list[T], count: int) -> list[T]:
    return items[:: -(-len(items) // count)] if items else []


def _take(source: Source, split: Split, most: int, context: Context) -> list[_Stretch]:
    parts = []
    for batch in source.batches(split, context):
        parts.append([column[:most].copy() for column in batch.columns])
        if (most := most - len(batch)) <= 0:
            break
    columns = [
        concatenate(some) if isinstance(some[0], Text) else np.concatenate(some)
        for some in zip(*parts, strict=True)
    ]
    return [_Stretch(source, split, batch.path, columns)] if parts else []


def sample_files(name: str, most: int, folder: str, engine: Engine) -> str:
    """A name for the first lines of a large text, or the corner of a large array, in `folder`."""
    paths, context = expand([name]), Context.alone(engine)
    if not any(map(binary_format, paths)):
        return _first_lines(paths, most, folder, context) or name
    if isinstance(inputs.table().open(paths, context)[0], ArrayRecords):
        array, side = open_matrix(paths, MatrixOptions(), context), 2 * math.isqrt(most)
        if isinstance(array, ArraySource) and max(array.shape[-2:]) > side:
            corner = array.read(*(range(min(length, side)) for length in array.shape[-2:]))
            np.save(path := folder + ".npy", corner if len(array.shape) == 3 else corner[0])
            return path
    return name


def _first_lines(paths: list[str], most: int, folder: str, context: Context) -> str | None:
    """None if they are all the lines."""
    chosen = _spread(paths, PLACES)
    is_all, share = chosen == paths, most // max(len(chosen), 1) + 1
    os.mkdir(folder)
    for number, path in enumerate(chosen):
        (source,) = inputs.lines(bytes).open([path], context)
        batches = (b for split in source.splits(context) for b in source.batches(split, context))
        name = re.sub(r"\.(gz|bz2|xz|zst)$", "", os.path.basename(path)).lstrip("._")
        os.mkdir(place := os.path.join(folder, f"{number:02}"))
        is_all &= _copy_lines(batches, share, os.path.join(place, name))
    return None if is_all else folder


def _copy_lines(batches: Iterable[Batch], most: int, path: str) -> bool:
    with open(path, "wb") as file:
        for batch in batches:
            file.write(render([batch.columns[0][:most]], b"\n")[0].data)
            if (most := most - len(batch)) < 0:
                return False
    return True
