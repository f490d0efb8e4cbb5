"""JSON lines: an object on each line."""

import json
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any, Self

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.types import Column, Field, as_objects
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._engine.splits import Split
from mpimr._ext.lists import Lists
from mpimr._ext.objects import MAX_DEPTH, Objects
from mpimr._ext.tables import JsonParser, Parser
from mpimr._ext.text import Text
from mpimr._storage.paths import folder_values
from mpimr._storage.streams import TextFile, misencoded
from mpimr._tables.arrow import objects_of
from mpimr._tables.declared import Declared, Types, Wanted
from mpimr._tables.probe import Probe
from mpimr._tables.spelling import Misfit, Spelling
from mpimr._tables.values import convert_value
from mpimr._text.chunked import ROLES, ChunkedTable, Kinds, converted, with_day_order
from mpimr._text.chunks import Chunk
from mpimr._text.head import read_lines

MOST_LATE_KEYS = 1000  # that become columns although no head has them
_HEAD_RECORDS = 200
_DECODER = json.JSONDecoder(parse_float=Decimal)  # so that no digit is lost before it converts
_MOST_DOTS = 8  # in a name that the parser reads: each doubles the ways to spell it
_ROLES = ROLES | {"text": "t", "bytes": "t", "ints": "I", "floats": "F"}
_NOT_FINITE = "NaN", "Infinity", "-Infinity"  # among numbers, these strings are floats
_ABSENT = object()


def is_json(file: TextFile) -> bool:
    """Whether it starts with an object, and not with a table's field that holds one.

    If its name says JSON lines, a first line of other text is broken JSON, and not a table.
    """
    start = file.peek(4096)[file.start :].decode(errors="replace").lstrip()
    if re.match(r'\[\s*\{\s*"|\{\s*\n\s*"', start) and "\t" not in start.partition("\n")[0]:
        way = "`jq -c '.[]'` makes that of a list, and `jq -c .` of objects that span lines"
        raise Error(f"{file.path} is JSON, but not with one object on each line; {way}")
    if not re.match(r'\{\s*(\}|"([^"\\]|\\.)*"\s*:)', start):
        return file.has_suffix("(jsonl|ndjson)")
    with suppress(ValueError, RecursionError):
        return not re.match(r"[\t,;|] *\S", start[_DECODER.raw_decode(start)[1] :])
    return True


class JsonProbe(Probe):
    def __init__(self, file: TextFile, wanted: Wanted, engine: Engine) -> None:
        self.path, self._file = file.path, file
        self._records, is_whole = _head(file)
        self.may_have_more = not is_whole
        self.names = [*dict.fromkeys(key for record in self._records for key in record)]
        self._spelling = with_day_order(Spelling.stated(engine), file, wanted)

    @property
    def nested(self) -> list[str]:  # type: ignore[override]
        inner = (name for record in self._records for name in inner_names(record))
        return [*dict.fromkeys(name for name in inner if name not in self.names)]

    def find(self, wanted: Wanted) -> dict[str, str]:
        """A key that may be missing may also be rare, so its absence from the head says nothing."""
        found = {name: name for name in wanted if name in self.names}
        found = found if len(found) == len(wanted) else super().find(wanted)
        folders = folder_values(self.path)
        rare = (n for n, type in wanted.items() if n not in folders and (not type or type.optional))
        return {name: name for name in rare if self.may_have_more} | found

    def group(self, wanted: Wanted) -> Hashable:
        return JsonProbe, *(self.find(wanted) if self.names else {}).items()

    @classmethod
    def open(cls, probes: Sequence[Self], wanted: Wanted, context: Context) -> Source:
        context.honoured.add("date_format")
        keys = probes[0].find(wanted) if wanted else {}
        guessed = {name: "none" for name, type in wanted.items() if not type}
        for record in (record for probe in probes for record in probe._records):
            named = ((name, _find(record, keys[name])) for name in guessed) if wanted else ()
            for name, value in named or record.items():
                guessed[name] = _joined(guessed.get(name, "none"), _kind_of(value))
        files, spellings = [p._file for p in probes], [p._spelling for p in probes]
        return JsonTable(files, wanted, guessed, context, keys, spellings)


