"""Text in which each line names its own values, as a line of JSON does.

A format of this kind needs only a function that parses one line.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any, Self

from mpimr._base.errors import Error
from mpimr._base.types import Field
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._engine.splits import Split
from mpimr._storage.paths import folder_values
from mpimr._storage.streams import TextFile
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.probe import Probe, Query
from mpimr._tables.spelling import Misfit, Spelling
from mpimr._tables.values import convert_value
from mpimr._text.chunked import ChunkedTable, Kinds, with_day_order
from mpimr._text.chunks import Chunk
from mpimr._text.head import read_lines

MOST_LATE_KEYS = 1000  # that become columns although no head has them
_HEAD_RECORDS = 200
_NOT_FINITE = "NaN", "Infinity", "-Infinity"  # among numbers, these strings are floats
_ABSENT = object()

Parse = Callable[[bytes], dict[str, Any]]  # raises Misfit with what is wrong with the line


class KeyedTable(ChunkedTable):
    """`keys` has the key of each wanted column. With none, every key of a line is a column."""

    format, obeys = "lines of keys and values", ("date_format",)

    def __init__(
        self,
        parse: Parse,
        files: Sequence[TextFile],
        wanted: Wanted,
        guessed: Kinds,
        context: Context | None,
        keys: dict[str, str] | None = None,
        spellings: Sequence[Spelling] = (),
    ) -> None:
        self._parse, self._keys = parse, keys or {}
        self._spellings = spellings or [Spelling()] * len(files)
        self._unseen: dict[str, str] = {}
        super().__init__(files, wanted, guessed, context)

    @classmethod
    def of_result(cls, parse: Parse, file: TextFile, fields: dict[str, Field]) -> Self:
        """A file that mpimr wrote, whose columns are known."""
        return cls(parse, [file], {n: Declared(f, True) for n, f in fields.items()}, {}, None)

    def require(self, name: str, fault: str) -> None:
        """Makes the job fail with this message unless some line has the key of a column."""
        self._unseen[name] = fault

    def _typed(self, kinds: Kinds) -> Types:
        if not self._wanted and len(kinds) > len(self._guessed) + MOST_LATE_KEYS:
            limit = f"over {MOST_LATE_KEYS:,} keys that its first records lack, which is the limit"
            raise Error(f"{self.path} has {limit}; name the columns to read in mr.table")
        return super()._typed({name: "text" if k == "word" else k for name, k in kinds.items()})

    def _joined(self, kind: str, other: str) -> str:
        return _joined(kind, other)

    def _chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        for chunk in super()._chunks(split, context):
            for name, fault in self._unseen.items():
                if not context.tallies[fault]:
                    context.tallies[fault] += self._has_key(chunk, self._keys[name])
            yield chunk

    def _has_key(self, chunk: Chunk, key: str) -> bool:
        for _, line in self._records(chunk, 0):
            with suppress(Misfit):
                if _find(self._parse(line), key) is not _ABSENT:
                    return True
        return False

    def verify(self, context: Context) -> None:
        super().verify(context)
        for fault in self._unseen.values():
            if not context.total(context.tallies[fault]):
                raise Error(fault)

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, bytes]]:
        lines = bytes(memoryview(chunk.buffer)[: chunk.stop]).split(b"\n")
        starts = accumulate((len(line) + 1 for line in lines), initial=0)
        return ((start, line) for start, line in zip(starts, lines, strict=False) if line.strip())

    def _values(self, record: bytes, file: int, types: Types, kinds: Kinds) -> list[Any]:
        parsed, row = self._parse(record), []
        for key in () if self._wanted else parsed.keys() - types.keys():
            kinds[key] = _joined(kinds.get(key, "none"), _kind_of(parsed[key]))
        for name, type in types.items():
            value = _find(parsed, self._keys[name]) if self._keys else parsed.get(name)
            value = None if value is _ABSENT else value
            if name in kinds:
                kinds[name] = kind = _joined(kinds[name], _kind_of(value))
                type = Declared(Field("text" if kind == "word" else kind), optional=True)
            try:
                row.append(convert_value(value, type, self._spellings[file]))
            except Misfit as fault:
                if name not in kinds or type.kind == "text":
                    raise Misfit(f"{name} {fault}") from None
                kinds[name] = "json"  # which keeps an integer that a float would round
        return row


class KeyedProbe(Probe):
    """It keeps the kinds of the first records' values, and not the records, which may be large."""

    is_keyed = True

    def __init__(
        self, file: TextFile, query: Query, parse: Parse, table: type[KeyedTable] = KeyedTable
    ) -> None:
        self.path, self._file, self._parse, self._table = file.path, file.bare(), parse, table
        records, is_whole = _head(file, parse)
        self.may_have_more, self._kinds = not is_whole, Kinds()
        self.names = [*dict.fromkeys(key for record in records for key in record)]
        for name, value in (field for record in records for field in _fields(record)):
            self._kinds[name] = _joined(self._kinds.get(name, "none"), _kind_of(value))
        inner = self._kinds.keys() - self.names
        self.nested = [name for name in self._kinds if name in inner]
        self._spelling = with_day_order(Spelling.stated(query.options), file, query.wanted)

    def empty_like(self, file: TextFile, query: Query) -> "KeyedProbe":
        """The probe of a file that has no records, and so goes with those before it."""
        return KeyedProbe(file, query, self._parse, self._table)

    def find(self, wanted: Wanted) -> dict[str, str]:
        """A key that may be missing may also be rare, so its absence from the head says nothing."""
        found = {name: name for name in wanted if name in self.names}
        found = found if len(found) == len(wanted) else super().find(wanted)
        folders = folder_values(self.path)
        rare = (n for n, type in wanted.items() if n not in folders and (not type or type.optional))
        return {name: name for name in rare if self.may_have_more} | found

    def group(self, wanted: Wanted) -> Hashable:
        return self._parse, *(self.find(wanted) if self.names else {}).items()

    @classmethod
    def open(cls, probes: Sequence[Self], wanted: Wanted, context: Context) -> Source:
        first = probes[0]
        keys = first.find(wanted) if wanted else {}
        guessed = {name: "none" for name, type in wanted.items() if not type}
        for probe in (probe for probe in probes if probe.names):
            for name in guessed if wanted else probe.names:
                kind = probe._kinds.get(keys.get(name, name), "none")
                guessed[name] = _joined(guessed.get(name, "none"), kind)
        files, spellings = [p._file for p in probes], [p._spelling for p in probes]
        return first._table(first._parse, files, wanted, guessed, context, keys, spellings)


