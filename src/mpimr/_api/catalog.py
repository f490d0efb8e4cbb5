"""Finds a job by what a user calls it."""

import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from mpimr._api import scripts
from mpimr._api.steps import Steps
from mpimr._base.errors import UsageError, blame
from mpimr._base.urls import refuse_url
from mpimr._kinds.job import Job
from mpimr._storage.access import is_file, is_here, original
from mpimr._storage.copies import local_path

_BUILT_IN = "mpimr.jobs"


def built_in_names() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(_BUILT_IN).__path__)
    return sorted(module.name for module in modules if not module.ispkg and module.name[0] != "_")


def find_job(name: str) -> Job:
    """A built-in's name, `file.py`, `file.py:name` or `package.module:name`."""
    refuse_url(name, "a job")
    if name in built_in_names():
        job = getattr(importlib.import_module(f"{_BUILT_IN}.{name}"), name)
        job._is_built_in = True
        if isinstance(job, Steps):
            job.content = "table"  # as every built-in chain does
        return job
    where, colon, wanted = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not where:
        raise UsageError(
            f"there is no job {name!r}. The built-in ones are {', '.join(built_in_names())}; "
            "your own is named as file.py, file.py:name or package.module:name"
        )
    jobs = {key: value for key, value in vars(_load(where)).items() if isinstance(value, Job)}
    if wanted in jobs:
        return jobs[wanted]
    public = [key for key in jobs if not key.startswith("_")] or list(jobs)
    if not colon and len(public) == 1:
        return jobs[public[0]]
    if not jobs:
        raise UsageError(f"{where} has no job; decorate a function with @mr.job(...)")
    raise UsageError(f"{where} has the jobs {', '.join(public)}; name one as {where}:{public[0]}")


def _load(where: str) -> ModuleType:
    is_path = where.endswith(".py")
    if is_path and not is_file(where):
        raise UsageError(f"{where}: no such file")
    # Last, so that a job may import its neighbours but none of them shadows a library.
    folder = (os.path.dirname(where) if is_path else "") or os.curdir
    if not is_here(folder):
        sys.meta_path.append(_Neighbours(folder))
    elif os.path.abspath(folder) not in sys.path:
        sys.path.append(os.path.abspath(folder))
    try:
        return scripts.load(where) if is_path else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {where}") from None
        raise blame(error, f"{where} failed to load") from error


class _Neighbours:
    """Imports the modules and packages of a folder that only rank 0's host has."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stem = os.path.join(self._folder, name)
        for source in () if path else (stem + ".py", stem):
            if original(source):
                return PathFinder.find_spec(name, [os.path.dirname(local_path(source))])
        return None
