"""A window job from end to end."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np

from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.types import Array
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.stage import execute
from mpimr._io import matrix_sink, table_sink
from mpimr._io.matrix import Matrix, open_matrix
from mpimr._io.matrix_options import MatrixOptions
from mpimr._io.matrix_sink import Form, MatrixSink
from mpimr._io.output import Output
from mpimr._io.source import ArraySource, CellSource
from mpimr._kinds.windows.array_stage import ArrayStage
from mpimr._kinds.windows.buckets import Deliver, Values
from mpimr._kinds.windows.cell_stage import CellStage
from mpimr._kinds.windows.chain import Chain, fuse
from mpimr._kinds.windows.destination import Destination, require_zeros
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.listing import (
    Held,
    Listing,
    guess_cells,
    list_cells,
    make_cells,
    read_again,
)
from mpimr._kinds.windows.pair_stage import PairStage, windows_per_cell
from mpimr._kinds.work import Inputs, Work, Written

SMALL_AREA = 1 << 24  # tiles cover it in no time, however few cells are listed

Sparse = Annotated[bool, "write a table of row, col, value for the results that are not 0"]


@dataclass(frozen=True, kw_only=True)
class WindowOptions(MatrixOptions):
    sparse: Sparse = False
    algorithm: Annotated[
        Literal["tiled", "quotient", "scan"],
        "tiled is the fast one. The others shuffle a record for each cell of each window: "
        "quotient finds a cell's windows by division, and scan by testing them all",
    ] = "tiled"


@dataclass
class WindowWork(Work):
    make_layer: Callable[[], Layer]
    options: WindowOptions

    def __post_init__(self) -> None:
        self.formats = table_sink.FORMATS if self.options.sparse else matrix_sink.FORMATS

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        options, layer = self.options, self.make_layer()
        paths = [path for files in inputs for path in files]
        source = context.world.once(lambda: open_matrix(paths, options, context))
        if options.sparse:
            _check_sparse(layer, source, options.missing)
        final = Destination(output, context, options.dtype, options.sparse)
        run = _Run(layer, source, options, final, context)

        # The first pass reads the input. Each later one reads the array that the last one wrote.
        listed = run.layers_by_cell()
        lengths = [listed] * (listed > 0)
        lengths += context.journal.remember(  # they depend on the budget
            lambda: [len(group.parts) for group in fuse(layer.parts[listed:], context.budget)]
        )
        parts = iter(layer.parts)
        passes = [[*itertools.islice(parts, length)] for length in lengths]
        with ExitStack() as files:
            for number, layers in enumerate(passes, 1):
                last = number == len(passes)
                target = final if last else Destination.temporary(output, number, files, context)
                with read_again(context) if number > 1 else nullcontext():
                    (run.by_cell if number == 1 and listed else run.by_tile)(layers, source, target)
                source = source if last else target.reopen()
        context.notes[:0] = run.describe(len(passes))
        return final.written()


def _check_sparse(layer: Layer, source: Matrix, missing: str) -> None:
    require_zeros(missing)
    if not all(part.keeps_zeros(source.dtype) for part in layer.parts):
        raise UsageError("this job turns zeros into other values, so it cannot be --sparse")
    if layer.depth > 1:
        raise UsageError("--sparse takes one filter at a time, not a bank")


class _Run:
    def __init__(
        self,
        layer: Layer,
        source: Matrix,
        options: WindowOptions,
        final: Destination,
        context: Context,
    ) -> None:
        self._layer, self._source, self._options = layer, source, options
        self._final, self._context = final, context
        self._how = ""

    def layers_by_cell(self) -> int:
        """How many of the first layers work on a list of cells, and not on tiles."""
        options, source, layers = self._options, self._source, self._layer.parts
        if options.algorithm != "tiled":
            self._how = f"by {options.algorithm}"
        elif layers[0].kernel_records is not None:
            self._how = "by quotient, since the kernel is sent under each window's key"
        elif isinstance(source, CellSource) and self._is_sparse(
            self._context.corrections.get("shape", source.estimate)
        ):
            self._how = "cell by cell, since the matrix is sparse"
        else:
            return 0
        if obstacle := self._needs_tiles():
            raise UsageError(f"only --algorithm tiled takes {obstacle}")
        count = 1
        for layer, following in itertools.pairwise(layers):
            stays_sparse = layer.depth == 1 and layer.keeps_zeros(source.dtype)
            if options.missing == "skip" or not stays_sparse:
                break
            if following.background(source.dtype) is None:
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
        """A record costs what a hundred cells of a tile do."""
        records = guess_cells(self._source) * windows_per_cell(self._layer.parts[0])
        return math.prod(shape) > max(100 * records, SMALL_AREA) and not self._needs_tiles()

    def _begin(self, given: Form) -> None:
        """Checks the whole job, as soon as the input's shape is known."""
        self._given = given
        if isinstance(self._source, CellSource):
            self._final.check(self._layer.result(given), given.shape, self._source.size)
        else:
            self._layer.result(given)
            self._context.counters["cells"] = math.prod(given.shape) * (
                self._context.world.rank == 0
            )

    def by_tile(self, layers: Sequence[Layer], source: Matrix, target: Destination) -> None:
        layer = layers[0] if len(layers) == 1 else Chain(layers)

        def open_sink(given: Form) -> tuple[Form, MatrixSink]:
            if source is self._source:
                self._begin(given)
                if self._is_sparse(given.shape):  # samples had suggested a smaller shape
                    raise Replan({"shape": given.shape})
            result = layer.result(given)
            if isinstance(self._source, CellSource):
                target.check(result, self._given.shape, self._source.size)
            return result, target.open(result)

        stage = (
            ArrayStage(source, layer, open_sink, self._context)
            if isinstance(source, ArraySource)
            else CellStage(source, layer, self._options.missing, open_sink, self._context)
        )
        execute(stage, self._context)
        stage.complete()

    def by_cell(self, layers: Sequence[Layer], source: Matrix, target: Destination) -> None:
        context, options = self._context, self._options
        # The two published algorithms are dealt splits of the input, as their study's were.
        listing = list_cells(source, options.missing, options.algorithm == "tiled", context)
        self._begin(listing.form)
        unlisted = math.prod(listing.shape) - listing.count
        result = Chain(layers).result(listing.form)
        if isinstance(source, CellSource):
            target.check(result, listing.shape, source.size)
        if unlisted > 0 and options.missing == "error":
            raise Error(f"{unlisted:,} cells are not listed, and --missing is error")
        sink = target.open(result)

        for number, layer in enumerate(layers, 1):
            skip = options.missing == "skip" and isinstance(source, CellSource)
            held, last = Held(context), number == len(layers)
            deliver: Deliver = partial(_hold, held)
            if last:
                deliver = partial(target.write_band, partial(_background, layer, listing, skip))
            dense, scan = last and not target.sparse, options.algorithm == "scan"
            stage = PairStage(listing, layer, deliver, context, dense=dense, scan=scan, skip=skip)
            execute(stage, context)
            if number == 1:
                unlisted += context.world.merge(stage.merged, sum)
            form = layer.result(listing.form)
            listing = Listing(held, form, held.total(), math.nan if form.nodata else None, context)
        if unlisted and options.missing == "error":
            raise Error(f"{unlisted:,} cells are not listed, and --missing is error")
        context.counters["unlisted_cells"] = unlisted * (context.world.rank == 0)
        sink.complete()

    def describe(self, passes: int) -> list[str]:
        layer, given, result = self._layer, self._given, self._final.form
        unlisted = self._context.counters["unlisted_cells"]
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
        notes = [first, second]
        if self._how:
            pairs = self._context.totals()["mapped_records"]
            notes.append(f"{self._how}: {show_count(pairs, '(cell, window) pair')}")
        return notes


def _hold(held: Held, rows: range, parts: Iterator[Values]) -> None:
    for part in parts:
        kept = part.values[0] != 0
        held.add(make_cells(part.rows[kept], part.cols[kept], part.values[0, kept]))


def _background(layer: Layer, listing: Listing, skip: bool, rows: range, cols: range) -> Array:
    """The value of a window that lists no cell."""
    values = layer.background(listing.form.dtype)
    assert values is not None
    if not skip:
        return values[:, None, None]
    down, across = (
        axis.held(np.arange(windows.start, windows.stop), cells) > 0
        for axis, windows, cells in zip(layer.axes, (rows, cols), listing.shape, strict=True)
    )
    return np.where(np.outer(down, across), np.nan, values[:, None, None])
