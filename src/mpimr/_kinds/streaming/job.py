"""The job whose mapper and reducer are commands, and its plan, which is one stage."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from mpimr._base.reading import TABLE_FLAGS
from mpimr._base.units import show_count, show_size
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.splits import Split
from mpimr._inputs.files import flatten, only_files, probe_all
from mpimr._kinds.job import Inputs, Job, Planner
from mpimr._kinds.streaming.options import StreamingOptions, translate
from mpimr._kinds.streaming.settings import Settings, resolve_settings
from mpimr._kinds.streaming.stage import StreamingStage
from mpimr._output.file import Output
from mpimr._output.parts import PartFolder
from mpimr._output.written import Content
from mpimr._storage.streams import TextFile


class StreamingJob(Job):
    """Run Hadoop Streaming scripts, unchanged.

    The output is a folder of parts. Hadoop's own spellings work too: -input, -output, -mapper,
    -reducer, -combiner, -files, -cmdenv, -numReduceTasks, -partitioner and -D.
    """

    suffix = ""

    def __init__(self) -> None:
        """Makes the job. Its options are those of `mpimr run streaming --help`.

        >>> parts = mr.run(mr.StreamingJob(), "book.txt", mapper="cat", reducer="uniq -c")
        """
        super().__init__(StreamingOptions)
        self.name, self.__doc__ = "streaming", inspect.getdoc(StreamingJob)

    def _ignores(self) -> set[str]:
        return {*TABLE_FLAGS, "limit", "scale", "input_format", "keep_formulas"}

    def _writes(self, options: dict[str, Any]) -> Content:
        return "folder"

    def _planner(self, options: dict[str, Any]) -> Planner:
        return partial(plan_streaming, resolve_settings(StreamingOptions(**options)))

    def _translate(self, arguments: list[str]) -> list[str]:
        return translate(arguments)


def plan_streaming(settings: Settings, inputs: Inputs, output: Output, context: Context) -> Plan:
    assert isinstance(output, PartFolder)
    paths = only_files(flatten(inputs))
    files, tasks = context.world.once(lambda: _cut_tasks(paths, settings, context))
    stage = StreamingStage(settings, files, tasks, output, context)

    def summarise() -> list[str]:
        parts = show_count(settings.reduce_tasks or len(tasks), "part")
        logs = _log_notes(context.world.gather(stage.logs))
        notes = [f"{parts} from {show_count(len(tasks), 'map task')}"]
        if settings.ignored:
            notes.append(f"ignored {', '.join(settings.ignored)}, which cannot change the answer")
        return [*notes, *logs]

    return Plan([stage], summarise)


def _cut_tasks(
    paths: list[str], settings: Settings, context: Context
) -> tuple[list[TextFile], list[Split]]:
    """Cuts map tasks as Hadoop does: whatever the rank count, and one per compressed file."""
    files, tasks = probe_all(TextFile.of_bytes, paths, context), []
    share = sum(file.size for file in files) // settings.map_tasks + 1
    least, most = settings.split_sizes
    size = context.engine.split_size or max(least, min(most, share))
    for number, file in enumerate(files):
        for start in range(0, file.size, step := size if file.seekable else file.size or 1):
            stop = min(start + step, file.size)
            tasks.append(Split(number, start, stop, stop - start, whole=True))
    # An empty file has a mapper too. A checkpoint can mark it done only if its range is not empty.
    tasks += [Split(n, 0, 1, 0, whole=True) for n, file in enumerate(files) if not file.size]
    return files, tasks


def _log_notes(ranks: list[dict[str, tuple[int, list[str]]]]) -> Iterator[str]:
    for role in ("mapper", "combiner", "reducer"):
        if logs := [logs[role] for logs in ranks if role in logs]:
            size = show_size(sum(size for size, _ in logs))
            yield f"the {role} wrote {size} to standard error, ending in"
            yield from (f"  {line}" for line in logs[0][1])
