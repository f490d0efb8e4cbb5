"""Takes one piece of work from its inputs to a published output."""

import gc
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpimr._api.result import Result
from mpimr._base.errors import Replan, UsageError
from mpimr._base.request import Request, files_in
from mpimr._base.settings import Engine
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.trace import Trace
from mpimr._io.access import sharing
from mpimr._io.output import check_output
from mpimr._io.paths import expand
from mpimr._kinds.tables.running import counting_in
from mpimr._kinds.work import Inputs, Work, Written
from mpimr._report.summary import Summary, summarise
from mpimr._version import __version__

if TYPE_CHECKING:
    from mpimr._recovery.checkpoint import Checkpoint


def run_work(
    work: Work,
    names: list[str],
    request: Request,
    engine: Engine,
    world: World,
    checkpoint: "Checkpoint | None" = None,
    trace: Trace | None = None,
) -> Result:
    """Runs to the end, starting again whenever a guess about the input is disproved."""

    def find_inputs() -> Inputs:
        inputs = [expand([name]) for name in names]
        check_files(request, work.formats, [path for paths in inputs for path in paths], engine)
        return inputs

    inputs = world.once(find_inputs)
    corrections: dict[str, Any] = dict(checkpoint.plan.corrections) if checkpoint else {}
    with trace or Trace(world, request, engine) as trace:
        while True:
            try:
                with world.together():
                    summary, written = _attempt(
                        work,
                        inputs,
                        request,
                        Context(world, engine, trace, corrections),
                        checkpoint,
                    )
                break
            except Replan as replan:
                corrections |= replan.corrections
            finally:
                gc.collect()  # a stage refers to itself, and so would keep its memory and scratch
        trace.finish(summary, written)
    return Result(Path(request.output), summary.all_counters(), written)


def check_files(
    request: Request, formats: Sequence[str] | None, inputs: list[str], engine: Engine
) -> None:
    """Refuses any file that the job could not write, before work is done."""
    inputs = inputs + [path for value in request.options.values() for path in files_in(value)]
    check_output(request.output, formats, inputs, engine.overwrite)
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


def _attempt(
    work: Work, inputs: Inputs, request: Request, context: Context, checkpoint: "Checkpoint | None"
) -> tuple[Summary, Written]:
    if checkpoint:
        from mpimr._recovery.journal import SavingJournal

        context.journal = SavingJournal(checkpoint, context)
    with (
        context.trace.attempt(context),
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
