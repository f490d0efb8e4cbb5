"""`convert` with --chunks: blocks of whole chunks of the result, which are written as they are."""

from typing import Any

from mpimr._arrays.source import ArraySource
from mpimr._base.boxes import corner_of
from mpimr._base.types import Array, Box
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._inputs.files import flatten
from mpimr._inputs.matrix import open_matrix
from mpimr._kinds.blocks.cutting import Cutting
from mpimr._kinds.blocks.stage import BlockStage
from mpimr._kinds.job import Inputs, Planner
from mpimr._kinds.provided import Function
from mpimr._kinds.windows.destination import Destination
from mpimr._kinds.windows.job import WindowJob
from mpimr._output.file import Output


class CopyJob(WindowJob):
    """For a `function` whose layer changes nothing."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, lambda bound: bound())

    def _planner(self, options: dict[str, Any]) -> Planner:
        by_windows, (_, common) = super()._planner(options), self._divide(options)

        def plan(inputs: Inputs, output: Output, context: Context) -> Plan:
            files = flatten(inputs)
            source = context.world.once(lambda: open_matrix(files, common, context))
            if not isinstance(source, ArraySource):
                return by_windows(inputs, output, context)
            return _plan_copy(source, Destination(output, context, common), context)

        return plan if common.chunks else by_windows


def _plan_copy(source: ArraySource, target: Destination, context: Context) -> Plan:
    cutting = Cutting([source])
    cutting.align = dict(zip(cutting.axes, target.chunks_of(source.form) or (), strict=True))
    return Plan([_CopyStage(cutting, target, context)], lambda: [f"{target.form}"])


class _CopyStage(BlockStage):
    def start(self) -> None:
        super().start()
        self._target.open(self._sources[0].form, self._cutting.tiles.steps)

    def take(self, box: Box, arrays: list[Array]) -> None:
        (source,), (values,), target = self._sources, arrays, self._target
        if values.dtype.kind != "f" and (target.form.dtype, target.form.fill) == (
            values.dtype,
            source.nodata,
        ):
            target.sink.put(corner_of(box), values)  # a float could not hold every integer
        else:
            target.put(corner_of(box), source.with_nan(values))

    def finish(self) -> None:
        self._target.complete()
