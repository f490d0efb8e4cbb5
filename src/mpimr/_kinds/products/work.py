"""A matrix product from end to end."""

import math
from contextlib import ExitStack, nullcontext
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.types import Pair
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.stage import execute
from mpimr._io import matrix_sink, table_sink
from mpimr._io.matrix import Matrix, open_operands
from mpimr._io.matrix_options import MatrixOptions, parse_shape
from mpimr._io.matrix_sink import Form, MatrixSink
from mpimr._io.output import Output
from mpimr._io.source import ArraySource, CellSource
from mpimr._kinds.products.blocks import Blocking, BlockStage, plan_blocks
from mpimr._kinds.products.joins import Join, OnePass, Operands, Sums
from mpimr._kinds.windows.buckets import SECONDS_PER_RECORD
from mpimr._kinds.windows.cell_stage import CellStage
from mpimr._kinds.windows.destination import Destination, require_zeros
from mpimr._kinds.windows.layer import float_type
from mpimr._kinds.windows.listing import Listing, guess_cells, list_cells, read_again
from mpimr._kinds.windows.pool import Pool
from mpimr._kinds.windows.work import Sparse
from mpimr._kinds.work import Inputs, Work, Written

ALGORITHMS = ("blocked", "broadcast", "one-pass", "two-pass")
NAMES = ("left", "right")
SECONDS_PER_PRODUCT, SECONDS_PER_CELL = 0.05e-9, 3e-9  # in BLAS; to store and read a block


@dataclass(frozen=True, kw_only=True)
class ProductOptions(MatrixOptions):
    shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of both matrices (default: inferred)"] = (
        None
    )
    left_shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of the left one"] = None
    right_shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of the right one"] = None
    sparse: Sparse = False


@dataclass
class ProductWork(Work):
    algorithm: str | None
    options: ProductOptions

    def __post_init__(self) -> None:
        if self.algorithm not in (None, *ALGORITHMS):
            raise UsageError(f"a product's algorithm is one of {', '.join(ALGORITHMS)}")
        self.formats = table_sink.FORMATS if self.options.sparse else matrix_sink.FORMATS

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        options = self.options
        left, right = (
            replace(options, shape=shape or options.shape)
            for shape in (options.left_shape, options.right_shape)
        )
        sources = context.world.once(lambda: open_operands(inputs, (left, right), context))
        final = Destination(output, context, options.dtype, options.sparse)
        run = _Run(sources, self.algorithm, options.missing, final, context)

        if self.algorithm in ("one-pass", "two-pass"):
            how = run.by_cell(self.algorithm)
        elif context.corrections.get("sparse") or run.prefers_cells():
            how = run.by_cell("two-pass") + "; blocks would hold mostly zeros"
        else:
            with ExitStack() as files:
                how = run.by_block(output, files)
        a, b = run.forms
        grown = ", the shorter inner side grown with zeros" * (a.shape[-1] != b.shape[-2])
        context.notes[:0] = [f"{a} @ {b} -> {final.form}{grown}", how]
        return final.written()


