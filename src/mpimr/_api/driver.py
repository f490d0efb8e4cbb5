"""Takes one job from its inputs to a published output: find, plan, run, publish."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mpimr._api.result import Result
from mpimr._base.errors import Help, UsageError
from mpimr._base.settings import Engine, Request, files_in, table_flags
from mpimr._comm.world import World
from mpimr._engine.context import Context, replanning
from mpimr._engine.plan import run_plan
from mpimr._io.access import sharing
from mpimr._io.form import Content, Written
from mpimr._io.output import Output
from mpimr._io.paths import Items, Kept, expand
from mpimr._io.registry import check_output, import_readers, open_output
from mpimr._io.target import Target
from mpimr._io.temporary import Temporary
from mpimr._kinds.job import Planner
from mpimr._kinds.tables.running import counting_in
from mpimr._report.monitor import Monitor
from mpimr._report.summary import Summary, summarise
from mpimr._version import __version__

if TYPE_CHECKING:
    from mpimr._recovery.checkpoint import Checkpoint

_explaining = ContextVar("explaining", default=False)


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
class Run:
    """One call of `mr.run`, on one rank."""

    request: Request
    engine: Engine
    world: World
    monitor: Monitor  # the jobs of a chain share one
    checkpoint: "Checkpoint | None" = None
    derived: set[str] = field(default_factory=set)  # the results of a chain's earlier jobs
    temporaries: dict[str, Temporary] = field(default_factory=dict)  # of a chain, by path


def drive(planner: Planner, writes: Content | None, names: list[str], run: Run) -> Result:
    """Runs to the end, and starts again whenever a guess about the input is disproved."""
    request, engine, world, checkpoint = run.request, run.engine, run.world, run.checkpoint
    inputs = world.once(lambda: [expand([name]) for name in names])
    paths = [path for files in inputs for path in files if not isinstance(path, Items)]
    world.once(lambda: check_files(request, writes, paths, engine))
    import_readers([files[0] for files in inputs[:2] if files], world)

    temporary = run.temporaries.get(request.output)
    kept = sum(each.table.in_memory for each in run.temporaries.values() if each.table)

    def attempt(context: Context) -> tuple[Summary, Written]:
        counters = context.counters, context.user_counters
        with world.together(), context.trace.attempt(counters), context.cleanup:
            if checkpoint:
                from mpimr._recovery.journal import SavingJournal

                context.journal = SavingJournal(checkpoint, context)
            context.cleanup.enter_context(sharing(paths, Target.of(request.output).path, context))
            context.cleanup.enter_context(counting_in(context.user_counters))
            context.derived = run.derived
            context.budget.free = max(context.budget.free - kept, 0)
            if temporary and not temporary.is_written:
                from mpimr._io.kept import KeptOutput

                output: Output = KeptOutput(request.output, temporary.keep)
            else:
                output = open_output(request.output, writes, context)
                output.is_durable = not temporary
            plan = planner(inputs, output, context)
            if not (paths and run.derived >= {*paths}):
                context.notes += _ignored_flags(context)
            if _explaining.get():
                from mpimr._report.explain import explain_plan

                raise Help(world.once(lambda: explain_plan(plan, request, context)))
            with run.monitor.profiling():
                run_plan(plan, context)
            return _publish(output, request, context), output.written

    with run.monitor:
        corrections = dict(checkpoint.manifest.corrections) if checkpoint else {}
        summary, written = replanning(
            attempt, Context(world, engine, run.monitor.trace, corrections)
        )
        run.monitor.record(summary, written)
    return Result._of(request.output, summary.all_counters(), written)


def _ignored_flags(context: Context) -> Iterator[str]:
    for name, value in table_flags(context.engine).items():
        if name not in context.honoured:
            flag = "--" + "no-" * (value is False) + name.replace("_", "-")
            yield f"ignored {flag}, which is for a table in text, as mr.table and mr.csv read it"


def _publish(output: Output, request: Request, context: Context) -> Summary:
    summary = summarise(request, context)
    provenance = {
        "job": request.job,
        "options": request.options,
        "inputs": [*map(str, request.inputs)],
    }
    provenance |= {"version": __version__, "counters": summary.all_counters()}
    summary.counters["output_bytes"] = context.world.once(lambda: output.publish(provenance))
    return summary


def check_files(
    request: Request, writes: Content | None, inputs: list[str], engine: Engine
) -> None:
    """Refuses any file that the job could not write, before work is done."""
    inputs = [path for path in inputs if not isinstance(path, Items | Kept)]
    # Asking a result for its path could write a file, which would then have to stay.
    options = [
        each._path if isinstance(each, Result) else each for each in request.options.values()
    ]
    inputs += [path for value in options for path in files_in(value)]
    check_output(request.output, writes, inputs, engine.overwrite)
    for flag, path, suffix in (
        ("stats", engine.stats, ".json"),
        ("report", engine.report, ".html"),
    ):
        if path:
            check_output(os.fspath(path), None, inputs, overwrite=True)
            # It replaces an older one unasked, so it must not take an input's name by a slip.
            if not os.fspath(path).lower().endswith(suffix):
                raise UsageError(f"--{flag} takes the name of a {suffix} file to write, not {path}")
            if os.path.realpath(path) == os.path.realpath(request.output):
                raise UsageError(f"the output and --{flag} each need a file of their own")
