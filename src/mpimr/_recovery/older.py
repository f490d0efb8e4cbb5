"""Translates the checkpoints of earlier releases: formats 1 and 3.

Both kept a dataset as runs of records, and a chain's finished steps as tuples.

Format 1 numbered a job's stages from 1, and its choices and saved states from 0, each in the
order that the code reached them. The names of the plan's stages are enough to retrace that order.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpimr._base.types import Array, Field
from mpimr._base.units import MIB
from mpimr._engine.blob import Blob
from mpimr._engine.context import ENGINE_COUNTERS
from mpimr._engine.held import HeldBatch
from mpimr._engine.spool import Spool
from mpimr._ext.codec import pack, unpack
from mpimr._ext.records import RunBuilder, scan
from mpimr._ext.text import Text

_STEP = "stamp", "counters", "matrix", "columns", "guarded", "optional", "summary", "checksum"
_UNNAMED = "format 1"  # the key that holds the choices until a plan can name them

# What each kind of stage chose before its number of partitions.
_FIRST_CHOICE = {"tiles": "tiling", "pass": "tiling", "multiply": "blocks", "sort": "ranges"}
_FIRST_CHOICE |= dict.fromkeys(("layer", "one-pass", "sums"), "bands")


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["format"] == 1:
        fields["format"], fields["corrections"] = 3, fields.pop("lessons")
        # Only a window job asks for its passes, and they were its first choice.
        choices = fields["choices"]
        fields["choices"] = {_UNNAMED: choices, "passes": choices[0]} if choices else {}
        fields["choices"]["by ranges"] = False  # its reducers all took their keys by hash
        fields["steps_name"] = fields["generation"]
    if fields["format"] == 3:  # plans that it did not have
        fields["choices"] |= {"map/sample": None, "by rows": False}
    before: Counter[str] = Counter()
    for number, step in sorted(fields["steps"].items()):
        if isinstance(step, tuple):
            fields["steps"][number] = _named_step(step, before)
    return fields


def _named_step(values: tuple[Any, ...], before: Counter[str]) -> dict[str, Any]:
    """`before` has the counters of the earlier steps, and gets this one's."""
    step = dict(zip(_STEP, values, strict=False))
    for name, count in step["counters"].items():
        before[name] = count + before[name] * (not name.startswith("output_"))
    # Format 1 kept no summary, and had the user's counters among the engine's.
    own = {name: count for name, count in before.items() if name not in ENGINE_COUNTERS}
    summary: dict[str, Any] = {
        "job": "",
        "output": "",
        "ranks": 1,
        "seconds": 0,
        "notes": [],
        "skipped": [],
    }
    summary |= {"counters": dict(before.items() - own.items()), "user_counters": own}
    guarded = bool(step["counters"].get("guarded_formulas"))
    return {"guarded": guarded, "optional": (), "summary": summary} | step


def name_choices(choices: dict[str, Any], stages: Sequence[str]) -> None:
    if _UNNAMED not in choices:
        return
    is_window_job = any(_kind(stage) in ("layer", "pass") or stage == "tiles" for stage in stages)
    names = ["passes"] * is_window_job
    for stage in stages:
        roles = _FIRST_CHOICE.get(_kind(stage)), "partitions"
        names += [f"{stage}/{role}" for role in roles if role]
    del choices["passes"]
    choices.update(zip(names, choices.pop(_UNNAMED), strict=False))
    choices.pop("top/partitions", None)  # it had one, and saved nothing


def upgrade_save(
    stages: Sequence[str], spool: Spool, save: dict[str, Any]
) -> dict[str, Any] | None:
    """Returns None if the save holds a value that would now decode as missing."""
    if "tallies" not in save and not _name_states(save, stages):
        return None
    for number, (name, label, blobs) in enumerate(save["items"]):
        if label is None and name.endswith(("/dataset", "/untyped rows")):
            batch = HeldBatch.of(_records(*blobs)[:2], spool)
            save["items"][number] = name, ((), batch.rows, batch.traits), batch.blobs
    return save