def _find(record: Any, name: str) -> Any:
    """The value of user.id, in which a key may have a dot of its own."""
    if name in record:
        return record[name]
    for dot in re.finditer(r"\.", name):
        inner = record.get(name[: dot.start()])
        if isinstance(inner, dict) and (value := _find(inner, name[dot.end() :])) is not _ABSENT:
            return value
    return _ABSENT


def _head(file: TextFile, parse: Parse) -> tuple[list[dict[str, Any]], bool]:
    """The first sound records, and whether the file has no others."""
    records = []
    for row in islice(rows := read_lines(file), _HEAD_RECORDS):
        with suppress(Misfit):
            records.append(parse(row.text.encode(errors="surrogateescape")))
        if row.stop > MIB:
            break
    return records, next(rows, None) is None


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value of a record, and of the objects in it, with a name such as user.id."""
    for key, value in record.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")


def inner_names(record: dict[str, Any]) -> Iterator[str]:
    return (name for name, _ in _fields(record) if name not in record)


def _kind_of(value: Any) -> str:
    """The kind of a `Field`, or "word" for a string that may stand for a float."""
    if isinstance(value, list):
        kinds = {*map(_kind_of, value)}
        are_floats = kinds <= {"int", "float", "word"} and kinds != {"word"}
        return "ints" if kinds <= {"int"} else "floats" if are_floats else "json"
    if isinstance(value, str):
        return "word" if value in _NOT_FINITE else "text"
    if type(value) is int:
        return "int" if -(2**63) <= value < 2**63 else "json"
    if value is None or value is _ABSENT:
        return "none"
    return {bool: "bool", Decimal: "float", float: "float"}.get(type(value), "json")


def _joined(kind: str, other: str) -> str:
    if len(pair := {kind, other} - {"none"}) < 2:
        return min(pair, default="none")
    if pair <= {"int", "float", "word"}:
        return "float"
    if pair == {"ints", "floats"}:
        return "floats"
    return "text" if pair == {"word", "text"} else "json"
