"""Decodes the commonest columns of Parquet: flat ones, whose pages are plain or use a dictionary.

It converts a dictionary and not each row, leaves strings where they lie, and passes over pages
without decoding them. It raises `Unusual` at anything else, which PyArrow then reads or refuses.
"""

import zlib
from collections.abc import Callable
from functools import partial
from io import RawIOBase
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pyarrow as pa

from mpimr._base.types import DATE, DATETIME, Array, Column, concatenate, joined, take, with_mask
from mpimr._ext import thrift
from mpimr._ext.parquet import RunDecoder, find_strings
from mpimr._ext.text import Text
from mpimr._formats.parquet.codes import (
    DATA_PAGE,
    DATA_PAGE_V2,
    DICTIONARY_PAGE,
    PLAIN,
    PLAIN_DICTIONARY,
    RLE,
    RLE_DICTIONARY,
)

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD"}
_NUMBERS = {"INT32": "i4", "INT64": "i8", "FLOAT": "f4", "DOUBLE": "f8"}
_AS_STORED = pa.int32(), pa.int64(), pa.float32(), pa.float64()
_TEXTS = pa.string(), pa.large_string(), pa.string_view()
_BYTES = pa.binary(), pa.large_binary(), pa.binary_view()

# Takes a page's plain values and the most that there can be, and returns those that there are.
Values = Callable[[Array, int], Any]
P = ParamSpec("P")
T = TypeVar("T")


class Unusual(Exception):
    pass


