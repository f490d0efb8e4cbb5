"""What a checkpoint keeps of each finished step of a chain, and how a later run takes it back."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._api.driver import Call
from mpimr._api.outdated import is_outdated
from mpimr._api.result import Result
from mpimr._api.temporary import Temporary
from mpimr._arrays.form import ArrayForm
from mpimr._base.errors import warn
from mpimr._base.reading import TABLE_FLAGS
from mpimr._base.settings import Request
from mpimr._base.types import Field
from mpimr._comm.world import World
from mpimr._engine.dataset import Dataset
from mpimr._engine.partitioning import Partitioning
from mpimr._inputs.files import Input
from mpimr._inputs.kept import KeptTable
from mpimr._kinds.job import Job
from mpimr._output.target import OutputName
from mpimr._output.written import Written
from mpimr._recovery.checkpoint import OUTDATED, Checkpoint
from mpimr._recovery.datasets import load_dataset, save_dataset
from mpimr._report.summary import Summary
from mpimr._storage.changes import checksum, size_and_time, version_of

Step = dict[str, Any]  # of literals, as the manifest holds it


def record(chain: Call, number: int, result: Result) -> Step:
    """Collective."""
    assert chain.checkpoint and chain.monitor.summary
    world = chain.world
    step = _described(result, world) | {"summary": chain.monitor.summary.as_literal()}
    step["outputs"] = {
        name: _described(other, world) | {"checksum": checksum(other._path, world)}
        for name, other in result.outputs.items()
    }
    temporary = chain.shared.temporaries.get(result._path)
    if not (table := temporary and temporary.table):
        return step | {"checksum": checksum(result._path, world)}
    return step | {
        "saves": save_dataset(table.held, f"step{number}", chain.checkpoint, world),
        "token": table.token,
        "provenance": table.provenance,
        "partitioning": table.partitioning and table.partitioning.as_literal(),
    }


def _described(result: Result, world: World) -> Step:
    written, form = result._written, result._written.matrix
    return {
        "stamp": world.once(lambda: size_and_time(result._path)),
        "counters": {name: int(count) for name, count in result.counters.items()},
        "matrix": form and (tuple(map(int, form.shape)), form.dtype.name),
        "columns": {name: tuple(field) for name, field in (written.columns or {}).items()},
        "guarded": written.guarded,
        "optional": written.optional,
    }


def _result(step: Step, output: str, world: World) -> Result:
    form = step["matrix"] and ArrayForm(step["matrix"][0], np.dtype(step["matrix"][1]))
    fields = step["columns"] and {name: Field(*field) for name, field in step["columns"].items()}
    written = Written(form, fields, step["guarded"], step["optional"])
    version = world.once(lambda: version_of(OutputName.of(output).path))
    return Result._of(output, step["counters"], written, version)


def recall(
    chain: Call, step: Step, job: Job, inputs: list[Input], request: Request
) -> Result | None:
    """None if the step must be done again. Collective."""
    assert chain.checkpoint
    world, output, outputs = chain.world, request.output, {}
    for name, other in step.get("outputs", {}).items():
        named = request.outputs.get(name)
        if not (named and _is_sound(OutputName.of(named).path, other, job, inputs, world)):
            return None
        outputs[name] = _result(other, named, world)
    result = replace(_result(step, output, world), outputs=outputs)
    path, written, fields = result._path, result._written, result._written.columns or {}
    temporary = chain.shared.temporaries.get(output)
    if "saves" in step:
        if not (temporary and _load_table(temporary, step, fields, chain.checkpoint, world)):
            return None
    elif not _is_sound(path, step, job, inputs, world):
        return None
    elif temporary:
        temporary.is_written = True
    summary = Summary.restored(step["summary"])
    summary = replace(summary, job=summary.job or job.name, output=summary.output or output)
    chain.monitor.recall(summary, output, written)
    chain.shared.obeyed.update(TABLE_FLAGS)  # the run that saved this step has checked them
    return result


def _is_sound(path: str, step: Step, job: Job, inputs: list[Input], world: World) -> bool:
    if step["stamp"] != world.once(lambda: size_and_time(path)):
        return False
    if "checksum" in step:
        return bool(step["checksum"] == checksum(path, world))
    is_stale = world.once(lambda: is_outdated(job, inputs, step["counters"]))  # 0.1.0 ran it
    if is_stale and world.rank == 0:
        warn(OUTDATED)
    return not is_stale


def _load_table(
    temporary: Temporary, step: Step, fields: dict[str, Field], checkpoint: Checkpoint, world: World
) -> bool:
    place = step["partitioning"] and Partitioning.restored(*step["partitioning"])
    rows = Dataset(temporary.name)
    if temporary.is_written or not load_dataset(
        rows, step["saves"], bool(place), checkpoint, world
    ):
        return False
    world.once(temporary.remove_file)  # which the user may have changed
    temporary.table = KeptTable(rows, fields, place, world, step["token"])
    temporary.table.provenance = step["provenance"]
    return True
