"""JSON lines: an object on each line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Column, as_objects
from mpimr._ext.lists import Lists
from mpimr._ext.objects import MAX_DEPTH, Objects
from mpimr._ext.tables import JsonParser, Parser
from mpimr._ext.text import Text
from mpimr._storage.streams import TextFile, misencoded
from mpimr._tables.arrow import objects_of
from mpimr._tables.declared import Declared, Types
from mpimr._tables.probe import Query
from mpimr._tables.spelling import Misfit
from mpimr._text.chunked import ROLES, converted
from mpimr._text.chunks import Chunk
from mpimr._text.keyed import KeyedProbe, KeyedTable

_DECODER = json.JSONDecoder(parse_float=Decimal)  # so that no digit is lost before it converts
_MOST_DOTS = 8  # in a name that the parser reads: each doubles the ways to spell it
_ROLES = ROLES | {"text": "t", "bytes": "t", "ints": "I", "floats": "F"}


def probe(file: TextFile, query: Query) -> KeyedProbe | None:
    is_stated = query.options.input_format == "jsonl"
    if is_stated or (not query.is_csv and not query.options.separator and is_json(file)):
        return KeyedProbe(file, query, parse, JsonTable)
    return None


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


class JsonTable(KeyedTable):
    """Compiled code reads the chunks that it can."""

    format = "JSON lines"

    def _has_key(self, chunk: Chunk, key: str) -> bool:
        """A search of the text comes first, since it is far quicker than parsing."""
        spelled = {json.dumps(key.rpartition(".")[2], ensure_ascii=it) for it in (True, False)}
        is_spelled = any(chunk.buffer.find(it.encode()[1:], 0, chunk.stop) >= 0 for it in spelled)
        return is_spelled and super()._has_key(chunk, key)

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


def parse(line: bytes) -> dict[str, Any]:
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


def _paths(name: str) -> Iterator[tuple[bytes, ...]]:
    """Each series of keys at which a name such as user.id may be met."""
    yield (name.encode(errors="surrogatepass"),)
    for dot in re.finditer(r"\.", name):
        outer = name[: dot.start()].encode(errors="surrogatepass")
        yield from ((outer, *inner) for inner in _paths(name[dot.end() :]))
