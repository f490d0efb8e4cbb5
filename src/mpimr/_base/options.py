"""Options are keyword-only parameters. One declaration serves Python, flags and the web form.

`Annotated[int, "help text"]` gives an option its help, and `Annotated[T, convert]` its own
conversion, which takes text or a Python value and raises ValueError with what it expected.
"""

import inspect
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.urls import censored, refuse_url

REQUIRED: Any = inspect.Parameter.empty


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@quick_dataclass
class Option(Value):
    name: str
    type: Any  # for a list, the type of one item
    default: Any = REQUIRED
    help: str = ""
    choices: tuple[Any, ...] = ()
    repeats: bool = False  # a list, whose flag is given once for each value
    converter: Callable[[Any], Any] | None = None

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def convert(self, value: Any) -> Any:
        """Converts text or a Python value to the option's type, or raises UsageError."""
        if value is None and self.default is None:
            return None
        if self.repeats:
            values = value if isinstance(value, list | tuple) else [value]
            return [self._convert_one(each) for each in values]
        return self._convert_one(value)

    def _convert_one(self, value: Any) -> Any:
        try:
            if self.choices:
                return _choose(value, self.choices)
            if self.type is Path:
                refuse_url(value, self.flag)
            return self.converter(value) if self.converter else _cast(value, self.type)
        except ValueError as expected:
            raise UsageError(f"{self.flag} takes {expected}, not {censored(value)!r}") from None


class Parameters:
    """A mapper's positional parameters. By default they are only `*row`."""

    def __init__(
        self,
        names: tuple[str, ...] = (),
        required: int = 0,
        is_variadic: bool = False,
        function: str = "the mapper",
    ) -> None:
        self.names, self.required, self.function = names, required, function
        self.is_variadic = is_variadic or not names

    def takes(self, count: int) -> bool:
        return self.required <= count and (self.is_variadic or count <= len(self.names))

    def __str__(self) -> str:
        return ", ".join([*self.names, *["*rest"] * self.is_variadic])


def _choose(value: Any, choices: tuple[Any, ...]) -> Any:
    for choice in choices:
        if str(choice) == str(value):
            return choice
    raise ValueError("one of " + ", ".join(map(str, choices)))


def _cast(value: Any, kind: Any) -> Any:
    casts: dict[Any, tuple[Callable[[Any], Any], str]] = {
        int: (int if isinstance(value, str) else operator.index, "a whole number"),
        float: (float, "a number"),
        bool: (lambda v: bool(["false", "true"].index(str(v).lower())), "true or false"),
        str: (os.fspath, "text"),
        bytes: (os.fsencode, "bytes"),
        Path: (Path, "a path"),
    }
    if kind not in casts:
        return value
    cast, expected = casts[kind]
    try:
        return cast(value)
    except (TypeError, ValueError):
        raise ValueError(expected) from None


def at_least(least: int) -> Callable[[Any], int]:
    """Makes a converter to a whole number that is no smaller than `least`."""

    def convert(value: Any) -> int:
        if (number := _cast(value, int)) < least:
            raise ValueError(f"a whole number from {least} up")
        return number

    return convert


def options_of(function: Callable[..., Any]) -> tuple[Option, ...]:
    """The keyword-only parameters of a function, or the fields of a keyword-only dataclass."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # an annotation that is imported only for type checkers
        signature = inspect.signature(function)
    except ValueError:  # a built-in
        return ()
    return tuple(_option(p) for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY)


def _option(parameter: inspect.Parameter) -> Option:
    kind, default = parameter.annotation, parameter.default
    if kind is REQUIRED or isinstance(kind, str):
        kind = Any if default is None or default is REQUIRED else type(default)
    notes: list[Any] = []
    repeats, choices = False, ()
    while origin := get_origin(kind):
        arguments = [each for each in get_args(kind) if each is not NoneType]
        if origin is Annotated:
            kind, *more = arguments
            notes += more
        elif origin in (Union, UnionType) and len(arguments) == 1:
            kind = arguments[0]
        elif origin is list:
            kind, repeats = arguments[0], True
        elif origin is Literal:
            kind, choices = type(arguments[0]), tuple(arguments)
        else:
            break
    text = next((note for note in reversed(notes) if isinstance(note, str)), "")
    converter = next(filter(callable, notes), None)
    return Option(parameter.name, kind, default, text, choices, repeats, converter)


def resolve(options: Iterable[Option], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Converts the `given` values and fills in defaults. Errors name `owner`."""
    known = {option.name: option for option in options}
    for name in given.keys() - known:
        raise UsageError(f"{owner} has no option {name!r}; it has {', '.join(known) or 'none'}")
    values = {}
    for name, option in known.items():
        if name not in given and option.default is REQUIRED:
            raise UsageError(f"{owner} needs {option.flag}" + (option.help and f": {option.help}"))
        values[name] = option.convert(given[name]) if name in given else option.default
    return values


_fields_of: Callable[[type], tuple[Option, ...]] = cache(options_of)


def convert_fields(instance: Any) -> None:
    """Converts the fields of a frozen dataclass in place, from its `__post_init__`."""
    for option in _fields_of(type(instance)):
        object.__setattr__(instance, option.name, option.convert(getattr(instance, option.name)))
