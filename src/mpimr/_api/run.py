"""`mr.run`: from a job, its inputs and its options to a result."""

import math
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._api.catalog import find_job
from mpimr._api.driver import Call, Shared, check_files, drive
from mpimr._api.result import Result
from mpimr._api.sandbox import Sandbox
from mpimr._api.steps import Chain, Steps, current
from mpimr._base.errors import Error, UsageError, blame
from mpimr._base.options import resolve
from mpimr._base.reading import table_flags
from mpimr._base.settings import Engine, Request
from mpimr._base.types import Array
from mpimr._base.urls import is_url, public, revealed
from mpimr._comm import parent
from mpimr._comm.signals import catching
from mpimr._comm.world import World
from mpimr._inputs.files import File, Input, paths_of
from mpimr._inputs.values import Values
from mpimr._kinds.job import Job, MatrixJob
from mpimr._launch.join import join, must_launch, without_stdin
from mpimr._report.monitor import Monitor
from mpimr._storage.access import is_folder, look_afresh
from mpimr._storage.changes import versions_of
from mpimr._storage.copies import with_local_paths
from mpimr._storage.paths import expand, public_name

if TYPE_CHECKING:
    from mpimr._recovery.checkpoint import Checkpoint

PathLike = str | os.PathLike[str]


def run(
    job: Job | PathLike,
    /,
    *inputs: PathLike | range | list[Any] | Array | Any,
    output: PathLike | None = None,
    engine: Engine | None = None,
    **options: Any,
) -> Result:
    """Runs a job, and returns its result. Under mpirun, every rank makes the same call.

    job: a decorated function, or a name as `mpimr run` takes it.
    inputs: files, folders, globs or earlier results; or a range, a list or a NumPy array, whose
        items are the records of a job of keys and values. A matrix job takes an array whole.
        Also a `DataArray`, and a table of Arrow, Polars, pandas or DuckDB.
    output: the file to write. Its extension picks the format; the default is JOB.h5 for most jobs.
    engine: an `mr.Engine`, which says how to run the job.
    options: the job's own, or else fields of the engine, such as `overwrite=True`.
        With `temporary=True` and no output, the result lasts while something refers to it.

    >>> mr.run("maxpool", "matrix.npy", output="pooled.npy", window=2, ranks=2)
    <mpimr result pooled.npy>
    """
    world, chain = join(), current.get()
    with world.guarding_exit(), world.together():
        if callable(job) and not isinstance(job, Job):
            raise UsageError("a plain function is not a job; decorate it with @mr.job(...)")
        found = job if isinstance(job, Job) else find_job(_path(job, "a job"))
        own = {option.name for option in found._options()}
        for name in own & {"output", "engine"}:
            raise UsageError(f"{found.name} cannot have an option named `{name}`, as mr.run does")
        if "temporary" not in own and options.pop("temporary", False):
            if output is not None:
                raise UsageError("a temporary result takes no `output`; its `save` makes a copy")
            if not chain:
                from mpimr._api.passing import for_a_while

                this = partial(run, found, *inputs, engine=engine, **options)
                return for_a_while(this, found.name + found.suffix, world)
        if not isinstance(engine, Engine | None):
            raise UsageError(f"engine takes an Engine, as in mr.Engine(ranks=2), not {engine!r}")
        settings = {
            f.name: options.pop(f.name) for f in fields(Engine) if f.name in options.keys() - own
        }
        is_told_to_overwrite = bool(settings.get("overwrite", engine and engine.overwrite))
        engine = replace(engine or (chain.engine if chain else Engine()), **settings)
        if sandbox := Sandbox.current:
            engine = sandbox.confine(engine)
        values = resolve(found._options(), options, found.name)
        is_here = not must_launch(engine, world)
        if chain and not is_here:  # other ranks would know nothing of the chain
            is_here, engine = True, replace(engine, ranks=None, hosts=None, retries=0)
        given = [_input(value, chain) for value in inputs]
        if not given:
            raise UsageError(f"{found.name} needs an input")
        for each in (each for each in given if isinstance(each, Values)):
            world.once(each.refuse_paths)
        target = None if output is None else _path(output, "an output")
        values |= {name: values[name] and public(values[name]) for name in found._outputs}
        if sandbox:
            given, target = sandbox.redirect(given, target)
            values |= {name: sandbox.redirect([], values[name])[1] for name in found._outputs}
        if chain:
            chain.check_names(paths_of(given), target, may_repeat=is_told_to_overwrite)
            for path in filter(None, (values[name] for name in found._outputs)):
                chain.check_names([], path, may_repeat=is_told_to_overwrite)

        if is_here:
            world.limit_silence((chain.engine if chain else engine).silence_limit)
            names = [*paths_of(given), target, *(values[name] for name in found._outputs)]
            look_afresh(names, is_new_job=not chain)
            with without_stdin(world):
                return _run_here(found, given, values, target, engine, world)

    from mpimr._launch.remote import call_on_ranks

    sent = [
        revealed(each.name)
        if isinstance(each, File) and not each.written
        else each.values
        if isinstance(each, Values)
        else value
        for each, value in zip(given, inputs, strict=True)
    ]
    call = partial(run, job, *sent, output=output, engine=engine, **options)
    return call_on_ranks(engine, call, found._functions())


