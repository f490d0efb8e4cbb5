"""`mr.run`: from a job, its inputs and its options to a result."""

import os
import shutil
import tempfile
import time
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from mpimr import __version__
from mpimr._catalog import find_job
from mpimr._engine.context import Context
from mpimr._engine.world import World
from mpimr._errors import Error, Replan, UsageError, blame
from mpimr._formats.access import sharing
from mpimr._formats.output import check_output
from mpimr._formats.paths import expand
from mpimr._job import Job, Steps
from mpimr._launch.join import join, launched_size
from mpimr._monitor.summary import Summary, summarise
from mpimr._monitor.trace import Trace
from mpimr._options import resolve
from mpimr._request import Request
from mpimr._result import Result
from mpimr._settings import Engine
from mpimr._tables.running import counting_in
from mpimr._work import Inputs, Work, Written

PathLike = str | os.PathLike[str]


@dataclass
class _Chain:
    """The `mr.steps` job that is running others."""

    request: Request
    engine: Engine
    folder: str | None = None  # of the temporary results
    steps: int = 0
    result: Result | None = None


_chain: ContextVar[_Chain | None] = ContextVar("chain", default=None)


def run(
    job: Job | PathLike,
    /,
    *inputs: PathLike,
    output: PathLike | None = None,
    engine: Engine | None = None,
    **options: Any,
) -> Result:
    """Runs a job, and returns its result. Under mpirun, every rank makes the same call.

    `job` is a decorated function, or a name as `mpimr run` takes it. `options` are the job's;
    one that the job does not have may be a field of `Engine`, such as `overwrite=True`.
    A failure raises `mr.Error` on every rank.
    """
    world, chain = join(), _chain.get()
    with world.together():
        if callable(job) and not isinstance(job, Job):
            raise UsageError("a plain function is not a job; decorate it with @mr.job(...)")
        found = job if isinstance(job, Job) else find_job(_path(job, "a job"))
        own = {option.name for option in found._options()}
        settings = {
            f.name: options.pop(f.name) for f in fields(Engine) if f.name in options.keys() - own
        }
        engine = replace(engine or (chain.engine if chain else Engine()), **settings)
        values = resolve(found._options(), options, found.name)
        names = [_path(name, "an input") for name in inputs]
        if not names:
            raise UsageError(f"{found.name} needs an input")

        if not must_launch(engine, world):
            if output is None:
                output = _temporary(chain, found, world) if chain else found.name + found.suffix
            request = Request(
                found.name, names, values, _path(output, "an output"), time.monotonic()
            )
            if chain and request.output != chain.request.output:
                engine = replace(engine, quiet=True, stats=None, report=None)
            if isinstance(found, Steps):
                result = _run_steps(found, request, engine, world)
            else:
                shown = (
                    chain.request if chain and request.output == chain.request.output else request
                )
                result = run_work(found._work(values), names, shown, engine, world)
            if chain and request.output == chain.request.output:
                chain.result = result
            return result

    from mpimr._launch.remote import call_on_ranks

    return call_on_ranks(engine, partial(run, job, *names, output=output, engine=engine, **options))


def must_launch(engine: Engine, world: World) -> bool:
    """Whether the ranks that `engine` asks for are yet to be started."""
    if engine.ranks in (None, world.size):
        return False
    if launched_size() is not None:
        raise UsageError(
            f"{engine.ranks} ranks are asked for, but the launcher started {world.size}"
        )
    return True


def _path(value: Any, role: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"a {type(value).__name__} cannot be {role}")
    return os.fspath(value)


def _temporary(chain: _Chain, job: Job, world: World) -> str:
    """A name beside the output, which is a place that every rank can reach."""
    beside = os.path.dirname(os.path.realpath(chain.request.output))
    chain.folder = chain.folder or world.once(
        lambda: tempfile.mkdtemp(prefix=".mpimr-", dir=beside)
    )
    chain.steps += 1
    return os.path.join(chain.folder, f"{chain.steps}-{job.name}{job.suffix}")


def _run_steps(job: Steps, request: Request, engine: Engine, world: World) -> Result:
    world.once(lambda: check_output(request.output, None, expand(request.inputs), engine.overwrite))
    outer = _chain.get()
    last = outer and outer.request.output == request.output
    chain = _Chain(outer.request if outer and last else request, engine)
    token = _chain.set(chain)
    try:
        with world.together():
            try:
                job(*request.inputs, output=request.output, **request.options)
            except Error:
                raise
            except (Exception, SystemExit) as error:
                raise blame(error, f"{job.name} failed") from error
    finally:
        _chain.reset(token)
        if chain.folder:
            shutil.rmtree(chain.folder, ignore_errors=True)
    if chain.result is None:
        raise Error(f"{job.name} did not run a job with output=output")
    return chain.result


def run_work(
    work: Work, names: list[str], request: Request, engine: Engine, world: World
) -> Result:
    """Runs to the end, starting again whenever a guess about the input is disproved."""

    def find_inputs() -> Inputs:
        inputs = [expand([name]) for name in names]
        files = [path for paths in inputs for path in paths]
        check_output(request.output, work.formats, files, engine.overwrite)
        extras = [os.fspath(path) for path in (engine.stats, engine.report) if path]
        for path in extras:
            check_output(path, None, files, overwrite=True)
        if len({*map(os.path.realpath, [request.output, *extras])}) <= len(extras):
            raise UsageError("the output, --stats and --report each need a file of their own")
        return inputs

    inputs = world.once(find_inputs)
    lessons: dict[str, Any] = {}
    with Trace(world, request, engine) as trace:
        while True:
            try:
                with world.together():
                    context = Context(world, engine, trace, lessons)
                    summary, written = _attempt(work, inputs, request, context)
                break
            except Replan as replan:
                lessons |= replan.lessons
        trace.finish(summary)
    return Result(Path(request.output), summary.all_counters(), written)


def _attempt(
    work: Work, inputs: Inputs, request: Request, context: Context
) -> tuple[Summary, Written]:
    with (
        sharing([path for paths in inputs for path in paths], context),
        counting_in(context.user_counters),
        work.open_output(request.output, context) as output,
    ):
        written = work.run(inputs, output, context)
        summary = summarise(request, context)
        provenance = {"job": request.job, "options": request.options, "inputs": request.inputs}
        provenance |= {"version": __version__, "counters": summary.all_counters()}
        summary.counters["output_bytes"] = context.world.once(partial(output.publish, provenance))
    return summary, written
