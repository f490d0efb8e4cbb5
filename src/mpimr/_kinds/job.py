"""What every job has in common, and the job that is a chain of others."""

import inspect
from collections.abc import Callable
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._base.options import Option, options_of
from mpimr._kinds.work import Work

Function = Callable[..., Any]


class Job:
    """What `mr.run` and `mpimr run` take. `mr.job` and the other decorators make one of `function`.

    Its `name` is the function's, and `name + suffix` is its default output. Calling a job calls the
    function, which suits a unit test:

    >>> @mr.job(reduce=mr.sum)
    ... def words(line):
    ...     yield from ((word, 1) for word in line.split())
    >>> list(words("to be"))
    [('to', 1), ('be', 1)]
    """

    suffix = ".h5"  # of the default output

    def __init__(self, function: Function) -> None:
        self._function = function
        self.name: str = getattr(function, "__name__", "job")
        self.__doc__ = inspect.getdoc(function)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __repr__(self) -> str:
        return f"<mpimr job {self.name}>"

    def _options(self) -> tuple[Option, ...]:
        return options_of(self._function)

    def _functions(self) -> list[Function]:
        """The user's code, which a checkpoint depends on."""
        return [self._function]

    def _work(self, options: dict[str, Any]) -> Work:
        raise NotImplementedError

    def _translate(self, arguments: list[str]) -> list[str]:
        """The command line after the job's name, from another program's spelling into ours."""
        return arguments


class JobOfAKind(Job):
    """It also has the options that are the fields of `_common`, unless it declares its own."""

    _common: type

    def _options(self) -> tuple[Option, ...]:
        own = options_of(self._function)
        names = {option.name for option in own}
        return own + tuple(o for o in options_of(self._common) if o.name not in names)

    def _divide(self, options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The function's own options, and a `_common` made of the rest."""
        rest = dict(options)
        own = {option.name: rest.pop(option.name) for option in options_of(self._function)}
        return own, self._common(**rest)


class Steps(Job):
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
