"""Writes the blocks that ranks hold. Those that lie all over the file are shuffled first."""

import math
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.boxes import Tiles, box_at, corner_of, find_runs, grow, overlap, shape_of, slices
from mpimr._base.types import Array, Shape
from mpimr._base.units import KIB, MIB, clamp
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._kinds.blocks.stage import paste
from mpimr._kinds.windows.destination import Destination

SHORT_RUN = 128 * KIB  # bytes. Writing so few at a time costs more than a shuffle
Held = tuple[Any, Blob]  # a block's corner, shape and type; and its values


class WritingStage(Stage):
    activity, counts_input = "write", False

    def __init__(self, target: Destination, context: Context) -> None:
        super().__init__("write", [], target, context)
        self._target = target

    def take(self, held: list[Held], form: ArrayForm, tile: Shape) -> None:
        self._held, self._form, self._tile = held, form, tile

    def start(self) -> None:
        form, cells = self._form, math.prod(self._tile)
        self._target.open(form, self._tile)
        runs = len(find_runs(tuple(map(range, self._tile)), form.shape))
        is_short = runs > 1 and cells // runs * form.dtype.itemsize < SHORT_RUN
        self._is_scattered = is_short and not self._target.sink.form.chunks
        room = clamp(self.context.budget.total // 32, 16 * KIB, 16 * MIB) // form.dtype.itemsize
        self._slabs = Tiles(form.shape, grow([1] * len(form.shape), form.shape, room))
        self.partitions = 1024

    def prime(self, store: Store) -> None:
        self._held.sort(key=lambda held: [*held[0][0]], reverse=True)
        while self._held:
            (corner, shape, dtype), blob = self._held.pop()
            values = blob.read(0, blob.size).view(dtype).reshape(shape)
            if self._is_scattered:
                self._send(tuple(corner), values.astype(self._form.dtype, copy=False), store)
            else:
                self._target.put(tuple(corner), values)
            self.context.poll()

    def _send(self, corner: Shape, values: Array, store: Store) -> None:
        box = box_at(corner, values.shape)
        for number in self._slabs.meeting(box):
            part = tuple(map(overlap, box, self._slabs[number]))
            key = np.array([number, *corner_of(part), *shape_of(part)], ">i8").tobytes()
            partition = number * self.partitions // len(self._slabs)
            store.add_one(key, values[slices(part, box)], partition)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for _ in splits:  # there are none, but a rank must hear that
            pass

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        records = chain.from_iterable(groups)
        pieces = ((np.frombuffer(key, ">i8").tolist(), data) for key, data in records)
        for number, own in groupby(pieces, lambda piece: piece[0][0]):
            slab = np.empty(shape_of(box := self._slabs[number]), self._form.dtype)
            for (_, *place), data in own:
                paste(data, box_at(place[: len(box)], place[len(box) :]), slab, box)
            self._target.put(corner_of(box), slab)

    def finish(self) -> None:
        self._target.complete()
