"""The plan of a window job: by tiles from cells or from an array, or else cell by cell."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Literal

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.source import ArraySource, CellSource, Matrix, MatrixSource, guess_cells
from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.stage import Stage
from mpimr._inputs.files import flatten
from mpimr._inputs.matrix import open_matrix, scaled
from mpimr._kinds.job import Inputs
from mpimr._kinds.windows.cell_stage import CellStage
from mpimr._kinds.windows.chain import Sequential, fuse
from mpimr._kinds.windows.destination import Destination, TemporaryArray, require_zeros
from mpimr._kinds.windows.layer import Layer, windows_per_cell
from mpimr._kinds.windows.pool import Pool
from mpimr._kinds.windows.stencil import Stencil
from mpimr._output.file import Output

SMALL_AREA = 1 << 24  # a matrix with at most this many cells is always fast to tile

Sparse = Annotated[bool, "write a table of row, col, value for the results that are not 0"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WindowOptions(MatrixOptions):
    sparse: Sparse = False
    algorithm: Annotated[
        Literal["tiled", "quotient", "scan"],
        "tiled is the fast one. The others shuffle a record for each cell of each window: "
        "quotient finds a cell's windows by division, and scan by testing them all",
    ] = "tiled"


def plan_windows(
    layer: Layer,
    options: WindowOptions,
    inputs: Inputs,
    output: Output,
    context: Context,
) -> Plan:
    if (arity := layer.parts[0].arity) == 1:
        inputs = [flatten(inputs)]
    elif len(inputs) != arity:
        raise UsageError(
            f"the stencil has {arity} parameters, so it takes {arity} inputs, not {len(inputs)}"
        )
    wanted = [part.extent.wanted for part in layer.parts if part.extent]
    names = tuple(dict.fromkeys(filter(None, itertools.chain(*wanted))))
    axes = names or max(wanted, key=len, default=())
    roles = ["matrix", *(f"matrix {number}" for number in range(2, arity + 1))]
    sources = context.world.once(
        lambda: [
            open_matrix(given, replace(options, scale="raw"), context, role, axes)
            for given, role in zip(inputs, roles, strict=True)
        ]
    )
    target = Destination(output, context, options, options.sparse)
    target.expect(isinstance(sources[0], ArraySource) and bool(sources[0].labels))
    for source in sources:
        layer = layer.padded_for(source.form) if isinstance(source, ArraySource) else layer
    how = options.scale or context.engine.scale or _default_scale(layer, sources[0], target)
    sources = [scaled(source, how) for source in sources]
    if options.sparse:
        _check_sparse(layer, sources[0], options.missing)
    return _Passes(layer, sources, options, output, target, context).plan()


def _default_scale(layer: Layer, source: Matrix, target: Destination) -> str | None:
    """A raster's counts are used as they are only if their scale can go with the result."""
    if isinstance(layer.parts[0], Stencil):
        return None
    if isinstance(source, ArraySource) and source.labels and source.labels.scaling:
        labels = layer.result(source.form).labels if target.holds_scale else None
        is_raster = labels and not (
            labels.picture and labels.picture.pages
        )  # ImageJ reads no scale
        return "raw" if labels and labels.scaling and is_raster else "apply"
    return "apply"


def _check_sparse(layer: Layer, source: Matrix, missing: str) -> None:
    require_zeros(missing)
    if not all(part.keeps_zeros(source.dtype) for part in layer.parts if part.is_plain):
        raise UsageError("this job turns zeros into other values, so it cannot be --sparse")
    if layer.depth > 1:
        raise UsageError("--sparse takes one filter at a time, not a bank")


