"""A Streaming job from end to end."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.units import show_count, show_size
from mpimr._engine.context import Context
from mpimr._engine.splits import Split
from mpimr._engine.stage import execute
from mpimr._io.access import local_path
from mpimr._io.output import Output
from mpimr._io.text.streams import TextFile
from mpimr._kinds.streaming.options import plain_path
from mpimr._kinds.streaming.parts import PartFolder
from mpimr._kinds.streaming.script import Command
from mpimr._kinds.streaming.settings import Settings
from mpimr._kinds.streaming.stage import StreamingStage
from mpimr._kinds.work import Inputs, Work, Written
from mpimr._launch.join import child_environment


@dataclass
class StreamingWork(Work):
    settings: Settings
    formats = ()

    def open_output(self, path: str, context: Context) -> Output:
        return PartFolder(path, context)

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        assert isinstance(output, PartFolder)
        settings, world = self.settings, context.world
        paths = [path for named in inputs for path in named]
        files, tasks = world.once(lambda: self._plan(paths, context))
        output.create_parts(count := settings.reduce_tasks or len(tasks))
        environment = child_environment() | {"mapreduce_job_maps": str(len(tasks))}
        environment |= settings.environment
        context.counters["records"] += 0

        with _shipped(settings.files, context.scratch) as folder:
            commands = {
                role: Command.find(role, text, folder, environment, settings.checks_status)
                for role, text in settings.commands.items()
            }
            stage = StreamingStage(settings, commands, files, tasks, output, context)
            execute(stage, context)
            # The engine passes over empty partitions, but each is owed its reducer and its part.
            empty = np.flatnonzero(world.allreduce(stage.reduced, "sum") == 0).tolist()
            for turn, partition in enumerate(empty):
                if context.reducers[turn % len(context.reducers)] == world.rank:
                    stage.reduce(partition, iter(()))

        parts = show_count(count, "part")
        context.notes.append(f"{parts} from {show_count(len(tasks), 'map task')}")
        context.notes += _log_notes(world.gather(stage.logs))
        return Written()

    def _plan(self, paths: list[str], context: Context) -> tuple[list[TextFile], list[Split]]:
        """As in Hadoop, the tasks do not depend on the ranks, and a compressed file is one."""
        files, tasks = [*map(TextFile.of_bytes, paths)], []
        share = sum(file.size for file in files) // self.settings.map_tasks + 1
        size = context.engine.split_size or min(self.settings.split_size, share)
        for number, file in enumerate(files):
            for start in range(0, file.size, step := size if file.seekable else file.size):
                stop = min(start + step, file.size)
                tasks.append(Split(number, start, stop, stop - start, whole=True))
        return files, tasks


@contextmanager
def _shipped(files: list[str], scratch: str) -> Iterator[str | None]:
    """A folder that holds these files, for the commands to run in; None if there are none."""
    if not files:
        yield None
        return
    with tempfile.TemporaryDirectory(
        prefix="mpimr-", dir=os.path.abspath(scratch), ignore_cleanup_errors=True
    ) as folder:
        for file in dict.fromkeys(files):
            path, _, name = plain_path(file).partition("#")
            path = os.path.abspath(local_path(path))
            link = os.path.join(folder, name or os.path.basename(path))
            if not os.path.exists(path):
                raise Error(f"-files {file}: no such file or folder")
            if os.sep in name or os.path.lexists(link):
                raise UsageError(f"-files {file} needs a name of its own, as in FILE#NAME")
            if _is_script(path):  # Hadoop makes what it ships executable
                os.chmod(shutil.copyfile(path, link), 0o700)
            else:
                os.symlink(path, link)
        yield folder


def _is_script(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _log_notes(ranks: list[dict[str, tuple[int, list[str]]]]) -> Iterator[str]:
    for role in ("mapper", "combiner", "reducer"):
        if logs := [logs[role] for logs in ranks if role in logs]:
            size = show_size(sum(size for size, _ in logs))
            yield f"the {role} wrote {size} to standard error, ending in"
            yield from (f"  {line}" for line in logs[0][1])
