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

from mpimr._version import __version__ as __version__

if TYPE_CHECKING:
    from mpimr._api.pipeline import Pipeline as Pipeline
    from mpimr._api.result import Result as Result
    from mpimr._api.run import run as run
    from mpimr._api.steps import steps as steps
    from mpimr._base.errors import Error as Error
    from mpimr._base.errors import UsageError as UsageError
    from mpimr._base.settings import Engine as Engine
    from mpimr._ext.documents import Documents as Documents
    from mpimr._ext.text import Text as Text
    from mpimr._inputs.readers import cells as cells
    from mpimr._inputs.readers import csv as csv
    from mpimr._inputs.readers import documents as documents
    from mpimr._inputs.readers import files as files
    from mpimr._inputs.readers import lines as lines
    from mpimr._inputs.readers import table as table
    from mpimr._inputs.readers import words as words
    from mpimr._kinds.blocks.blockwise import blockwise as blockwise
    from mpimr._kinds.blocks.reader import blocks as blocks
    from mpimr._kinds.job import Job as Job
    from mpimr._kinds.products.job import product as product
    from mpimr._kinds.streaming.job import StreamingJob as StreamingJob
    from mpimr._kinds.tables.folds import count as count
    from mpimr._kinds.tables.folds import count_distinct as count_distinct
    from mpimr._kinds.tables.folds import fsum as fsum
    from mpimr._kinds.tables.folds import join as join
    from mpimr._kinds.tables.folds import largest as largest
    from mpimr._kinds.tables.folds import max as max
    from mpimr._kinds.tables.folds import mean as mean
    from mpimr._kinds.tables.folds import median as median
    from mpimr._kinds.tables.folds import min as min
    from mpimr._kinds.tables.folds import quantile as quantile
    from mpimr._kinds.tables.folds import std as std
    from mpimr._kinds.tables.folds import sum as sum
    from mpimr._kinds.tables.job import job as job
    from mpimr._kinds.tables.running import increment as increment
    from mpimr._kinds.tables.running import input_file as input_file
    from mpimr._kinds.tables.running import local_rank as local_rank
    from mpimr._kinds.tables.running import record_id as record_id
    from mpimr._kinds.tables.running import write as write
    from mpimr._kinds.windows.conv import Conv2d as Conv2d
    from mpimr._kinds.windows.job import Size as Size
    from mpimr._kinds.windows.job import stencil as stencil
    from mpimr._kinds.windows.job import windows as windows
    from mpimr._kinds.windows.pool import Pool as Pool

# Each is imported on first use: every rank pays for start-up, and a job needs only a few.
_HOMES = {
    "_base.errors": "Error UsageError",
    "_ext.documents": "Documents",
    "_ext.text": "Text",
    "_inputs.readers": "cells csv documents files lines table words",
    "_kinds.windows.conv": "Conv2d",
    "_kinds.windows.job": "Size stencil windows",
    "_api.pipeline": "Pipeline",
    "_kinds.windows.pool": "Pool",
    "_kinds.blocks.blockwise": "blockwise",
    "_kinds.blocks.reader": "blocks",
    "_kinds.job": "Job",
    "_api.steps": "steps",
    "_kinds.products.job": "product",
    "_api.result": "Result",
    "_api.run": "run",
    "_base.settings": "Engine",
    "_kinds.streaming.job": "StreamingJob",
    "_kinds.tables.folds": (
        "count count_distinct fsum join largest max mean median min quantile std sum"
    ),
    "_kinds.tables.job": "job",
    "_kinds.tables.running": "increment input_file local_rank record_id write",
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
