"""Lines as keys and values, and the fields of a key that partition and sort it."""

import re
from dataclasses import dataclass

import numpy as np

from mpimr._base.types import Array, Column, Field
from mpimr._ext.codec import pack, unpack
from mpimr._ext.records import hash_as_java, hash_partitions
from mpimr._ext.render import render
from mpimr._ext.text import Text

_RANGE = re.compile(
    r"-k([1-9]\d{0,5})(?:\.([1-9]\d{0,8}))?([nr]*)(?:,([1-9]\d{0,5})(?:\.(\d{1,9}))?([nr]*))?"
)
_DECIMAL = re.compile(rb"\s*(-?)0*(\d*)(?:\.(\d*[1-9]))?")
_INVERT = bytes(range(255, -1, -1))
_BYTES = Field("bytes")


class _Fields:
    """Where the fields of each item lie."""

    def __init__(self, items: Text, separator: bytes) -> None:
        if len(separator) == 1:
            offsets = np.flatnonzero(items.data == separator[0])
        else:
            matches = re.finditer(re.escape(separator), items.data.data)
            offsets = np.fromiter((match.start() for match in matches), np.int64)
        self._offsets, self._width = np.append(offsets, len(items.data)), len(separator)
        self._starts, self._stops = items.spans.T
        self._firsts = offsets.searchsorted(self._starts)

    def stop(self, field: int) -> Array:
        """Returns where a field ends. Fields count from 1, and a missing one is empty."""
        return np.minimum(self._offsets.take(self._firsts + (field - 1), mode="clip"), self._stops)

    def start(self, field: int) -> Array:
        if field == 1:
            return self._starts
        return np.minimum(self.stop(field - 1) + self._width, self._stops)


def _between(items: Text, starts: Array, stops: Array) -> Text:
    return Text(items.data, np.stack([starts, np.maximum(starts, stops)], axis=1))


@dataclass(frozen=True)
class LineFormat:
    """The key is a line's first `key_fields` fields, or all of a line that has no more."""

    separator: bytes = b"\t"
    key_fields: int = 1

    def parse(self, text: bytes) -> tuple[Text, Text]:
        """The keys and values of whole lines."""
        stops = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        starts = np.append(0, stops[:-1] + 1)
        lines = Text(text, np.stack([starts, stops], axis=1))
        fields = _Fields(lines, self.separator)
        keys = _between(lines, starts, fields.stop(self.key_fields))
        return keys, _between(lines, fields.start(self.key_fields + 1), stops)

    def lines(self, keys: Text, values: Text) -> bytes:
        """Joins keys and values into lines, writing the separator even for an empty value."""
        if len(self.separator) == 1:
            return render([keys, values], self.separator)[0].tobytes()
        pairs = zip(keys, values, strict=True)
        return b"".join(key + self.separator + value + b"\n" for key, value in pairs)


@dataclass(frozen=True)
class KeyRange:
    """Part of a key, as `sort -k` names it.

    A `last_field` of 0 is the end of the key, and a `last_byte` of 0 that of the field.
    """

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    numeric: bool = False
    reverse: bool = False

    def select(self, keys: Text, fields: _Fields) -> Text:
        ends = keys.spans[:, 1]
        starts = np.minimum(fields.start(self.first_field) + (self.first_byte - 1), ends)
        if self.last_byte:
            ends = np.minimum(fields.start(self.last_field) + self.last_byte, ends)
        elif self.last_field:
            ends = fields.stop(self.last_field)
        return _between(keys, starts, ends)

    def sortable(self, keys: Text, fields: _Fields, legacy: bool) -> Text:
        """Encodes this part of each key as bytes that sort in the requested order."""
        part = self.select(keys, fields)
        if self.numeric:
            is_absent = part.spans[:, 0] == keys.spans[:, 1]
            part = Text.of([*map(_sortable_number, part)])
            if not legacy:  # Hadoop puts a key that lacks the field before every number
                starts, stops = part.spans.T
                part = _between(part, starts, np.where(is_absent, starts, stops))
        if not self.reverse:
            return part
        terminated = pack([part, _between(keys, *keys.spans[:, [0, 0]].T)], len(keys))
        return Text(~terminated.data, terminated.spans)  # valid, as no key prefixes another


def _sortable_number(text: bytes) -> bytes:
    """Encodes the leading decimal of `text` (or 0) as bytes that sort numerically and exactly."""
    match = _DECIMAL.match(text)
    assert match
    sign, whole, fraction = match.groups(b"")
    size = len(whole).to_bytes(4) + whole + fraction
    if sign and (whole or fraction):
        return b"-" + size.translate(_INVERT) + b"\xff"
    return b"0" + size


def parse_ranges(options: str) -> tuple[KeyRange, ...]:
    """Parses options such as `-k1,1 -k2,2nr`. A range with no flags takes the global -n or -r."""
    words = re.sub(r"-k\s+", "-k", options).split()
    letters = "".join(word for word in words if re.fullmatch("-[nr]+", word))
    ranges = []
    for word in [word for word in words if not re.fullmatch("-[nr]+", word)] or ["-k1"]:
        if not (match := _RANGE.fullmatch(word)):
            raise ValueError("options such as -k1,1 -k2,2nr")
        own = match[3] + (match[6] or "") or letters
        places = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
        ranges.append(KeyRange(*places, "n" in own, "r" in own))
    return tuple(ranges)


@dataclass(frozen=True)
class KeyRules:
    """With no ranges, a key is partitioned and sorted by all of its bytes."""

    separator: bytes = b"\t"
    partition_by: tuple[KeyRange, ...] = ()
    sort_by: tuple[KeyRange, ...] = ()
    seed: int = 1  # of the hash: 1 in HashPartitioner, and 0 in KeyFieldBasedPartitioner
    legacy: bool = False  # for a checkpoint whose records were placed by mpimr's own hash

    def partitions(self, keys: Text, count: int) -> Array:
        """The part that Hadoop gives each key."""
        if count == 1:
            return np.zeros(len(keys), np.int32)
        parts = [keys]
        if self.partition_by:
            fields = _Fields(keys, self.separator)
            parts = [part.select(keys, fields) for part in self.partition_by]
        if self.legacy:
            return hash_partitions(pack([*parts], len(keys)) if self.partition_by else keys, count)
        hashes = np.full(len(keys), self.seed, np.int32)
        for part in parts:
            hash_as_java(part, hashes)
        return (hashes & 0x7FFFFFFF) % count

    def encode(self, keys: Text) -> Text:
        """Builds sort keys. Each ends with the original key, so that equal keys stay together."""
        if not self.sort_by:
            return keys
        fields = _Fields(keys, self.separator)
        parts: list[Column] = [part.sortable(keys, fields, self.legacy) for part in self.sort_by]
        return pack([*parts, keys], len(keys))

    def decode(self, encoded: Text) -> Text:
        keys = unpack(encoded, [_BYTES] * (len(self.sort_by) + 1))[-1]
        assert isinstance(keys, Text)
        return keys
