"""`mr.steps`: a job that is a chain of others."""

import inspect
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._api.driver import Run
from mpimr._api.result import Result
from mpimr._base.errors import UsageError
from mpimr._base.options import Option
from mpimr._base.settings import Engine
from mpimr._base.types import Field
from mpimr._io.form import Content, Form, Written
from mpimr._io.target import Target
from mpimr._kinds.job import Function, Job

current: "ContextVar[Chain | None]" = ContextVar("chain", default=None)


class Steps(Job):
    content: Content | None = None  # what its last step writes, if that is known beforehand

    def _writes(self, options: dict[str, Any]) -> Content | None:
        return self.content

    def _options(self) -> tuple[Option, ...]:
        return tuple(option for option in super()._options() if option.name != "output")


def steps(function: Function) -> Job:
    """Makes one job of a function that runs others: `function(*inputs, output, **options)`.

    It runs on every rank. Its last `mr.run` writes `output`; those that name no output write
    temporary results, and all use the engine that the whole was given.

    >>> @mr.steps
    ... def shrink_twice(*inputs, output, window=2):
    ...     half = mr.run("maxpool", *inputs, window=window)
    ...     mr.run("maxpool", half, output=output, window=window)
    """
    if "output" not in inspect.signature(function).parameters:
        raise UsageError(f"{function.__name__} must take the keyword `output`, and write to it")
    return Steps(function)


@dataclass
class Chain(Run):
    """The state of an `mr.steps` job while it runs others."""

    step: int = 0
    result: Result | None = None  # of the step that wrote the output

    @contextmanager
    def running(self) -> Iterator[None]:
        # Beside the output, which is a place that every rank can reach.
        beside = os.path.dirname(os.path.realpath(Target.of(self.request.output).path))
        name = self.checkpoint.manifest.generation if self.checkpoint else os.urandom(6).hex()
        self._folder = self.world.broadcast(os.path.join(beside, f".mpimr-{name}.steps"))
        token, finished = current.set(self), False
        try:
            with self.world.together():
                yield
            finished = True
        finally:
            current.reset(token)
            if finished or not (self.checkpoint and self.checkpoint.manifest.steps):
                self._remove_temporaries(finished)

    def _remove_temporaries(self, finished: bool) -> None:
        resumable = self.checkpoint and os.path.isdir(self.checkpoint.step_folder(self.step))
        if finished or not resumable:
            shutil.rmtree(self._folder, ignore_errors=True)

    def temporary(self, name: str) -> str:
        self.world.once(lambda: os.makedirs(self._folder, exist_ok=True))
        return os.path.join(self._folder, f"{self.step}-{name}")

    def engine_for(self, engine: Engine) -> Engine:
        if not self.checkpoint:
            return engine
        return replace(engine, checkpoint=Path(self.checkpoint.step_folder(self.step)))

    def recall(self, output: str) -> Result | None:
        """This step's result, if an earlier run finished it and the file is as it was left."""
        if not self.checkpoint or self.step not in self.checkpoint.manifest.steps:
            return None
        stamp, counters, matrix, columns, *more = self.checkpoint.manifest.steps[self.step]
        if stamp != self.world.once(lambda: _stamp(Target.of(output).path)):
            return None
        form = matrix and Form(matrix[0], np.dtype(matrix[1]))
        fields = columns and {name: Field(*field) for name, field in columns.items()}
        # A checkpoint of format 1 has no other record of guarding.
        guarded, optional = more or (bool(counters.get("guarded_formulas")), ())
        return Result._of(output, counters, Written(form, fields, guarded, optional))

    def record(self, result: Result) -> None:
        if self.checkpoint:
            form, fields = result._written.matrix, result._written.columns
            described = {name: tuple(field) for name, field in (fields or {}).items()}
            self.checkpoint.manifest.steps[self.step] = (
                self.world.once(lambda: _stamp(os.fspath(result))),
                {name: int(count) for name, count in result.counters.items()},
                form and (tuple(map(int, form.shape)), form.dtype.name),
                described,
                result._written.guarded,
                result._written.optional,
            )
            self.world.once(self.checkpoint.write_manifest)


def _stamp(path: str) -> Any:
    return os.path.exists(path) and (os.path.getsize(path), os.stat(path).st_mtime_ns)
