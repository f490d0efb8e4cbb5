"""`mr.steps`: a job that is a chain of others."""

import inspect
import os
import weakref
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._api.driver import Run
from mpimr._api.result import Result
from mpimr._arrays.form import Form
from mpimr._base.errors import Error, Suspended, UsageError, warn
from mpimr._base.options import Option
from mpimr._base.permissions import PRIVATE_FOLDER
from mpimr._base.settings import TABLE_FLAGS, Engine, Request
from mpimr._base.types import Field
from mpimr._comm import leftovers
from mpimr._inputs.temporary import Temporary, hand_out
from mpimr._kinds.job import Function, Job
from mpimr._kinds.tables.running import ENGINE_COUNTERS
from mpimr._output.target import Target
from mpimr._output.written import Content, Written
from mpimr._report.summary import Summary
from mpimr._storage.changes import checksum, version_of
from mpimr._storage.paths import Items, Kept

current: "ContextVar[Chain | None]" = ContextVar("chain", default=None)


class Steps(Job):
    content: Content | None = None  # what its last step writes, if that is known beforehand

    def _writes(self, options: dict[str, Any]) -> Content | None:
        return self.content

    def _options(self) -> tuple[Option, ...]:
        return tuple(option for option in super()._options() if option.name != "output")


def steps(function: Function) -> Job:
    """Makes one job of a function that runs others: `function(*inputs, output, **options)`.

    It runs on every rank. Its last `mr.run` writes `output`; those that name no output give
    temporary results, of which tables stay in memory. All use the engine that the whole was given.

    >>> @mr.steps
    ... def shrink_twice(*inputs, output, window=2):
    ...     half = mr.run("maxpool", *inputs, window=window)
    ...     mr.run("maxpool", half, output=output, window=window)
    """
    if "output" not in inspect.signature(function).parameters:
        raise UsageError(f"{function.__name__} must take the keyword `output`, and write to it")
    return Steps(function)


