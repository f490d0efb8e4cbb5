"""The decorator `mr.product`, and the plan of a product: by blocks, by rows, or cell by cell."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from mpimr._arrays.axes import axes_of
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.listed import Turned
from mpimr._arrays.options import MatrixOptions, parse_shape
from mpimr._arrays.source import ArraySource, CellSource, Matrix, guess_cells
from mpimr._base.errors import Error, Replan, UsageError
from mpimr._base.types import Pair
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.stage import Stage
from mpimr._formats.format import Format
from mpimr._inputs.matrix import open_operands
from mpimr._kinds.job import Inputs, Job, MatrixJob, Planner
from mpimr._kinds.products.blocks import MultiplyStage
from mpimr._kinds.products.joins import InnerJoin, OnePass, Operands, Sums
from mpimr._kinds.products.product import SIDES, Product
from mpimr._kinds.products.rows import UNSUITED, RowStage
from mpimr._kinds.windows.buckets import SECONDS_PER_RECORD
from mpimr._kinds.windows.cell_stage import CellStage
from mpimr._kinds.windows.destination import Destination, TemporaryArray
from mpimr._kinds.windows.listing import list_cells
from mpimr._kinds.windows.passes import Sparse
from mpimr._kinds.windows.pool import Pool
from mpimr._output.file import Output

ALGORITHMS = ("blocked", "broadcast", "one-pass", "two-pass")
SECONDS_PER_PRODUCT, SECONDS_PER_CELL = 0.05e-9, 3e-9  # a BLAS multiply; a cell's write and read


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProductOptions(MatrixOptions):
    shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of both matrices (default: inferred)"] = (
        None
    )
    left_shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of the left one"] = None
    right_shape: Annotated[Pair | None, parse_shape, "ROWSxCOLS of the right one"] = None
    transpose_left: Annotated[bool, "multiply by the transpose of the left one"] = False
    transpose_right: Annotated[bool, "multiply by the transpose of the right one"] = False
    sparse: Sparse = False


def plan_product(
    algorithm: str | None, options: ProductOptions, inputs: Inputs, output: Output, context: Context
) -> Plan:
    left, right = (
        replace(options, shape=shape or options.shape)
        for shape in (options.left_shape, options.right_shape)
    )
    sources = context.world.once(lambda: open_operands(inputs, (left, right), context))
    sources = (
        _turned(sources[0], options.transpose_left),
        _turned(sources[1], options.transpose_right),
    )
    context.world.once(lambda: _check_inner(*sources))
    target = Destination(output, context, options, options.sparse)
    product = Product(sources, options.missing, target, context)
    if algorithm in ("one-pass", "two-pass"):
        return _by_cell(product, algorithm, "", context)
    if not algorithm and context.journal.remember(
        "by rows", lambda: _prefers_rows(product, context)
    ):
        left_cells, array = sources
        assert isinstance(left_cells, CellSource) and isinstance(array, ArraySource)
        method = "by rows: each cell of the left matrix took a row of the right"
        return Plan(
            [RowStage(product, left_cells, array, context)],
            lambda: product.summarise(sources, method),
        )
    if context.corrections.get("sparse") or _prefers_cells(product, algorithm):
        return _by_cell(product, "two-pass", "; blocks would hold mostly zeros", context)
    return _by_block(product, algorithm, output, context)


def _check_inner(left: Matrix, right: Matrix) -> None:
    """A product goes by position, so an axis of one name must have one order."""
    ours, theirs = (getattr(source, "labels", None) for source in (left, right))
    if ours and theirs and (a := ours.along(-1)) and (b := theirs.along(-2)) and a.name == b.name:
        from mpimr._arrays.grids import has_same_values

        if not has_same_values(a, b):
            raise Error(f"{left.path} and {right.path} differ in their values of {a.name}")


def _turned(source: Matrix, is_wanted: bool) -> Matrix:
    if not is_wanted:
        return source
    if isinstance(source, CellSource):
        return Turned(source)
    from mpimr._arrays.views import Permuted

    *first, down, across = axes_of(source.form)
    return Permuted(source, [*first, across, down])


def _prefers_rows(product: Product, context: Context) -> bool:
    """Whether a sparse matrix multiplies an array, in floats, with nothing for no data."""
    left, right = product.sources
    if not isinstance(left, CellSource) or not isinstance(right, ArraySource):
        return False
    is_plain = product.missing == "zero" and left.nodata is None and right.nodata is None
    is_sparse = 20 * guess_cells(left) < math.prod(left.estimate) and not product.target.sparse
    is_real = "f" in (left.dtype.kind, right.dtype.kind)
    return is_plain and is_sparse and is_real and UNSUITED not in context.corrections


def _prefers_cells(product: Product, algorithm: str | None) -> bool:
    """Whether two-pass would be faster than blocks: 100 times, if blocks were requested."""
    left, right = (s.estimate if isinstance(s, CellSource) else s.shape for s in product.sources)
    height, depth, width = left[-2], max(left[-1], right[-2]), right[-1]
    cells = [
        min(guess_cells(source), math.prod(shape))
        for source, shape in zip(product.sources, (left, right), strict=True)
    ]
    by_cell = SECONDS_PER_RECORD * (sum(cells) + math.prod(cells) / depth)
    by_block = SECONDS_PER_PRODUCT * height * depth * width + SECONDS_PER_CELL * (
        depth * (height + width) + height * width * product.target.sparse
    )
    return by_block > max(by_cell * (100 if algorithm else 1), 1)


def _by_block(product: Product, algorithm: str | None, output: Output, context: Context) -> Plan:
    """Listed cells are first shuffled into tiles, and kept as an array that any rank can read."""

    def check(form: ArrayForm) -> None:
        if _prefers_cells(product, algorithm):  # samples had suggested a smaller shape
            raise Replan({"sparse": True})

    stages: list[Stage] = []
    arrays, copy = [], Pool("max", 1)
    for side, source in enumerate(product.sources):
        if isinstance(source, CellSource):
            name, array = f"{SIDES[side]} tiles", TemporaryArray(output, side, context)
            stages.append(CellStage(name, source, copy, product.missing, check, array, context))
            source = array.source
        arrays.append(source)
    multiply = MultiplyStage(product, arrays, algorithm, context)
    multiply.counts_input = not stages
    return Plan([*stages, multiply], lambda: product.summarise(product.sources, multiply.method))


def _by_cell(product: Product, algorithm: str, reason: str, context: Context) -> Plan:
    (first, left), (second, right) = (
        list_cells(f"{side} survey", source, product.missing, True, context)
        for side, source in zip(SIDES, product.sources, strict=True)
    )
    operands, stages = Operands(product, (left, right), context), first + second
    if algorithm == "one-pass":
        stages += [OnePass(operands, context)]
    else:
        stages += [join := InnerJoin(operands, context), Sums(operands, join, context)]

    def summarise() -> list[str]:
        records = show_count(context.total(context.counters["mapped_records"]), "record")
        return product.summarise((left, right), f"by {algorithm}: {records} mapped{reason}")

    return Plan(stages, summarise)


class ProductJob(MatrixJob):
    _common = ProductOptions

    def _may_suit(self, format: Format) -> object:
        return False  # a product has no named axes

    def _planner(self, options: dict[str, Any]) -> Planner:
        own, common = self._divide(options)
        if (algorithm := self._function(**own)) not in (None, *ALGORITHMS):
            raise UsageError(f"a product's algorithm is one of {', '.join(ALGORITHMS)}")
        return partial(plan_product, algorithm, common)


def product(function: Callable[..., str | None]) -> Job:
    """Makes a job that multiplies two matrices. `function` maps the job's options to an algorithm.

    That is "blocked", "broadcast", "one-pass", "two-pass", or None for the one that suits.

    >>> @mr.product
    ... def multiply(*, sparse=False):
    ...     return "two-pass" if sparse else None
    """
    return ProductJob(function)
