"""The footer of a Parquet file, which gives its schema and says where its row groups lie."""

import base64
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mpimr._base.types import Field
from mpimr._ext.thrift import I8, I64, encode
from mpimr._formats.parquet.codes import PLAIN, RLE, RLE_DICTIONARY
from mpimr._formats.parquet.encoder import LONGEST_EXTREME, Pages, depth_of
from mpimr._tables.arrow import arrow_schema
from mpimr._version import __version__

Struct = dict[int, Any]  # by the numbers that parquet.thrift gives its fields

MAGIC = b"PAR1"

BOOLEAN, INT32, INT64, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = 0, 1, 2, 4, 5, 6, 7
OPTIONAL, REPEATED = 1, 2
SNAPPY = 1


class _Type(NamedTuple):
    physical: int
    packing: str = ""  # of a number, for `struct`
    converted: int | None = None  # the logical type, as older readers know it
    logical: Struct | None = None


def _integer(bits: int, signed: bool) -> _Type:
    physical, packing = (INT64, "<Q") if bits == 64 else (INT32, "<i" if signed else "<I")
    converted = 11 + 4 * signed + (bits // 16).bit_length()
    return _Type(physical, packing, converted, {10: {1: I8(bits), 2: signed}})


_TYPES = {
    **{f"int{bits}": _integer(bits, True) for bits in (8, 16, 32)},
    **{f"uint{bits}": _integer(bits, False) for bits in (8, 16, 32, 64)},
    "bool": _Type(BOOLEAN, "?"),
    "float16": _Type(FIXED_LEN_BYTE_ARRAY, "<e", None, {15: {}}),
    "float32": _Type(FLOAT, "<f"),
    "texts": _Type(BYTE_ARRAY, "", 0, {1: {}}),
    "dict": _Type(BYTE_ARRAY, "", 19, {12: {}}),
    "json": _Type(BYTE_ARRAY, "", 19, {12: {}}),
    "int": _Type(INT64, "<q"),
    "ints": _Type(INT64, "<q"),
    "float": _Type(DOUBLE, "<d"),
    "floats": _Type(DOUBLE, "<d"),
    "bytes": _Type(BYTE_ARRAY),
    "text": _Type(BYTE_ARRAY, "", 0, {1: {}}),
    "date": _Type(INT32, "<i", 6, {6: {}}),
    "datetime": _Type(INT64, "<q", 10, {8: {1: False, 2: {2: {}}}}),  # microseconds, in no zone
}


class RowGroup(NamedTuple):
    rows: int
    start: int  # in the file. Its columns follow one another from there
    columns: Sequence[Sequence[Pages]]


def encode_footer(
    fields: Sequence[tuple[str, Field]], groups: Sequence[RowGroup], metadata: dict[str, str]
) -> bytes:
    # Arrow's own schema tells its readers which lists have a fixed size.
    schema = arrow_schema(fields, metadata or None).serialize()
    metadata = metadata | {"ARROW:schema": base64.b64encode(schema).decode()}
    root = {4: b"schema", 5: len(fields)}
    footer = encode(
        {
            1: 2,  # the format's version
            2: [root, *(node for name, field in fields for node in _nodes(name, field))],
            3: I64(sum(group.rows for group in groups)),
            4: [_row_group(group, fields) for group in groups],
            5: [{1: key.encode(), 2: value.encode()} for key, value in metadata.items()],
            6: f"mpimr version {__version__}".encode(),
            7: [{1: {}}] * len(fields),  # extremes are by the usual order of each type
        }
    )
    return footer + struct.pack("<I", len(footer)) + MAGIC


def _nodes(name: str, field: Field) -> Iterator[Struct]:
    """A column's SchemaElements: two for each level of lists, and one for the values."""
    for _ in range(depth_of(field)):
        yield {3: OPTIONAL, 4: name.encode(), 5: 1, 6: 3, 10: {3: {}}}
        yield {3: REPEATED, 4: b"list", 5: 1}
        name = "element"
    type = _TYPES[field.kind]
    stored = {1: type.physical, 2: 2 if type.physical == FIXED_LEN_BYTE_ARRAY else None}
    yield stored | {3: OPTIONAL, 4: name.encode(), 6: type.converted, 10: type.logical}


def _row_group(group: RowGroup, fields: Sequence[tuple[str, Field]]) -> Struct:
    chunks, start = [], group.start
    for (name, field), pages in zip(fields, group.columns, strict=True):
        chunks.append({2: I64(0), 3: _chunk(name, field, pages, start)})
        start += sum(each.size for each in pages)
    size = sum(each.uncompressed_size for pages in group.columns for each in pages)
    return {
        1: chunks,
        2: I64(size),
        3: I64(group.rows),
        5: I64(group.start),
        6: I64(start - group.start),
    }


def _chunk(name: str, field: Field, pages: Sequence[Pages], start: int) -> Struct:
    """The ColumnMetaData of a column in a row group."""
    type, dictionary_size = _TYPES[field.kind], pages[0].dictionary_size
    statistics: Struct = {3: I64(sum(each.nulls for each in pages))}
    nans, is_float = sum(each.nans for each in pages), field.dtype.kind == "f"
    # Extremes leave out NaN, so a reader that knows no `nan_count` would skip or keep wrong rows.
    if not nans and (found := [value for each in pages for value in each.extremes]):
        least, greatest = min(found), max(found)
        if is_float:  # the two zeros are equal, so the bounds must take in both
            least, greatest = least or -0.0, greatest or 0.0
        if type.packing:
            least, greatest = struct.pack(type.packing, least), struct.pack(type.packing, greatest)
        if max(len(least), len(greatest)) <= LONGEST_EXTREME:
            statistics |= {5: greatest, 6: least}
    statistics[9] = I64(nans) if is_float else None
    return {
        1: type.physical,
        2: [PLAIN, RLE] + [RLE_DICTIONARY] * bool(dictionary_size),
        3: [node[4] for node in _nodes(name, field)],
        4: SNAPPY,
        5: I64(sum(each.entries for each in pages)),
        6: I64(sum(each.uncompressed_size for each in pages)),
        7: I64(sum(each.size for each in pages)),
        9: I64(start + dictionary_size),
        11: I64(start) if dictionary_size else None,
        12: statistics,
    }
