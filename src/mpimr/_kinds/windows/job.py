"""The decorators `mr.windows` and `mr.stencil`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mpimr._base.options import Option
from mpimr._kinds.job import Function, Job, MatrixJob, Planner
from mpimr._kinds.windows.layer import Layer
from mpimr._kinds.windows.passes import WindowOptions, plan_windows
from mpimr._kinds.windows.stencil import Stencil

Size = int | str | tuple[int, int]  # 5, "5x3" or (5, 3)

# Default help text for options that have these names.
_HELP = {
    "window": "the window's size: 5, or ROWSxCOLS",
    "stride": "the step between windows (for pooling, the window by default)",
    "padding": "cells added on each side; for a filter, `same` keeps the shape",
    "ceil": "keep the partial windows at the bottom and on the right",
}


class WindowJob(MatrixJob):
    _common = WindowOptions

    def __init__(self, function: Function, make_layer: Callable[..., Layer]) -> None:
        super().__init__(function)
        self._make_layer = make_layer

    def _options(self) -> tuple[Option, ...]:
        return tuple(replace(o, help=o.help or _HELP.get(o.name, "")) for o in super()._options())

    def _planner(self, options: dict[str, Any]) -> Planner:
        own, common = self._divide(options)
        return partial(plan_windows, partial(self._make_layer, **own), common)


def windows(function: Callable[..., Layer]) -> Job:
    """Makes a job of a `function` from options to a layer, such as `mr.Pool` or `mr.Conv2d`.

    The job also has the options of every window job: --sparse, --shape, --dtype and the rest.

    >>> @mr.windows
    ... def shrink(*, by: mr.Size = 2):
    ...     return mr.Pool("mean", by)
    """
    return WindowJob(function, function)


def stencil(*, window: Any, stride: Any = 1, padding: Any = 0) -> Callable[[Function], Job]:
    """Makes a job of a function from a tile of whole windows to a value for each window.

    `window`, `stride` and `padding` are each 5, "5x3" or (5, 3). Padding is zeros, and may be
    "same". A cell with no data is NaN.

    >>> @mr.stencil(window=(1, 2))
    ... def slope(tile):
    ...     return tile[:, 1:] - tile[:, :-1]
    """

    def make(function: Function) -> Job:
        return WindowJob(
            function,
            lambda **options: Stencil(partial(function, **options), window, stride, padding),
        )

    return make
