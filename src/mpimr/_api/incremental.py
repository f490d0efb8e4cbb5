"""--incremental: a folder of parts that records which file each part was made from.

A later run makes a new folder, with links to the parts whose files have not changed.
"""

import json
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

from mpimr._api.fingerprint import fingerprint
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.settings import Engine, Request
from mpimr._base.types import Column, Field, Order, are_documents
from mpimr._base.units import show_count
from mpimr._base.urls import is_url
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._formats.format import TableSink
from mpimr._formats.registry import open_output, open_table_sink
from mpimr._inputs.files import File, Input
from mpimr._inputs.kept import KeptTable
from mpimr._kinds.job import Job
from mpimr._kinds.tables.mappers import INPUT
from mpimr._output.file import Output
from mpimr._output.parts import LARGEST_PART, MOST_PARTS, PartFolder
from mpimr._output.target import OutputName
from mpimr._output.written import Written
from mpimr._storage.changes import lasting_stamp, size_and_time
from mpimr._version import __version__

RECORD = "_INPUTS"  # the file in the folder that says what its parts were made from
_REDO = "the older parts are of no use"
Record = dict[str, Any]


def check_job(job: Job, inputs: list[Input], outputs: list[str | None], engine: Engine) -> Engine:
    """Returns an engine that may replace the outputs, if all that exist came of --incremental."""
    if not job._only_maps or engine.limit or not all(isinstance(each, File) for each in inputs):
        raise UsageError(
            "--incremental takes files, and a job of one mapper with sort=False and no reducer; "
            "it does not go with --limit"
        )
    targets = [OutputName.of(path or "") for path in outputs]
    if not all(target.has_parts and not is_url(target.path) for target in targets):
        raise UsageError('--incremental writes local folders of parts, as in -o "out/*.parquet"')
    are_ours = (Path(it.path, RECORD).is_file() or not Path(it.path).exists() for it in targets)
    return replace(engine, overwrite=engine.overwrite or all(are_ours))


def recipe_of(job: Job, request: Request, engine: Engine) -> str:
    """What must be the same for older parts to be of use. The folders may have moved."""
    unplaced = replace(request, output=os.sep, outputs={})
    return json.dumps([__version__, fingerprint([], job, unplaced, engine)], sort_keys=True)


def leave_out_unchanged(
    inputs: list[list[Input]], output: Output, recipe: str, context: Context
) -> list[list[Input]]:
    """Gives the outputs their sinks, and returns the inputs that must be mapped. Collective."""
    folders = [it for it in (output, *output.others.values()) if isinstance(it, PartFolder)]
    paths, world = [each.name for files in inputs for each in files], context.world
    stamps = world.once(lambda: {path: [*lasting_stamp(path)] for path in paths})
    records = world.once(lambda: [_read_record(folder, recipe, stamps) for folder in folders])
    usable = [path for path in paths if all(path in record["inputs"] for record in records)]
    usable *= _REDO not in context.corrections
    if not (unchanged := {*context.journal.remember("unchanged", lambda: usable)}) <= {*usable}:
        raise Replan({_REDO: True})
    for folder, record in zip(folders, records, strict=True):
        older = record | {"inputs": {path: record["inputs"][path] for path in unchanged}}
        folder.own_sink = partial(_Sink, folder, older, stamps)
    context.notes.append(f"kept the rows of {len(unchanged):,} of {show_count(len(paths), 'file')}")
    return [[each for each in files if each.name not in unchanged] for files in inputs]


