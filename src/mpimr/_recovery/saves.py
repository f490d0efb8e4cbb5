"""A save: some work of one rank, with all that it produced and counted.

Ranks write saves without communicating. A job can resume from any subset of them: whatever work
they do not cover is done again.
"""

import bisect
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mpimr._comm.world import World, sync
from mpimr._engine.blob import Blob
from mpimr._engine.splits import gaps
from mpimr._recovery import files
from mpimr._recovery.checkpoint import Checkpoint, Manifest
from mpimr._recovery.extents import Extents

Key = tuple[str, int]  # a stage's name, and one of its inputs or PARTITIONS
PARTITIONS = -1
Upgrade = Callable[[dict[str, Any]], dict[str, Any] | None]  # None for a save that is of no use


class Ranges:
    """The work that is done or begun, as ranges that do not overlap."""

    def __init__(self) -> None:
        self._ranges: defaultdict[Key, list[tuple[int, int]]] = defaultdict(list)
        # The ranges that are only begun, each with the number of its items that are done.
        self.unfinished: defaultdict[Key, dict[tuple[int, int], int]] = defaultdict(dict)

    def admits(self, save: "Save") -> bool:
        """Whether a save repeats no work, and goes on from just where any earlier one stopped."""
        return not any(self.touches((s, i), a, b) for s, i, a, b in save.done) and all(
            self.unfinished[s, i].get((a, b)) == first if first else not self.touches((s, i), a, b)
            for s, i, a, b, first, _ in save.parts
        )

    def add(self, save: "Save") -> None:
        begun = [part[:4] for part in save.parts if not part[4]]
        for stage, number, start, stop in save.done + begun:
            bisect.insort(self._ranges[stage, number], (start, stop))
        for stage, number, start, stop, _, last in save.parts:
            if last is None:
                del self.unfinished[stage, number][start, stop]
            else:
                self.unfinished[stage, number][start, stop] = last

    def of(self, key: Key) -> list[tuple[int, int]]:
        return self._ranges[key]

    def gaps(self, key: Key, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The parts of start:stop that are not done."""
        return gaps(self._ranges[key], start, stop)

    def touches(self, key: Key, start: int, stop: int) -> bool:
        return start < stop and [*self.gaps(key, start, stop)] != [(start, stop)]


@dataclass
class Save:
    done: list[tuple[str, int, int, int]] = field(default_factory=list)  # stage, input, start, stop
    # The same for a task that was stopped: its items from one number to another, or to its end.
    parts: list[tuple[str, int, int, int, int, int | None]] = field(default_factory=list)
    items: list[tuple[str, Any, list[Blob]]] = field(default_factory=list)  # name, label, blobs
    counters: Counter[str] = field(default_factory=Counter)
    user_counters: Counter[str] = field(default_factory=Counter)
    tallies: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # unfinished files that hold part of the work
    extents: dict[str, Extents] = field(default_factory=dict)  # where it is in each

    def write(self, path: str) -> None:
        items = [(name, label, [b.size for b in blobs]) for name, label, blobs in self.items]
        header = json.dumps(vars(self) | {"items": items}, default=vars)
        files.write(path, header, [blob for _, _, blobs in self.items for blob in blobs])

    @classmethod
    def read(cls, path: str, upgrade: Upgrade = lambda save: save) -> "Save | None":
        if not (found := files.read(path)):
            return None
        header, offset = json.loads(found[0]), found[1]
        for _, _, blobs in header["items"]:
            for i, size in enumerate(blobs):
                blobs[i], offset = files.SavedBlob(path, offset, size), offset + size
        header["extents"] = {name: Extents(**e) for name, e in header.get("extents", {}).items()}
        upgraded = upgrade(header)
        return cls(**upgraded) if upgraded else None

    def check_outputs(self) -> bool:
        """Checks the extents of the files that this host can see, and keeps only the others."""
        visible = filter(os.path.exists, [*self.extents])
        return all(self.extents.pop(path).are_intact(path) for path in visible)


def share_saves(
    checkpoint: Checkpoint, upgrade: Upgrade, world: World
) -> tuple[list[Save], Ranges, int]:
    """Returns this rank's saves, the work that all saves cover, and how many were discarded."""
    paths = world.once(checkpoint.saves)
    mine = {path: Save.read(path, upgrade) for path in paths[world.rank :: world.size]}

    def select(shares: list[dict[str, Save | None]]) -> tuple[set[str], Ranges]:
        outputs = _sound_outputs(checkpoint.manifest)
        discarded, covered = set(), Ranges()
        for path, save in sorted(item for share in shares for item in share.items()):
            if (
                not (save and outputs.issuperset(save.outputs) and save.check_outputs())
                # Saves can overlap if a rank of a killed run wrote one after the next run began.
                or not covered.admits(save)
            ):
                discarded.add(path)
                files.remove(path)
                continue
            covered.add(save)
        sync(checkpoint.folder)
        return discarded, covered

    summaries = {
        path: Save(save.done, save.parts, outputs=save.outputs, extents=save.extents)
        if save and save.check_outputs()
        else None
        for path, save in mine.items()
    }
    discarded, covered = world.merge(summaries, select)
    return (
        [save for path, save in mine.items() if save and path not in discarded],
        covered,
        len(discarded),
    )


def _sound_outputs(manifest: Manifest) -> set[str]:
    """Forgets each unfinished output that is gone or has a damaged header. Returns the others."""
    for path in [*manifest.outputs]:
        header = Extents(**manifest.headers.get(path, {}))
        if not (os.path.exists(path) and header.are_intact(path)):
            del manifest.outputs[path]
    return {*manifest.outputs}