@dataclass(eq=False, repr=False)
class Chain(Run):
    """The state of an `mr.steps` job while it runs others."""

    step: int = 0
    result: Result | None = None  # of the step that wrote the output

    @contextmanager
    def running(self) -> Iterator[None]:
        self._folder, self._start = self.world.once(self._name_folder), os.getcwd()
        self._has_folder = self._is_serving = False
        self._outputs: set[str] = set()  # that steps have named
        self._stale: dict[int, Any] = {}  # the stamps of finished steps that must be done again
        token, finished = current.set(self), False
        try:
            with self._undoing(), ExitStack() as self._cleanup, self.world.together():
                yield
            finished = True
        finally:
            current.reset(token)
            temporaries = self.shared.temporaries
            for path in [path for path in temporaries if path.startswith(self._folder)]:
                temporaries.pop(path).free(self.world)
            if finished or not (self.checkpoint and self.checkpoint.manifest.steps):
                self._remove_temporaries(finished)

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        """If the chain fails after a step has written its output, puts back what was there."""
        if self.older or self.world.rank:  # an outer chain, or rank 0, sees to it
            yield
            return
        output = os.path.realpath(Target.of(self.request.output).path)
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
        output = os.path.realpath(Target.of(self.request.output).path)

        def named(name: str) -> str:
            return os.path.join(os.path.dirname(output), f".mpimr-{name}.steps")

        if not self.checkpoint:
            return named(os.urandom(6).hex())
        in_format_1 = named(self.checkpoint.manifest.generation)
        return (
            in_format_1 if os.path.isdir(in_format_1) else named(self.checkpoint.name_for(output))
        )

    def _remove_temporaries(self, finished: bool) -> None:
        resumable = self.checkpoint and os.path.isdir(self.checkpoint.step_folder(self.step))
        if finished or not resumable:
            leftovers.remove([self._folder])

    def begin_step(self, job: Job, inputs: list[str], engine: Engine) -> list[str]:
        """Frees what no rank refers to, and writes the files that are needed. Collective.

        Returns the inputs, with those marked that the job can read from memory.
        """
        saves = self.checkpoint or engine.checkpoint  # whose fingerprint is of files
        files = {name for i, name in enumerate(inputs) if saves or not job._reads_table(i)}
        each = [*self.shared.temporaries.values()]
        mine = [(t.is_needed, t.is_handed_out, t.is_written, t.path in files) for t in each]
        agreed = self.world.allreduce(np.array(mine, np.int32), "max").astype(bool).tolist()
        self.step += 1
        for temporary, flags in zip(each, agreed, strict=True):
            is_needed, temporary.is_handed_out, temporary.is_written, is_read = flags
            if (
                temporary.table
                and (temporary.is_handed_out or is_read)
                and not temporary.is_written
            ):
                temporary.table.save()
                temporary.is_written = True
            if not is_needed:
                self.shared.temporaries.pop(temporary.path).free(self.world)
        if isinstance(job, Steps):  # whose function gets the paths
            return [*map(hand_out, inputs)]
        kept = {t.path for t in each if t.table and not t.is_handed_out} - files
        return [Kept(name) if name in kept else name for name in inputs]

    def check_names(self, inputs: list[str], output: str | None, may_repeat: bool) -> None:
        """Refuses a step that would miss the chain's files, or undo an earlier step. Collective."""
        given = {*self.request.inputs, self.request.output} & {*inputs, output}
        for name in sorted(given) if os.getcwd() != self._start else ():
            if not isinstance(name, Items) and not os.path.isabs(name):
                raise UsageError(
                    f"{self.request.job} has left the folder that {name} is relative to; "
                    "go back before it runs a job, or name the file by its full path"
                )
        if output is None:
            return
        path = self.world.once(lambda: os.path.realpath(Target.of(output).path))
        if path in self._outputs and not may_repeat:
            raise UsageError(
                f"{self.request.job} writes {output} in two of its steps, so the first result "
                "would be lost. Leave `output` out of a step to make its result temporary, or "
                "give the later step overwrite=True"
            )
        self._outputs.add(path)

    def name_output(self, job: Job, engine: Engine) -> str:
        """The path of a step's temporary result."""
        if not self._has_folder:
            if not self.checkpoint:
                leftovers.note(self._folder, tell=self.world.rank == 0)
            self.world.once(lambda: os.makedirs(self._folder, PRIVATE_FOLDER, exist_ok=True))
            self._has_folder = True
        path = os.path.join(self._folder, f"{self.step}-{job.name}{job.suffix}")
        if not engine.checkpoint:  # a resumed run may read any step's file, so those all stay
            is_kept = job._has_records and job.suffix == ".h5" and self.world.can_serve
            self.shared.temporaries[path] = Temporary(path, is_kept)
            if is_kept and not self._is_serving:
                self._cleanup.enter_context(self.world.serving())
                self._is_serving = True
        return path

    def end_step(self, result: Result) -> Result:
        """Ties a temporary result's life to that of the object which the user gets."""
        result = replace(result, _version=None)  # its file is the user's to change
        if temporary := self.shared.temporaries.get(result._path):
            result = replace(result, _temporary=temporary)
            weakref.finalize(result, setattr, temporary, "is_needed", False)
        return result

    def engine_for(self, engine: Engine) -> Engine:
        if not self.checkpoint:
            return engine
        return replace(engine, checkpoint=Path(self.checkpoint.step_folder(self.step)))

    def recall(self, job: Job, request: Request, results: Container[str]) -> Result | None:
        """This step's result, if an earlier run finished it and the file is as it was left."""
        if not self.checkpoint or self.step not in self.checkpoint.manifest.steps:
            return None
        stamp, counters, matrix, columns, *more = self.checkpoint.manifest.steps[self.step]
        path = Target.of(output := request.output).path
        is_sound = stamp == self.world.once(lambda: _stamp(path))
        if is_sound and more[3:]:
            is_sound = more[3] == checksum(path, self.world)
        elif is_sound:  # 0.1.0 ran it, and kept no checksum
            from mpimr._api.outdated import is_outdated
            from mpimr._recovery.checkpoint import OUTDATED

            is_sound = not self.world.once(lambda: is_outdated(job, request, results, counters))
            if not is_sound and self.world.rank == 0:
                warn(OUTDATED)
        if not is_sound:
            steps = self.checkpoint.manifest.steps
            for later in [step for step in steps if step >= self.step]:  # which may have read it
                self._stale[later] = steps.pop(later)[0]
            return None
        form = matrix and Form(matrix[0], np.dtype(matrix[1]))
        fields = columns and {name: Field(*field) for name, field in columns.items()}
        # A checkpoint of format 1 has no other record of guarding.
        guarded, optional = more[:2] or (bool(counters.get("guarded_formulas")), ())
        written = Written(form, fields, guarded, optional)
        summary = Summary.restored(more[2]) if more[2:] else self._summary_with(output, counters)
        self.monitor.recall(summary, output, written)
        self.shared.honoured |= {*TABLE_FLAGS}  # the run that saved this step has checked them
        return Result._of(output, counters, written, self.world.once(lambda: version_of(path)))

    def wrote(self, output: str) -> bool:
        """Whether this step is being done again, and its output is as it left it. Collective."""
        stamp = self._stale.get(self.step)
        return bool(stamp) and stamp == self.world.once(lambda: _stamp(Target.of(output).path))

    def _summary_with(self, output: str, counters: dict[str, int]) -> Summary:
        """For a checkpoint of format 1, which kept only each step's counters, all together."""
        own = Counter({name: n for name, n in counters.items() if name not in ENGINE_COUNTERS})
        engines = Counter({name: n for name, n in counters.items() if name not in own})
        engines["resumed_bytes"] = engines["input_bytes"]
        step = Summary(self.request.job, output, self.world.size, 0, engines, own, [], [])
        return step.after(self.monitor.summary, self.request.output)

    def record(self, result: Result) -> None:
        if self.checkpoint and self.monitor.summary:
            form, fields = result._written.matrix, result._written.columns
            described = {name: tuple(field) for name, field in (fields or {}).items()}
            self.checkpoint.manifest.steps[self.step] = (
                self.world.once(lambda: _stamp(result._path)),
                {name: int(count) for name, count in result.counters.items()},
                form and (tuple(map(int, form.shape)), form.dtype.name),
                described,
                result._written.guarded,
                result._written.optional,
                self.monitor.summary.as_literal(),
                checksum(result._path, self.world),
            )
            self.world.once(self.checkpoint.write_manifest)


def _stamp(path: str) -> Any:
    return os.path.exists(path) and (os.path.getsize(path), os.stat(path).st_mtime_ns)
