"""Encodes some rows of a column as Parquet's pages: plain or by a dictionary, and then Snappy."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.types import DATE, Array, Column, Field, mask_of, raw_of
from mpimr._base.units import KIB, MIB
from mpimr._engine.blob import Blob
from mpimr._engine.numbering import Dictionary
from mpimr._engine.spool import Spool
from mpimr._ext import thrift
from mpimr._ext.codec import unpack
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.parquet import encode_runs, encode_strings, extremes
from mpimr._ext.text import Text
from mpimr._formats.parquet.codes import (
    DATA_PAGE,
    DICTIONARY_PAGE,
    PLAIN,
    RLE,
    RLE_DICTIONARY,
)
from mpimr._tables.arrow import flattened

PAGE_SIZE = MIB  # about, before it is encoded
SAMPLE_SIZE = 8 * KIB  # of a page, to tell whether it is worth compressing
LONGEST_EXTREME = KIB  # if the least or the greatest string is longer, neither is recorded

_INT = [Field("int")]


class Pages(NamedTuple):
    """What the footer must know of some pages."""

    size: int
    uncompressed_size: int
    dictionary_size: int  # of the first page, if it is a dictionary
    entries: int  # values, missing values and empty lists
    nulls: int  # the entries that are no values
    nans: int
    extremes: tuple[Any, ...]  # the least and the greatest value, if there are any


class ColumnEncoder:
    """Encodes consecutive parts of a column. If its dictionary fills up, later pages are plain."""

    def __init__(self, spool: Spool, may_have_dictionary: bool) -> None:
        self._spool, self._blobs = spool, list[Blob]()
        self._dictionary = Dictionary() if may_have_dictionary else None
        self._distinct: Any = ()  # the dictionary, as far as pages use it
        self._extremes: list[Any] = []
        self._entries = self._present = self._nans = self.uncompressed_size = 0

    def add(self, column: Column) -> None:
        if isinstance(column, Objects) and column.kind != "texts":
            column = Field("text").column(column.raw)
        values, bounds = _values(column)
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            self._nans += int(np.count_nonzero(np.isnan(values)))
        if (codes := self._encode(values)) is None:
            self._extremes += _extremes(values)
        for start, stop in pairwise(_page_starts(column)):
            count, body = _levels(column[start:stop], bounds[start : stop + 1])
            own = slice(bounds[start], bounds[stop])
            if codes is None:
                body.append(_plain(values[own]))
            else:
                width = max(len(self._distinct) - 1, 1).bit_length()
                body += [np.array([width], np.uint8), encode_runs(codes[own], width)]
            details = {1: count, 2: PLAIN if codes is None else RLE_DICTIONARY, 3: RLE, 4: RLE}
            self._blobs.append(self._page(DATA_PAGE, {5: details}, body))
            self._entries += count
        self._present += int(bounds[-1])

    def finish(self) -> tuple[list[Blob], Pages]:
        first = []
        if len(self._distinct):
            details = {1: len(self._distinct), 2: PLAIN}
            first.append(self._page(DICTIONARY_PAGE, {7: details}, [_plain(self._distinct)]))
        found, blobs = [*self._extremes, *_extremes(self._distinct)], first + self._blobs
        return blobs, Pages(
            size=sum(blob.size for blob in blobs),
            uncompressed_size=self.uncompressed_size,
            dictionary_size=sum(blob.size for blob in first),
            entries=self._entries,
            nulls=self._entries - self._present,
            nans=self._nans,
            extremes=(min(found), max(found)) if found else (),
        )

    def _encode(self, values: Any) -> Array | None:
        """Each value's place in the dictionary, if that is worth having."""
        if not self._dictionary or not len(values) or Field.of(values).kind == "bool":
            return None
        codes, items = self._dictionary.encode(values), self._dictionary.items()
        is_small = len(items) <= (self._present + len(values)) // 2
        if codes is None or not is_small or items.sizes().sum() > PAGE_SIZE:
            self._dictionary = None
            return None
        self._distinct = items
        if not isinstance(values, Text):
            bits = np.asarray(unpack(items, _INT)[0]).astype(f"i{values.itemsize}")
            self._distinct = bits.view(values.dtype)
        return codes

    def _page(self, kind: int, details: dict[int, Any], body: list[Array]) -> Blob:
        size, body = sum(map(len, body)), [*_snappy(body)]
        header = thrift.encode({1: kind, 2: size, 3: sum(map(len, body)), **details})
        self.uncompressed_size += len(header) + size
        return self._spool.keep(np.frombuffer(header, np.uint8), *body)


def depth_of(field: Field) -> int:
    """How many lists lie inside one another in it."""
    return len(field.shape) + (field.is_list or field.kind == "texts")


