"""Tells whether work that 0.1.0 saved still means what it did.

That release read some inputs in ways that have since been corrected. Work on those is done again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from mpimr._arrays.decoding import ArrayView
from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error
from mpimr._base.settings import Request
from mpimr._engine.context import Context
from mpimr._formats.registry import binary_format, open_binary
from mpimr._inputs.files import Input, paths_of
from mpimr._kinds.job import Job, MatrixJob
from mpimr._kinds.tables.job import TableJob
from mpimr._kinds.tables.spec import Mapper
from mpimr._storage.listing import matrix_files
from mpimr._storage.paths import expand, folder_values

_DOUBTS = "bad_records", "missing_floats"  # counters of records that may now be read another way
_DEFAULTS = {"index_base": 0, "padding_mode": "zeros"}  # of options that are now left to the input


def as_released(job: Job, request: Request) -> Request:
    """With the values that 0.1.0 gave to the options that the user left out."""
    left_out = (name for name in _DEFAULTS if request.options.get(name, 0) is None)
    options = {name: _DEFAULTS[name] for name in left_out if isinstance(job, MatrixJob)}
    return replace(request, options=request.options | options)


def is_outdated(job: Job, given: Sequence[Input], counters: Mapping[str, int]) -> bool:
    """`counters` are those of the saved work."""
    inputs = [expand(paths_of([each])) for each in given]
    if any(map(counters.get, _DOUBTS)) or any(p.endswith(".xz") for ps in inputs for p in ps):
        return True
    if isinstance(job, MatrixJob):
        return any(
            _is_another_matrix(paths) or _is_reordered(paths)
            for paths in [*inputs, [*chain(*inputs)]]
        )
    if not isinstance(job, TableJob):
        return False
    mappers = job._spec.mappers
    return any(
        _reads_otherwise(mappers[min(number, len(mappers) - 1)], paths, bool(each.written))
        for number, (each, paths) in enumerate(zip(given, inputs, strict=True))
    )


def _reads_otherwise(mapper: Mapper, paths: Sequence[str], is_result: bool) -> bool:
    if _is_another_matrix(paths) or (mapper.input.is_matrix and _is_reordered(paths)):
        return True
    if (columns := mapper.input.columns) is None:  # it reads no table
        return False
    formats = {format and format.name for format in map(binary_format, paths)}
    if None in formats:  # text
        if mapper.input.takes_lines:
            return False
        if is_result or not (columns and all(columns.values())):
            return True
    return "parquet" in formats or any(map(folder_values, paths))


def _is_reordered(paths: Sequence[str]) -> bool:
    return matrix_files(paths) != [*paths]


def _is_another_matrix(paths: Sequence[str]) -> bool:
    """Whether the files are anything but bare arrays, of more than one channel if they have any."""
    try:
        arrays = [
            open_binary(path, Hints.of(Context.alone())) for path in paths if binary_format(path)
        ]
    except Error:
        return True
    return any(
        isinstance(array, ArrayView)
        or array.labels
        or array.nodata is not None
        or array.shape[:-2] == (1,)
        for array in arrays
        if isinstance(array, ArraySource)
    )
