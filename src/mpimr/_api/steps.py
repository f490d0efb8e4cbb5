"""`mr.steps`: a job that is a chain of others."""

import inspect
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from mpimr._api.driver import Call
from mpimr._api.result import Result
from mpimr._base.errors import Error, Suspended, UsageError
from mpimr._base.options import Option
from mpimr._base.permissions import PRIVATE_FOLDER
from mpimr._base.settings import Engine, Request
from mpimr._base.urls import is_url, real_path
from mpimr._comm import leftovers
from mpimr._inputs.files import Access, Input
from mpimr._kinds.job import Job, output_names
from mpimr._kinds.provided import Function
from mpimr._output.file import local_place
from mpimr._output.target import OutputName
from mpimr._output.written import Content
from mpimr._storage.changes import size_and_time

current: "ContextVar[Chain | None]" = ContextVar("chain", default=None)


class Steps(Job):
    content: Content | None = None  # what its last step writes, if that is known beforehand

    def _writes(self, options: dict[str, Any]) -> Content | None:
        return self.content

    def _access(self, number: int) -> Access:
        return "path"

    def _options(self) -> tuple[Option, ...]:
        return tuple(option for option in super()._options() if option.name != "output")


@overload
def steps(function: Function) -> Job: ...
@overload
def steps(*, outputs: Sequence[str]) -> Callable[[Function], Job]: ...
def steps(function: Function | None = None, *, outputs: Sequence[str] = ()) -> Any:
    """Makes one job of a function that runs others: `function(*inputs, output, **options)`.

    It runs on every rank. Its last `mr.run` writes `output`; those that name no output give
    temporary results, of which tables stay in memory. All use the engine that the whole was given.

    outputs: those of its options that a step takes as a named output. They are checked first.

    >>> @mr.steps
    ... def shrink_twice(*inputs, output, window=2):
    ...     half = mr.run("maxpool", *inputs, window=window)
    ...     mr.run("maxpool", half, output=output, window=window)
    """
    if function is None:
        return partial(steps, outputs=outputs)
    names = output_names(outputs)
    for name in sorted({"output", *names} - inspect.signature(function).parameters.keys()):
        raise UsageError(f"{function.__name__} must take the keyword `{name}`, and write to it")
    made = Steps(function)
    made._outputs = names
    return made


