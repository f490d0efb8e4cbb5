"""Takes one job from its inputs to a published output: find, plan, run, publish."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpimr._api.result import Result
from mpimr._base.errors import Error, Help, Interrupted, UsageError
from mpimr._base.options import flag_of
from mpimr._base.reading import table_flags
from mpimr._base.settings import Engine, Request, files_in
from mpimr._base.urls import censored, is_url, real_path
from mpimr._comm.world import World
from mpimr._engine.context import Context, replanning
from mpimr._engine.plan import Plan, run_plan
from mpimr._formats.format import Format
from mpimr._formats.registry import check_output, import_readers, open_output
from mpimr._inputs.files import File, Input, paths_of
from mpimr._kinds.job import Planner
from mpimr._kinds.tables.running import running_in
from mpimr._output.file import Output
from mpimr._output.target import OutputName
from mpimr._output.written import Content, Written
from mpimr._report.monitor import Monitor
from mpimr._report.summary import Summary, summarise
from mpimr._storage.access import keeping_folder, sharing
from mpimr._storage.changes import (
    Versions,
    check_unchanged,
    version_of,
    versions_of,
)
from mpimr._storage.listing import sidecars_of
from mpimr._storage.paths import expand
from mpimr._storage.stamps import Changed, Unreachable
from mpimr._version import __version__

if TYPE_CHECKING:
    from mpimr._api.temporary import Temporary
    from mpimr._recovery.checkpoint import Checkpoint

_explaining = ContextVar("explaining", default=False)
_CHANGE_RECORDS = "skip_lines", "skip_footer", "header", "comment", "na", "row_labels"  # flags


@contextmanager
def explaining(engine: Engine) -> Iterator[Engine]:
    """In this block a job raises its plan as `Help`. The engine that it gives touches no file."""
    token = _explaining.set(True)
    try:
        yield replace(
            engine, checkpoint=None, time_limit=None, report=None, stats=None, overwrite=True
        )
    finally:
        _explaining.reset(token)


@dataclass(eq=False, repr=False)
class Shared:
    """What the jobs of a chain know of each other."""

    temporaries: "dict[str, Temporary]" = field(default_factory=dict)  # by path
    derived: set[str] = field(default_factory=set)  # the files that they wrote
    results: dict[str, Written] = field(default_factory=dict)  # of any `Result` that is an input
    versions: Versions = field(default_factory=dict)  # of the chain's own inputs, on rank 0
    obeyed: set[str] = field(default_factory=set)  # the reading flags that some job has used


@dataclass(eq=False, repr=False)
class Call:
    """One call of `mr.run`, on one rank."""

    request: Request
    engine: Engine
    world: World
    monitor: Monitor  # the jobs of a chain share one
    checkpoint: "Checkpoint | None" = None
    shared: Shared = field(default_factory=Shared)
    is_last: bool = True  # False for a step of a chain that does not write the chain's output
    is_temporary: bool = False
    # Where the result that it replaces is kept until its chain ends: a path, or a token in a store.
    older: str | None = None
    name: str = ""  # of the job, if `request` is that of its chain
    replaces_others: bool = False  # as --overwrite, for its named outputs
    may_suit: Callable[[Format], object] = lambda format: False  # as `check_output` takes it
    recipe: str = ""  # a digest of the job and its options, for --incremental


def drive(planner: Planner, writes: Content | None, given: list[Input], call: Call) -> Result:
    """Runs to the end, and starts again whenever a guess about the input is disproved."""
    request, engine, world, checkpoint = call.request, call.engine, call.world, call.checkpoint
    inputs = world.once(lambda: [_expand(each, call.shared) for each in given])
    paths = [path for files in inputs for path in paths_of(files)]
    world.once(
        lambda: check_files(request, writes, paths, engine, call.replaces_others, call.may_suit)
    )
    watched = [*paths, *sidecars_of(paths), *_paths_in(request.options)] if world.rank == 0 else []
    versions = versions_of(watched, call.shared.versions)
    import_readers([path for files in inputs[:2] for path in paths_of(files[:1])], world)

    kept = sum(each.table.in_memory for each in call.shared.temporaries.values() if each.table)

    def attempt(context: Context) -> tuple[Summary, Result]:
        counters = context.counters, context.user_counters
        with world.together(), context.trace.attempt(counters), keeping_folder(), context.cleanup:
            if checkpoint:
                from mpimr._recovery.journal import SavingJournal

                context.journal = SavingJournal(checkpoint, context)
            context.cleanup.enter_context(
                sharing(paths, OutputName.of(request.output).path, context)
            )
            context.cleanup.enter_context(running_in(context))
            context.budget.free = max(context.budget.free - kept, 0)
            output = _open_output(writes, call, context)
            output.others = {n: _open_other(n, call, context) for n in request.outputs}
            if engine.incremental:
                from mpimr._api.incremental import leave_out_unchanged

                plan = planner(
                    leave_out_unchanged(inputs, output, call.recipe, context), output, context
                )
            else:
                plan = planner(inputs, output, context)
            _check_flags(plan, call, context)
            if _explaining.get():
                from mpimr._report.explain import explain_plan

                raise Help(world.once(lambda: explain_plan(plan, request, context)))
            with call.monitor.profiling():
                run_plan(plan, context)
            summary = summarise(request, call.name or request.job, context)
            world.once(lambda: check_unchanged(versions))
            return summary, _publish(output, summary, request, world)

    with call.monitor, _blaming_changes(versions, world):
        corrections = dict(checkpoint.manifest.corrections) if checkpoint else {}
        summary, result = replanning(
            attempt, Context(world, engine, call.monitor.trace, corrections)
        )
        call.monitor.record(summary, result._written)
    return result


def _expand(given: Input, shared: Shared) -> list[Input]:
    if not isinstance(given, File):
        return [given]
    written = shared.results.get(given.name)
    return [File(path, written, path in shared.derived) for path in expand([given.name])]


def _paths_in(options: dict[str, Any]) -> Iterator[str]:
    """The files that options of the type `Path` name."""
    for value in options.values():
        items = value if isinstance(value, list) else [value]
        yield from (str(item) for item in items if isinstance(item, Path) and item.is_file())


@contextmanager
def _blaming_changes(versions: Versions, world: World) -> Iterator[None]:
    """An input that has changed is the likely cause of any failure, so it is named instead."""
    try:
        yield
    except Error as error:
        if not isinstance(error, Changed | Help | Interrupted | Unreachable | UsageError):
            with world.together():
                world.once(lambda: check_unchanged(versions))
        raise


def _open_output(writes: Content | None, call: Call, context: Context) -> Output:
    temporary = call.shared.temporaries.get(path := call.request.output)
    if temporary and not temporary.is_written:
        from mpimr._api.temporary import KeptOutput

        return KeptOutput(temporary, context)
    output = open_output(path, writes, context)
    output.is_durable = not temporary or bool(call.checkpoint)
    output.is_private, output.older = call.is_temporary, call.older
    return output


def _open_other(name: str, call: Call, context: Context) -> Output | None:
    if not (path := call.request.outputs[name]):
        return None
    context = copy(context)
    context.engine = replace(context.engine, overwrite=call.replaces_others)
    output = open_output(path, "table", context)
    output.state = f"{name} output"
    return output


def _check_flags(plan: Plan, call: Call, context: Context) -> None:
    """Refuses a flag that would drop or change records, if no input has obeyed it."""
    if not (flags := table_flags(call.engine)):
        return
    call.shared.obeyed.update(*(source.obeys for stage in plan.stages for source in stage.inputs))
    for name in sorted(flags.keys() - call.shared.obeyed) if call.is_last else ():
        flag = flag_of("no_" * (flags[name] is False) + name)
        reason = "is for a table in text, as mr.table and mr.csv read it"
        if flags[name] and name in _CHANGE_RECORDS:
            raise UsageError(f"{flag} {reason}, and this job reads none; leave it out")
        context.notes.append(f"ignored {flag}, which {reason}")


def _publish(output: Output, summary: Summary, request: Request, world: World) -> Result:
    """The job's own result comes last, so whoever sees that may trust the others."""
    provenance = {
        "job": request.job,
        "options": {name: censored(value) for name, value in request.options.items()},
        "inputs": [*map(str, request.inputs)],
    }
    provenance |= {"version": __version__, "counters": summary.all_counters()}

    def publish(output: Output, name: str) -> Result:
        summary.counters["output_bytes"], version = world.once(
            lambda: (output.publish(provenance), version_of(OutputName.of(name).path))
        )
        return Result._of(name, summary.all_counters(), output.written, version)

    others = {name: other for name, other in output.others.items() if other}
    uploads: AbstractContextManager[None] = nullcontext()
    if any(is_url(each.path) for each in (output, *others.values())):
        from mpimr._output.uploaded import uploading

        uploads = uploading([*others.values(), output], provenance, world)
    with uploads:
        results = {name: publish(other, other.path) for name, other in others.items()}
        summary.notes.extend(f"also wrote {other.path}" for other in others.values())
        return replace(publish(output, request.output), outputs=results)


