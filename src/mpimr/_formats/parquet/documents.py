"""Writes documents as Parquet: a column for each key, with structs and lists for what is nested.

The types depend on every document. So the ranks write JSON lines to a hidden file, survey those,
and then have PyArrow convert them: each rank some parts, or rank 0 the one file.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpimr._base.errors import Error
from mpimr._base.types import Field
from mpimr._base.units import MIB, clamp
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._ext.json_values import decode, encode
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._formats.format import lines_of
from mpimr._output.file import Output, find_offsets
from mpimr._output.parts import PartFolder
from mpimr._storage.streams import TextFile
from mpimr._text.chunks import read_chunks

MOST_KEYS = 1000  # of all the objects at one place
Batches = Iterable[list[dict[str, Any]]]
# None while only null is seen; a key of _SCALARS; [item]; {key: value}; or "json" for a mixture.
Kind = Any
_SCALARS = {"bool": pa.bool_(), "float": pa.float64(), "text": pa.string(), None: pa.null()}
_SCALARS |= {"int": pa.int64(), "long": pa.int64()}  # a float would round a long one


class Survey(NamedTuple):
    kinds: dict[str, Kind]
    changed: list[str]  # the keys whose values no longer fit the type that the input had

    @classmethod
    def of(cls, batches: Batches, stored: Mapping[str, Any]) -> "Survey":
        kinds: dict[str, Kind] = {}
        changed: set[str] = set()
        for documents in batches:
            for document in documents:
                for key, value in document.items():
                    if (kind := _kind_of(value)) != kinds.setdefault(key, kind):
                        kinds[key] = _joined(kinds[key], kind)
            _check_keys(kinds)
            for key in stored.keys() - changed:
                if _as_stored([document.get(key) for document in documents], stored[key]) is None:
                    changed.add(key)
        return cls(kinds, sorted(changed))

    def then(self, later: "Survey") -> "Survey":
        _check_keys(kinds := _joined_keys(self.kinds, later.kinds))
        return Survey(kinds, sorted({*self.changed, *later.changed}))

    def write(self, batches: Batches, stored: Mapping[str, Any], path: str) -> None:
        if not self.kinds:
            raise Error("Parquet cannot hold documents that all have no keys")
        kept = {key: type for key, type in stored.items() if key not in self.changed}
        types = {k: kept.get(k, _type_of(kind)) for k, kind in self.kinds.items()}
        types = {key: pa.json_() if type is None else type for key, type in types.items()}

        def column(key: str, documents: list[dict[str, Any]]) -> Any:
            values = [document.get(key) for document in documents]
            if key in kept:
                return _as_stored(values, kept[key])
            if types[key] == pa.json_():
                values = [None if value is None else encode(value).decode() for value in values]
            return pa.array(values, types[key])

        with pq.ParquetWriter(path, schema := pa.schema(types)) as writer:
            for documents in batches:
                writer.write(pa.table([column(key, documents) for key in types], schema=schema))


def write_documents(rows: Dataset, output: Output, context: Context) -> None:
    """Collective."""
    world, folder = context.world, output if isinstance(output, PartFolder) else None
    draft, stored = folder.beside(".draft") if folder else output, output.stored_types
    sizes = [(order, batch.value_sizes()[0] + batch.rows) for order, batch in rows.held]
    offsets, size = find_offsets(sizes, world)
    draft.create(size, lambda path: open(path, "wb").close())
    rows.fields = [Field("dict")]
    for offset, (documents,) in zip(offsets, rows.consume(), strict=True):
        assert isinstance(documents, Objects)
        draft.write(offset, lines_of(documents, output.path))

    def read(path: str, number: int = 0, count: int = 1) -> Iterator[list[dict[str, Any]]]:
        ends, step = (size * (number + n) // count for n in (0, 1)), row_group_size(context)
        for chunk in read_chunks(TextFile(path, size), next(ends), next(ends), step):
            stops = np.flatnonzero(chunk.data[: chunk.stop] == ord("\n"))
            yield decode(Text(chunk.data, np.stack([np.append(0, stops[:-1] + 1), stops], 1)))
            if folder:
                context.poll()

    def convert(source: str, target: str) -> None:
        Survey.of(read(source), stored).write(read(source), stored, target)

    draft.complete(size, None if folder else convert)
    if folder:
        mine = Survey.of(read(draft.partial, world.rank, world.size), stored)
        survey = world.merge(mine, lambda surveys: reduce(Survey.then, surveys))
        folder.create_parts(count := folder.parts_for(size))
        for number in range(world.rank, count, world.size):
            with folder.part_by_name(number) as path:
                survey.write(read(draft.partial, number, count), stored, path)
        world.barrier()  # every part is whole


def row_group_size(context: Context) -> int:
    """In bytes of JSON, which take many times as much as Python's objects."""
    return clamp(context.budget.run // 2, 4096, 32 * MIB)


def _check_keys(kinds: dict[str, Kind]) -> None:
    if len(kinds) > MOST_KEYS:
        raise Error(
            f"the documents have over {MOST_KEYS:,} keys, the limit for Parquet; write .jsonl"
        )


def _kind_of(value: Any) -> Kind:
    if isinstance(value, str):
        if not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
            text = value[max(half.start() - 30, 0) : half.end()]
            raise Error(
                f"Parquet cannot hold {text!r}, which ends in half of a character; write .jsonl"
            )
        return "text"
    if type(value) is int:
        return "int" if abs(value) <= 2**53 else "long" if -(2**63) <= value < 2**63 else "json"
    if isinstance(value, dict):
        return {key: _kind_of(item) for key, item in value.items()}
    if isinstance(value, list):
        return [reduce(_joined, map(_kind_of, value), None)]
    if hasattr(value, "text") and _is_rounded(value.text, value):
        return "json"  # which keeps its digits
    return None if value is None else "bool" if isinstance(value, bool) else "float"


def _is_rounded(text: str, value: float) -> bool:
    """Whether a number says more than its double does, to as many digits as it has."""
    exact = Decimal(text)
    return (
        Decimal(f"{value:.{len(exact.as_tuple().digits) - 1}e}") != exact
        and Decimal(repr(value)) != exact
    )


def _joined(kind: Kind, other: Kind) -> Kind:
    if kind is None or other is None or kind == other:
        return other if kind is None else kind
    if type(kind) is type(other) is dict:
        return kinds if len(kinds := _joined_keys(kind, other)) <= MOST_KEYS else "json"
    if type(kind) is type(other) is list:
        return [_joined(kind[0], other[0])]
    wider = other if kind == "int" else kind if other == "int" else None
    return wider if wider in ("float", "long") else "json"


def _joined_keys(kinds: dict[str, Kind], others: dict[str, Kind]) -> dict[str, Kind]:
    return {key: _joined(kinds.get(key), others.get(key)) for key in kinds | others}


def _type_of(kind: Kind) -> Any:
    """None if Parquet has no such type."""
    if isinstance(kind, dict):
        types = {key: _type_of(inner) for key, inner in kind.items()}
        return pa.struct(types) if types and all(t is not None for t in types.values()) else None
    if isinstance(kind, list):
        return None if (item := _type_of(kind[0])) is None else pa.list_(item)
    return _SCALARS.get(kind)


def _as_stored(values: list[Any], type: Any) -> Any:
    """An array of a type that JSON lacks, if the values are just what such an array reads as."""
    test, kinds = pa.types, {*map(_kind_of_scalar, values)} - {None}
    with suppress(ValueError, TypeError, OverflowError, NotImplementedError):
        if (test.is_date(type) or test.is_timestamp(type)) and kinds <= {"text"}:
            return pa.array(values, pa.string()).cast(type)
        if test.is_decimal(type) and kinds <= {"text", "float", "int"}:
            return pa.array(
                [v if v is None else getattr(v, "text", str(v)) for v in values], pa.string()
            ).cast(type)
        if test.is_integer(type) and kinds <= {"int"}:
            return pa.array(values, type)
        if test.is_floating(type) and kinds <= {"float"}:
            array = pa.array(values, pa.float64()).cast(type)
            return array if json.dumps(array.to_pylist()) == json.dumps(values) else None
        if test.is_nested(type) or not kinds:
            array = pa.array(values, type)
            read_back = array.to_pylist(maps_as_pydicts="strict")
            return array if encode(read_back) == encode(values) else None
    return None


def _kind_of_scalar(value: Any) -> str | None:
    kinds = {str: "text", int: "int", type(None): None}
    return kinds.get(type(value), "float" if isinstance(value, float) else "json")