class JsonTable(ChunkedTable):
    """`keys` has the key of each wanted column. With none, every key of a line is a column."""

    format = "JSON lines"

    def __init__(
        self,
        files: Sequence[TextFile],
        wanted: Wanted,
        guessed: Kinds,
        context: Context | None,
        keys: dict[str, str] | None = None,
        spellings: Sequence[Spelling] = (),
    ) -> None:
        self._keys, self._spellings = keys or {}, spellings or [Spelling()] * len(files)
        self._unseen: dict[str, str] = {}
        super().__init__(files, wanted, guessed, context)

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
                key = self._keys[name].rpartition(".")[2]
                spelled = {json.dumps(key, ensure_ascii=it).encode()[1:] for it in (True, False)}
                if not context.tallies[fault]:
                    has = any(chunk.buffer.find(text, 0, chunk.stop) >= 0 for text in spelled)
                    context.tallies[fault] += has and self._has_key(chunk, self._keys[name])
            yield chunk

    def _has_key(self, chunk: Chunk, key: str) -> bool:
        for _, line in self._records(chunk, 0):
            with suppress(Misfit):
                if _find(_parse(line), key) is not _ABSENT:
                    return True
        return False

    def verify(self, context: Context) -> None:
        super().verify(context)
        for fault in self._unseen.values():
            if not context.total(context.tallies[fault]):
                raise Error(fault)

    def _parser(self, file: int, types: Types) -> Parser | None:
        if not types or any(key.count(".") > _MOST_DOTS for key in self._keys.values()):
            return None
        paths = {path: n for n, name in enumerate(types) for path in self._paths(name)}
        roles = "".join(
            "j" if type.field.shape else _ROLES.get(type.field.widened().kind, "j")
            for type in types.values()
        )
        return JsonParser(roles, paths, guessed=bool(self._guessed), closed=not self._wanted)

    def _paths(self, name: str) -> Iterator[tuple[bytes, ...]]:
        literal = (name.encode(errors="surrogatepass"),)
        return _paths(self._keys[name]) if self._keys else iter([literal])

    def _finish(self, parsed: Column, type: Declared, file: int) -> Column | None:
        if isinstance(parsed, Text) and not type.field.is_string:
            if type.field.is_list:
                parsed = Lists(parsed, type.field.dtype)
            elif type.kind == "json":
                return as_objects(Objects(parsed, "json"))
            else:  # with every digit, as `_values` has it
                items = ",".join(item or "null" for item in parsed)
                parsed = objects_of(_DECODER.decode(f"[{items}]"))
        return converted(parsed, type, self._spellings[file])

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, bytearray]]:
        lines = chunk.buffer[: chunk.stop].split(b"\n")
        starts = accumulate((len(line) + 1 for line in lines), initial=0)
        return ((start, line) for start, line in zip(starts, lines, strict=False) if line.strip())

    def _values(self, record: bytes, file: int, types: Types, kinds: Kinds) -> list[Any]:
        parsed, row = _parse(record), []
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


def _parse(line: bytes | bytearray) -> dict[str, Any]:
    if _is_too_deep(line):
        raise Misfit(f"the JSON is nested over {MAX_DEPTH} deep, which is the limit")
    try:
        record = _DECODER.decode(line.decode())
    except UnicodeError:
        raise Misfit(misencoded()) from None
    except (ValueError, ArithmeticError) as error:
        fault = re.sub(r"line 1 | \(char \d+\)|[:;] value has.*", "", str(error))
        raise Misfit(f"broken JSON ({fault}); --max-bad-records N skips such lines") from None
    if not isinstance(record, dict):
        raise Misfit("not a JSON object; --max-bad-records N skips such lines")
    return record


def _is_too_deep(line: bytes | bytearray) -> bool:
    if line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return False
    data = np.frombuffer(line.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    bare = data[~np.logical_xor.accumulate(data == ord('"'))] | 32  # which makes [] into {}
    marks = bare[(bare == ord("{")) | (bare == ord("}"))]
    return bool(np.where(marks == ord("{"), 1, -1).cumsum().max(initial=0) > MAX_DEPTH)


def _find(record: Any, name: str) -> Any:
    """The value of user.id, in which a key may have a dot of its own."""
    if name in record:
        return record[name]
    for dot in re.finditer(r"\.", name):
        inner = record.get(name[: dot.start()])
        if isinstance(inner, dict) and (value := _find(inner, name[dot.end() :])) is not _ABSENT:
            return value
    return _ABSENT


def _head(file: TextFile) -> tuple[list[dict[str, Any]], bool]:
    """The first sound records, and whether the file has no others."""
    records = []
    for row in islice(rows := read_lines(file), _HEAD_RECORDS):
        with suppress(Misfit):
            records.append(_parse(row.text.encode(errors="surrogateescape")))
        if row.stop > MIB:
            break
    return records, next(rows, None) is None


def inner_names(record: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Such as user.id, for every field of the objects in a record."""
    for key, value in record.items():
        if prefix:
            yield prefix + key
        if isinstance(value, dict):
            yield from inner_names(value, f"{prefix}{key}.")


def _kind_of(value: Any) -> str:
    """That of a `Field`, or "word" for a string that may stand for a float."""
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
    return (
        "floats" if pair == {"ints", "floats"} else "text" if pair == {"word", "text"} else "json"
    )


def _paths(name: str) -> Iterator[tuple[bytes, ...]]:
    """Each series of keys at which `_find` may meet the name."""
    yield (name.encode(errors="surrogatepass"),)
    for dot in re.finditer(r"\.", name):
        outer = name[: dot.start()].encode(errors="surrogatepass")
        yield from ((outer, *inner) for inner in _paths(name[dot.end() :]))
