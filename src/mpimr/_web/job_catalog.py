"""The jobs that the server offers, and which of their options a request may set.

An option is offered only if its kind is known, since free text might be a path or a command.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import mpimr as mr
from mpimr._api.catalog import built_in_names, find_job
from mpimr._arrays.options import MatrixOptions
from mpimr._base.errors import UsageError
from mpimr._base.options import REQUIRED, Option, options_of
from mpimr._base.reading import TABLE_FLAGS
from mpimr._base.settings import engine_options
from mpimr._base.types import Pair
from mpimr._formats.registry import output_format, output_suffixes
from mpimr._kinds.blocks import statistics
from mpimr._kinds.blocks.aggregate import AggregateJob
from mpimr._kinds.job import Job, MatrixJob
from mpimr._kinds.windows import kernel
from mpimr._output.written import Content
from mpimr._web.config import Config

Kind = Literal[
    "switch", "choice", "number", "size", "word", "text", "file", "name or file", "bias", "layer"
]

# The kinds of text options. A "word" is from a fixed list, which a converter or the engine checks.
_BUILT_IN_KINDS: dict[str, Kind] = {
    "kernel": "name or file",
    "weights": "name or file",
    "bias": "bias",
    "layer": "layer",
    "field": "text",
}
_BUILT_IN_KINDS |= {"by": "text", "over": "text", "stat": "text"}
_SUGGESTIONS = {
    "kernel": kernel.NAMES.replace(":N", ":5").split(", "),
    "weights": ["area", "none"],
    "by": [f"time.{part}" for part in ("month", "season", "year", "dayofyear", "hour")],
    "stat": [*statistics.NAMES],
}
_ENGINE_KINDS: dict[str, Kind] = {"input_format": "word", "encoding": "word"}
_ENGINE_KINDS |= dict.fromkeys(TABLE_FLAGS, "text")
# These are matched whole and not by name, as a user's job may have an option of the same name.
_MATRIX_OPTIONS = options_of(MatrixOptions)
_ENGINE = (
    "input_format encoding encoding_errors max_bad_records keep_formulas "
    "map_ranks reduce_ranks split_size no_combine no_locality"
)


@dataclass(frozen=True)
class Field:
    key: str  # the name of the form's input
    option: Option
    kind: Kind
    suggestions: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.option.name.replace("_", " ").capitalize()

    @property
    def required(self) -> bool:
        return self.option.default is REQUIRED

    @property
    def takes_file(self) -> bool:
        return self.kind in ("file", "name or file", "bias")

    @property
    def default(self) -> str:
        """The default as text, or "" if there is none to show."""
        value = self.option.default
        return str(value) if isinstance(value, int | float | str) else ""


@dataclass(frozen=True)
class Offer:
    """A format that the form offers for the result."""

    suffix: str
    condition: str  # for using it, in words
    needs: dict[str, bool]  # how switches must be set for it, by their keys


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    spec: str  # as `mpimr run` takes it
    job: Job
    fields: tuple[Field, ...]
    engine_fields: tuple[Field, ...]

    @property
    def all_fields(self) -> tuple[Field, ...]:
        return self.fields + self.engine_fields

    @property
    def summary(self) -> str:
        return (self.job.__doc__ or "").partition("\n\n")[0]

    @property
    def details(self) -> str:
        return (self.job.__doc__ or "").partition("\n\n")[2]

    @property
    def own_fields(self) -> list[Field]:
        """The fields that the job declares itself, without those common to its kind."""
        return [field for field in self.fields if field.option.name in self.job._own_options()]

    def suffixes(self, sparse: bool) -> list[str]:
        """Those that the result may have, with the job's default first."""
        content = self._content(sparse)
        kinds: list[Content] = [content] if content else ["matrix", "table"]
        if isinstance(self.job, AggregateJob):  # its axes have names, so it can always be listed
            kinds.append("table")
        files = (s for k in kinds for s in output_suffixes(k) if s != ".zarr")  # it is a folder
        return [*dict.fromkeys([self.job.suffix, *files])]

    def _content(self, sparse: bool) -> Content | None:
        return self.job._writes({"sparse": sparse})

    def is_sparse(self, flags: list[str]) -> bool:
        by_default = any(o.name == "sparse" and o.default is True for o in self.job._options())
        return "--sparse" in flags or (by_default and "--no-sparse" not in flags)

    @property
    def formats(self) -> list[Offer]:
        may_be_sparse = any(option.name == "sparse" for option in self.job._options())
        dense, sparse = self.suffixes(False), self.suffixes(may_be_sparse)
        return [self._offer(s, s in dense, s in sparse) for s in dict.fromkeys(dense + sparse)]

    def _offer(self, suffix: str, dense: bool, sparse: bool) -> Offer:
        format, needs, condition = output_format(f"result{suffix}"), {}, ""
        if dense != sparse:
            needs["job.sparse"], condition = sparse, "with Sparse" if sparse else "not with Sparse"
        if isinstance(self.job, MatrixJob) and format and not format.compresses_chunks:
            needs["job.compress"] = False
        if (
            not self._content(False)
            and format
            and format.writes("matrix") != format.writes("table")
        ):
            condition = "for a matrix" if format.writes("matrix") else "for a table"
        switches = {field.key for field in self.fields if field.kind == "switch"}
        return Offer(suffix, condition, {key: on for key, on in needs.items() if key in switches})


