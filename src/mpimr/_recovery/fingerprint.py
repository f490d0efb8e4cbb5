"""What must be the same for saved work to be of use."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from mpimr._formats.paths import expand, split_dataset
from mpimr._job import Job
from mpimr._request import Request
from mpimr._settings import Engine

# The engine's options that can change a result.
_READING = (
    "input_format",
    "encoding",
    "encoding_errors",
    "max_bad_records",
    "no_combine",
    "keep_formulas",
)


def fingerprint(job: Job, request: Request, engine: Engine) -> dict[str, str]:
    """A digest for each thing that a refusal may have to name."""
    options = request.options | {f"engine {name}": getattr(engine, name) for name in _READING}
    parts = {
        "job": job.name,
        "job code": job._functions(),
        "input": [_stamp(path) for path in expand(request.inputs)],
        "output": os.path.realpath(request.output),
    }
    for name, value in options.items():
        flag = "--" + name.removeprefix("engine ").replace("_", "-")
        parts[flag] = parts.get(flag), value, [*map(_stamp, _files_in(value))]
    return {name: _digest(part) for name, part in parts.items()}


def _stamp(name: str) -> tuple[Any, ...]:
    path, dataset = split_dataset(name)
    status = os.stat(path)
    return os.path.realpath(path), dataset, status.st_size, status.st_mtime_ns


def _files_in(value: Any) -> Iterator[str]:
    """Those that an option names, such as a kernel, or the script in a command."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            yield from filter(os.path.isfile, [name, *re.split(r"[\s=,'\"]+", name)])


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for data in _describe(value, set()):
        digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()[:32]


def _describe(value: Any, seen: set[int]) -> Iterator[bytes]:
    """Bytes that are the same in every run for the same value, so never an address."""
    parts: Any = ()
    if isinstance(value, str | bytes | int | float | os.PathLike | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(item).encode() for item in value)
    elif isinstance(value, list | tuple | dict):
        yield b"%d" % len(value)
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, Job):
        parts = value._functions()
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        parts = _parts_of(value)
    else:
        yield type(value).__name__.encode()
    for part in parts:
        yield from _describe(part, seen)


def _parts_of(function: FunctionType) -> Iterator[Any]:
    """A user's function: its file, its code, and what it refers to. Not those of libraries."""
    code = function.__code__
    yield function.__qualname__
    if (function.__module__ or "").startswith("mpimr.") or "site-packages" in code.co_filename:
        return
    with suppress(OSError), open(code.co_filename, "rb") as file:
        yield file.read()
    yield code, function.__defaults__
    yield [function.__globals__[name] for name in code.co_names if name in function.__globals__]
    with suppress(ValueError):
        yield [cell.cell_contents for cell in function.__closure__ or ()]
