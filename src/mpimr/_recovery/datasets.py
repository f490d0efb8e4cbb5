"""Saves the dataset of a finished step, and shares it out again among any number of ranks."""

import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from mpimr._base.types import Order
from mpimr._comm.world import World
from mpimr._engine.dataset import Dataset
from mpimr._engine.held import HeldBatch
from mpimr._recovery.checkpoint import Checkpoint
from mpimr._recovery.files import SavedBlob
from mpimr._recovery.saves import Save


def save_dataset(
    held: list[tuple[Order, HeldBatch]], name: str, checkpoint: Checkpoint, world: World
) -> list[str]:
    """Returns the names of the saves, one for each rank that holds rows. Collective."""
    items = [("output", (order, it.rows, it.traits), [*it.blobs]) for order, it in held]
    file = f"mpimr-{name}-{os.urandom(6).hex()}.save"
    if items:
        Save(items=items).write(path := os.path.join(checkpoint.folder, file))
    # Rows that were restored lie in the step's own saves, which are about to be removed.
    if any(isinstance(it.blobs[0], SavedBlob) for _, it in held) and (save := Save.read(path)):
        pairs = zip(held, save.items, strict=True)
        held[:] = [(order, it._replace(blobs=blobs)) for (order, it), (_, _, blobs) in pairs]
    return world.merge(items and file, lambda names: [*filter(None, names)])


def load_dataset(
    dataset: Dataset, names: list[str], is_partitioned: bool, checkpoint: Checkpoint, world: World
) -> bool:
    """The rows stay on disk. Returns False if a save is missing or damaged. Collective."""
    mine = {
        name: Save.read(os.path.join(checkpoint.folder, name))
        for name in names[world.rank :: world.size]
    }

    def divide(found: list[dict[str, Save | None]]) -> Sequence[list[Any] | None]:
        saves = {name: save for own in found for name, save in own.items() if save}
        if len(saves) < len(names):
            return [None] * world.size
        batches = [(label, blobs) for name in names for _, label, blobs in saves[name].items]
        batches.sort(key=lambda batch: batch[0][0])
        total, done = sum(label[1] for label, _ in batches), 0
        shares: list[list[Any]] = [[] for _ in range(world.size)]
        # The batches of one order, or of one partition, must stay on one rank.
        for _, same in groupby(batches, lambda batch: batch[0][0][: 1 if is_partitioned else None]):
            group = [*same]
            rows = sum(label[1] for label, _ in group)
            shares[(2 * done + rows) * world.size // (2 * total)] += group
            done += rows
        return shares

    share = world.share_out(mine, divide)
    for batch in share or ():
        dataset.keep(*batch)
    return share is not None
