"""Sends a call to other processes, with the present state of the user's modules.

cloudpickle sends a module, and a function or class in one, as its name. The receiver imports the
file, and so would miss an assignment such as `config.LIMIT = 5`. So each attribute that the
call's code can reach travels too, and replaces the receiver's own if the two differ.
"""

import importlib
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from mpimr._base.errors import UsageError
from mpimr._base.users_code import SCRIPTS, is_users_own, names_in

Place = tuple[str, str, str]  # a module, a class in it or "", and an attribute of that
_WAY_OUT = "Make such objects in the job's `setup`"


class Parcel(NamedTuple):
    call: bytes  # with the functions and classes that it uses of the caller's script
    state: dict[Place, bytes | str]  # for a value that cannot be pickled, the name of its type
    script: str | None

    def open(self) -> Any:
        """Sets the state, and returns the call."""
        for place, sent in self.state.items():
            _assign(place, sent)
        call, own = pickle.loads(self.call)
        # A pool in the job finds the script's functions by name, or runs the script to get them.
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(own, __file__=self.script)
        return call


def wrap(call: Any, functions: Sequence[Any] = ()) -> Parcel:
    """`functions` are those of a job that the call will find by its name."""
    walk, main = _Walk(), vars(sys.modules["__main__"])
    try:
        walk.dumps(call)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"the job cannot be sent to other ranks: {error}. {_WAY_OUT}") from error
    own = {name: value for name, value in main.items() if id(value) in walk.met}
    for function in functions:
        _pickled(function, walk)
    state: dict[Place, bytes | str] = {}
    while fresh := {place: value for place, value in walk.reached() if place not in state}:
        state |= {place: _pickled(value, walk) for place, value in fresh.items()}
    return Parcel(cloudpickle.dumps((call, own)), state, main.get("__file__"))


class _Walk:
    """Pickles values, and notes the user's functions, classes and modules that they hold."""

    def __init__(self) -> None:
        self.met: dict[int, Any] = {}

    def dumps(self, value: Any) -> bytes:
        _Pickler(file := io.BytesIO(), self).dump(value)
        return file.getvalue()

    def note(self, value: Any) -> None:
        if isinstance(value, FunctionType | type | ModuleType):
            if is_users_own(value):
                self.met[id(value)] = value
        elif not isinstance(value, staticmethod | classmethod) and not callable(value):
            return
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # as by functools.cache
            self.note(wrapped)

    def reached(self) -> Iterator[tuple[Place, Any]]:
        """The attributes whose names are in the code that has been met."""
        codes = [(f, f.__code__) for f in self.met.values() if isinstance(f, FunctionType)]
        names = {name for _, code in codes for name in names_in(code)}
        # A string may be an argument of `getattr`.
        names |= {it for _, code in codes for it in code.co_consts if isinstance(it, str)}
        for name in names & sys.modules.keys():  # which a function may import for itself
            self.note(sys.modules[name])
        for each in [*self.met.values()]:
            if isinstance(each, FunctionType):
                module, inner = each.__globals__.get("__name__", ""), ""
                values, wanted = each.__globals__, {*names_in(each.__code__)}
            else:
                is_class = isinstance(each, type)
                module, inner = (
                    (each.__module__, each.__qualname__) if is_class else (each.__name__, "")
                )
                values, wanted = dict(vars(each)), names
                for base in each.__bases__ if is_class else ():
                    self.note(base)
                for method in values.values() if is_class else ():
                    self.note(getattr(method, "fget", method))
            if _is_importable(module) and "<locals>" not in inner:
                public = sorted(name for name in wanted & values.keys() if name[:2] != "__")
                yield from (((module, inner, name), values[name]) for name in public)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, walk: _Walk) -> None:
        super().__init__(file)
        self._walk = walk

    def reducer_override(self, value: Any) -> Any:
        self._walk.note(value)
        return super().reducer_override(value)


def _is_importable(module: str) -> bool:
    """The caller's script travels whole, and a job's file is run anew by every call."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return bool(spec) and module != "__main__" and not module.startswith(SCRIPTS)


def _pickled(value: Any, walk: _Walk) -> bytes | str:
    with suppress(Exception):  # an object's own `__reduce__` may raise anything
        return walk.dumps(value)
    return type(value).__name__


def _assign(place: Place, sent: bytes | str) -> None:
    module, inner, name = place
    owner = importlib.import_module(module)
    owner = attrgetter(inner)(owner) if inner else owner
    # An equal value is left alone, since other objects may rely on its identity.
    if name in vars(owner) and _pickled(vars(owner)[name], _Walk()) == sent:
        return
    if isinstance(sent, str):
        shown = ".".join(filter(None, place))
        raise UsageError(
            f"{shown} is now a {sent}, which cannot be sent to other ranks. {_WAY_OUT}"
        )
    with suppress(AttributeError):  # as the member of an enum refuses
        setattr(owner, name, pickle.loads(sent))
