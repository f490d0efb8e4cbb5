"""Samples a job's input: as records in memory for a table job, and as smaller files otherwise."""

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

from mpimr._arrays.hints import Hints
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import ceil_div
from mpimr._base.settings import Engine
from mpimr._base.types import Column, concatenate
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._ext.render import render
from mpimr._formats.registry import binary_format, open_binary
from mpimr._inputs import readers as inputs
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix
from mpimr._storage.paths import expand

T = TypeVar("T")
PLACES = 16  # how many places in a large input records are taken from
PIECES = 48  # about how many splits a sample has when its splits are small


@dataclass(frozen=True)
class _Excerpt:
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
    """Up to `most` records, in memory. With `small`, they form many uneven splits."""

    def __init__(
        self, sources: Sequence[Source], most: int, small: bool, backwards: bool, context: Context
    ) -> None:
        # A source that has been read may hold a parser, and then cannot be sent to other ranks.
        unread = {id(source): copy.deepcopy(source) for source in sources}
        self._excerpts = [
            replace(excerpt, source=unread[id(excerpt.source)])
            for excerpt in _take_sample(sources, most, context)
        ]
        self._small, self._backwards = small, backwards
        self.obeys = {name for source in sources for name in source.obeys}
        self.path, self.size = "the sample", sum(map(len, self._excerpts))

    def splits(self, context: Context) -> Iterator[Split]:
        unit = self.size // (2 * PIECES) + 1 if self._small else self.size
        sizes, splits = itertools.cycle([unit, 2 * unit, 3 * unit]), []
        for number, excerpt in enumerate(self._excerpts):
            stop = 0
            while (start := stop) < len(excerpt):
                stop = min(start + next(sizes), len(excerpt))
                splits.append(Split(number, start, stop, stop - start))
        return reversed(splits) if self._backwards else iter(splits)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        excerpt = self._excerpts[split.input]
        rows = range(split.start, split.stop)[:: -1 if self._backwards else 1]
        columns = [column[np.array(rows)] for column in excerpt.columns]
        yield Batch(
            columns, excerpt.path, partial(excerpt.describe, rows, context), partial(np.array, rows)
        )


def _reader(context: Context, split_size: int | None) -> Context:
    """A context that reads the same batches in every trial, whatever the trial's memory budget."""
    reader = Context.alone(
        replace(context.engine, split_size=split_size, memory_per_rank=256 * MIB)
    )
    reader.corrections = context.corrections
    return reader


def _take_sample(sources: Sequence[Source], most: int, context: Context) -> list[_Excerpt]:
    def splits(size: int) -> Iterator[tuple[Source, Split]]:
        reader = _reader(context, size)
        return ((source, split) for source in sources for split in source.splits(reader))

    head, left, reader, seekable = [], most + 1, _reader(context, None), True
    for source, split in splits(MIB):
        seekable &= not split.whole
        head += (found := _take(source, split, left, reader))
        if not (left := left - sum(map(len, found))):
            break
    if left or not seekable:  # the input is small, or it cannot be read from the middle
        return head
    every = list(splits(sum(source.size for source in sources) // PLACES + 1))
    chosen, reader = _evenly_spaced(every, PLACES), _reader(context, None)
    return [s for place in chosen for s in _take(*place, ceil_div(most, len(chosen)), reader)]


def _evenly_spaced(items: list[T], count: int) -> list[T]:
    return items[:: ceil_div(len(items), count)] if items else []


def _take(source: Source, split: Split, most: int, context: Context) -> list[_Excerpt]:
    parts = []
    for batch in source.batches(split, context):
        parts.append([column[:most].copy() for column in batch.columns])
        if (most := most - len(batch)) <= 0:
            break
    columns = [*map(concatenate, zip(*parts, strict=True))]
    return [_Excerpt(source, split, batch.path, columns)] if parts else []


def sample_files(name: str, most: int, folder: str, engine: Engine) -> str:
    """Copies a large text's first lines or a large array's corner. Returns the name to read."""
    paths, context = expand([name]), Context.alone(engine)
    if not any(map(binary_format, paths)):
        return _first_lines(paths, most, folder, context) or name
    if binary_format(paths[0]) and isinstance(
        open_binary(paths[0], Hints.of(context)), ArraySource
    ):
        array = open_matrix([*map(File, paths)], MatrixOptions(), context)
        side = 2 * math.isqrt(most)
        is_bare = isinstance(array, ArraySource) and not (array.labels and array.labels.coordinates)
        if isinstance(array, ArraySource) and is_bare and max(array.shape[-2:]) > side:
            corner = array.read(*(range(min(length, side)) for length in array.shape[-2:]))
            np.save(path := folder + ".npy", corner.reshape(*array.shape[:-2], *corner.shape[1:]))
            return path
    return name


def _first_lines(paths: list[str], most: int, folder: str, context: Context) -> str | None:
    """Copies the files' first lines to `folder` and returns it, or None if that was every line."""
    chosen = _evenly_spaced(paths, PLACES)
    is_all, share = chosen == paths, most // max(len(chosen), 1) + 1
    os.mkdir(folder)
    for number, path in enumerate(chosen):
        (source,) = inputs.lines(bytes).open([File(path)], context)
        name = re.sub(r"\.(gz|bz2|xz|zst|deflate)$", "", os.path.basename(path)).lstrip("._")
        columns = [part for part in os.path.dirname(path).split(os.sep) if "=" in part]
        os.makedirs(place := os.path.join(folder, f"{number:02}", *columns))
        is_all &= _copy_lines(source.read_all(context), share, os.path.join(place, name))
    return None if is_all else folder


def _copy_lines(batches: Iterable[Batch], most: int, path: str) -> bool:
    with open(path, "wb") as file:
        for batch in batches:
            file.write(render([batch.columns[0][:most]], b"\n")[0].data)
            if (most := most - len(batch)) < 0:
                return False
    return True
