"""The journal of a job with --checkpoint."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.units import KIB, show_count
from mpimr._comm.world import sync
from mpimr._engine.blob import Blob, Delivery
from mpimr._engine.context import COUNTED, Context
from mpimr._engine.journal import Journal, Progress, Put
from mpimr._engine.splits import Split, Stream
from mpimr._engine.spool import Spool
from mpimr._recovery import older
from mpimr._recovery.checkpoint import Checkpoint, Manifest
from mpimr._recovery.extents import Extents
from mpimr._recovery.progress import Portion, TimedProgress
from mpimr._recovery.saves import PARTITIONS, Save, share_saves

T = TypeVar("T")


class SavingJournal(Journal):
    def __init__(self, checkpoint: Checkpoint, context: Context) -> None:
        super().__init__()
        self.is_needed = True
        self._checkpoint, self._context, self._world = checkpoint, context, context.world
        self._pending, self._recording = Save(), False
        self._restored: defaultdict[str, list[tuple[Any, list[Blob]]]] = defaultdict(list)
        self._syncs: dict[str, Callable[[], None]] = {}
        self._can_save = True  # whether the current phase can be saved
        self._skipped_work = False  # whether the deadline has made this rank skip work

        def prepare() -> Manifest:
            if checkpoint.manifest.corrections != context.corrections:
                checkpoint.start_again(context.corrections)
            return checkpoint.manifest

        checkpoint.manifest = self._world.once(prepare)

    def restore(self, stages: Sequence[str]) -> None:
        checkpoint, context = self._checkpoint, self._context
        older.name_choices(checkpoint.manifest.choices, stages)
        upgrade = partial(older.upgrade_save, stages, Spool(context))
        saves, self._covered, discarded = share_saves(checkpoint, upgrade, self._world)
        for save in saves:
            for name in COUNTED:
                getattr(context, name).update(getattr(save, name))
            context.skipped += save.skipped
            for name, label, blobs in save.items:
                self._restored[name].append((label, blobs))
        context.counters["resumed_bytes"] = context.counters["input_bytes"]
        if count := context.total(len(saves)):
            context.notes.append(f"resumed from {show_count(count, 'save')} in {checkpoint.folder}")
        if discarded:
            context.notes.append(f"did again the work of {show_count(discarded, 'unsound save')}")
        self._due = time.monotonic() + checkpoint.every

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        choices = self._checkpoint.manifest.choices
        if name not in choices:
            choices[name] = compute()
            self._world.once(self._checkpoint.write_manifest)
        return choices[name]

    def remembers(self, name: str) -> bool:
        return name in self._checkpoint.manifest.choices

    def state(self, name: str, keep: Put) -> Put:
        def record(label: Any, blobs: Sequence[Blob]) -> None:
            if self._recording:
                self._pending.items.append((name, label, list(blobs)))
            keep(label, blobs)

        for item in self._restored.pop(name, ()):
            keep(*item)
        return super().state(name, record)

    def begin(self, stage: str, resumes: Sequence[str], flush: Callable[[], None]) -> None:
        self._stage, self._resumes, self._flush = stage, resumes, flush
        self._can_save = "map" in resumes
        self._portion = Portion(64 * KIB, min(self._checkpoint.every / 16, 1))  # of a split's bytes
        self._records, self._keys = Portion(1, 0.5), Portion(1, 0.5)  # for one call of a function

    # Map

    def unmapped(self, splits: Iterable[Split]) -> Iterable[Split]:
        return (part for split in splits for part in self._trim(split))

    def _trim(self, split: Split) -> Iterator[Split]:
        key = self._stage, split.input
        if isinstance(split, Stream) or not self._covered.touches(key, split.start, split.stop):
            yield split
            return
        for (start, stop), mapped in self._covered.unfinished[key].items():
            if split.start <= start < split.stop:
                yield replace(split.part(start, stop), mapped=mapped, shares=1)
        for start, stop in self._covered.gaps(key, split.start, split.stop):
            if split.whole:
                raise UsageError("the checkpoint is from a run with another --split-size")
            yield split.part(start, stop)

    def intervals(self, splits: Iterator[Split]) -> Iterator[Iterator[Split]]:
        if not self._can_save:
            yield splits
            return
        portions = self._portions(splits)
        # A rank with no split still gets one interval, as it would without saves.
        first = [*islice(portions, 1)]
        while True:
            with self._recorded():
                yield self._until_due(chain(first, portions))
            if not (first := [*islice(portions, 1)]):
                break
        self._stop_if_asked()

    def each(self, splits: Iterable[Split], map: Callable[[Split], bool]) -> None:
        for split in splits:
            self._skipped_work |= self._checkpoint.deadline.passed
            if not self._skipped_work:
                with self._recorded(), self._task(split.mapped, self._records) as progress:
                    if map(split):
                        self._mark(split.input, split.start, split.stop, progress)
        self._stop_if_asked()

    def _portions(self, splits: Iterator[Split]) -> Iterator[Split]:
        """Cuts splits into portions that each take a small share of the time between saves."""
        for split in splits:
            rest: Split | None = split
            while rest:
                self._skipped_work |= self._checkpoint.deadline.passed
                if self._skipped_work:  # the other splits are still taken, but not mapped
                    break
                portion, rest = rest.divide(self._portion.size)
                yield portion

    def _until_due(self, portions: Iterator[Split]) -> Iterator[Split]:
        for portion in portions:
            began = time.monotonic()
            with self._task(portion.mapped, self._records) as progress:
                yield portion
            self._mark(portion.input, portion.start, portion.stop, progress)
            self._portion.adjust(portion.size, time.monotonic() - began)
            if time.monotonic() >= self._due:
                return

    # Reduce

    def reduced(self) -> Iterable[tuple[int, int]]:
        key = self._stage, PARTITIONS
        return [ends for ends in self._covered.of(key) if ends not in self._covered.unfinished[key]]

    def reducing(self, deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        self._can_save = "reduce" in self._resumes
        if not self._can_save:
            yield from deliveries
            return
        for delivery in deliveries:
            self._skipped_work |= self._checkpoint.deadline.passed
            if not self._skipped_work:
                ends = delivery.partition, delivery.partition + 1
                reduced = self._covered.unfinished[self._stage, PARTITIONS].get(ends, 0)
                with self._recorded(), self._task(reduced, self._keys) as progress:
                    yield delivery
                    self._mark(PARTITIONS, *ends, progress)
        self._stop_if_asked()

    # Saving

    @contextmanager
    def _task(self, resumed: int, batch: Portion) -> Iterator[TimedProgress]:
        self.progress = own = TimedProgress(
            resumed, batch, self._checkpoint.deadline, self._context
        )
        yield own
        self.progress = Progress()

    def _mark(self, number: int, start: int, stop: int, progress: TimedProgress) -> None:
        """Notes for the next save how much of a task is done."""
        self._checkpoint.deadline.armed, done = True, self._pending.done
        self._skipped_work |= progress.stopped
        if progress.resumed or progress.stopped:
            last = progress.done if progress.stopped else None
            self._pending.parts.append((self._stage, number, start, stop, progress.resumed, last))
            return
        if done and done[-1][:2] == (self._stage, number) and done[-1][3] == start:
            start = done.pop()[2]
        done.append((self._stage, number, start, stop))

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        """Records what the block produces and counts, to be saved with the work it marks done."""
        context, pending, skipped = self._context, self._pending, len(self._context.skipped)
        before = {name: getattr(context, name).copy() for name in COUNTED}
        self._flush()
        self._recording = True
        yield
        self._flush()
        self._recording = False
        for name in COUNTED:
            getattr(pending, name).update(getattr(context, name))
            getattr(pending, name).subtract(before[name])
        pending.skipped += context.skipped[skipped:]
        if time.monotonic() >= self._due:
            self._save()

    def _save(self) -> None:
        save, self._pending = self._pending, Save()
        if save.done or save.parts:
            with self._context.trace.phase("checkpoint"):
                save.outputs = [path for path in self._syncs if save.tallies[path]]
                for path in save.outputs:
                    self._syncs[path]()
                save.write(self._checkpoint.new_save())
            self._context.counters["checkpoints"] += self._world.rank == 0
        self._due = time.monotonic() + self._checkpoint.every

    def _stop_if_asked(self) -> None:
        """Collective."""
        if time.monotonic() >= self._due:
            self._save()
        if self._world.allreduce(np.array([self._skipped_work], np.int64), "max")[0]:
            self._save()
            self._world.barrier()  # every rank has saved
            raise self._checkpoint.suspension()

    def check(self) -> None:
        if not self._can_save and self._checkpoint.deadline.passed:
            self._save()
            raise self._checkpoint.suspension()

    # Outputs

    def output_id(self, path: str) -> str:
        return self._checkpoint.name_for(path)

    def lay_out(self, path: str, size: int, make: Callable[[str], int]) -> int:
        manifest = self._checkpoint.manifest
        if path not in manifest.outputs:
            manifest.outputs[path] = offset = make(path)
            manifest.headers[path] = asdict(Extents.around(path, offset, size))
            sync(path)
            sync(os.path.dirname(path))
            self._checkpoint.write_manifest()
        return manifest.outputs[path]

    def wrote(self, path: str, offset: int, data: memoryview) -> None:
        if self._recording and path in self._syncs:
            self._pending.extents.setdefault(path, Extents()).add(offset, data)

    def keeps(self, path: str, sync: Callable[[], None]) -> bool:
        self._syncs[path] = sync
        return True

    def release(self, path: str, publishing: bool = False) -> None:
        self._checkpoint.manifest.outputs.pop(path, None)
        self._checkpoint.manifest.publishing |= publishing
        self._checkpoint.write_manifest()