def _read_record(folder: PartFolder, recipe: str, stamps: dict[str, list[Any]]) -> Record:
    """With only those inputs that are as they were, and whose parts are too."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(Path(folder.target.path, RECORD).read_bytes())
        if record["recipe"] == recipe and record["ending"] == folder.ending:
            record["inputs"] = {
                path: made
                for path, made in record["inputs"].items()
                if made["stamp"] == stamps.get(path)
                and all(_stamp(_older(folder, number)) == was for number, was in made["parts"])
            }
            return dict(record)
    return {"recipe": recipe, "ending": folder.ending, "inputs": {}}


def _older(folder: PartFolder, number: int) -> str:
    return os.path.join(folder.target.path, os.path.basename(folder.name_of(number)))


def _stamp(path: str) -> list[int]:
    return [*(size_and_time(path) or ())]


class _Sink(TableSink):
    """Holds the rows, so that no part has those of two files. One rank writes each part."""

    def __init__(
        self, folder: PartFolder, older: Record, stamps: dict[str, list[Any]], context: Context
    ) -> None:
        self._folder, self._older, self._stamps, self._context = folder, older, stamps, context
        self._rows = Dataset("the rows").open(folder.state, context)
        self._survey: Any = None  # of documents for Parquet, whose parts must all be alike

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        self._rows.add(columns, order)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        world, folder = self._context.world, self._folder
        table = KeptTable(self._rows, dict(zip(names, fields, strict=True)), None, world)
        kept = {path: [n for n, _ in it["parts"]] for path, it in self._older["inputs"].items()}
        record = self._agree(table, has_older=any(kept.values()))
        plan: dict[str, list[Any]] = {path: [] for path in self._stamps} | kept | self._cut(table)
        parts = [part for own in plan.values() for part in own] or [range(0)]
        if len(parts) > MOST_PARTS:
            raise Error(f"--incremental makes a part of each file, and the limit is {MOST_PARTS:,}")
        folder.create_parts(len(parts), table.size)
        for number, rows in enumerate(parts):
            if not isinstance(rows, range):  # an older part, which will be linked
                continue
            block = table.bounds.searchsorted(rows.start, "right") - 1
            if world.rank == (table.holders[block] if rows else 0):
                with folder.part_by_name(number) as path:
                    self._write(table, rows, path)
        world.barrier()  # every part is whole
        table.free()
        optional = world.merge(folder.written.optional, lambda each: sum(each, ()))
        record["optional"] = sorted({*record["optional"], *optional})
        world.once(lambda: self._link_and_record(plan, record))
        columns = {name: Field(kind, tuple(shape)) for name, (kind, shape) in record["columns"]}
        guarded = not self._context.engine.keep_formulas and folder.suffix == ".csv"
        folder.written = Written(None, columns, guarded, tuple(record["optional"]))

    def _agree(self, table: KeptTable, has_older: bool) -> Record:
        """The new record's account of the columns, which older parts must have too."""
        older, stored = self._older, self._folder.stored_types
        if has_older and not table.rows:
            return older
        record = older | {"columns": [*table.fields.items()], "survey": None}
        if self._folder.suffix == ".parquet" and are_documents(table.fields, table.fields.values()):
            from mpimr._formats.parquet.documents import Survey

            own = (it.tolist() for _, (it,) in table.select(range(table.rows), [*table.fields]))
            before = [Survey(*older["survey"])] if has_older and older["survey"] else []
            self._survey = record["survey"] = self._context.world.merge(
                Survey.of(own, stored), lambda each: reduce(Survey.then, before + each)
            )
        record = json.loads(json.dumps(record))
        if has_older and any(record[name] != older[name] for name in ("columns", "survey")):
            raise Replan({_REDO: True})
        return record if has_older else record | {"optional": []}

    def _cut(self, table: KeptTable) -> dict[str, list[range]]:
        """The rows of each new part, by its file. Collective."""
        found = [key.removeprefix(INPUT) for key in self._context.tallies if key.startswith(INPUT)]
        counts: Counter[tuple[int, str]] = Counter()
        for order, batch in table.held:
            counts[order[0], "rows"] += batch.rows
            counts[order[0], "size"] += batch.size

        def cut(ranks: list[tuple[list[str], Counter[tuple[int, str]]]]) -> dict[str, list[range]]:
            pairs = {tuple(key.split(" ", 1)) for keys, _ in ranks for key in keys}
            paths = {int(number): path for number, path in pairs}
            if len(paths) < len(pairs) or not {*paths.values()} <= self._stamps.keys():
                raise UsageError("--incremental is for files that are each read by themselves")
            total: Counter[tuple[int, str]] = Counter()
            for _, own in ranks:
                total.update(own)
            parts, start = {}, 0
            for number in sorted(number for number in paths if total[number, "rows"]):
                rows = total[number, "rows"]
                count = max(ceil_div(total[number, "size"], LARGEST_PART), 1)
                edges = dict.fromkeys(start + rows * n // count for n in range(count + 1))
                parts[paths[number]] = [range(*ends) for ends in pairwise(edges)]
                start += rows
            return parts

        return dict(self._context.world.merge((found, counts), cut))

    def _write(self, table: KeptTable, rows: range, path: str) -> None:
        budget, names = self._context.budget, [*table.fields]
        batches = table.read(rows, names, budget.run // 2)
        if self._survey:
            documents = (column.tolist() for _, (column,) in batches)
            self._survey.write(documents, self._folder.stored_types, path)
            return
        engine = replace(self._context.engine, overwrite=True, checkpoint=None)
        context = Context.alone(replace(engine, memory_per_rank=budget.total // 2 + 1024))
        with context.cleanup:
            output = open_output(path, "table", context)
            sink = open_table_sink(output, context)
            for start, columns in batches:
                sink.add((start,), names, columns)
                self._context.poll()
            sink.complete(names, [*table.fields.values()])
            output.is_durable = False  # the folder syncs its parts
            output.publish({"version": __version__})
        optional = *self._folder.written.optional, *output.written.optional
        self._folder.written = Written(optional=tuple({*optional}))

    def _link_and_record(self, plan: dict[str, list[Any]], record: Record) -> None:
        folder, inputs, number = self._folder, {}, 0
        for path, parts in plan.items():
            inputs[path] = {"stamp": self._stamps[path], "parts": (made := list[Any]())}
            for part in parts:
                if not isinstance(part, range):
                    _link(_older(folder, part), folder.name_of(number))
                made.append([number, _stamp(folder.name_of(number))])
                number += 1
        Path(folder.partial, RECORD).write_text(json.dumps(record | {"inputs": inputs}))


def _link(source: str, target: str) -> None:
    os.unlink(target)
    try:
        os.link(source, target)
    except OSError:  # a file system with no links
        shutil.copy2(source, target)