@dataclass(eq=False, repr=False)
class Chain(Call):
    """The state of an `mr.steps` job while it runs others."""

    step: int = 0
    result: Result | None = None  # of the step that wrote the output
    others: dict[str, Result] = field(default_factory=dict)  # the steps' named outputs, by path

    @contextmanager
    def running(self) -> Iterator[None]:
        self._folder, self._start = self.world.once(self._name_folder), os.getcwd()
        self._has_folder = self._is_serving = False
        self._outputs: set[str] = set()  # that steps have named
        self._stale: dict[int, Any] = {}  # the finished steps that must be done again
        token, finished = current.set(self), False
        try:
            with self._undoing(), ExitStack() as self._cleanup, self.world.together():
                yield
            finished = True
        finally:
            current.reset(token)
            temporaries = self.shared.temporaries
            for path in [path for path in temporaries if path.startswith(self._folder)]:
                self._free(path)
            if finished or not (self.checkpoint and self.checkpoint.manifest.steps):
                self._remove_temporaries(finished)

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        """If the chain fails after a step has written its output, puts back what was there."""
        output = real_path(OutputName.of(self.request.output).path)
        if is_url(output) and not self.older:
            from mpimr._output.uploaded import undoing
            from mpimr._storage.remote.uploads import Replacement

            self.older = self.world.once(lambda: os.urandom(6).hex())
            with undoing([Replacement(output, self.older)], self.world):
                yield
            return
        if self.older or self.world.rank:  # an outer chain, or rank 0, sees to it
            yield
            return
        self.older, was_there = f"{self._folder}.older", os.path.exists(output)
        leftovers.remove([self.older])  # of a run that was killed
        with leftovers.temporary(self.older):
            try:
                yield
            except Error as error:
                can_restore = os.path.exists(self.older)
                if self.result and not isinstance(error, Suspended) and can_restore == was_there:
                    with leftovers.temporary(failed := f"{self._folder}.failed"), suppress(OSError):
                        os.rename(output, failed)
                        os.rename(self.older, output)
                raise

    def _name_folder(self) -> str:
        """For temporary results. It is beside the output, where every rank can reach it."""
        output = local_place(OutputName.of(self.request.output).path, self.engine)
        name = os.urandom(6).hex()
        if self.checkpoint:
            name = self.checkpoint.manifest.steps_name or self.checkpoint.name_for(output)
        return os.path.join(os.path.dirname(output), f".mpimr-{name}.steps")

    def _remove_temporaries(self, finished: bool) -> None:
        resumable = self.checkpoint and os.path.isdir(self.checkpoint.step_folder(self.step))
        if finished or not resumable:
            leftovers.remove([self._folder])

    def begin_step(self, job: Job, inputs: list[Input]) -> list[Input]:
        """Frees what no rank refers to, and writes the files that are needed. Collective.

        Returns the inputs, with a table or a file in place of each temporary result.
        """
        self.step += 1
        self.monitor.begin_step(self.step, job.name)
        if not (temporaries := [*self.shared.temporaries.values()]):
            return inputs
        mine = [(each.is_needed, each.is_handed_out, each.is_written) for each in temporaries]
        agreed = self.world.allreduce(np.array(mine, np.int32), "max").astype(bool).tolist()
        for each, flags in zip(temporaries, agreed, strict=True):
            is_needed, each.is_handed_out, each.is_written = flags
            if each.is_handed_out:
                each.write()
            if not is_needed:
                self._free(each.path)
        return [each.taken_as(job._access(number)) for number, each in enumerate(inputs)]

    def _free(self, path: str) -> None:
        # A resumed run may read any step's file, so under a checkpoint those all stay.
        self.shared.temporaries.pop(path).free(self.world, keeps_file=bool(self.checkpoint))

    def check_names(self, inputs: list[str], output: str | None, may_repeat: bool) -> None:
        """Refuses a step that would miss the chain's files, or undo an earlier step. Collective."""
        given = {*self.request.inputs, self.request.output} & {*inputs, output}
        for name in sorted(given) if os.getcwd() != self._start else ():
            if not os.path.isabs(name) and not is_url(name):
                raise UsageError(
                    f"{self.request.job} has left the folder that {name} is relative to; "
                    "go back before it runs a job, or name the file by its full path"
                )
        if output is None:
            return
        path = self.world.once(lambda: real_path(OutputName.of(output).path))
        if path in self._outputs and not may_repeat:
            raise UsageError(
                f"{self.request.job} writes {output} in two of its steps, so the first result "
                "would be lost. Leave `output` out of a step to make its result temporary, or "
                "give the later step overwrite=True"
            )
        self._outputs.add(path)

    def name_output(self, job: Job, engine: Engine) -> str:
        """The path of a step's temporary result."""
        from mpimr._api.temporary import Temporary

        if not self._has_folder:
            if not self.checkpoint:
                leftovers.note(self._folder, tell=self.world.rank == 0)
            self.world.once(lambda: os.makedirs(self._folder, PRIVATE_FOLDER, exist_ok=True))
            self._has_folder = True
        path = os.path.join(self._folder, f"{self.step}-{job.name}{job.suffix}")
        is_kept = job._has_records and job.suffix == ".h5" and self.world.can_serve
        name = f"the result of step {self.step} ({job.name})"
        self.shared.temporaries[path] = Temporary(name, path, is_kept, engine)
        if is_kept and not self._is_serving:
            self._cleanup.enter_context(self.world.serving())
            self._is_serving = True
        return path

    def end_step(self, result: Result) -> Result:
        """Ties a temporary result's life to that of the object which the user gets."""
        result = replace(result, _version=None)  # its file is the user's to change
        if temporary := self.shared.temporaries.get(result._path):
            result, temporary.written = replace(result, _temporary=temporary), result._written
            weakref.finalize(result, setattr, temporary, "is_needed", False)
        return result

    def engine_for(self, engine: Engine) -> Engine:
        if not self.checkpoint:
            return engine
        return replace(engine, checkpoint=Path(self.checkpoint.step_folder(self.step)))

    def recall(self, job: Job, inputs: list[Input], request: Request) -> Result | None:
        """This step's result, if an earlier run finished it and it is as it was left."""
        if not self.checkpoint or self.step not in (steps := self.checkpoint.manifest.steps):
            return None
        from mpimr._api.finished_steps import recall

        if not (result := recall(self, steps[self.step], job, inputs, request)):
            for later in [step for step in steps if step >= self.step]:  # which may have read it
                self._stale[later] = steps.pop(later)
        return result

    def wrote(self, request: Request) -> bool:
        """Whether this step is done again, and its outputs are as it left them. Collective."""
        if not (step := self._stale.get(self.step)):
            return False
        left = {name: other["stamp"] for name, other in step.get("outputs", {}).items()}
        stamps = {path: left.get(name) for name, path in request.outputs.items() if path}
        if not request.output.startswith(self._folder):
            stamps[request.output] = step["stamp"]
        now = self.world.once(lambda: {p: size_and_time(OutputName.of(p).path) for p in stamps})
        return all(stamp in (None, stamps[path]) for path, stamp in now.items())

    def record(self, result: Result) -> None:
        if self.checkpoint:
            from mpimr._api.finished_steps import record

            self.checkpoint.manifest.steps[self.step] = record(self, self.step, result)
            self.world.once(self.checkpoint.write_manifest)
