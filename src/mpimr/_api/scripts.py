"""A job's file as a module, whose name holds its path so that any process can import it.

A `multiprocessing` pool that spawns its workers finds a function by the name of its module.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

from mpimr._storage.access import open_input

__path__: list[str] = []  # so that Python imports this module, with its finder, before a script


def load(path: str) -> ModuleType:
    """Runs the file again each time, since cached bytecode misses an edit within one second."""
    spec = _spec(path)
    module = sys.modules[spec.name] = module_from_spec(spec)
    _Script(path).exec_module(module)
    return module


def _spec(path: str) -> ModuleSpec:
    name = f"{__name__}.{os.fsencode(os.path.abspath(path)).hex()}"
    loader: Any = _Script(path)
    spec = spec_from_file_location(name, os.path.abspath(path), loader=loader)
    assert spec
    return spec


class _Script:
    """A loader and its finder. It has no base class, since `importlib.abc` is slow to import."""

    def __init__(self, path: str) -> None:
        self._path = path

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        with open_input(self._path) as file:
            exec(compile(file.read(), os.path.abspath(self._path), "exec"), vars(module))

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, code = name.rpartition(".")
        return _spec(os.fsdecode(bytes.fromhex(code))) if package == __name__ else None


sys.meta_path.append(_Script)