def _strict(method: Callable[P, T]) -> Callable[P, T]:
    """Whatever a damaged page makes the method raise becomes `Unusual`."""

    def call(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return method(*arguments, **named)
        except (ValueError, LookupError, TypeError, OSError) as error:
            raise Unusual from error

    return call


def values_for(stored: Any, type: Any, kind: str | None) -> Values | None:
    """How to read a column of this Arrow type, for a job that declares it `kind`, or None."""
    test, physical = pa.types, stored.physical_type
    type = type.value_type if test.is_dictionary(type) else type
    if physical == "BYTE_ARRAY":
        return partial(_strings, type in _TEXTS) if type in _TEXTS + _BYTES else None
    if physical == "INT96" and kind != "text":
        return _spark_times
    is_float = test.is_decimal(type) and (kind == "float" or (not kind and type.precision <= 15))
    if is_float and stored.length <= 8 and 0 <= type.scale <= 22:
        return partial(_decimals, _NUMBERS.get(physical), stored.length, 10.0**type.scale)
    if physical not in _NUMBERS or kind == "text":
        return None
    if type in _AS_STORED:
        return partial(_numbers, _NUMBERS[physical])
    if type in (pa.int8(), pa.int16()):
        return partial(_short_integers, f"i{type.byte_width}")
    if test.is_timestamp(type):
        return partial(_numbers, f"M8[{type.unit}]")
    return _dates if test.is_date32(type) else None


def _strings(utf8: bool, data: Array, most: int) -> Text:
    return Text(data, find_strings(data, most), utf8)


def _numbers(dtype: Any, data: Array, most: int) -> Array:
    return np.frombuffer(data, dtype, min(most, len(data) // np.dtype(dtype).itemsize))


def _short_integers(dtype: str, data: Array, most: int) -> Array:
    return _numbers("i4", data, most).astype(dtype)


def _spark_times(data: Array, most: int) -> Array:
    """From the nanoseconds of a day, and its Julian number."""
    stored = _numbers([("nanos", "i8"), ("day", "i4")], data, most)
    micros, rest = np.divmod(stored["nanos"], 1000)
    if rest.any():
        raise Unusual
    return ((stored["day"].astype(np.int64) - 2_440_588) * 86_400_000_000 + micros).view(DATETIME)


def _dates(data: Array, most: int) -> Array:
    return _numbers("i4", data, most).astype(np.int64).view(DATE)


def _decimals(dtype: str | None, width: int, divisor: float, data: Array, most: int) -> Array:
    if dtype:
        units = _numbers(dtype, data, most)
    else:  # of `width` bytes, with the highest first
        padded = np.append(data, np.zeros(8, np.uint8))
        units = np.ndarray(min(most, len(data) // width), ">i8", padded, strides=width)
        units = units >> 64 - 8 * width
    floats = units.astype(np.float64)
    if max(-floats.min(initial=0), floats.max(initial=0)) >= 2**53:
        raise Unusual
    floats /= divisor  # both are exact, so the quotient is rounded just once
    return floats


def _compact(dictionary: Any) -> Any:
    """Numbers are aligned. Text gets bytes to spare, so that it can be read a word at a time."""
    if isinstance(dictionary, Text):
        return Text(
            np.append(dictionary.data, np.zeros(32, np.uint8)), dictionary.spans, dictionary.utf8
        )
    return np.require(dictionary, requirements="A")


def is_usual(chunk: Any) -> bool:
    return chunk.compression in _CODECS and _ENCODINGS.issuperset(chunk.encodings)


def bytes_of_chunk(chunk: Any) -> tuple[int, int]:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


class ChunkDecoder:
    """One column of one row group."""

    def __init__(self, file: RawIOBase, chunk: Any, values: Values, is_optional: bool) -> None:
        self._file, self._values, self._is_optional = file, values, is_optional
        self._codec = None if chunk.compression == "UNCOMPRESSED" else pa.Codec(chunk.compression)
        self._at, self._end = bytes_of_chunk(chunk)
        self._dictionary: Any = None
        # Of the current page: its rows that are left; which are present; and either their numbers
        # in the dictionary, or their values.
        self._left = 0
        self._levels: RunDecoder | None = None
        self._codes: RunDecoder | None = None
        self._plain: Any = None
        self._is_text = chunk.physical_type == "BYTE_ARRAY"

    def skip(self, count: int) -> None:
        count = self._next_page(skipping=count)
        while count:
            self._read(some := min(count, 1 << 16))
            count -= some

    def available(self, wanted: int) -> int:
        """How many of so many rows one `take` can give. Two plain pages of text need a copy."""
        if not self._left:
            self._next_page()
        return min(wanted, self._left) if self._is_text and not self._codes else wanted

    @_strict
    def take(self, count: int) -> Column:
        parts = []
        while count:
            codes = []  # those of several pages are looked up at once, which saves a copy
            while count and self.available(count) and self._codes and not self._levels:
                codes.append(self._codes.read(some := min(count, self._left)))
                count, self._left = count - some, self._left - some
            if codes:
                parts.append(take(self._dictionary, joined(codes)))
            else:
                parts.append(self._read(min(count, self._left)))
                count -= len(parts[-1])
        return joined(parts) if self._is_text or self._codes else concatenate(parts)

    @_strict
    def _read(self, count: int) -> Column:
        """The next rows of the current page."""
        self._left -= count
        missing = self._levels.read(count) == 0 if self._levels else None
        present = count if missing is None else count - int(np.count_nonzero(missing))
        if self._codes:
            values = take(self._dictionary, self._codes.read(present))
        else:
            values, self._plain = self._plain[:present], self._plain[present:]
            if len(values) < present:
                raise Unusual
        if missing is None or present == count:
            return values
        items = values.spans if self._is_text else values
        spread = np.zeros((count, *items.shape[1:]), items.dtype)
        spread[~missing] = items
        return with_mask(
            Text(values.data, spread, values.utf8) if self._is_text else spread, missing
        )

    @_strict
    def _next_page(self, skipping: int = 0) -> int:
        """Loads the page that has the row after so many. Returns how many of them are in it."""
        while True:
            header = self._read_header()
            start, self._at = self._at, self._at + header[3]
            if header[1] == DICTIONARY_PAGE:
                if header[7][2] not in (PLAIN, PLAIN_DICTIONARY) or self._dictionary is not None:
                    raise Unusual
                data = self._decompress(self._read_page(start, header), header[2])
                self._dictionary = _compact(self._values(data, header[7][1]))
            elif (rows := header[{DATA_PAGE: 5, DATA_PAGE_V2: 8}[header[1]]][1]) > skipping:
                self._load(header, self._read_page(start, header), rows)
                return skipping
            else:
                skipping -= max(rows, 0)

    def _read_header(self, guess: int = 256) -> dict[int, Any]:
        self._file.seek(self._at)
        data = self._file.read(max(min(guess, self._end - self._at), 0)) or b""
        try:
            header, size = thrift.decode(data)
        except EOFError:
            if len(data) < guess:
                raise Unusual from None
            return self._read_header(16 * guess)
        self._at += size
        if not (0 <= header[3] <= self._end - self._at and 0 <= header[2] < 1 << 31):
            raise Unusual
        return header

    def _read_page(self, start: int, header: dict[int, Any]) -> Array:
        self._file.seek(start)
        if self._file.readinto((data := np.empty(self._at - start, np.uint8)).data) != len(data):
            raise Unusual
        if 4 in header and zlib.crc32(data.data) != header[4] % (1 << 32):
            raise Unusual
        return data

    def _decompress(self, data: Array, size: int) -> Array:
        if not self._codec:
            return data
        if self._codec.name == "snappy" and not data[:5].tobytes().startswith(thrift.varint(size)):
            raise Unusual  # the library would leave the rest of its output unwritten
        return np.frombuffer(self._codec.decompress(data.data, size), np.uint8)

    def _load(self, header: dict[int, Any], data: Array, rows: int) -> None:
        if header[1] == DATA_PAGE_V2:
            details = header[8]
            encoding, levels, data = details[4], data[: details[5]], data[details[5] :]
            if details[6] or details[5] < 0:
                raise Unusual
            if details.get(7, True) and len(data):
                data = self._decompress(data, header[2] - len(levels))
        else:
            encoding, data = header[5][2], self._decompress(data, header[2])
            if self._is_optional:
                if header[5][3] != RLE:
                    raise Unusual
                end = 4 + int.from_bytes(data[:4].data, "little")
                levels, data = data[4:end], data[end:]

        self._left, self._levels, self._codes = rows, None, None
        if self._is_optional and levels.tobytes() != thrift.varint(2 * rows) + b"\1":
            self._levels = RunDecoder(levels, 1)
        if encoding == PLAIN:
            self._plain = self._values(data, rows)
        elif encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY) and self._dictionary is not None:
            self._codes = RunDecoder(data[1:], data[0])
        else:
            raise Unusual
