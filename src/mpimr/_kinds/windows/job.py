"""The decorators `mr.windows` and `mr.stencil`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mpimr._base.options import Option
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._kinds.job import Inputs, Job, MatrixJob, Planner
from mpimr._kinds.provided import Arguments, Function, Makers, Provided
from mpimr._kinds.windows.extent import Extent
from mpimr._kinds.windows.layer import Layer, PaddingMode
from mpimr._kinds.windows.passes import WindowOptions, plan_windows
from mpimr._kinds.windows.stencil import Stencil
from mpimr._output.file import Output

# 5, "5x3", (3, 5, 5), "lat=4,lon=4" or {"time": "all"}
Size = int | str | tuple[int | str, ...] | dict[str, int | str]

# Default help text for options that have these names.
_HELP = {
    "window": "the window's size: 5, 5x3, 3x5x5, or by name as in lat=4,lon=4 or time=all",
    "stride": "the step between windows (for pooling, the window by default)",
    "padding": "cells added on each side; for a filter, `same` keeps the shape",
    "ceil": "keep the partial windows at the end of each axis",
    "padding_mode": "what is past the edge (default: nodata if there are coordinates, or zeros)",
}


class WindowJob(MatrixJob):
    _common = WindowOptions

    def __init__(self, function: Function, make_layer: Callable[[Function], Layer]) -> None:
        """`make_layer` gets the function, with its options given."""
        super().__init__(function)
        self._make_layer = make_layer

    def _options(self) -> tuple[Option, ...]:
        return tuple(replace(o, help=o.help or _HELP.get(o.name, "")) for o in super()._options())

    def _planner(self, options: dict[str, Any]) -> Planner:
        own, common = self._divide(options)

        def plan(inputs: Inputs, output: Output, context: Context) -> Plan:
            return plan_windows(self._layer(own, context.world), common, inputs, output, context)

        return plan

    def _layer(self, options: dict[str, Any], world: World | None = None) -> Layer:
        """With no `world`, each rank makes its own side data."""
        return self._make_layer(
            Arguments(self._provided, options, world or World()).bind(self._function)
        )


def windows(function: Callable[..., Layer]) -> Job:
    """Makes a job of a `function` from options to a layer, such as `mr.Pool` or `mr.Conv2d`.

    The job also has the options of every window job: --sparse, --shape, --dtype and the rest.

    >>> @mr.windows
    ... def shrink(*, by: mr.Size = 2):
    ...     return mr.Pool("mean", by)
    """
    return WindowJob(function, lambda bound: bound())


def stencil(
    *,
    window: Any,
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: PaddingMode | None = None,
    stack: bool = False,
    side: Makers = None,
    setup: Makers = None,
) -> Callable[[Function], Job]:
    """Makes a job of a function from a tile of whole windows to a value for each window.

    The function has a parameter for each input. A cell with no data is NaN.

    window, stride, padding: each an `mr.Size`, such as 5 or "3x5x5". The padding may be "same".
    padding_mode: as in `mr.Pool`. With "nodata", the padding is NaN.
    stack: a tile has all the bands, as (bands, rows, cols). The result may have bands too.
    side, setup: as in `mr.job`.

    >>> @mr.stencil(window=(1, 2))
    ... def slope(tile):
    ...     return tile[:, 1:] - tile[:, :-1]
    """

    def make(function: Function) -> Job:
        positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        arity = 1
        with suppress(ValueError):  # a built-in has no signature
            parameters = inspect.signature(function).parameters.values()
            arity = max(sum(p.kind in positional and p.default is p.empty for p in parameters), 1)

        def make_layer(bound: Function) -> Layer:
            extent = Extent.parse(window, stride, padding, ceil=False, is_disjoint=False)
            return Stencil(bound, extent, padding_mode, stack, arity)

        made = WindowJob(function, make_layer)
        made._provided = Provided(side, setup)
        return made

    return make