def _values(column: Column) -> tuple[Any, Any]:
    """The strings or numbers that are present, and how many of them come before each row."""
    mask, width = mask_of(column), math.prod(Field.of(column).shape)
    if isinstance(column, Lists | Objects):
        items, counts = flattened(column)
        return items, np.append(0, counts.cumsum())
    present: Any = np.asarray(column) if isinstance(column, np.ndarray) else column
    if mask is not None:
        present = present[~mask]
    if mask is None and width == 1:
        bounds: Any = range(len(column) + 1)
    else:
        bounds = width * (
            np.arange(len(column) + 1) if mask is None else np.append(0, ~mask).cumsum()
        )
    if isinstance(column, Text):
        return present, bounds
    return np.ascontiguousarray(present).reshape(-1), bounds


def _page_starts(column: Column) -> list[int]:
    """The first row of each page, and then the number of rows."""
    if isinstance(column, np.ndarray):
        step = max(PAGE_SIZE * len(column) // max(column.nbytes, 1), 1)
        return [*range(0, len(column), step), len(column)]
    sizes = raw_of(column).sizes()
    if sizes.sum() + 4 * len(sizes) <= PAGE_SIZE:
        return [0, len(column)]
    ends = (sizes + 4).cumsum()
    starts = ends.searchsorted(np.arange(0, ends[-1], PAGE_SIZE), "right")
    return [*dict.fromkeys(starts.tolist()), len(column)]


def _levels(column: Column, bounds: Any) -> tuple[int, list[Array]]:
    """The number of entries, and their encoded repetition and definition levels.

    An entry's repetition level is the depth of the list that it continues, or 0 if it starts a row.
    Its definition level counts what is present on the way to it: 1 for the row, and 2 for each list
    that is not empty.
    """
    field, mask = Field.of(column), mask_of(column)
    depth = depth_of(field)
    if mask is None and not depth:
        return len(column), _sized(np.frombuffer(thrift.varint(2 * len(column)) + b"\1", np.uint8))
    present = np.ones(len(column), bool) if mask is None else ~mask
    if not depth:
        return len(column), _runs(present, 1)
    if not field.shape:
        counts = np.diff(bounds)
        definitions = np.where(counts, 3, present).astype(np.uint16).repeat(np.maximum(counts, 1))
        repetitions = np.ones(len(definitions), np.uint16)
        repetitions[np.maximum(counts, 1).cumsum() - np.maximum(counts, 1)] = 0
    else:
        axes = (*field.shape, 0).index(0)  # below an empty axis there is nothing
        of_a_row = np.full(field.shape[:axes], axes, np.uint16)
        for axis in reversed(range(axes)):
            of_a_row.reshape(-1)[:: math.prod(field.shape[axis:axes])] = axis
        definitions = (present * np.uint16(1 + 2 * axes)).repeat(
            np.where(present, of_a_row.size, 1)
        )
        repetitions = np.zeros(len(definitions), np.uint16)
        repetitions[definitions > 0] = np.tile(of_a_row.reshape(-1), present.sum())
    return len(definitions), _runs(repetitions, depth) + _runs(definitions, 1 + 2 * depth)


def _runs(levels: Array, highest: int) -> list[Array]:
    return _sized(encode_runs(levels.astype(np.uint16, copy=False), highest.bit_length()))


def _sized(runs: Array) -> list[Array]:
    return [np.array([len(runs)], np.uint32).view(np.uint8), runs]


def _plain(values: Any) -> Array:
    if isinstance(values, Text):
        return encode_strings(values)
    if values.dtype.kind == "b":
        return np.packbits(values, bitorder="little")
    is_short = values.dtype == DATE or (values.dtype.kind in "iu" and values.itemsize < 4)
    return (values.astype(np.int32) if is_short else values).view(np.uint8)


def _extremes(values: Any) -> tuple[Any, ...]:
    if not len(values):
        return ()
    if isinstance(values, Text):
        return tuple(item[: LONGEST_EXTREME + 1] for item in extremes(values))
    if values.dtype.kind != "f":
        numbers = values.view(np.int64) if values.dtype.kind == "M" else values
        return int(numbers.min()), int(numbers.max())
    least, greatest = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return () if math.isnan(least) else (least, greatest)


def _snappy(parts: list[Array]) -> Iterator[Array]:
    """What is small, or would hardly shrink, is stored as one literal, which costs nothing."""
    size, values = sum(map(len, parts)), parts[-1]
    if size > SAMPLE_SIZE:
        import pyarrow as pa

        compress = pa.Codec("snappy").compress
        sample = values[max(len(values) // 2 - SAMPLE_SIZE, 0) :][: 2 * SAMPLE_SIZE]
        if len(values) < size // 2 or len(compress(sample.data)) < 0.9 * len(sample):
            yield np.frombuffer(compress(np.concatenate(parts).data), np.uint8)
            return
    literal = b"\xfc" + (size - 1).to_bytes(4, "little")
    yield np.frombuffer(thrift.varint(size) + literal, np.uint8)
    yield from parts
