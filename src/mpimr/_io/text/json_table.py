"""JSON lines: an object on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any

import numpy as np

from mpimr._base.errors import Error, Replan
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._ext.tables import JsonParser, Parser
from mpimr._io.paths import folder_values
from mpimr._io.tables.declared import KINDS, Declared, Lacks, Types
from mpimr._io.tables.values import Misfit, convert_value
from mpimr._io.text.chunked import ROLES, ChunkedTable, note_widening
from mpimr._io.text.chunks import Chunk
from mpimr._io.text.head import read_lines
from mpimr._io.text.streams import TextFile, misencoded

MAX_DEPTH = 100  # of objects and lists inside one another
_HEAD_RECORDS = 200
_DECODER = json.JSONDecoder(parse_float=Decimal)  # so that no digit is lost before it converts
_MOST_DOTS = 8  # in a name that the parser reads: each doubles the ways to spell it
_ABSENT = object()


def is_json(file: TextFile) -> bool:
    """Whether it starts with an object, and not with a table's field that holds one."""
    start = file.peek(4096)[file.start :].decode(errors="replace").lstrip()
    if re.match(r'\[\s*\{\s*"|\{\s*\n\s*"', start) and "\t" not in start.partition("\n")[0]:
        way = "`jq -c '.[]'` makes that of a list, and `jq -c .` of objects that span lines"
        raise Error(f"{file.path} is JSON, but not with one object on each line; {way}")
    if not re.match(r'\{\s*(\}|"([^"\\]|\\.)*"\s*:)', start):
        return False
    with suppress(ValueError, RecursionError):
        return not re.match(r"[\t,;|] *\S", start[_DECODER.raw_decode(start)[1] :])
    return True


class JsonTable(ChunkedTable):
    """With no `types` it infers them from the head, and a value that does not fit restarts the job.

    It then has the keys in `wanted`, if the head has them all, and else every key.
    """

    format = "JSON lines"

    def __init__(
        self,
        files: Sequence[TextFile],
        types: Types | None,
        wanted: Sequence[str],
        context: Context,
    ) -> None:
        self._correction = "" if types else f"types in {files[0].path}"
        self._corrected: dict[str, str] = context.corrections.get(self._correction, {})
        self._kinds: dict[str, Any] = {}  # that are inferred. None means that all were null
        if types:
            _check_keys(files, types, context)
        else:
            for record in (record for file in files for record in _head(file)[0]):
                for name, value in _flatten(record):
                    self._kinds[name] = _joined(self._kinds.get(name), _kind_of(value))
            for name, wider in self._corrected.items():
                note_widening(name, self._kinds.get(name), KINDS[wider], context)
                self._kinds[name] = KINDS[wider]
            names = wanted if wanted and self._kinds.keys() >= {*wanted} else _leaves(self._kinds)
            types = {name: Declared(self._kinds[name] or str, optional=True) for name in names}
        super().__init__(files, types)

    def _parser(self, file: int) -> Parser | None:
        if not self.types or any(name.count(".") > _MOST_DOTS for name in self.names):
            return None
        paths = {path: n for n, name in enumerate(self.names) for path in _paths(name)}
        roles = "".join(ROLES[type.kind] for type in self.types.values())
        return JsonParser(roles, paths, guessed=bool(self._correction))

    def _records(self, chunk: Chunk, file: int) -> Iterator[tuple[int, bytearray]]:
        lines = chunk.buffer[: chunk.stop].split(b"\n")
        starts = accumulate((len(line) + 1 for line in lines), initial=0)
        return ((start, line) for start, line in zip(starts, lines, strict=False) if line.strip())

    def _values(self, record: bytes, file: int) -> list[Any]:
        parsed, row = _parse(record), []
        for name, type in self.types.items():
            if (value := _find(parsed, name)) is _ABSENT:
                value = None
            if self._correction:
                self._widen(name, value)
            try:
                row.append(convert_value(value, type))
            except Misfit as fault:
                raise Misfit(f"{name} {fault}") from None
        return row

    def _widen(self, name: str, value: Any) -> None:
        kind = self._kinds[name]
        if (wider := _joined(kind, _kind_of(value))) == kind and kind in (float, list[float]):
            try:
                convert_value(value, Declared(kind, optional=True))
            except Misfit:
                wider = str
        if wider != kind:
            raise Replan({self._correction: self._corrected | {name: str(Declared(wider))}})


def _parse(line: bytes) -> dict[str, Any]:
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


def _is_too_deep(line: bytes) -> bool:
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


def _check_keys(files: Sequence[TextFile], types: Types, context: Context) -> None:
    """A key may be rare, so one that may be missing need only be somewhere in the files."""
    unseen, whole, keys = [*types], True, dict[str, Any]()
    for file in files:
        records, is_all = _head(file)
        absent = [name for name in types if all(_find(r, name) is _ABSENT for r in records)]
        if absent and records:
            keys = dict(pair for record in records for pair in _flatten(record))
            needed = [n for n in absent if not (types[n].optional if is_all else types[n].may_miss)]
            if needed and not context.engine.max_bad_records:
                raise Lacks.of(file.path, needed, keys)
        unseen, whole = [name for name in unseen if name in absent], whole and is_all
    if unseen and keys:
        named = [name for name in unseen if name in folder_values(files[0].path)]
        lack = Lacks.of(files[0].path, named or unseen, keys)
        if whole or named:
            raise lack
        context.notes.append(f"the head of {lack}")


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")


def _leaves(kinds: dict[str, Any]) -> list[str]:
    """An object is no column where its keys are."""
    parents = {name.rpartition(".")[0] for name in kinds if "." in name}
    return [name for name in kinds if name not in parents]


def _kind_of(value: Any) -> Any:
    if isinstance(value, list):
        kinds = {*map(_kind_of, value)}
        return list[int] if kinds <= {int} else list[float] if kinds <= {int, float} else str
    if type(value) is int:
        return int if -(2**63) <= value < 2**63 else str
    return {type(None): None, bool: bool, Decimal: float, float: float}.get(type(value), str)


def _joined(one: Any, other: Any) -> Any:
    """The narrowest kind that holds the values of both."""
    if None in (one, other) or one == other:
        return one or other
    pair = {one, other}
    return (
        float if pair == {int, float} else list[float] if pair == {list[int], list[float]} else str
    )


def _paths(name: str) -> Iterator[tuple[bytes, ...]]:
    """Each series of keys at which `_find` may meet the name."""
    yield (name.encode(errors="surrogatepass"),)
    for dot in re.finditer(r"\.", name):
        outer = name[: dot.start()].encode(errors="surrogatepass")
        yield from ((outer, *inner) for inner in _paths(name[dot.end() :]))
