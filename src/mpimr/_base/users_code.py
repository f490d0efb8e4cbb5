"""Tells a user's own code from the libraries', and finds the names that it refers to."""

import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

SCRIPTS = "mpimr._api.scripts."  # starts the module name of a job's file


def is_users_own(value: Any) -> bool:
    """Whether a function, class, module or object is the user's own, and not a library's."""
    owner = value if isinstance(value, FunctionType | type) else type(value)
    name = value.__name__ if isinstance(value, ModuleType) else owner.__module__ or ""
    if not isinstance(name, str):  # the type of Cython's functions has a descriptor there
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    package = "" if name.startswith(SCRIPTS) else name.partition(".")[0]
    is_library = package == "mpimr" or package in sys.stdlib_module_names
    return not is_library and not {"site-packages", "dist-packages"} & {*file.split(os.sep)}


def names_in(code: CodeType) -> Iterator[str]:
    """Its globals, attributes and imports, with those in its lambdas and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
