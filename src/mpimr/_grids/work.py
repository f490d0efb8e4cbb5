"""A window job from end to end."""

import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.stage import execute
from mpimr._errors import Error
from mpimr._formats import matrix_sink
from mpimr._formats.matrix import MatrixOptions, open_matrix
from mpimr._formats.matrix_sink import Form, MatrixSink, open_matrix_sink
from mpimr._formats.output import Output
from mpimr._formats.source import ArraySource
from mpimr._grids.array_stage import ArrayStage
from mpimr._grids.cell_stage import CellStage
from mpimr._grids.layer import Layer
from mpimr._units import GIB, show_count, show_shape, show_size
from mpimr._work import Inputs, Work, Written


@dataclass
class WindowWork(Work):
    make_layer: Callable[[], Layer]
    options: MatrixOptions
    formats = matrix_sink.FORMATS

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        paths = [path for files in inputs for path in files]
        layer = self.make_layer()
        source = context.world.once(lambda: open_matrix(paths, self.options, context))
        forms: list[Form] = []

        def open_sink(given: Form) -> tuple[Form, MatrixSink]:
            result = layer.result(given)
            written = replace(result, dtype=np.dtype(self.options.dtype or result.dtype))
            if not isinstance(source, ArraySource):
                context.world.once(lambda: _check_size(given, written, source.size, output))
            forms[:] = given, written
            return result, open_matrix_sink(output, written, context)

        stage = (
            ArrayStage(source, layer, open_sink, context)
            if isinstance(source, ArraySource)
            else CellStage(source, layer, self.options.missing, open_sink, context)
        )
        execute(stage, context)
        stage.complete()
        context.notes[:0] = self._describe(layer, forms[0], forms[1], context)
        return Written(matrix=forms[1])

    def _describe(self, layer: Layer, given: Form, result: Form, context: Context) -> list[str]:
        sides = zip(layer.axes, given.shape[-2:], result.shape[-2:], strict=True)
        reached = math.prod(
            min(max(axis.span(range(n)).stop, 0), cells) for axis, cells, n in sides
        )
        past = math.prod(given.shape[-2:]) - reached
        meaning = " (no data)" if self.options.missing == "skip" else " (read as 0)"
        unlisted = context.counters["unlisted_cells"]
        return [
            f"{given} -> {result}, "
            f"window {show_shape(layer.window)}, stride {show_shape(layer.stride)}",
            f"{show_count(unlisted, 'cell')} unlisted{meaning if unlisted else ''}, "
            f"{past:,} past the last whole window"
            + (" (--ceil adds partial windows)" if past and not layer.axes[0].ceil else ""),
        ]


def _check_size(given: Form, result: Form, input_size: int, output: Output) -> None:
    """One stray index must not fill a disk."""
    free = shutil.disk_usage(os.path.dirname(output.partial)).free
    if result.size > free:
        fault = f"but the disk has only {show_size(free)} of space left"
    elif result.size > max(16 * GIB, 1000 * input_size):
        fault = f"from only {show_size(input_size)} of input"
    else:
        return
    raise Error(
        f"the result would be {show_shape(result.shape)}, {show_size(result.size)}, {fault}. "
        f"The largest indices are row {given.shape[0] - 1} and column {given.shape[1] - 1}; "
        "if those are right, and most cells are 0, pass --sparse"
    )
