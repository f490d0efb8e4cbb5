"""The two operands of a product and its result, whichever algorithm computes it."""

import math
from collections.abc import Sequence

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import ArraySource, CellSource, Matrix, MatrixSource
from mpimr._base.errors import Error
from mpimr._base.units import show_count, show_shape
from mpimr._engine.context import Context
from mpimr._kinds.windows.destination import Destination, require_zeros
from mpimr._kinds.windows.layer import float_type

SIDES = ("left", "right")


class Product:
    def __init__(
        self, sources: tuple[Matrix, Matrix], missing: str, target: Destination, context: Context
    ) -> None:
        self.sources, self.missing, self.target, self._context = sources, missing, target, context
        for source in sources:
            if isinstance(source, ArraySource) and math.prod(source.shape[:-2]) > 1:
                raise Error(f"{source.path} is {show_shape(source.shape)}, and not one matrix")
            if isinstance(source, ArraySource) and context.world.rank == 0:
                context.counters["cells"] += source.count
        if sources[0].shape and sources[1].shape:
            self._check_fit(sources[0].shape, sources[1].shape)
        if target.sparse:
            require_zeros(missing)

    def open(self) -> ArrayForm:
        """Opens the target, once both operands' forms are known. Collective."""
        left, right = (source.form for source in self.sources)
        self._check_fit(left.shape, right.shape)
        real = "f" in (left.dtype.kind, right.dtype.kind)
        dtype = np.promote_types(left.dtype, right.dtype) if real else np.dtype(np.int64)
        nodata = left.nodata or right.nodata
        result = ArrayForm(
            (left.shape[-2], right.shape[-1]), float_type(dtype) if nodata else dtype, nodata
        )
        if sizes := [source.size for source in self.sources if isinstance(source, CellSource)]:
            self.target.check(result, result.shape, sum(sizes))
        self.target.open(result)
        return result

    def summarise(self, counted: Sequence[MatrixSource], method: str) -> list[str]:
        """Returns the summary lines. `counted` are the operands, or datasets of their cells."""
        unlisted = sum(source.unlisted for source in counted)
        self._context.counters["unlisted_cells"] = unlisted * (self._context.world.rank == 0)
        a, b = (source.form for source in counted)
        lines = [f"{a} @ {b} -> {self.target.form}", method]
        if a.shape[-1] == b.shape[-2]:
            return lines
        side, inner = int(a.shape[-1] > b.shape[-2]), max(a.shape[-1], b.shape[-2])
        grown = show_shape((inner, b.shape[-1]) if side else (a.shape[-2], inner))
        return [*lines, f"the {SIDES[side]} matrix is {grown}, with its last cells unlisted"]

    def _check_fit(self, left: tuple[int, ...], right: tuple[int, ...]) -> None:
        """Checks the inner sides. An inferred one may be short, as its last cells may be 0."""
        if left[-1] == right[-2]:
            return
        shorter = self.sources[side := left[-1] > right[-2]]
        is_inferred = isinstance(shorter, CellSource) and not shorter.shape and not shorter.full
        if not (is_inferred and shorter.unlisted and self.missing == "zero"):
            way = f". If its last cells are 0, and not listed, pass --{SIDES[side]}-shape"
            raise Error(
                f"the shapes {show_shape(left)} and {show_shape(right)} do not fit: the left "
                f"matrix has {show_count(left[-1], 'column')}, and the right "
                f"{show_count(right[-2], 'row')}{way * is_inferred}"
            )