def check_files(
    request: Request,
    writes: Content | None,
    inputs: list[str],
    engine: Engine,
    replaces_others: bool,
    may_suit: Callable[[Format], object],
) -> None:
    """Refuses any file that the job could not write, before work is done."""
    # Asking a result for its path could write a file, which would then have to stay.
    options = [
        each._path if isinstance(each, Result) else each for each in request.options.values()
    ]
    inputs = inputs + [path for value in options for path in files_in(value)]
    check_output(request.output, writes, inputs, engine.overwrite, may_suit)
    places = {"the output": real_path(OutputName.of(request.output).path) + os.sep}
    for name, other in request.outputs.items():
        if other:
            check_output(other, "table", inputs, replaces_others, lambda format: format.column_sink)
            place = real_path(OutputName.of(other).path) + os.sep
            for whose in (
                n for n, p in places.items() if p.startswith(place) or place.startswith(p)
            ):
                raise UsageError(f"{whose} and --{name} each need a place of their own")
            places[f"--{name}"] = place
    for flag, path, suffix in (
        ("stats", engine.stats, ".json"),
        ("report", engine.report, ".html"),
    ):
        if path:
            check_output(os.fspath(path), None, inputs, overwrite=True)
            # It replaces an older one unasked, so it must not take an input's name by a slip.
            if not os.fspath(path).lower().endswith(suffix):
                raise UsageError(f"--{flag} takes the name of a {suffix} file to write, not {path}")
            if real_path(os.fspath(path)) == real_path(request.output):
                raise UsageError(f"the output and --{flag} each need a file of their own")