class _Passes:
    """Groups the layers into passes. Each but the last writes an array for the next to read."""

    def __init__(
        self,
        layer: Layer,
        sources: list[Matrix],
        options: WindowOptions,
        output: Output,
        target: Destination,
        context: Context,
    ) -> None:
        self._layer, self._options, self._context = layer, options, context
        self._copying: list[Stage] = []
        self._given: MatrixSource = sources[0]  # or the dataset that holds its cells
        if not layer.parts[0].is_plain:
            sources = [self._as_array(each, n, output) for n, each in enumerate(sources, 1)]
        self._source, *self._others = sources
        self._by_cell = self._why_by_cell()
        listed = self._count_by_cell() if self._by_cell else 0
        fused = fuse(layer.parts[listed:], context.budget)  # a resume may have another budget
        lengths = context.journal.remember("passes", lambda: [len(group.parts) for group in fused])
        parts = iter(layer.parts)
        groups = [[*islice(parts, length)] for length in filter(None, [listed, *lengths])]
        self._layers = [group[0] if len(group) == 1 else Sequential(group) for group in groups]
        self._arrays = [TemporaryArray(output, n, context) for n in range(1, len(groups))]
        self._targets = [*self._arrays, target]

    def _as_array(self, source: Matrix, number: int, output: Output) -> ArraySource:
        """Listed cells are first gathered into a temporary array."""
        if isinstance(source, ArraySource):
            return source
        first, context = self._layer.parts[0], self._context
        if first.extent:  # raises now if it asks for more axes, or for names
            first.extent.fit(source.estimate, ())
        array = TemporaryArray(output, f"of input {number}", context)

        def check(given: ArrayForm) -> None:
            array.check(given, given.shape, source.size)

        name, same = f"tiles of input {number}", Pool("max", window=1)
        self._copying.append(
            CellStage(name, source, same, self._options.missing, check, array, context)
        )
        return array.source

    def plan(self) -> Plan:
        stages = self._copying + self._first_pass(self._layers[0], self._targets[0])
        later = zip(self._arrays, self._layers[1:], self._targets[1:], strict=True)
        for number, (array, layer, target) in enumerate(later, 2):
            stages.append(self._array_stage(number, [array.source], layer, target))
        return Plan(stages, self._summarise)

    def _array_stage(
        self, number: int, arrays: list[ArraySource], layer: Layer, target: Destination
    ) -> Stage:
        from mpimr._kinds.windows.array_stage import ArrayStage

        stage = ArrayStage(f"pass {number}", arrays, layer, target, self._context)
        stage.counts_input = number == 1 and not all(array.is_pending for array in arrays)
        return stage

    def _first_pass(self, layer: Layer, target: Destination) -> list[Stage]:
        source, options, context = self._source, self._options, self._context
        missing = options.missing if isinstance(source, CellSource) else "zero"
        arrays = [each for each in (source, *self._others) if isinstance(each, ArraySource)]
        if read := [array for array in arrays if not array.is_pending]:
            context.counters["cells"] = sum(array.count for array in read) * (
                context.world.rank == 0
            )
        if read and not self._others:
            self._check_fit(read[0])
        elif isinstance(source, CellSource) and (depth := self._layer.parts[-1].depth) > 1:
            self._targets[-1].check_stack((depth,))
        if not self._by_cell:
            if isinstance(source, ArraySource):
                return [self._array_stage(1, arrays, layer, target)]
            return [CellStage("tiles", source, layer, missing, self._check, target, context)]

        from mpimr._kinds.windows.listing import CellDataset, list_cells
        from mpimr._kinds.windows.pair_stage import PairStage

        # As published, quotient and scan read the input itself, so the survey keeps no cells.
        keep, scan = options.algorithm == "tiled", options.algorithm == "scan"
        stages, self._given = list_cells("survey", source, missing, keep, context)
        cells, check = self._given, self._check
        for number, part in enumerate(layer.parts, 1):
            name, kept = f"layer {number}", CellDataset(f"the cells of layer {number}")
            output = target if number == len(layer.parts) else kept
            stages.append(PairStage(name, cells, part, missing, check, output, context, scan))
            cells, missing, check = kept, "zero", lambda given: None
        return stages

    def _check_fit(self, array: ArraySource) -> None:
        """Raises before any work if an axis is unknown, or if a window does not fit."""
        try:
            result = self._layer.result(array.form)
        except Error as error:
            if self._layer.is_plain:
                raise
            raise type(error)(f"{array.path}: {error}") from error
        self._targets[-1].check_stack(result.shape[:-2])

    def _why_by_cell(self) -> str:
        """Why the first layers work on a list of cells and not on tiles; empty if they do not."""
        source = self._source
        if self._options.algorithm != "tiled":
            return f"by {self._options.algorithm}"
        if self._layer.parts[0].kernel_records is not None:
            return "by quotient, since the kernel is sent under each window's key"
        if isinstance(source, CellSource) and self._is_sparse(
            self._context.corrections.get("shape", source.estimate)
        ):
            return "cell by cell, since the matrix is sparse"
        return ""

    def _count_by_cell(self) -> int:
        """How many layers can work cell by cell: the first, and more while zeros stay zeros."""
        if obstacle := self._needs_tiles():
            raise UsageError(f"only --algorithm tiled takes {obstacle}")
        count, dtype = 1, self._source.dtype
        for layer, following in itertools.pairwise(self._layer.parts):
            stays_sparse = layer.depth == 1 and layer.keeps_zeros(dtype)
            if self._options.missing == "skip" or not stays_sparse:
                break
            if not following.is_plain or following.background(dtype) is None:
                break
            count += 1
        return count

    def _needs_tiles(self) -> str | None:
        first = self._layer.parts[0]
        if not first.is_plain:
            return "named axes, more than two, `all`, a --padding-mode, or several inputs or bands"
        if self._options.missing == "skip" and not first.can_skip:
            return "a stencil with --missing skip or --nodata 0"
        if first.background(self._source.dtype) is None:
            return "a kernel that holds NaN or infinity"
        return None

    def _is_sparse(self, shape: Sequence[int]) -> bool:
        """Whether going cell by cell is cheaper. A record costs as much as 100 cells of a tile."""
        records = guess_cells(self._source) * windows_per_cell(self._layer.parts[0])
        return math.prod(shape) > max(100 * records, SMALL_AREA) and not self._needs_tiles()

    def _check(self, given: ArrayForm) -> None:
        """Validates the whole job, as soon as the shape of a cell input is known."""
        if not isinstance(self._source, CellSource):
            return
        self._targets[-1].check(self._layer.result(given), given.shape, self._source.size)
        if not self._by_cell and self._is_sparse(given.shape):  # samples suggested a smaller shape
            raise Replan({"shape": given.shape})
        form = given
        for layer, array in zip(self._layers, self._arrays, strict=False):
            array.check(form := layer.result(form), given.shape, self._source.size)

    def _summarise(self) -> list[str]:
        layer, given, result = self._layer, self._given.form, self._targets[-1].form
        context, unlisted, passes = self._context, self._given.unlisted, len(self._layers)
        context.counters["unlisted_cells"] = unlisted * (context.world.rank == 0)
        meaning = " (no data)" if self._options.missing == "skip" else " (read as 0)"
        first = f"{given} -> {result}"
        second = f"{show_count(unlisted, 'cell')} unlisted{meaning if unlisted else ''}"
        if len(layer.parts) > 1:
            first += f", {len(layer.parts)} layers in {passes} pass{'es' * (passes > 1)}"
        if layer.extent:
            layer = layer.bind(given)
        if {*layer.window, *layer.stride} != {1} and (layer.is_plain or len(layer.parts) == 1):
            first += f", window {show_shape(layer.window)}, stride {show_shape(layer.stride)}"
            own = -len(layer.axes)
            sides = zip(layer.axes, given.shape[own:], result.shape[own:], strict=True)
            reached = [min(max(axis.span(range(n)).stop, 0), cells) for axis, cells, n in sides]
            past = math.prod(given.shape[own:]) - math.prod(reached)
            second += f", {past:,} past the last whole window"
            second += " (--ceil adds partial windows)" if past and not layer.axes[0].ceil else ""
        if not self._by_cell:
            return [first, second]
        pairs = context.total(context.counters["mapped_records"])
        return [first, second, f"{self._by_cell}: {show_count(pairs, '(cell, window) pair')}"]
