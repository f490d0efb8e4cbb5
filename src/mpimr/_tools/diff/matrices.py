"""Compares matrices: two arrays block by block, and anything else by joining cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpimr._arrays.grids import difference
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.source import ArraySource, CellSource
from mpimr._base.boxes import Tiles, corner_of, grow
from mpimr._base.errors import Error
from mpimr._base.types import Array, DType, Field, Shape
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.plan import Plan, run_plan
from mpimr._engine.source import Source, cut
from mpimr._engine.splits import Split, units_in
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.codec import pack, unpack
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix
from mpimr._tables.table import Table
from mpimr._tools.diff.operand import BothSides, Operand
from mpimr._tools.diff.verdict import SHOWN, Tolerance, Verdict

_INT = Field("int")
_DEEPEST_EDGE = 32


@dataclass(frozen=True)
class _Matrix:
    """Its sources give the columns row, col and value, after a channel if it has several."""

    name: str
    sources: Sequence[Source]
    dtype: DType
    shape: Shape | None = None  # if it is declared
    array: ArraySource | None = None
    adds_duplicates: bool = False

    @classmethod
    def open(cls, side: Operand, context: Context) -> "_Matrix":
        name = side.paths[0] if side.paths else ""
        if side.may_be_matrix and not (side.is_text or side.is_matrix):  # a table of three columns
            shape = side.sources[0].shape if isinstance(side.sources[0], Table) else None
            return cls(name, side.sources, np.asarray(side.head[2]).dtype, shape)
        source = open_matrix([*map(File, side.paths)], MatrixOptions(), context)
        if isinstance(source, ArraySource):
            source.lists_gaps = True
        if isinstance(source, CellSource):
            return cls(name, [source], source.dtype, source.shape, None, source.duplicates == "sum")
        dtype = source.dtype if source.nodata is None else np.dtype(np.float64)
        return cls(name, [source], dtype, source.shape, source)

    @property
    def axes(self) -> int:
        return len(self.shape) if self.shape else 2

    @property
    def wide(self) -> DType:
        """The 8-byte type that holds every value."""
        return np.dtype(self.dtype.kind.replace("b", "i") + "8")


@dataclass
class _Mismatches:
    """Those within the shape that both matrices have."""

    shape: Shape
    count: int = 0
    depth: int = 0  # how far in from the nearest edge the deepest lies, from 1
    first: list[tuple[Shape, str]] = field(default_factory=list)

    def add(self, places: Array, a: Array, b: Array, listed: Array | None = None) -> None:
        """`places` ascend, and have a row for each mismatch."""
        if not len(places):
            return
        inward = np.minimum(places + 1, np.array(self.shape) - places)[:, -2:]
        first = []
        for i, place in enumerate(places[:SHOWN].tolist()):
            values = [
                repr(side[i].item()) if listed is None or listed[number, i] else "not listed"
                for number, side in enumerate((a, b))
            ]
            first.append((tuple(place), "{} in A, {} in B".format(*values)))
        self.absorb([_Mismatches(self.shape, len(places), int(inward.min(1).max()), first)])

    def absorb(self, others: list["_Mismatches"]) -> "_Mismatches":
        for other in others:
            self.count, self.depth = self.count + other.count, max(self.depth, other.depth)
            self.first = sorted(self.first + other.first)[:SHOWN]
        return self


class _Blocks(Stage):
    def __init__(self, arrays: list[ArraySource], tolerance: Tolerance, context: Context) -> None:
        super().__init__("compare", arrays, None, context)
        self._arrays, self._tolerance = arrays, tolerance
        self.shapes = [array.shape for array in arrays]
        self.mismatches = _Mismatches(shape := _overlap(self.shapes))
        grain = max((array.grain for array in arrays), key=math.prod)
        self._tiles = Tiles(shape, grow(grain, shape, context.budget.tile))

    def splits(self) -> Iterator[Split]:
        return cut([len(self._tiles)], self.context, 8 * math.prod(self._tiles.steps))

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for number in units_in(splits):
            box = self._tiles[number]
            a, b = (array.with_nan(array.read_box(box)) for array in self._arrays)
            differ = ~self._tolerance.admits_each(a, b)
            self.mismatches.add(np.argwhere(differ) + corner_of(box), a[differ], b[differ])
            self.context.poll()


class _Cells(BothSides):
    def __init__(self, matrices: list[_Matrix], tolerance: Tolerance, context: Context) -> None:
        super().__init__([matrix.sources for matrix in matrices], None, context)
        self._matrices, self._tolerance = matrices, tolerance
        self.partitions = partitions_for(8 * self.size, context)  # records outweigh their text
        self._axes = matrices[0].axes
        self._extents = np.zeros((2, self._axes), np.int64)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for number, batch in self.batches(splits):
            side = self._sides[number]
            indices = [np.asarray(column, np.int64) for column in batch.columns[:-1]]
            if min(index.min() for index in indices) < 0:
                raise Error(f"{batch.path} has a negative index, so it is not a matrix")
            self._extents[side] = np.maximum(self._extents[side], [i.max() + 1 for i in indices])
            bits = np.asarray(batch.columns[-1], self._matrices[side].wide).view(np.int64)
            values = pack([np.full(len(batch), side), bits], len(batch))
            store.add(pack([*indices], len(batch)), values)

    def settle(self, store: Store) -> None:
        extents = self.context.world.allreduce(self._extents, "max").tolist()
        self.shapes = [m.shape or tuple(e) for m, e in zip(self._matrices, extents, strict=True)]
        self.mismatches = _Mismatches(_overlap(self.shapes))

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for part in groups:
            sides, bits = map(np.asarray, unpack(part.values, [_INT, _INT]))
            numbers, values, listed = part.numbers(), [], []
            for side, matrix in enumerate(self._matrices):
                mine = numbers[sides == side]
                listed.append(np.bincount(mine, minlength=len(part.keys)))
                if not part.whole or (listed[side].max() > 1 and not matrix.adds_duplicates):
                    cell = self._places(part, np.array([listed[side].argmax()]))[0].tolist()
                    raise Error(f"{matrix.name} lists the cell {_show(cell)} more than once")
                values.append(np.zeros(len(part.keys), matrix.wide))
                np.add.at(values[side], mine, bits[sides == side].view(matrix.wide))
            differ = np.flatnonzero(~self._tolerance.admits_each(*values))
            places = self._places(part, differ)
            inside = (places < self.mismatches.shape).all(axis=1)
            differ = differ[inside]
            a, b = (side[differ] for side in values)
            self.mismatches.add(places[inside], a, b, np.array([n[differ] for n in listed]))

    def _places(self, part: Groups, which: Array) -> Array:
        return np.asarray(unpack(part.keys[which], [Field("int", (self._axes,))])[0])


def compare_matrices(sides: Sequence[Operand], tolerance: Tolerance, context: Context) -> Verdict:
    """Collective."""
    matrices = context.world.once(lambda: [_Matrix.open(side, context) for side in sides])
    if matrices[0].axes != matrices[1].axes:
        a, b = (f"a matrix of {matrix.axes} axes" for matrix in matrices)
        return Verdict((a, b), ["The shapes differ."])
    arrays = [matrix.array for matrix in matrices if matrix.array]
    stage = (
        _Blocks(arrays, tolerance, context)
        if len(arrays) == 2
        else _Cells(matrices, tolerance, context)
    )
    run_plan(Plan([stage]), context)
    found = context.world.merge(stage.mismatches, _Mismatches(stage.mismatches.shape).absorb)
    a, b = (f"a {show_shape(shape)} matrix" for shape in stage.shapes)
    labels = context.world.once(lambda: [*_compare_labels(*arrays)] if len(arrays) == 2 else [])
    return Verdict((a, b), [*_describe(found, stage.shapes), *labels])


def _compare_labels(a: ArraySource, b: ArraySource) -> Iterator[str]:
    """Equal numbers are no equal results in another place, or in other units."""
    if a.shape == b.shape and (fault := difference(a.form, b.form)):
        yield f"They {fault}."
    units = [array.labels.attributes.get("units") if array.labels else None for array in (a, b)]
    if None not in units and units[0] != units[1]:
        yield f"They differ in their units: {units[0]} and {units[1]}."


def _describe(found: _Mismatches, shapes: list[Shape]) -> Iterator[str]:
    a, b = shapes
    if a == b and not found.count:
        return
    cells = show_count(math.prod(found.shape), "cell")
    if a != b:
        cells = f"the {cells} that both have"
        yield "The shapes differ." + ("" if found.count else f" Each of {cells} agrees.")
    if found.count:
        yield f"{found.count:,} of {cells} {'differs' if found.count == 1 else 'differ'}:"
        yield from (f"  {_show(place)}: {values}" for place, values in found.first)
        if found.count > SHOWN:
            yield "  ..."

    shortest = min(found.shape[-2:])
    edge = min(max(shortest // 10, 1), _DEEPEST_EDGE, (shortest - 1) // 2)
    excess = max(abs(x - y) for x, y in zip(a, b, strict=True))
    if found.depth > edge:
        yield "The differences are not confined to the edges."
    elif shortest and excess <= max(2 * edge, 1) and a[:-2] == b[:-2]:
        yield (
            f"Only the edges differ, to a depth of {max(found.depth, excess)}. "
            "The jobs may treat partial windows differently: see --ceil and --padding."
        )


def _overlap(shapes: list[Shape]) -> Shape:
    return tuple(map(min, *shapes))


def _show(place: Sequence[int]) -> str:
    return ",".join(map(str, place))
