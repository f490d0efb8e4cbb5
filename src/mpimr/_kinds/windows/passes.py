"""The plan of a window job: by tiles from cells or from an array, or else cell by cell."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

from mpimr._base.errors import Replan, UsageError
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.stage import Stage
from mpimr._io.form import Form
from mpimr._io.matrix import open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.output import Output
from mpimr._io.source import ArraySource, CellSource, Matrix, MatrixSource
from mpimr._kinds.job import Inputs
from mpimr._kinds.windows.array_stage import ArrayStage
from mpimr._kinds.windows.cell_stage import CellStage
from mpimr._kinds.windows.chain import Chain, fuse
from mpimr._kinds.windows.destination import Destination, TemporaryArray, require_zeros
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.listing import CellDataset, guess_cells, list_cells
from mpimr._kinds.windows.pair_stage import PairStage, windows_per_cell

SMALL_AREA = 1 << 24  # a matrix with at most this many cells is always fast to tile

Sparse = Annotated[bool, "write a table of row, col, value for the results that are not 0"]


@dataclass(frozen=True, kw_only=True)
class WindowOptions(MatrixOptions):
    sparse: Sparse = False
    algorithm: Annotated[
        Literal["tiled", "quotient", "scan"],
        "tiled is the fast one. The others shuffle a record for each cell of each window: "
        "quotient finds a cell's windows by division, and scan by testing them all",
    ] = "tiled"


def plan_windows(
    make_layer: Callable[[], Layer],
    options: WindowOptions,
    inputs: Inputs,
    output: Output,
    context: Context,
) -> Plan:
    layer, paths = make_layer(), [path for files in inputs for path in files]
    source = context.world.once(lambda: open_matrix(paths, options, context))
    if options.sparse:
        _check_sparse(layer, source, options.missing)
    return _Passes(layer, source, options, output, context).plan()


def _check_sparse(layer: Layer, source: Matrix, missing: str) -> None:
    require_zeros(missing)
    if not all(part.keeps_zeros(source.dtype) for part in layer.parts):
        raise UsageError("this job turns zeros into other values, so it cannot be --sparse")
    if layer.depth > 1:
        raise UsageError("--sparse takes one filter at a time, not a bank")


class _Passes:
    """Groups the layers into passes. Each but the last writes an array for the next to read."""

    def __init__(
        self, layer: Layer, source: Matrix, options: WindowOptions, output: Output, context: Context
    ) -> None:
        self._layer, self._source, self._options, self._context = layer, source, options, context
        self._given: MatrixSource = source  # or the dataset that holds its cells
        self._by_cell = self._why_by_cell()
        listed = self._count_by_cell() if self._by_cell else 0
        fused = fuse(layer.parts[listed:], context.budget)  # a resume may have another budget
        lengths = context.journal.remember("passes", lambda: [len(group.parts) for group in fused])
        parts = iter(layer.parts)
        groups = [[*islice(parts, length)] for length in filter(None, [listed, *lengths])]
        self._layers = [group[0] if len(group) == 1 else Chain(group) for group in groups]
        self._arrays = [TemporaryArray(output, n, context) for n in range(1, len(groups))]
        self._targets = [*self._arrays, Destination(output, context, options.dtype, options.sparse)]

    def plan(self) -> Plan:
        stages = self._first_pass(self._layers[0], self._targets[0])
        for number, (array, layer, target) in enumerate(
            zip(self._arrays, self._layers[1:], self._targets[1:], strict=True), 2
        ):
            stages += [ArrayStage(f"pass {number}", array.source, layer, target, self._context)]
            stages[-1].counts_input = False
        return Plan(stages, self._summarise)

    def _first_pass(self, layer: Layer, target: Destination) -> list[Stage]:
        source, options, context = self._source, self._options, self._context
        missing = options.missing if isinstance(source, CellSource) else "zero"
        if isinstance(source, ArraySource):
            self._layer.result(source.form)  # raises if a window does not fit
            context.counters["cells"] = source.count * (context.world.rank == 0)
        if not self._by_cell:
            if isinstance(source, ArraySource):
                return [ArrayStage("pass 1", source, layer, target, context)]
            return [CellStage("tiles", source, layer, missing, self._check, target, context)]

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
            if following.background(dtype) is None:
                break
            count += 1
        return count

    def _needs_tiles(self) -> str | None:
        first = self._layer.parts[0]
        if self._options.missing == "skip" and not first.can_skip:
            return "a stencil with --missing skip or --nodata 0"
        if first.background(self._source.dtype) is None:
            return "a kernel that holds NaN or infinity"
        return None

    def _is_sparse(self, shape: Sequence[int]) -> bool:
        """Whether going cell by cell is cheaper. A record costs as much as 100 cells of a tile."""
        records = guess_cells(self._source) * windows_per_cell(self._layer.parts[0])
        return math.prod(shape) > max(100 * records, SMALL_AREA) and not self._needs_tiles()

    def _check(self, given: Form) -> None:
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
        if (layer.window, layer.stride) != ((1, 1), (1, 1)):
            first += f", window {show_shape(layer.window)}, stride {show_shape(layer.stride)}"
            sides = zip(layer.axes, given.shape[-2:], result.shape[-2:], strict=True)
            reached = [min(max(axis.span(range(n)).stop, 0), cells) for axis, cells, n in sides]
            past = math.prod(given.shape[-2:]) - math.prod(reached)
            second += f", {past:,} past the last whole window"
            second += " (--ceil adds partial windows)" if past and not layer.axes[0].ceil else ""
        if not self._by_cell:
            return [first, second]
        pairs = context.total(context.counters["mapped_records"])
        return [first, second, f"{self._by_cell}: {show_count(pairs, '(cell, window) pair')}"]
