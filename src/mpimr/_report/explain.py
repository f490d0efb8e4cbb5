"""A plan as text, for --explain."""

from mpimr._arrays.source import ArraySource
from mpimr._base.settings import Request
from mpimr._base.units import show_count, show_size
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.plan import Plan
from mpimr._engine.source import Source
from mpimr._engine.splits import Stream
from mpimr._engine.stage import Stage
from mpimr._formats.matrix_text.dense import RowsSplit
from mpimr._formats.registry import output_format
from mpimr._output.file import Output
from mpimr._text.chunks import ScannedSplit

MOST_INPUTS = 8  # that are listed for a stage


def explain_plan(plan: Plan, request: Request, context: Context) -> str:
    lines = [f"{request.job}, on {show_count(context.world.size, 'rank')}:"]
    for number, stage in enumerate(plan.stages, 1):
        lines.append(f"  {number}. {stage.name}")
        lines += [f"       reads   {_input(source)}" for source in stage.inputs[:MOST_INPUTS]]
        if (more := len(stage.inputs) - MOST_INPUTS) > 0:
            lines.append(f"       reads   {show_count(more, 'more input')}")
        if stage.inputs and not any(source.is_pending for source in stage.inputs):
            lines.append(f"       splits  {_splits(stage)}")
        lines.append(f"       writes  {_output(stage.output)}")
    return "\n".join(lines)


def _input(source: Source) -> str:
    if source.is_pending:
        return source.path
    shape = f", {source.form}" if isinstance(source, ArraySource) else ""
    others = f" and {show_count(source.files - 1, 'more file')}" if source.files > 1 else ""
    return f"{source.path}{others} ({source.format}{shape}, {show_size(source.size)})"


def _splits(stage: Stage) -> str:
    if not stage.splits_are_known:
        return "blocks of the array, sized to the memory budget"
    sizes = []
    for split in stage.splits():
        if isinstance(split, Stream | ScannedSplit | RowsSplit):  # found by reading the whole file
            return "whole records, which are found by reading ahead"
        sizes.append(split.size)
    least, most = show_size(min(sizes, default=0)), show_size(max(sizes, default=0))
    return f"{len(sizes):,}, of {most}" + f" down to {least}" * (least != most)


def _output(output: object) -> str:
    if isinstance(output, Dataset):
        return f"{output.path} (a dataset, held by the ranks)"
    if isinstance(output, Output) and output.own_sink:
        return "a temporary result (a table, held by the ranks)"
    if output is None:
        return "nothing: it looks at the input for the next stage"
    format = output_format(str(output))
    return f"{output} ({format})" if format else str(output)
