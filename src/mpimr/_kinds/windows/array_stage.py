"""Windows over an array. A mapper reads a tile with its halo, and writes the result.

Nothing is shuffled, unless ranks share a long window. Reducers then merge their partial results.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, groupby, pairwise

import numpy as np

from mpimr._arrays.form import fit
from mpimr._arrays.grids import check_alike
from mpimr._arrays.source import ArraySource, has_data
from mpimr._base.boxes import ceil_div, corner_of, grid, overlap, shape_of, slices
from mpimr._base.types import Array, Box, Shape
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.source import cut
from mpimr._engine.splits import Split, units_in
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._kinds.windows.array_tiling import Side, choose_part, choose_tile, count_cells
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.edges import read_padded
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.pool import Partial, Pool
from mpimr._kinds.windows.segments import Segments, decode, encode
from mpimr._kinds.windows.tiling import TileAxis, most_cells, too_large

PARTIAL_KEY = struct.Struct(">QQ")  # the tile, and the group of segments


class ArrayStage(Stage):
    """An array's axes are first those that are *kept*, then any that the layer mixes, and then
    those of the windows. Tiles cut the first and the last kind, and take the middle one whole.
    """

    resumes = ("map", "reduce")
    splits_are_known = False

    def __init__(
        self,
        name: str,
        sources: Sequence[ArraySource],
        layer: Layer,
        target: Destination,
        context: Context,
    ) -> None:
        super().__init__(name, sources, target, context)
        self._sources, self._layer, self._target = sources, layer, target

    def start(self) -> None:
        first, *others = self._sources
        for other in others:
            self.context.world.once(partial(check_alike, first, other))
        layer = self._layer = self._layer.bind(first.form, *(other.form for other in others))
        result = self._result = layer.result(first.form)
        before = len(first.shape) - len(layer.axes)
        self._kept = max(before - (layer.mixes or len(result.shape) != len(first.shape)), 0)
        segments = Segments(layer, first.shape, first.grain) if isinstance(layer, Pool) else None
        self._segments = segments if segments and segments.count > 1 else None
        self._groups = self._segments.groups if self._segments else 1

        tile = self._plan_tiles()
        middle = result.shape[self._kept : -len(layer.axes)]
        self._target.open(result, tile and (*tile[: self._kept], *middle, *tile[self._kept :]))
        self._counts = tuple(len(bounds) - 1 for bounds in self._bounds)
        self._tasks = math.prod(self._counts) * self._groups
        self._task_size = max(self.size // self._tasks, 1)
        self.partitions = min(math.prod(self._counts), 1 << 14) if self._groups > 1 else 1

    # Planning

    def _plan_tiles(self) -> Shape | None:
        """Sets the tiles' bounds and their parts. Returns their shape, if the output can use it."""
        context, layer, first = self.context, self._layer, self._sources[0]
        channels = math.prod(first.shape[self._kept : -len(layer.axes)])
        depth, sides = max(channels, layer.depth), self._sides()
        most = most_cells(context, depth * len(self._sources))
        wanted = context.budget.tile // depth + 1
        if (cells := count_cells(sides, [1] * len(sides))) > most:
            raise too_large(layer.axes, cells, depth * len(self._sources))

        # A tile is held as it was read, with its result. Only a part is worked on at a time.
        size = channels * sum(source.dtype.itemsize for source in self._sources)
        size += ceil_div(layer.depth * self._result.dtype.itemsize, math.prod(layer.stride))
        room = most if self._segments else max(context.budget.total // 4, MIB) // size
        chunks = math.prod(2 * max(side.chunk, side.axis.window) for side in sides[-1:])
        chunks *= math.prod(max(side.chunk, side.axis.window) for side in sides[:-1])
        share = max(
            first.count // channels // self._groups // (4 * context.world.size), chunks, 4096
        )
        counts = [self._result.shape[at] for at in self._cut_axes()]
        if unit := self._target.chunk_unit:
            coarse = [
                *sides[:-2],
                *(replace(s, unit=n) for s, n in zip(sides[-2:], unit, strict=True)),
            ]
            least = [min(side.unit, count) for side, count in zip(coarse, counts, strict=True)]
            fits = count_cells(coarse, least) <= room and all(
                n <= s.count for n, s in zip(least, coarse, strict=True)
            )
            sides, unit = (coarse, unit) if fits else (sides, None)

        if context.journal.remembers(self.state("tiling")):  # by a checkpoint of format 1
            self._bounds, unit = self._bounds_of_format_1(counts), None
        else:
            tile, unit = self.remember(
                "tile", lambda: (choose_tile(sides, min(wanted, share), min(room, share)), unit)
            )
            self._bounds = [
                [*range(0, count, n), count] for count, n in zip(counts, tile, strict=True)
            ]
        largest = [max(b - a for a, b in pairwise(bounds)) for bounds in self._bounds]
        largest[: self._kept] = [1] * self._kept if layer.mixes else largest[: self._kept]
        self._part = choose_part(sides, tuple(largest), wanted, most)
        return unit and tile

    def _cut_axes(self) -> list[int]:
        return [*range(self._kept), *range(-len(self._layer.axes), 0)]

    def _sides(self) -> list[Side]:
        first, sides = self._sources[0], []
        axes = [Axis(1, 1)] * self._kept + [*self._layer.axes]
        window = self._segments.lengths if self._segments else self._layer.window
        lengths = [1] * self._kept + [*window]
        for at, axis, length in zip(self._cut_axes(), axes, lengths, strict=True):
            count = self._result.shape[at] if length == axis.window else 1  # segments lie apart
            chunk = max(source.grain[at] for source in self._sources)
            sides.append(Side(replace(axis, window=length), first.shape[at], chunk, count))
        return sides

    def _bounds_of_format_1(self, counts: list[int]) -> list[list[int]]:
        bounds = [[0, count] for count in counts[: self._kept]]
        tiling = self.remember("tiling", list[int])
        for axis, bits, count in zip(self._layer.axes, tiling, counts[-2:], strict=True):
            side = TileAxis(axis, bits)
            bounds.append([*(side.windows(tile).start for tile in side.owners(count)), count])
        return bounds

    def splits(self) -> Iterator[Split]:
        return cut([self._tasks], self.context, self._task_size)

    def locate(self, split: Split) -> str:
        first, last = (self._tile(task // self._groups) for task in (split.start, split.stop - 1))
        at, source = self._cut_axes()[0], self._sources[0]
        indices = range(first[0].start, last[0].stop)
        cells = overlap(
            indices if self._kept else self._layer.axes[0].span(indices), range(source.shape[at])
        )
        name = source.labels.axes[at] if source.labels else "rows" if len(first) == 2 else "planes"
        return f"{source.path}, {name} {cells.start:,} to {cells.stop - 1:,}"

    def _tile(self, number: int) -> Box:
        index = np.unravel_index(number, self._counts)
        return tuple(
            range(*bounds[i : i + 2]) for bounds, i in zip(self._bounds, index, strict=True)
        )

    # Map

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for task in units_in(splits):
            number, group = divmod(task, self._groups)
            tile = self._tile(number)
            if not self._segments:
                self._write(tile, self._compute(tile))
            elif self._groups == 1:
                self._write_merged(tile, self._gather(tile, group))
            else:
                assert isinstance(self._layer, Pool)
                record = encode(reduce(self._layer.merge, self._gather(tile, group)))
                store.add_one(PARTIAL_KEY.pack(number, group), record, number % self.partitions)
            self.context.trace.advance(self._task_size)

    def _compute(self, tile: Box) -> Array:
        box, kept = self._cells_of(tile, self._layer), self._kept
        arrays = self._read(box)

        def compute(part: Box) -> Array:
            self.context.poll()
            cells = self._cells_of(part, self._layer)
            block = self._block([values[slices(cells, box)] for values in arrays], cells)
            windows, layer = part[kept:], self._layer
            out = layer.apply_box(block, windows) if windows[2:] else layer.apply(block, *windows)
            return fit(out, self._result.dtype).reshape(shape_of(self._in_result(part)))

        if len(parts := [*grid(tile, self._part)]) == 1:
            return compute(tile)
        out = np.empty(shape_of(whole := self._in_result(tile)), self._result.dtype)
        for part in parts:
            out[slices(self._in_result(part), whole)] = compute(part)
        return out

    def _gather(self, tile: Box, group: int) -> Iterator[Partial]:
        assert self._segments
        for segment in self._segments.of(group):
            self.context.poll()
            cells = self._cells_of(tile, segment)
            yield segment.gather(self._block(self._read(cells), cells), tile[self._kept :])

    def _cells_of(self, tile: Box, layer: Layer) -> Box:
        """The input that these windows need. It has any padding that repeats cells."""
        shape, axes = self._sources[0].shape, self._layer.axes
        pads = self._layer.repeats_cells
        sides = zip(layer.cover(tile[self._kept :]), axes, shape[-len(axes) :], strict=True)
        held = (overlap(span, range(-a.before * pads, n + a.after * pads)) for span, a, n in sides)
        return (*tile[: self._kept], *map(range, shape[self._kept : -len(axes)]), *held)

    def _in_result(self, tile: Box) -> Box:
        middle = self._result.shape[self._kept : -len(self._layer.axes)]
        return (*tile[: self._kept], *map(range, middle), *tile[self._kept :])

    def _read(self, box: Box) -> list[Array]:
        with self.context.trace.phase("read"):
            return [
                read_padded(source, box, self._layer.padding_mode)
                if all(box)
                else np.empty(shape_of(box), source.dtype)
                for source in self._sources
            ]

    def _block(self, arrays: list[Array], box: Box) -> Block:
        own, blocks = -len(self._layer.axes), []
        for source, array in zip(self._sources, arrays, strict=True):
            values = array.reshape(math.prod(array.shape[:own]), *array.shape[own:])
            valid = has_data(values, source.nodata)
            if valid is None and self._layer.pads_with_gaps:
                valid = np.ones(values.shape, bool)
            blocks.append(Block(values, corner_of(box[own:]), source.shape[own:], valid))
        return replace(blocks[0], others=tuple(blocks[1:]))

    def _write(self, tile: Box, values: Array) -> None:
        box = self._in_result(tile)
        self._target.put(corner_of(box), values.reshape(shape_of(box)))

    def _write_merged(self, tile: Box, partials: Iterator[Partial]) -> None:
        pool, given = self._layer, self._sources[0].form
        assert isinstance(pool, Pool)
        given = replace(given, shape=given.shape[self._kept :])
        out = pool.finish(reduce(pool.merge, partials), tile[self._kept :], given)
        self._write(tile, fit(out, self._result.dtype))

    # Reduce

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        records = chain.from_iterable(groups)
        for number, own in groupby(records, lambda record: PARTIAL_KEY.unpack(record[0])[0]):
            self._write_merged(self._tile(number), (decode(bytes(values[0])) for _, values in own))

    def finish(self) -> None:
        self._target.complete()
