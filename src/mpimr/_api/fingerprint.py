"""What must be the same for saved work to be of use."""

import copyreg
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from inspect import isfunction
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

import numpy as np

from mpimr._base.options import flag_of
from mpimr._base.reading import TABLE_FLAGS
from mpimr._base.settings import Engine, Request, files_in
from mpimr._base.urls import real_path
from mpimr._base.users_code import is_users_own, names_in
from mpimr._inputs.files import Input, paths_of
from mpimr._inputs.kept import KeptTable
from mpimr._inputs.values import Values
from mpimr._kinds.job import Job
from mpimr._kinds.windows.layer import Layer
from mpimr._storage.changes import lasting_stamp
from mpimr._storage.listing import sidecars_of
from mpimr._storage.paths import expand

# The engine's options that can change a result.
_READING = (
    "input_format",
    "encoding",
    "encoding_errors",
    "max_bad_records",
    "no_combine",
    "keep_formulas",
)
# These can change a result too, and have entries of their own: a job may use their names.
_SETTINGS = ("limit", "scale", "incremental", *TABLE_FLAGS)
# The packages whose objects are only data. Another's, such as a model, may differ in every run.
_OF_DATA = {
    *("argparse", "builtins", "collections", "datetime", "decimal", "fractions", "re", "types"),
    *("uuid", "zoneinfo", "pandas", "polars", "pyarrow", "xarray"),
}
# Which of the libraries' objects are described by what they hold, and not by their type alone.
Opened = Literal["none", "data", "all"]


def fingerprint(inputs: list[Input], job: Job, request: Request, engine: Engine) -> dict[str, str]:
    """A digest for each thing that a refusal may have to name."""
    options = request.options | {f"engine {name}": getattr(engine, name) for name in _READING}
    parts = {
        "job": job.name,
        "job code": job._functions(),
        "input": [stamp for each in inputs for stamp in _stamps(each)],
        "sidecar file": [*map(lasting_stamp, sidecars_of(expand(paths_of(inputs))))],
        **{f"{flag_of(name)} setting": getattr(engine, name) for name in _SETTINGS},
        "output": real_path(request.output),
        **{flag_of(name): path and real_path(path) for name, path in request.outputs.items()},
    }
    if job._is_cut_by_budget:
        parts["--memory-per-rank"] = engine.memory_per_rank
    for name, value in options.items():
        flag = flag_of(name.removeprefix("engine "))
        parts[flag] = parts.get(flag), value, [*map(lasting_stamp, files_in(value))]
    digests = {name: _digest(part) for name, part in parts.items()}
    # What a library's objects hold has entries of its own, which older checkpoints lack.
    held: dict[str, tuple[Any, Opened]] = {"value in the job's code": (job._functions(), "data")}
    held |= {f"value of {flag_of(name)}": (it, "all") for name, it in request.options.items()}
    for name, (value, opened) in held.items():
        if (digest := _digest(value, opened)) != _digest(value):
            digests[name] = digest
    return digests


def given(job: Job, request: Request, engine: Engine) -> set[str]:
    """The entries of a fingerprint for the options that do not have their default."""
    values = request.options | request.outputs
    options = [o for o in job._options() if _digest(values[o.name]) != _digest(o.default)]
    settings = [name for name in _SETTINGS if getattr(engine, name) is not getattr(Engine, name)]
    return {option.flag for option in options} | {f"{flag_of(name)} setting" for name in settings}


def _stamps(given: Input) -> list[tuple[Any, ...]]:
    if isinstance(given, Values):
        import cloudpickle

        return [(hashlib.sha256(cloudpickle.dumps(given.values)).digest(),)]
    return (
        [(given.token,)]
        if isinstance(given, KeptTable)
        else [*map(lasting_stamp, expand([given.name]))]
    )


def _digest(value: Any, opened: Opened = "none") -> str:
    digest = hashlib.sha256()
    for data in _describe(value, {}, opened):
        digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()[:32]


def _describe(value: Any, seen: dict[int, Any], opened: Opened) -> Iterator[bytes]:
    """Bytes that are the same in every run for the same value, so never an address."""
    parts: Any = ()
    if isinstance(value, str | bytes | int | float | os.PathLike | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(item, opened).encode() for item in value)
    elif isinstance(value, list | tuple | dict):
        yield b"%d" % len(value)
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, Job):
        parts = value._functions()
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, Layer):
        public = {name: part for name, part in vars(value).items() if not name.startswith("_")}
        parts = type(value).__name__, repr(value.axes), public
    else:
        yield getattr(value, "__qualname__", type(value).__name__).encode()
        if id(value) not in seen:
            seen[id(value)] = value  # kept alive, so that no later object takes its id
            parts = [*_parts_of(value)] if is_users_own(value) else []
            parts += _contents(value, opened)
            parts += _hidden_code(value) if opened != "none" else []
    for part in parts:
        yield from _describe(part, seen, opened)


def _parts_of(value: Any) -> Iterator[Any]:
    if not isinstance(value, FunctionType):
        own = getattr(value, "__dict__", {}).items()
        yield type(value), {name: part for name, part in own if not name.startswith("__")}
        return
    code = value.__code__
    with suppress(OSError), open(code.co_filename, "rb") as file:
        yield file.read()
    yield code, value.__defaults__
    yield [value.__globals__[name] for name in names_in(code) if name in value.__globals__]
    with suppress(ValueError):
        yield [cell.cell_contents for cell in value.__closure__ or ()]


def _hidden_code(value: Any) -> list[Any]:
    """What only Python's special names lead to: `__call__`, a base class, a cached function."""
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    own = getattr(value, "__dict__", {})
    found = [own["__wrapped__"]] if "__wrapped__" in own else []
    if isinstance(value, type) and is_users_own(value):
        found += filter(is_users_own, value.__bases__)
        found += (it for name, it in own.items() if name.startswith("__") and isfunction(it))
    elif isfunction(value) and is_users_own(value) and value.__kwdefaults__:
        found.append(value.__kwdefaults__)
    return found


def _contents(value: Any, opened: Opened) -> list[Any]:
    """What pickle would store of an object. Pickle's own bytes differ from run to run."""
    package = (module := str(type(value).__module__)).partition(".")[0]
    if (
        opened == "none"
        or package == "mpimr"
        or module.startswith("xarray.backends")  # its handles of files are new in every run
        or isinstance(value, FunctionType | ModuleType | type)
    ):
        return []
    if is_users_own(value):
        is_opened = hasattr(value, "__slots__")  # `_parts_of` has found all else
    else:
        is_data = package in _OF_DATA or module.startswith("scipy.sparse")
        is_opened = opened == "all" or is_data or isinstance(value, np.ndarray)
    if not is_opened:
        return []
    try:
        special = copyreg.dispatch_table.get(type(value))
        reduced = special(value) if special else value.__reduce_ex__(4)
        parts = [[*part] if isinstance(part, Iterator) else part for part in reduced]
    except Exception:
        # A compiled function is known by its name. Any other option that is opaque counts as new.
        return [os.urandom(16)] * (opened == "all" and not hasattr(value, "__qualname__"))
    if package == "xarray" and (source := getattr(value, "encoding", {}).get("source")):
        parts += map(lasting_stamp, files_in(source))
    return parts
