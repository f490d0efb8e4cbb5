"""The decorator `mr.steps`, for a job that is a chain of others."""

import inspect
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._base.options import Option
from mpimr._io.form import Content
from mpimr._kinds.job import Function, Job


class Steps(Job):
    content: Content | None = None  # what its last step writes, if that is known beforehand

    def _writes(self, options: dict[str, Any]) -> Content | None:
        return self.content

    def _options(self) -> tuple[Option, ...]:
        return tuple(option for option in super()._options() if option.name != "output")


def steps(function: Function) -> Job:
    """Makes one job of a function that runs others: `function(*inputs, output, **options)`.

    It runs on every rank. Its last `mr.run` writes `output`; those that name no output write
    temporary results, and all use the engine that the whole was given.

    >>> @mr.steps
    ... def shrink_twice(*inputs, output, window=2):
    ...     half = mr.run("maxpool", *inputs, window=window)
    ...     mr.run("maxpool", half, output=output, window=window)
    """
    if "output" not in inspect.signature(function).parameters:
        raise UsageError(f"{function.__name__} must take the keyword `output`, and write to it")
    return Steps(function)
