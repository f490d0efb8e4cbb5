"""A product of arrays. Each task is a block of the result, which BLAS computes."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import astuple, dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from mpimr._arrays.form import ArrayForm, fit
from mpimr._arrays.source import ArraySource, has_data
from mpimr._base.boxes import ceil_div, overlap
from mpimr._base.errors import Replan, UsageError
from mpimr._base.types import Array
from mpimr._base.units import MIB, clamp, show_size
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._kinds.products.exact import FloatSum, IntegerSum
from mpimr._kinds.products.product import SIDES, Product

LARGEST_SIDE = 4096  # of a block; larger blocks are no faster, and delay interrupts


@dataclass(frozen=True)
class Blocking:
    """A task is `height` by `width` of the result and takes the inner side in steps of `depth`."""

    height: int
    depth: int
    width: int
    whole: int | None = None  # the operand that every rank holds, if one is broadcast

    @property
    def cells(self) -> int:
        return self.height * self.width + self.depth * (self.height + self.width)


def plan_blocks(
    sides: tuple[int, int, int], result: ArrayForm, algorithm: str | None, context: Context
) -> Blocking:
    height, depth, width = sides
    real = result.dtype.kind == "f"
    itemsize = max(result.dtype.itemsize, 4)
    # The other 3/8 of the budget is left for BLAS and for converting an operand.
    cells = max(context.budget.total * 5 // 8 // itemsize, 1024)
    arrays, ranks = (FloatSum if real else IntegerSum).ARRAYS, len(context.mappers)

    whole, strip = (1, height) if width <= height else (0, width)
    held = depth * min(height, width) * (1 if real else 3)
    if algorithm == "broadcast" and held > cells * 3 // 4:
        needed = show_size(held * itemsize * 32 // 15 + MIB)
        raise UsageError(
            f"to broadcast the smaller matrix needs --memory-per-rank {needed.replace(' ', '')} "
            "or more; --algorithm blocked needs no more than it is given"
        )
    # Every rank reads all of a broadcast matrix, which pays off only if the other is large.
    if algorithm == "broadcast" or (
        not algorithm and held <= cells // 2 and 4 * strip >= ranks * min(height, width)
    ):
        most = (cells - held) // (2 * depth + arrays * min(height, width))
        side = ceil_div(strip, _round_up(ceil_div(strip, clamp(most, 1, LARGEST_SIDE)), ranks))
        return Blocking(side, depth, width, 1) if whole else Blocking(height, depth, side, 0)

    side = min(math.isqrt(cells // (arrays + 1)), LARGEST_SIDE)
    down, across = ceil_div(height, side), ceil_div(width, side)
    while down * across < min(8 * ranks, height * width) and down * across % ranks:
        taller = height / down >= width / across
        down, across = down + taller, across + (not taller)
    rows, cols = ceil_div(height, down), ceil_div(width, across)
    most = max((cells - arrays * rows * cols) // ((rows + cols) * (1 if real else 3)), 1)
    most = min(most, LARGEST_SIDE**2 // max(rows, cols))
    return Blocking(rows, ceil_div(depth, ceil_div(depth, most)), cols)


def _round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def blas_threads(context: Context) -> int:
    """Divides the cores that this rank may use among the mappers that share them."""
    world, cores = context.world, os.cpu_count() or 1
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(cores))
    places = world.merge((world.hosts[world.rank], allowed), list)
    sharers = sum(
        host == world.hosts[world.rank] and bool(theirs & allowed)
        for host, theirs in places[: len(context.mappers)]
    )
    return max(len(allowed) // max(sharers, 1), 1)


class MultiplyStage(Stage):
    """Multiplies block by block. If the inner sides differ, the shorter is padded with zeros."""

    activity = "multiply"
    resumes = ("map",)
    splits_are_known = False

    def __init__(
        self, product: Product, arrays: list[ArraySource], algorithm: str | None, context: Context
    ) -> None:
        super().__init__("multiply", arrays, product.target, context)
        self._product, self._operands, self._algorithm = product, arrays, algorithm

    def start(self) -> None:
        context, (left, right) = self.context, self._operands
        self._result = result = self._product.open()
        self._depth = max(left.shape[-1], right.shape[-2])
        sides = result.shape[0], self._depth, result.shape[1]
        planned = plan_blocks(sides, result, self._algorithm, context)
        self._blocking = blocking = Blocking(*self.remember("blocks", lambda: astuple(planned)))
        if blocking.cells > planned.cells and 8 * blocking.cells > context.budget.total:
            raise Replan({"memory": context.budget.total})  # it was saved with a larger budget
        self._across = ceil_div(result.shape[1], blocking.width)
        self._tasks = ceil_div(result.shape[0], blocking.height) * self._across
        self._threads = blas_threads(context)
        self._whole: Array | None = None
        self._real = result.dtype.kind == "f"
        self._dtype = np.promote_types(result.dtype, np.float32)

    def splits(self) -> Iterator[Split]:
        for task in range(self._tasks):
            size = self.size * (task + 1) // self._tasks - self.size * task // self._tasks
            yield Split(0, task, task + 1, size)

    def locate(self, split: Split) -> str:
        return f"block {split.start:,} of the product"

    def map(self, splits: Iterator[Split], store: Store) -> None:
        blocking, (height, width) = self._blocking, self._result.shape
        total = (
            FloatSum(self._dtype, blocking.height * blocking.width) if self._real else IntegerSum()
        )
        with threadpool_limits(self._threads, "blas"), ThreadPoolExecutor(1) as blas:
            for split in splits:
                down, across = divmod(split.start, self._across)
                rows = range(height)[down * blocking.height :][: blocking.height]
                cols = range(width)[across * blocking.width :][: blocking.width]
                for start in range(0, self._depth, blocking.depth):
                    inner = range(start, min(start + blocking.depth, self._depth))
                    product = blas.submit(
                        total.add, self._read(0, rows, inner), self._read(1, inner, cols)
                    )
                    while wait([product], 0.01).not_done:  # keep serving other ranks
                        self.context.poll()
                    product.result()
                    self.context.trace.advance(split.size * len(inner) // self._depth)
                self._product.target.write(
                    rows.start, cols.start, fit(total.take(), self._result.dtype)[None]
                )

    def finish(self) -> None:
        self._product.target.complete()

    @property
    def method(self) -> str:
        height, depth, width, whole = astuple(self._blocking)
        blocks = f"in blocks of {height}x{width}"
        if whole is None:
            return f"by blocked: {blocks}, {depth} deep"
        return f"by broadcast: each rank held the {SIDES[whole]} matrix, and worked {blocks}"

    def _read(self, side: int, rows: range, cols: range) -> Array:
        if side == self._blocking.whole and self._whole is not None:
            return self._whole
        source = self._operands[side]
        held = overlap(rows, range(source.shape[-2])), overlap(cols, range(source.shape[-1]))
        with self.context.trace.phase("read"):
            values = source.read(*held)[0] if all(held) else np.zeros((0, 0), source.dtype)
        if (valid := has_data(values, source.nodata)) is not None:
            values = np.where(valid, values.astype(self._dtype), np.nan)
        if values.shape != (len(rows), len(cols)):
            values = np.pad(
                values, [(0, len(rows) - len(values)), (0, len(cols) - values.shape[1])]
            )
        values = values.astype(self._dtype, copy=False) if self._real else values
        if side == self._blocking.whole:
            self._whole = values
            self.context.counters["broadcast_bytes"] += values.nbytes
        return values
