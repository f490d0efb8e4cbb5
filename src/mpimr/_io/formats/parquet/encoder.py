"""Encodes some rows of a column as Parquet's pages: plain or by a dictionary, and then Snappy."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.types import Array, Column, Field, mask_of
from mpimr._base.units import KIB, MIB
from mpimr._ext import thrift
from mpimr._ext.lists import Lists
from mpimr._ext.parquet import dictionary_encode, encode_runs, encode_strings, extremes
from mpimr._ext.text import Text

PAGE_SIZE = MIB  # about, before it is encoded
SAMPLE_SIZE = 8 * KIB  # of a page, to tell whether it is worth compressing
LONGEST_EXTREME = KIB  # if the least or the greatest string is longer, neither is recorded

DATA_PAGE, DICTIONARY_PAGE = 0, 2
PLAIN, RLE, RLE_DICTIONARY = 0, 3, 8


class Pages(NamedTuple):
    """What the footer must know of some pages."""

    size: int
    uncompressed_size: int
    dictionary_size: int  # of the first page, if it is a dictionary
    entries: int  # values, missing values and empty lists
    nulls: int  # the entries that are no values
    extremes: tuple[Any, ...]  # the least and the greatest value, if there are any


def encode_column(column: Column, may_have_dictionary: bool) -> tuple[list[Array], Pages]:
    """Returns the pages' bytes in several arrays, which may share the column's memory."""
    values, bounds = _values(column)
    pages, codes, entries = [], None, 0
    if may_have_dictionary and (found := _dictionary(values)):
        codes, values = found
        pages.append(_page(DICTIONARY_PAGE, {7: {1: len(values), 2: PLAIN}}, [_plain(values)]))

    for start, stop in pairwise(_page_starts(column)):
        count, body = _levels(column[start:stop])
        own = slice(bounds[start], bounds[stop])
        if codes is None:
            body.append(_plain(values[own]))
        else:
            width = max(len(values) - 1, 1).bit_length()
            body += [np.array([width], np.uint8), encode_runs(codes[own], width)]
        encoding = PLAIN if codes is None else RLE_DICTIONARY
        pages.append(_page(DATA_PAGE, {5: {1: count, 2: encoding, 3: RLE, 4: RLE}}, body))
        entries += count

    sizes = [sum(map(len, parts)) for parts, _ in pages]
    return [part for parts, _ in pages for part in parts], Pages(
        size=sum(sizes),
        uncompressed_size=sum(size for _, size in pages),
        dictionary_size=0 if codes is None else sizes[0],
        entries=entries,
        nulls=entries - int(bounds[-1]),
        extremes=_extremes(values),
    )


def _values(column: Column) -> tuple[Any, Any]:
    """The strings or numbers that are present, and how many of them come before each row."""
    mask, width = mask_of(column), math.prod(Field.of(column).shape)
    present: Any = np.asarray(column) if isinstance(column, np.ndarray) else column
    if mask is not None:
        present = present[~mask]
    if isinstance(column, Lists):
        counts = column.sizes() if mask is None else column.sizes() * ~mask
        return present.joined(), np.append(0, counts.cumsum())
    if mask is None and width == 1:
        bounds: Any = range(len(column) + 1)
    else:
        bounds = width * (
            np.arange(len(column) + 1) if mask is None else np.append(0, ~mask).cumsum()
        )
    return present if isinstance(column, Text) else present.reshape(-1), bounds


def _dictionary(values: Any) -> tuple[Array, Any] | None:
    """Each value's place among the distinct ones, and those, if they are few."""
    is_text = isinstance(values, Text)
    found = dictionary_encode(values if is_text else values.view(np.int64), len(values) // 2)
    if not found or not len(values):
        return None
    distinct = values[found[1]]
    return None if is_text and distinct.sizes().sum() > PAGE_SIZE else (found[0], distinct)


def _page_starts(column: Column) -> list[int]:
    """The first row of each page, and then the number of rows."""
    if isinstance(column, np.ndarray):
        step = max(PAGE_SIZE * len(column) // max(column.nbytes, 1), 1)
        return [*range(0, len(column), step), len(column)]
    ends = ((column.raw if isinstance(column, Lists) else column).sizes() + 4).cumsum()
    starts = ends.searchsorted(np.arange(0, ends[-1], PAGE_SIZE), "right")
    return [*dict.fromkeys(starts.tolist()), len(column)]


def _levels(column: Column) -> tuple[int, list[Array]]:
    """The number of entries, and their encoded repetition and definition levels.

    An entry's repetition level is the depth of the list that it continues, or 0 if it starts a row.
    Its definition level counts what is present on the way to it: 1 for the row, and 2 for each list
    that is not empty.
    """
    field, mask = Field.of(column), mask_of(column)
    present = np.ones(len(column), bool) if mask is None else ~mask
    if not (depth := len(field.shape) + field.is_list):
        return len(column), _runs(present, 1)
    if isinstance(column, Lists):
        counts = column.sizes() * present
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
    runs = encode_runs(levels.astype(np.uint16, copy=False), highest.bit_length())
    return [np.array([len(runs)], np.uint32).view(np.uint8), runs]


def _plain(values: Any) -> Array:
    if isinstance(values, Text):
        return encode_strings(values)
    return (values.astype(np.int32) if Field.of(values).kind == "date" else values).view(np.uint8)


def _extremes(values: Any) -> tuple[Any, ...]:
    if not len(values):
        return ()
    if isinstance(values, Text):
        return tuple(item[: LONGEST_EXTREME + 1] for item in extremes(values))
    if values.dtype.kind != "f":
        return int(values.view(np.int64).min()), int(values.view(np.int64).max())
    least, greatest = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return () if math.isnan(least) else (least, greatest)


def _page(kind: int, details: dict[int, Any], body: list[Array]) -> tuple[list[Array], int]:
    """A page's header and compressed body, and the size that they would have uncompressed."""
    size, body = sum(map(len, body)), [*_snappy(body)]
    header = thrift.encode({1: kind, 2: size, 3: sum(map(len, body)), **details})
    return [np.frombuffer(header, np.uint8), *body], len(header) + size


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
