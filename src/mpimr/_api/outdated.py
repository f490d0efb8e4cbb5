"""Tells whether work that 0.1.0 saved still means what it did.

That release read some inputs in ways that have since been corrected. Work on those is done again.
"""

from collections.abc import Container, Mapping, Sequence

from mpimr._base.settings import Request
from mpimr._io.paths import Items, expand, folder_values
from mpimr._io.registry import binary_format
from mpimr._kinds.job import Job
from mpimr._kinds.tables.job import TableJob
from mpimr._kinds.tables.spec import Mapper

_DOUBTS = "bad_records", "missing_floats"  # counters of records that may now be read another way


def is_outdated(
    job: Job, request: Request, results: Container[str], counters: Mapping[str, int]
) -> bool:
    """`results` are the inputs that were given as a `Result`, and `counters` the saved work's."""
    inputs = [[p for p in expand([name]) if not isinstance(p, Items)] for name in request.inputs]
    if any(map(counters.get, _DOUBTS)) or any(p.endswith(".xz") for ps in inputs for p in ps):
        return True
    if not isinstance(job, TableJob):
        return False
    mappers = job._spec.mappers
    return any(
        _reads_otherwise(mappers[min(number, len(mappers) - 1)], paths, name in results)
        for number, (name, paths) in enumerate(zip(request.inputs, inputs, strict=True))
    )


def _reads_otherwise(mapper: Mapper, paths: Sequence[str], is_result: bool) -> bool:
    if (columns := mapper.input.columns) is None:  # it reads no table
        return False
    formats = {format and format.name for format in map(binary_format, paths)}
    if None in formats:  # text
        if mapper.input.takes_lines:
            return False
        if is_result or not (columns and all(columns.values())):
            return True
    return "parquet" in formats or any(map(folder_values, paths))