def _kind(option: Option, known: dict[str, Kind]) -> Kind | None:
    if option.type is bool:
        return "switch"
    if option.choices:
        return "choice"
    if option.type in (int, float):
        return "number"
    if option.type in (Pair, mr.Size, mr.Size | None):
        return "size"
    if option.type is Path:
        return "file"
    if option in _MATRIX_OPTIONS:
        return "word" if option.name == "dtype" else "text"
    return known.get(option.name)


def _fields(prefix: str, options: Iterable[Option], known: dict[str, Kind]) -> tuple[Field, ...]:
    kinds = ((option, _kind(option, known)) for option in options)
    suggestions = _SUGGESTIONS if known is _BUILT_IN_KINDS else {}
    return tuple(
        Field(f"{prefix}.{option.name}", option, kind, tuple(suggestions.get(option.name, ())))
        for option, kind in kinds
        if kind
    )


def load_catalog(config: Config) -> dict[str, CatalogEntry]:
    catalog = {}
    for name in built_in_names():
        if not isinstance(job := find_job(name), mr.StreamingJob):
            catalog[name] = _entry(name, name, job, _BUILT_IN_KINDS)

    texts = set(config.allow_text or ())
    for spec in config.job or ():
        job = find_job(spec)
        if isinstance(job, mr.StreamingJob):
            raise UsageError(f"{spec} runs commands, so it cannot be offered")
        if job.name in catalog:
            raise UsageError(f"{spec}: a job named {job.name} is on offer already")
        mine = {o.name for o in job._options() if f"{job.name}.{o.name}" in texts}
        texts -= {f"{job.name}.{name}" for name in mine}
        known: dict[str, Kind] = dict.fromkeys(mine, "text")
        catalog[job.name] = _entry(job.name, _absolute_spec(spec), job, known)
    if texts:
        raise UsageError(f"--allow-text {min(texts)} is not JOB.OPTION of a job listed by --job")
    return catalog


def _entry(name: str, spec: str, job: Job, known: dict[str, Kind]) -> CatalogEntry:
    options = [o for o in job._options() if o.name not in job._outputs]
    fields = _fields("job", options, known)
    for option in job._options():
        if option.default is REQUIRED and not _kind(option, known):
            raise UsageError(
                f"{name} needs {option.flag}, which takes free text. Declare it as a Path if it "
                f"names a file to read; if it is harmless, pass --allow-text {name}.{option.name}"
            )
    # Errors about a table in text advise its reading options, so a job that may read one has them.
    lacking = job._ignores() | {option.name for option in job._options()}
    reading = [flag for flag in TABLE_FLAGS if flag not in lacking]
    engine = _fields("engine", engine_options(*_ENGINE.split(), *reading), _ENGINE_KINDS)
    return CatalogEntry(name, spec, job, fields, engine)


def _absolute_spec(spec: str) -> str:
    """Names the job independently of the working folder, since each run has its own."""
    if spec.endswith(".py") or ".py:" in spec:
        return os.path.abspath(spec)
    package = spec.partition(":")[0].partition(".")[0]
    search = f"import importlib.util; raise SystemExit(not importlib.util.find_spec({package!r}))"
    if subprocess.run([sys.executable, "-P", "-c", search], cwd=os.sep).returncode:
        raise UsageError(
            f"{spec} is found only from this folder; name it as FILE.py:NAME, install it, or "
            "put its full path in PYTHONPATH"
        )
    return spec
