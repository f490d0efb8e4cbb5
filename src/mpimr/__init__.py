"""MapReduce on MPI for Python.

    import mpimr as mr

    @mr.job(reduce=mr.sum)
    def words(line):
        for word in line.split():
            yield word, 1

    mr.run(words, "books/", output="words.h5").read()

The names below are the whole public API. Importing them does not start MPI.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mpimr._errors import Error as Error
    from mpimr._errors import UsageError as UsageError
    from mpimr._ext.text import Text as Text
    from mpimr._formats.inputs import cells as cells
    from mpimr._formats.inputs import csv as csv
    from mpimr._formats.inputs import lines as lines
    from mpimr._formats.inputs import table as table
    from mpimr._formats.inputs import words as words
    from mpimr._grids.conv import Conv2d as Conv2d
    from mpimr._grids.job import Size as Size
    from mpimr._grids.job import stencil as stencil
    from mpimr._grids.job import windows as windows
    from mpimr._grids.pipeline import Pipeline as Pipeline
    from mpimr._grids.pool import Pool as Pool
    from mpimr._job import Job as Job
    from mpimr._job import steps as steps
    from mpimr._products.job import product as product
    from mpimr._result import Result as Result
    from mpimr._run import run as run
    from mpimr._settings import Engine as Engine
    from mpimr._streaming.job import StreamingJob as StreamingJob
    from mpimr._tables.folds import count as count
    from mpimr._tables.folds import max as max
    from mpimr._tables.folds import mean as mean
    from mpimr._tables.folds import min as min
    from mpimr._tables.folds import sum as sum
    from mpimr._tables.job import job as job
    from mpimr._tables.running import increment as increment
    from mpimr._tables.running import input_file as input_file

# Each is imported on first use: every rank pays for start-up, and a job needs only a few.
_HOMES = {
    "_errors": "Error UsageError",
    "_ext.text": "Text",
    "_formats.inputs": "cells csv lines table words",
    "_grids.conv": "Conv2d",
    "_grids.job": "Size stencil windows",
    "_grids.pipeline": "Pipeline",
    "_grids.pool": "Pool",
    "_job": "Job steps",
    "_products.job": "product",
    "_result": "Result",
    "_run": "run",
    "_settings": "Engine",
    "_streaming.job": "StreamingJob",
    "_tables.folds": "count max mean min sum",
    "_tables.job": "job",
    "_tables.running": "increment input_file",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __dir__() -> list[str]:
    return [*_HOME_OF, "__version__"]


def _fetch(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'mpimr' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"mpimr.{_HOME_OF[name]}"), name)
    return value


if not TYPE_CHECKING:
    __getattr__ = _fetch