class _Run:
    def __init__(
        self,
        sources: tuple[Matrix, Matrix],
        algorithm: str | None,
        missing: str,
        final: Destination,
        context: Context,
    ) -> None:
        self._sources, self._missing, self._final, self._context = sources, missing, final, context
        self._algorithm = algorithm
        self.forms: list[Form] = []
        for source in sources:
            if isinstance(source, ArraySource) and math.prod(source.shape[:-2]) > 1:
                raise Error(f"{source.path} is {show_shape(source.shape)}, and not one matrix")
        if sources[0].shape and sources[1].shape:
            self._check_fit(sources[0].shape, sources[1].shape)
        if final.sparse:
            require_zeros(missing)

    def prefers_cells(self) -> bool:
        """Whether two passes would be faster than blocks; by far, if blocks were asked for."""
        shapes = [s.estimate if isinstance(s, CellSource) else s.shape for s in self._sources]
        shapes[: len(self.forms)] = [form.shape for form in self.forms]
        left, right = shapes
        height, depth, width = left[-2], max(left[-1], right[-2]), right[-1]
        cells = [
            min(guess_cells(source), math.prod(shape))
            for source, shape in zip(self._sources, shapes, strict=True)
        ]
        by_cell = SECONDS_PER_RECORD * (sum(cells) + math.prod(cells) / depth)
        by_block = SECONDS_PER_PRODUCT * height * depth * width + SECONDS_PER_CELL * (
            depth * (height + width) + height * width * self._final.sparse
        )
        return by_block > max(by_cell * (100 if self._algorithm else 1), 1)

    def _check_fit(self, left: tuple[int, ...], right: tuple[int, ...]) -> None:
        """An inner side that was inferred from cells may be too short: its last cells were 0."""
        shorter = self._sources[left[-1] > right[-2]]
        grows = isinstance(shorter, CellSource) and not shorter.shape and not shorter.full
        if left[-1] != right[-2] and not (grows and self._missing == "zero"):
            raise Error(
                f"the shapes {show_shape(left)} and {show_shape(right)} do not fit: the left "
                f"matrix has {show_count(left[-1], 'column')}, "
                f"and the right {show_count(right[-2], 'row')}"
            )

    def _open(self) -> tuple[Form, MatrixSink]:
        left, right = self.forms
        self._check_fit(left.shape, right.shape)
        real = "f" in (left.dtype.kind, right.dtype.kind)
        dtype = np.promote_types(left.dtype, right.dtype) if real else np.dtype(np.int64)
        nodata = left.nodata or right.nodata
        result = Form(
            (left.shape[-2], right.shape[-1]), float_type(dtype) if nodata else dtype, nodata
        )
        if sizes := [source.size for source in self._sources if isinstance(source, CellSource)]:
            self._final.check(result, result.shape, sum(sizes))
        for source in self._sources:
            if isinstance(source, ArraySource) and self._context.world.rank == 0:
                self._context.counters["cells"] += math.prod(source.shape)
        return result, self._final.open(result)

    def by_block(self, output: Output, files: ExitStack) -> str:
        context = self._context
        left, right = (self._as_array(source, output, files) for source in self._sources)
        result, sink = self._open()
        sides = result.shape[0], max(left.shape[-1], right.shape[-2]), result.shape[1]
        planned = plan_blocks(sides, result, self._algorithm, context)
        blocking = Blocking(*context.journal.remember(lambda: astuple(planned)))
        if blocking.cells > planned.cells and 8 * blocking.cells > context.budget.total:
            raise Replan({"memory": context.budget.total})  # a resume with less of it
        unread = all(isinstance(source, ArraySource) for source in self._sources)
        with nullcontext() if unread else read_again(context):
            execute(BlockStage((left, right), result, blocking, sink, context), context)
        sink.complete()
        blocks = f"in blocks of {blocking.height}x{blocking.width}"
        if blocking.whole is None:
            return f"by blocked: {blocks}, {blocking.depth} deep"
        return (
            f"by broadcast: each rank held the {NAMES[blocking.whole]} matrix, and worked {blocks}"
        )

    def _as_array(self, source: Matrix, output: Output, files: ExitStack) -> ArraySource:
        """Cells are shuffled into tiles, which are kept in binary for any rank to read."""
        context = self._context
        if isinstance(source, ArraySource):
            self.forms.append(Form(source.shape, source.dtype, source.nodata is not None))
            return source
        tiles, copy = Destination.temporary(output, len(self.forms), files, context), Pool("max", 1)

        def open_sink(given: Form) -> tuple[Form, MatrixSink]:
            self.forms.append(given)
            if self.prefers_cells():  # samples had suggested a smaller shape
                raise Replan({"sparse": True})
            return (result := copy.result(given)), tiles.open(result)

        stage = CellStage(source, copy, self._missing, open_sink, context)
        execute(stage, context)
        stage.complete()
        return tiles.reopen()

    def by_cell(self, algorithm: str) -> str:
        context, dense = self._context, not self._final.sparse
        left, right = (list_cells(s, self._missing, True, context) for s in self._sources)
        self._count_unlisted(left, right)
        self.forms = [left.form, right.form]
        result, sink = self._open()
        operands = Operands(left, right, result, context)
        deliver = partial(self._final.write_band, lambda rows, cols: 0)
        if algorithm == "one-pass":
            execute(OnePass(operands, deliver, dense, context), context)
            operands.recount(copies=(result.shape[1], result.shape[0]))
        else:
            execute(join := Join(operands, context), context)
            operands.recount()
            execute(Sums(operands, join, deliver, dense, context), context)
        unlisted = self._count_unlisted(left, right)  # duplicates may have hidden some
        context.counters["unlisted_cells"] += unlisted * (context.world.rank == 0)
        sink.complete()
        return f"by {algorithm}: {show_count(context.totals()['mapped_records'], 'record')} mapped"

    def _count_unlisted(self, *listings: Listing) -> int:
        unlisted = sum(max(math.prod(each.shape) - each.count, 0) for each in listings)
        if unlisted and self._missing != "zero":
            raise Error(
                f"{unlisted:,} cells are not listed, and --missing is {self._missing}; "
                "cell by cell, they can only be 0"
            )
        return unlisted