def _input(value: Any, chain: Chain | None) -> Input:
    if isinstance(value, range | list) or (isinstance(value, np.ndarray) and value.ndim):
        return Values(value)
    if not isinstance(value, Result) and (
        hasattr(value, "__arrow_c_stream__") or hasattr(value, "coords")
    ):
        return Values(value)
    if not isinstance(value, Result):
        return File(_path(value, "an input"))
    if chain and (temporary := chain.shared.temporaries.get(value._path)):
        return temporary  # which may not need a file
    return File(os.fspath(value), value._written)


def _path(value: Any, role: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{role} is named by a str or a path, not by {type(value).__name__}")
    if isinstance(value, os.PathLike) and re.match(r"(s3|gs|https?):/\w", os.fspath(value)):
        raise UsageError(
            f"{role} that is a URL must be a str, since a Path drops one of its slashes"
        )
    return public_name(os.fspath(value))


def _run_here(
    job: Job,
    inputs: list[Input],
    options: dict[str, Any],
    output: str | None,
    engine: Engine,
    world: World,
) -> Result:
    chain = current.get()
    is_temporary = output is None and chain is not None
    shared = chain.shared if chain else Shared()
    others = {name: options.pop(name) for name in job._outputs}
    if isinstance(job, MatrixJob) and re.search(r"^all$|,", options.get("variables") or ""):
        from mpimr._api.variables import for_each_variable

        job = for_each_variable(job, output, run)
    if engine.incremental:
        from mpimr._api.incremental import check_job

        engine = world.once(
            lambda: check_job(job, inputs, [output, *filter(None, others.values())], engine)
        )
    replaces_others = engine.overwrite or any(p in parent.launch.published for p in others.values())
    if chain:
        inputs, engine = chain.begin_step(job, inputs), chain.engine_for(engine)
        if output is None:
            output, engine = chain.name_output(job, engine), replace(engine, overwrite=True)
    output = job.name + job.suffix if output is None else output
    results = {each.name: each.written for each in inputs if each.written}
    shared = replace(shared, results=shared.results | results)
    request = shown = Request(
        job.name, [each.name for each in inputs], options, output, time.monotonic(), others
    )
    if chain and output == chain.request.output:
        shown = replace(chain.request, outputs=others)

    if output in parent.launch.published:  # by an earlier attempt, in which a rank then died
        engine = replace(engine, overwrite=True)

    if not (result := chain.recall(job, inputs, request) if chain else None):
        with _recovery(job, inputs, request, engine, world, chain) as checkpoint:
            if checkpoint and (checkpoint.manifest.publishing or (chain and chain.wrote(request))):
                engine = replace(engine, overwrite=True)  # any output that is there is its own
                replaces_others = True
            monitor = chain.monitor if chain else Monitor(world, request, engine)
            this = Call(
                shown, engine, world, monitor, checkpoint, shared, is_temporary=is_temporary
            )
            this.name, this.replaces_others = job.name, replaces_others
            this.may_suit = job._may_suit
            if engine.incremental:
                from mpimr._api.incremental import recipe_of

                this.recipe = world.once(lambda: recipe_of(job, request, engine))
            if chain and shown is request:
                this.is_last = False
            elif chain:
                this.is_last, this.is_temporary = chain.is_last, chain.is_temporary
                # On a disk, only the first step that writes the output keeps the older file.
                # A later one would keep the chain's own first result in its place.
                this.older = chain.older if is_url(output) or not chain.result else None
            if isinstance(job, Steps):
                with monitor.as_one_step(job.name) if chain else nullcontext():
                    result = _run_steps(job, inputs, request, Chain(**vars(this)))
            else:
                _check_inputs(job, inputs, engine, shared)
                planner, writes = job._planner(with_local_paths(options)), job._writes(options)
                result = drive(planner, writes, inputs, this)
            if chain:
                chain.record(result)
    if chain and (engine.limit or table_flags(engine)):  # which are not for the chain's results
        path = result._path
        shared.derived.update(world.once(lambda: expand([path]) if is_folder(path) else [path]))
        if (temporary := shared.temporaries.get(path)) and temporary.table:
            temporary.table.is_derived = True
    if chain:
        chain.others |= {other._path: other for other in result.outputs.values()}
    if chain and shown is not request:
        chain.result = result
    return chain.end_step(result) if chain and is_temporary else result


def _check_inputs(job: Job, inputs: list[Input], engine: Engine, shared: Shared) -> None:
    if engine.limit and not job._has_records and not shared.derived >= {i.name for i in inputs}:
        raise UsageError(f"--limit takes a job of keys and values, unlike {job.name}")
    for each in inputs:
        if isinstance(each, Values) and not job._takes(each.values):
            raise UsageError(f"{job.name} reads files, not {each.name}; save it to one")


@contextmanager
def _recovery(
    job: Job,
    inputs: list[Input],
    request: Request,
    engine: Engine,
    world: World,
    chain: Chain | None,
) -> Iterator["Checkpoint | None"]:
    if not engine.checkpoint:
        if engine.time_limit is not None:
            raise UsageError("--time-limit needs --checkpoint DIR, to save the work in")
        yield None
        return

    from mpimr._api.fingerprint import fingerprint, given
    from mpimr._api.outdated import as_released, is_outdated
    from mpimr._recovery.checkpoint import Checkpoint, Claim, Deadline

    def claim() -> Claim:
        asked, judge = (job, request, engine), partial(is_outdated, job, inputs)
        older = partial(fingerprint, inputs, job, as_released(job, request), engine)
        return Claim(fingerprint(inputs, *asked), given(*asked), older, judge)

    outer = chain.checkpoint if chain else None
    limit = math.inf if engine.time_limit is None else engine.time_limit
    deadline = outer.deadline if outer else Deadline(request.started + limit)
    checkpoint = Checkpoint(
        world.once(partial(os.path.abspath, engine.checkpoint)),
        engine.checkpoint_every,
        deadline,
        world,
    )
    with catching(deadline.expire, (signal.SIGUSR1,)), checkpoint.opened(claim, strict=not outer):
        yield checkpoint


def _run_steps(job: Steps, inputs: list[Input], request: Request, chain: Chain) -> Result:
    # After a resume, only the step that writes the output knows whether it is its own.
    resumed = bool(chain.checkpoint and chain.checkpoint.resumed)
    engine = replace(chain.engine, overwrite=chain.engine.overwrite or resumed)

    def look() -> None:
        check_files(
            request,
            job.content,
            paths := expand(paths_of(inputs)),
            engine,
            chain.replaces_others or resumed,
            job._may_suit,
        )
        chain.shared = replace(chain.shared, versions=versions_of(paths, chain.shared.versions))

    chain.world.once(look)
    with chain.monitor, chain.running():
        try:
            given = (each.values if isinstance(each, Values) else each.name for each in inputs)
            job(*given, output=request.output, **request.options, **request.outputs)
        except Error:
            raise
        except (Exception, SystemExit) as error:
            raise blame(error, f"{job.name} failed") from error
        if chain.result is None:
            raise Error(f"{job.name} did not run a job with output=output")
    paths = {n: Result._name_of(p) for n, p in request.outputs.items() if p}
    outputs = {name: chain.others[path] for name, path in paths.items() if path in chain.others}
    return replace(chain.result, outputs=chain.result.outputs | outputs)
