"""In a large job, rank 0 reads Python's modules for all the ranks.

A rank imports some 300, with several calls to the file system for each. From a thousand ranks at
once, that overwhelms the metadata server of a shared file system.
"""

import importlib
import marshal
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import NamedTuple


class Module(NamedTuple):
    origin: str
    folders: list[str] | None  # if it is a package
    code: bytes | None  # marshalled. An extension has none, and each rank loads its file


def share(names: Iterable[str], is_root: bool) -> None:
    """Starts MPI. Rank 0 imports these modules first, and sends the others all that it has."""
    from mpimr._comm.mpi_library import once_at_start

    installation, modules = once_at_start(lambda: (_installation(), _read(names)))
    if not is_root and installation == _installation():
        sys.meta_path.insert(0, _Finder(modules))


def _installation() -> tuple[object, ...]:
    """It is equal on two hosts only if they see the very same files."""
    own = os.stat(__file__)
    return sys.version, sys.path, own.st_ino, own.st_ctime_ns


def _read(names: Iterable[str]) -> dict[str, Module]:
    before = {*sys.modules}
    for name in names:
        with suppress(Exception):  # then each rank meets the fault itself, and can report it
            importlib.import_module(name)
    modules = {}
    for name in sys.modules.keys() - before:
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec and spec.name == name and type(spec.loader) in _FILE_LOADERS:
            code = spec.loader.get_code(name)
            folders = spec.submodule_search_locations
            modules[name] = Module(spec.origin, folders, code and marshal.dumps(code))
    return modules


_FILE_LOADERS = SourceFileLoader, ExtensionFileLoader


class _Finder:
    def __init__(self, modules: dict[str, Module]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        origin, folders, code = self._modules.pop(name)
        loader = _Loader(name, origin, code) if code else ExtensionFileLoader(name, origin)
        return spec_from_file_location(
            name, origin, loader=loader, submodule_search_locations=folders
        )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, origin: str, code: bytes) -> None:
        super().__init__(name, origin)
        self._code = code

    def get_code(self, name: str) -> CodeType:
        return marshal.loads(self._code)
