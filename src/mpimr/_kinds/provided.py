"""`side` and `setup`: values that a job makes once, for any of its functions to ask for."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from mpimr._base.errors import Error, UsageError, blame
from mpimr._base.options import Option, options_of
from mpimr._comm.world import World

Function = Callable[..., Any]
Makers = Mapping[str, Function] | None


class Provided:
    def __init__(self, side: Makers, setup: Makers) -> None:
        self.side, self.setup = dict(side or {}), dict(setup or {})
        self.functions = [*self.side.values(), *self.setup.values()]
        if not all(map(callable, self.functions)):
            raise UsageError(
                "`side` and `setup` take a function for each name, which makes its value"
            )

    def options(self, functions: Iterable[Function]) -> tuple[Option, ...]:
        """The keyword-only parameters of these functions and of its own, less what it provides."""
        found: dict[str, Option] = {}
        for function in (*functions, *self.functions):
            for option in options_of(function):
                if option.name not in self.side and option.name not in self.setup:
                    found.setdefault(option.name, option)
        return tuple(found.values())


class Arguments:
    """The keyword arguments that a job's functions may ask for, on one rank."""

    def __init__(self, provided: Provided, options: dict[str, Any], world: World) -> None:
        self._values = dict(options)
        for name, load in provided.side.items():
            self._values[name] = self._share(name, load, world)
        for name, make in provided.setup.items():
            self._values[name] = self._call(make)

    def bind(self, function: Function) -> Function:
        wanted = {
            o.name: self._values[o.name] for o in options_of(function) if o.name in self._values
        }
        return partial(function, **wanted) if wanted else function

    def _share(self, name: str, load: Function, world: World) -> Any:
        value = self._call(load) if world.rank == 0 else None
        if world.size == 1:
            return value
        pickled = world.once(lambda: _pickled(name, value))
        return value if world.rank == 0 else pickle.loads(pickled)

    def _call(self, function: Function) -> Any:
        try:
            return self.bind(function)()
        except (Exception, SystemExit) as error:
            raise blame(error, f"{name_of(function)} failed") from error


def _pickled(name: str, value: Any) -> bytes:
    import cloudpickle  # for lambdas, and the classes of a notebook

    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise Error(
            f"the side data {name!r} cannot be sent to other ranks: {error}. Make it in `setup`"
        ) from error


def name_of(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__name__", "the function")
