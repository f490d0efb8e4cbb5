"""Opens the inputs of `mr.documents`."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from mpimr._arrays.hints import Hints
from mpimr._base.errors import Error, UsageError
from mpimr._base.reading import Reading
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.jsonl.documents import JsonDocuments
from mpimr._formats.jsonl.table import is_json
from mpimr._formats.registry import identify, open_binary
from mpimr._inputs.files import Input, paths_of, probe_all
from mpimr._inputs.held import HeldTable
from mpimr._inputs.kept import KeptSource, KeptTable
from mpimr._inputs.values import Values
from mpimr._storage.paths import folder_values, is_integer
from mpimr._storage.streams import TextFile
from mpimr._tables.documents import RowDocuments, WithFolders
from mpimr._tables.table import Table


def open_documents(inputs: Sequence[Input], context: Context) -> list[Source]:
    probes = probe_all(partial(_probe, context.engine, Hints.of(context)), inputs, context)
    sources: list[Source] = []
    for is_text, run in groupby(probes, lambda probe: isinstance(probe, TextFile)):
        if is_text:
            sources.append(JsonDocuments([*run]))
            continue
        for table in run:
            table.plan_splits(len(inputs), context)
            sources.append(RowDocuments(table))
    if not (found := [pair for path in paths_of(inputs) for pair in folder_values(path).items()]):
        return sources
    others = {key for key, text in found if text and not is_integer(text)}
    return [WithFolders(source, {key for key, _ in found} - others) for source in sources]


def _probe(options: Reading, hints: Hints, given: Input) -> Any:
    """Returns a `TextFile` or a `Table`."""
    if isinstance(given, KeptTable):
        return KeptSource(given)
    if isinstance(given, Values) and given.is_table:
        return HeldTable(given)
    if isinstance(given, Values):
        raise UsageError(f"this job reads documents from files, not {given.name}")
    if isinstance(found := identify(given.name), TextFile):
        file = found.decoded(options)
        if (
            is_json(file)
            or options.input_format == "jsonl"
            or not file.peek(4096)[file.start :].strip()
        ):
            return file.bare()
    elif isinstance(table := open_binary(given.name, hints, found), Table):
        return table
    raise Error(f"{given.name} is neither JSON lines nor Parquet, so it has no documents")
