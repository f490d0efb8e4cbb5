"""Translates checkpoints of format 1, which numbered what later formats name.

Format 1 numbered a job's stages from 1, and its choices and saved states from 0, each in the
order that the code reached them. The names of the plan's stages are enough to retrace that order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpimr._engine.blob import Blob
from mpimr._ext.codec import pack
from mpimr._ext.records import RunBuilder
from mpimr._ext.text import Text

_UNNAMED = "format 1"  # the choices, until there is a plan to name them by

# What each kind of stage chose before its number of partitions.
_FIRST_CHOICE = {"tiles": "tiling", "pass": "tiling", "multiply": "blocks", "sort": "ranges"}
_FIRST_CHOICE |= dict.fromkeys(("layer", "one-pass", "sums"), "bands")


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["format"] == 1:
        fields["format"], fields["corrections"] = 2, fields.pop("lessons")
        # Only a window job asks for its passes, and they were its first choice.
        choices = fields["choices"]
        fields["choices"] = {_UNNAMED: choices, "passes": choices[0]} if choices else {}
    return fields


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


def upgrade_save(save: dict[str, Any], stages: Sequence[str]) -> dict[str, Any]:
    if "tallies" in save:  # format 1 kept them as counters whose names began with _
        return save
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
        save["items"].append((name, label, blobs))
    return save


def _kind(stage: str) -> str:
    """Such as "tiles" for "left tiles", and "pass" for "pass 2"."""
    return stage.rstrip("0123456789").split()[-1]


def _table_state(number: int, label: Any, has_dataset: bool) -> str:
    """The order was: the sink, the rows' types, any held rows, the mappers' types, the runs."""
    if label is None:
        return "map/dataset" if has_dataset and number == 2 else "map/runs"
    mapper = number - 3 - has_dataset  # only a join has types for each of its mappers
    return "map/row types" if number == 1 else f"map/mapper {max(mapper, 0)} types"


def _top_rows_as_run(data: Blob, sizes: Blob) -> list[Blob]:
    """The rows were saved as their bytes and their sizes. Now each is the key of a record."""
    rows = Text.packed(data.read(0, data.size), sizes.read(0, sizes.size).view(np.int64))
    builder = RunBuilder(data.size + 32 * len(rows))
    builder.add(rows, pack([], len(rows)), np.zeros(len(rows), np.int32), 0)
    run = np.empty(builder.size, np.uint8)
    index = np.stack([[0], *builder.drain(1, run)])
    return [Blob(run), Blob(index.reshape(-1).view(np.uint8))]
