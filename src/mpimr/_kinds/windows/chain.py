"""Layers that are fused on the tile: each tile goes through all of them while it is in cache."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from mpimr._arrays.form import ArrayForm, fit
from mpimr._base.boxes import overlap
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, DType
from mpimr._engine.context import Budget
from mpimr._kinds.windows.axis import Axis
from mpimr._kinds.windows.block import Block, Listed
from mpimr._kinds.windows.layer import Layer, float_type
from mpimr._kinds.windows.meaning import Meaning
from mpimr._kinds.windows.pool import Pool
from mpimr._kinds.windows.tiling import BYTES_PER_CELL


class Relu(Layer):
    meaning = Meaning.UNITS

    def dtype(self, form: ArrayForm) -> DType:
        return float_type(form.dtype) if form.nodata else form.dtype

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        values = block.tile((rows, cols), block.values.dtype, 0)
        return _rectify(values, None if block.valid is None else block.mask((rows, cols), True))

    def fold(self, listed: Listed) -> Array:
        return _rectify(listed.filled(listed.values.dtype, 0), listed.valid)[None]


def _rectify(values: Array, valid: Array | None) -> Array:
    out = np.maximum(values, values.dtype.type(0))
    return out if valid is None else np.where(valid, fit(out, float_type(out.dtype)), np.nan)


class Sequential(Layer):
    """Several layers in a row. If all are plain, it is one layer too.

    Its window then covers all the cells that one result needs.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = tuple(part for layer in layers for part in layer.parts)
        if any(part.arity > 1 for part in self._layers[1:]):
            raise UsageError("only the first layer of a pipeline can take several inputs")
        self.axes = tuple(reduce(Axis.then, (p.axes[i] for p in self._layers)) for i in (0, 1))
        self.depth = max(part.depth for part in self._layers)
        self._steps = _relu_after_pools(self._layers)
        self._forms: dict[ArrayForm, list[ArrayForm]] = {}

    @property
    def parts(self) -> tuple[Layer, ...]:
        return self._layers

    @property
    def is_plain(self) -> bool:
        return all(part.is_plain for part in self._layers)

    @property
    def mixes(self) -> bool:  # type: ignore[override]
        return any(part.mixes for part in self._layers)

    def padded_for(self, form: ArrayForm) -> Layer:
        return Sequential([part.padded_for(form) for part in self._layers])

    def result(self, form: ArrayForm) -> ArrayForm:
        for number, layer in enumerate(self._layers, 1):
            try:
                form = layer.result(form)
            except Error as error:
                raise type(error)(f"layer {number}: {error}") from error
        return form

    def dtype(self, form: ArrayForm) -> DType:
        return self.result(form).dtype

    def apply(self, block: Block, rows: range, cols: range) -> Array:
        nodata = block.valid is not None
        given = ArrayForm((len(block.values), *block.shape), block.values.dtype, nodata)
        if given not in self._forms:
            self._forms[given] = [
                *accumulate(self._steps, lambda f, step: step.result(f), initial=given)
            ]
        forms = self._forms[given]

        # Work backwards to find the region that each layer must produce, then compute forwards.
        wanted = [(rows, cols)]
        for layer, form in zip(self._steps[:0:-1], forms[-2:0:-1], strict=True):
            (down, across), (height, width) = layer.cover(wanted[-1]), form.shape[-2:]
            inside = overlap(down, range(height)), overlap(across, range(width))
            wanted.append(inside if all(wanted[-1]) and all(inside) else (range(0), range(0)))
        for layer, form, (rows, cols) in zip(self._steps, forms[1:], wanted[::-1], strict=True):
            if rows:
                values = fit(layer.apply(block, rows, cols), form.dtype)
            else:  # the next layer's windows hold only padding
                values = np.empty((math.prod(form.shape[:-2]), 0, 0), form.dtype)
            valid = ~np.isnan(values) if nodata else None
            block = Block(values, (rows.start, cols.start), form.shape[-2:], valid)
        return block.values

    def fold(self, listed: Listed) -> Array:
        raise NotImplementedError("listed cells go through one layer at a time")


def _relu_after_pools(layers: Sequence[Layer]) -> list[Layer]:
    """Moves relu after a max or min pool. The result is the same, and relu sees fewer values."""
    steps = [*layers]
    for i in range(1, len(steps)):
        step = steps[i]
        if isinstance(steps[i - 1], Relu) and isinstance(step, Pool) and step.how in ("max", "min"):
            steps[i - 1], steps[i] = step, steps[i - 1]
    return steps


def fuse(layers: Sequence[Layer], budget: Budget) -> Iterator[Layer]:
    """Groups layers into chains. Tiles recompute their halos, so a chain's must stay small."""
    group = None
    for layer in layers:
        if group is None:
            group = layer
            continue
        longer = Sequential([group, layer])
        area = math.prod(longer.window)
        small = 64 * area * longer.depth <= max(budget.tile, 1 << 16)
        barely_grown = area <= 2 * max(math.prod(part.window) for part in longer.parts)
        fits = 4 * BYTES_PER_CELL * area * longer.depth <= budget.total
        if longer.is_plain and (small or (barely_grown and fits)):
            group = longer
        else:
            yield group
            group = layer
    if group:
        yield group
