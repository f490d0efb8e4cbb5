"""Gives each block to a function. An input whose chunks lie across the blocks is shuffled."""

import struct
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from mpimr._base.boxes import Tiles, grow, overlap, shape_of, slices
from mpimr._base.types import Array, Box
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.source import cut
from mpimr._engine.splits import Split, units_in
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.text import Text
from mpimr._kinds.blocks.cutting import Cutting
from mpimr._kinds.windows.destination import Destination

PIECE = struct.Struct(">QHQ")  # a piece's key: its block, its input, and its tile of that input
MOST_REREADS = 2.0  # of each chunk. An input that would take more is read once, and shuffled


class BlockStage(Stage):
    resumes = ("map", "reduce")
    splits_are_known = False

    def __init__(self, cutting: Cutting, target: Destination, context: Context) -> None:
        super().__init__("blocks", cutting.sources, target, context)
        self._cutting, self._sources, self._target = cutting, cutting.sources, target
        context.counters["cells"] = sum(s.count for s in self._sources) * (context.world.rank == 0)

    @abstractmethod
    def take(self, box: Box, arrays: list[Array]) -> None:
        """Takes a block of each input, with its halo."""

    def start(self) -> None:
        cutting, total = self._cutting, self.context.budget.total
        block = self.remember("block", lambda: cutting.choose(total, len(self.context.mappers)))
        cutting.tiles, room = Tiles(cutting.shape, block), total // 32
        steps = self.remember(
            "tiles",
            lambda: [grow(s.grain, s.shape, room // s.dtype.itemsize) for s in self._sources],
        )
        self._shuffled = {
            number: Tiles(source.shape, steps[number])
            for number, source in enumerate(self._sources)
            if cutting.rereads(number) > MOST_REREADS and len(source.shape) == len(cutting.shape)
        }
        self._tasks = [
            (n, tile) for n, tiles in self._shuffled.items() for tile in range(len(tiles))
        ]
        self._task_size = max(self.size // len(self._tasks or cutting.tiles), 1)
        self.partitions = min(len(cutting.tiles), 1 << 14) if self._shuffled else 1
        self.context.notes.append(
            f"in {cutting}" + ", by way of the shuffle" * bool(self._shuffled)
        )

    def splits(self) -> Iterable[Split]:
        return cut([len(self._tasks or self._cutting.tiles)], self.context, self._task_size)

    def locate(self, split: Split) -> str:
        return f"{self._sources[0].path}, block {split.start:,}"

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for task in units_in(splits):
            if self._shuffled:
                self._send(*self._tasks[task], store)
            else:
                self._assemble(task, ())
            self.context.trace.advance(self._task_size)
            self.context.poll()

    def _read(self, number: int, box: Box) -> Array:
        with self.context.trace.phase("read"):
            return self._sources[number].read_box(box)

    def _send(self, number: int, tile: int, store: Store) -> None:
        cutting, box = self._cutting, self._shuffled[number][tile]
        values = self._read(number, box)
        for block in cutting.tiles.meeting(cutting.with_halo(cutting.from_input(number, box))):
            needed = cutting.of_input(number, cutting.with_halo(cutting.tiles[block]))
            piece = values[slices(tuple(map(overlap, box, needed)), box)]
            store.add_one(PIECE.pack(block, number, tile), piece, block % self.partitions)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        pieces = ((*PIECE.unpack(key), values) for key, values in chain.from_iterable(groups))
        for block, own in groupby(pieces, lambda piece: piece[0]):
            self._assemble(block, own)

    def _assemble(self, block: int, pieces: Iterable[tuple[Any, ...]]) -> None:
        cutting, box = self._cutting, self._cutting.tiles[block]
        boxes = [cutting.of_input(n, cutting.with_halo(box)) for n in range(len(self._sources))]
        arrays = [
            np.empty(shape_of(own), source.dtype) if n in self._shuffled else self._read(n, own)
            for n, (source, own) in enumerate(zip(self._sources, boxes, strict=True))
        ]
        for _, number, tile, data in pieces:
            part = tuple(map(overlap, self._shuffled[number][tile], boxes[number]))
            paste(data, part, arrays[number], boxes[number])
        self.take(box, arrays)


def paste(piece: Text, part: Box, array: Array, box: Box) -> None:
    """Copies a record's value, which has the cells of `part`, into an array that covers `box`."""
    cells = piece.data[slice(*piece.spans[0])].view(array.dtype)
    array[slices(part, box)] = cells.reshape(shape_of(part))
