"""The journal of a job with --checkpoint."""

import hashlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.units import KIB, show_count
from mpimr._engine.context import Context
from mpimr._engine.exchange import Delivery
from mpimr._engine.journal import Item, Journal, SavedState, written_to
from mpimr._engine.splits import Split
from mpimr._engine.spool import Blob
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._recovery import files
from mpimr._recovery.checkpoint import Checkpoint
from mpimr._recovery.ranges import PARTITIONS
from mpimr._recovery.saves import Save, adopt

T = TypeVar("T")


class _SavedState(SavedState):
    def __init__(self, journal: "SavingJournal", number: int, restored: Sequence[Item]) -> None:
        self._journal, self._number, self.restored = journal, number, restored

    @property
    def saving(self) -> bool:  # type: ignore[override]
        return self._journal.recording

    def put(self, label: Any, blobs: Sequence[Blob] = ()) -> None:
        if self.saving:
            self._journal.pending.items.append((self._number, label, list(blobs)))


class SavingJournal(Journal):
    def __init__(self, checkpoint: Checkpoint, context: Context) -> None:
        self._checkpoint, self._context, self._world = checkpoint, context, context.world
        self.pending, self.recording = Save(), False
        self._flushes: list[Callable[[], object] | None] = []  # of each shelf
        self._syncs: dict[str, Callable[[], None]] = {}
        self._choices = self._number = 0
        self._resumes: Sequence[str] = ("map", "reduce")  # the phases of the stage in hand
        self._can_save = True  # the phase in hand
        self._portion = 64 * KIB  # of a split, between two looks at the clock
        self._left_some = False

        def prepare() -> Any:
            if checkpoint.plan.corrections != context.corrections:
                checkpoint.start_again(context.corrections)
            return checkpoint.plan

        checkpoint.plan = self._world.once(prepare)
        saves, self._covered, unsound = adopt(checkpoint, self._world)
        self._restored: defaultdict[int, list[Item]] = defaultdict(list)
        for save in saves:
            context.counters.update(save.counters)
            context.user_counters.update(save.user_counters)
            context.skipped += save.skipped
            for shelf, label, blobs in save.items:
                self._restored[shelf].append((label, blobs))
        context.counters["resumed_bytes"] = context.counters["input_bytes"]
        if count := self._world.merge(len(saves), sum):
            context.notes.append(f"resumed from {show_count(count, 'save')} in {checkpoint.folder}")
        if unsound:
            context.notes.append(f"did again the work of {show_count(unsound, 'unsound save')}")
        self._due = time.monotonic() + checkpoint.every

    def remember(self, compute: Callable[[], T]) -> T:
        choices, number = self._checkpoint.plan.choices, self._choices
        self._choices += 1
        if number == len(choices):
            choices.append(compute())
            self._world.once(self._checkpoint.write_plan)
        return choices[number]

    def shelf(self, flush: Callable[[], object] | None = None) -> SavedState:
        self._flushes.append(flush)
        number = len(self._flushes) - 1
        return _SavedState(self, number, self._restored.pop(number, []))

    # Map

    def unmapped(self, stage: Stage) -> Iterable[Split]:
        self._number, self._resumes = self._number + 1, stage.resumes
        self._can_save = "map" in self._resumes
        return (part for split in stage.splits() for part in self._trim(split))

    def _trim(self, split: Split) -> Iterator[Split]:
        key = self._number, split.input
        if not self._covered.touches(key, split.start, split.stop):
            yield split
            return
        for start, stop in self._covered.gaps(key, split.start, split.stop):
            if split.whole:
                raise UsageError("the checkpoint is from a run with another --split-size")
            yield _part(split, start, stop)

    def stretches(self, splits: Iterator[Split]) -> Iterator[Iterator[Split]]:
        if not self._can_save:
            yield splits
            return
        portions = self._portions(splits)
        # At least one, so that a rank with no split calls the stage as it would without saves.
        first = [*filter(None, [next(portions, None)])]
        while True:
            with self._recorded():
                yield self._until_due(chain(first, portions))
            if not (first := [*filter(None, [next(portions, None)])]):
                break
        self._stop_if_asked()

    def _portions(self, splits: Iterator[Split]) -> Iterator[Split]:
        """Parts of the splits that each take a small share of an interval, however slow the job."""
        for split in splits:
            start = split.start
            while not self._left_some:
                if self._checkpoint.alarm.ringing:
                    self._left_some = True  # and the splits that are left are taken, not mapped
                    break
                units = max(self._portion * (split.stop - split.start) // max(split.size, 1), 1)
                stop = split.stop if split.whole else min(start + units, split.stop)
                yield (
                    split if stop - start == split.stop - split.start else _part(split, start, stop)
                )
                if (start := stop) >= split.stop:
                    break

    def _until_due(self, portions: Iterator[Split]) -> Iterator[Split]:
        for portion in portions:
            began = time.monotonic()
            yield portion
            self._mark(portion.input, portion.start, portion.stop)
            quick = time.monotonic() - began < min(self._checkpoint.every / 16, 1)
            self._portion = max(self._portion, 2 * portion.size) if quick else portion.size // 2 + 1
            if time.monotonic() >= self._due:
                return

    # Reduce

    def drop_reduced(self, store: Store) -> None:
        for start, stop in self._covered.of((self._number, PARTITIONS)):
            store.sizes[start:stop] = store.counts[start:stop] = 0

    def reducing(self, deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        self._can_save = "reduce" in self._resumes
        if not self._can_save:
            yield from deliveries
            return
        for delivery in deliveries:
            self._left_some |= self._checkpoint.alarm.ringing
            if not self._left_some:
                with self._recorded():
                    yield delivery
                    self._mark(PARTITIONS, delivery.partition, delivery.partition + 1)
        self._stop_if_asked()

    # Saving

    def _mark(self, number: int, start: int, stop: int) -> None:
        self._checkpoint.alarm.armed, done = True, self.pending.done
        if done and done[-1][:2] == (self._number, number) and done[-1][3] == start:
            start = done.pop()[2]
        done.append((self._number, number, start, stop))

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        """What is put on shelves or counted within this is saved with the work that is marked."""
        context, pending = self._context, self.pending
        before = Counter(context.counters), Counter(context.user_counters), len(context.skipped)
        self._flush()
        self.recording = True
        yield
        self._flush()
        self.recording = False
        pairs = (pending.counters, context.counters), (pending.user_counters, context.user_counters)
        for (saved, now), then in zip(pairs, before[:2], strict=True):
            saved.update({name: now[name] - then[name] for name in now})
        pending.skipped += context.skipped[before[2] :]
        if time.monotonic() >= self._due:
            self._save()

    def _flush(self) -> None:
        for flush in filter(None, reversed(self._flushes)):
            flush()

    def _save(self) -> None:
        save, self.pending = self.pending, Save()
        if save.done:
            with self._context.trace.phase("checkpoint"):
                save.outputs = [path for path in self._syncs if save.counters[written_to(path)]]
                for path in save.outputs:
                    self._syncs[path]()
                save.write(self._checkpoint.new_save())
            self._context.counters["checkpoints"] += self._world.rank == 0
        self._due = time.monotonic() + self._checkpoint.every

    def _stop_if_asked(self) -> None:
        """Collective."""
        if time.monotonic() >= self._due:
            self._save()
        if self._world.allreduce(np.array([self._left_some], np.int64), "max")[0]:
            self._save()
            self._world.gather(None)  # every rank has saved
            raise self._checkpoint.suspension()

    def check(self) -> None:
        if not self._can_save and self._checkpoint.alarm.ringing:
            self._save()
            raise self._checkpoint.suspension()

    # Outputs

    def name_for(self, output: str) -> str:
        names = os.fsencode(output), os.fsencode(os.path.realpath(self._checkpoint.folder))
        return hashlib.sha256(b"\0".join(names)).hexdigest()[:12]

    def lay_out(self, path: str, make: Callable[[str], T]) -> T:
        outputs = self._checkpoint.plan.outputs
        if path not in outputs:
            outputs[path] = make(path)
            files.sync(path)
            files.sync(os.path.dirname(path))
            self._checkpoint.write_plan()
        return outputs[path]

    def keeps(self, path: str, sync: Callable[[], None]) -> bool:
        self._syncs[path] = sync
        return True

    def release(self, path: str, publishing: bool = False) -> None:
        self._checkpoint.plan.outputs.pop(path, None)
        self._checkpoint.plan.publishing |= publishing
        self._checkpoint.write_plan()


def _part(split: Split, start: int, stop: int) -> Split:
    def bytes_before(unit: int) -> int:
        return split.size * (unit - split.start) // (split.stop - split.start)

    return replace(split, start=start, stop=stop, size=bytes_before(stop) - bytes_before(start))