def _name_states(save: dict[str, Any], stages: Sequence[str]) -> bool:
    """Brings a save from format 1 to 3, if it can. Its tallies were counters that began with _."""
    tiled = [stage for stage in stages if _kind(stage) == "tiles"]
    save["done"] = [(stages[number - 1], *rest) for number, *rest in save["done"]]
    save["tallies"] = {}
    for name in [name for name in save["counters"] if name.startswith("_")]:
        tally = name.removeprefix("_written to ").removeprefix("_")
        if tally.startswith("listed "):
            tally = f"{tiled[int(tally.split()[1])]}/listed"
        save["tallies"][tally] = save["counters"].pop(name)

    if stages[-1] == "top":  # it counted every row that might be among the top ones
        save["counters"].pop("output_rows", None)
    items, save["items"] = save["items"], []
    for number, label, blobs in items:
        if label is not None and blobs:
            name = "output"
        elif stages[0] == "map":
            name = _table_state(number, label, has_dataset=len(stages) > 1)
        elif tiled:  # each had two states: its extent, and then its runs
            name = f"{tiled[min(number // 2, len(tiled) - 1)]}/{'runs' if blobs else 'extent'}"
        else:
            name = "streaming/runs" if stages[0] == "streaming" else "layer 1/runs"
        if name == "map/dataset" and stages[1] == "top":
            blobs = _top_rows_as_run(*blobs)
        if name in ("map/dataset", "map/runs", "streaming/runs") and _has_missing_marker(blobs[0]):
            return False
        save["items"].append((name, label, blobs))

    is_join = any(label and not blobs and n > 1 + len(stages) for n, label, blobs in items)
    types = {name: label for name, label, _ in save["items"]}.get("map/mapper 0 types")
    fields = [Field(kind, tuple(shape)) for kind, shape in types[1][0]] if types else []
    if len(fields) > 1 and all(field.is_number for field in fields) and not is_join:
        save["items"] = [
            (name, label, _with_a_count_for_each(fields, *blobs) if name == "map/runs" else blobs)
            for name, label, blobs in save["items"]
        ]
    return True


def _kind(stage: str) -> str:
    """Returns a stage's kind, such as "tiles" for "left tiles", or "pass" for "pass 2"."""
    return stage.rstrip("0123456789").split()[-1]


def _table_state(number: int, label: Any, has_dataset: bool) -> str:
    """Names a state. The order was: sink, row types, any held rows, mapper types, runs."""
    if label is None:
        return "map/dataset" if has_dataset and number == 2 else "map/runs"
    mapper = number - 3 - has_dataset  # only a join has types for each of its mappers
    return "map/row types" if number == 1 else f"map/mapper {max(mapper, 0)} types"


def _top_rows_as_run(data: Blob, sizes: Blob) -> list[Blob]:
    """The rows were saved as their bytes and their sizes. Now each is the key of a record."""
    rows = Text.packed(data.read(0, data.size), sizes.read(0, sizes.size).view(np.int64))
    return _run(rows, pack([], len(rows)), np.zeros(len(rows), np.int32))


def _with_a_count_for_each(fields: list[Field], run: Blob, index: Blob) -> list[Blob]:
    """Gives each field of a tuple under mr.mean its own count. Other runs are unchanged."""
    sums = [Field(f.kind, (math.prod(f.shape) << (f.kind == "int"),)) for f in fields]
    keys, values, partitions = _records(run, index)
    if values.sizes()[0] != 8 + 8 * sum(field.shape[0] for field in sums):
        return [run, index]
    *totals, count = unpack(values, [*sums, Field("int", (1,))])
    states = pack([column for total in totals for column in (total, count)], len(keys))
    return _run(keys, states, partitions)


def _records(run: Blob, index: Blob) -> tuple[Text, Text, Array]:
    """The keys, the values and the partitions."""
    partitions, sizes, counts = index.read(0, index.size).view(np.int64).reshape(3, -1)
    keys, values, _ = scan(
        run.read(0, run.size), np.array([0]), sizes.sum(keepdims=True), counts.sum()
    )
    return keys, values, partitions.repeat(counts).astype(np.int32)


def _run(keys: Text, values: Text, partitions: Array) -> list[Blob]:
    builder = RunBuilder(int(keys.sizes().sum() + values.sizes().sum()) + 32 * len(keys))
    builder.add(keys, values, partitions, 0)
    run = np.empty(builder.size, np.uint8)
    sizes, counts = builder.drain(int(partitions.max()) + 1, run)
    index = np.stack([present := np.flatnonzero(counts), sizes[present], counts[present]])
    return [Blob(run), Blob(index.reshape(-1).view(np.uint8))]


def _has_missing_marker(blob: Blob) -> bool:
    """Whether the blob has eight 0xff bytes in a row, which now mark a missing value."""
    pieces = (blob.read(at, min(at + MIB + 7, blob.size)) for at in range(0, blob.size, MIB))
    return any(b"\xff" * 8 in piece.tobytes() for piece in pieces)
