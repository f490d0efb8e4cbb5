"""The stage: a mapper process for each split, and a reducer process for each partition."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.units import show_size
from mpimr._base.urls import is_url
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.groups import Groups
from mpimr._engine.splits import Split
from mpimr._engine.spool import Spool
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.text import Text
from mpimr._kinds.streaming import aggregate
from mpimr._kinds.streaming.compression import compressing
from mpimr._kinds.streaming.keys import LineFormat
from mpimr._kinds.streaming.records import LineEnds, read_records
from mpimr._kinds.streaming.script import Command, Script, working_folder
from mpimr._kinds.streaming.settings import Settings
from mpimr._kinds.tables.combiners import Combiner, GroupingCombiner
from mpimr._launch.join import child_environment
from mpimr._output.parts import PartFolder
from mpimr._storage.streams import TextFile
from mpimr._text.chunks import MAX_LINE
from mpimr._text.lines import PlainText

Take = Callable[[bytes], None]


class StreamingStage(Stage):
    def __init__(
        self,
        settings: Settings,
        files: Sequence[TextFile],
        tasks: Sequence[Split],
        folder: PartFolder,
        context: Context,
    ) -> None:
        source = PlainText(files, words=False, utf8=False)  # for the plan and for messages
        super().__init__("streaming", [source], folder, context)
        self._settings, self._files, self._folder = settings, files, folder
        self._numbers = {split: number for number, split in enumerate(tasks)}
        self.partitions = max(settings.reduce_tasks, 1)
        self.resumes = ("map", "reduce")
        self._written = np.zeros(settings.reduce_tasks or len(tasks), np.int64)  # of each part
        self.logs: dict[str, tuple[int, list[str]]] = {}  # by role: the size, and the last lines

    def start(self) -> None:
        settings, context, tasks = self._settings, self.context, len(self._numbers)
        # An older checkpoint has chosen its partitions, but nothing about its keys.
        is_older = context.journal.remembers(self.state("partitions"))
        self._keys = replace(settings.keys, legacy=self.remember("legacy keys", lambda: is_older))
        if self._keys.legacy and settings.delimiter:
            raise Error("this checkpoint was saved without the record delimiter; remove it")
        self._folder.ending = settings.codec.suffix if settings.codec else ""
        self._folder.create_parts(len(self._written))
        self._spool = Spool(context)
        self._put_part = context.journal.state(self.state("parts"), self._keep_part)
        context.counters["records"] += 0
        environment = (
            child_environment() | {"mapreduce_job_maps": str(tasks)} | settings.environment
        )
        folder = context.cleanup.enter_context(working_folder(settings.files, context.scratch))
        self._commands = {
            role: Command.find(role, settings, folder, environment) for role in settings.commands
        }

    def splits(self) -> Iterable[Split]:
        return self._numbers

    def map(self, splits: Iterator[Split], store: Store) -> None:
        settings, context, self._store = self._settings, self.context, store
        combines = "combiner" in self._commands or settings.aggregates
        combines &= not context.engine.no_combine
        combiner = GroupingCombiner(self._combine, context) if combines else Combiner(self._send)

        def emit(keys: Text, values: Text) -> None:
            context.counters["mapped_records"] += len(keys)
            combiner.send(keys, values)

        for split in splits:
            number, file = self._numbers[split], self._files[split.input]
            self._task = file.path, _map_variables(number, file.path, split)
            records = read_records(file, split, settings.delimiter, context)
            with (
                self._records("mapper", settings.map_output, emit)
                if settings.reduce_tasks
                else self._part("mapper", number)
            ) as take:
                self._run("mapper", records, take, *self._task)
        combiner.flush()

    def _combine(self, groups: Groups) -> None:
        if self._settings.aggregates:
            self._send(*aggregate.combine(groups))
            return
        if self._keys.sort_by:
            keys = groups.keys[groups.numbers()].copy()
            groups = Groups.of(self._keys.encode(keys), groups.values)
        with self._records("combiner", self._settings.combine_output, self._send) as take:
            self._run("combiner", self._lines([groups]), take, *self._task)

    def _send(self, keys: Text, values: Text) -> None:
        rules = self._keys
        self._store.add(rules.encode(keys), values, rules.partitions(keys, self.partitions))

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        feed = self._aggregated(groups) if self._settings.aggregates else self._lines(groups)
        with self._part("reducer", partition) as take:
            self._run("reducer", feed, take, *_reduce_task(partition))

    def finish(self) -> None:
        """Completes the empty partitions, which the engine skips.

        As in Hadoop, their reducers run and may fail, but their output and counters are dropped.
        """
        world, reducers = self.context.world, self.context.reducers
        empty = np.flatnonzero(world.allreduce(self._written, "sum") == 0).tolist()
        for number, partition in enumerate(empty):
            if reducers[number % len(reducers)] == world.rank:
                with self._part("reducer", partition):
                    self._run("reducer", (), lambda _: None, *_reduce_task(partition), Counter())

    def _lines(self, groups: Iterable[Groups]) -> Iterator[bytes]:
        step, form = self.context.budget.chunk // 16, self._settings.reduce_input
        for part in groups:
            keys, numbers = self._keys.decode(part.keys), part.numbers()
            for start in range(0, len(numbers), step):
                some = slice(start, start + step)
                yield form.lines(keys[numbers[some]], part.values[some])

    def _aggregated(self, groups: Iterable[Groups]) -> Iterator[bytes]:
        rows = aggregate.reduce(replace(each, keys=self._keys.decode(each.keys)) for each in groups)
        while some := [*islice(rows, self.context.budget.chunk // 16)]:
            yield self._settings.reduce_input.lines(*map(Text.of, zip(*some, strict=True)))

    def _run(
        self,
        role: str,
        feed: Iterable[bytes],
        take: Take,
        task: str,
        variables: dict[str, str],
        counters: Counter[str] | None = None,
    ) -> None:
        context, line_ends = self.context, LineEnds()

        def take_lines(data: bytes) -> None:
            if text := line_ends(data):
                take(text)

        if role not in self._commands:
            for data in feed:
                take_lines(data)
                context.poll()
            return
        counters = context.user_counters if counters is None else counters
        script = Script(self._commands[role], task, take_lines, counters, context)
        script.run(feed, variables)
        context.counters[f"{role}_processes"] += 1
        if script.log.size:
            before, _ = self.logs.get(role, (0, []))
            self.logs[role] = before + script.log.size, script.log.last_lines(3)

    @contextmanager
    def _records(
        self, role: str, form: LineFormat, emit: Callable[[Text, Text], None]
    ) -> Iterator[Take]:
        """Turns a command's output into keys and values."""
        held = bytearray()

        def take(data: bytes) -> None:
            held.extend(data)
            # Buffer the output, since parsing a line at a time would be slow.
            if len(held) >= self.context.budget.chunk and b"\n" in data:
                end = held.rindex(b"\n") + 1
                emit(*form.parse(bytes(held[:end])))
                del held[:end]
            elif len(held) > MAX_LINE:
                raise Error(f"the {role} wrote a line over the limit of {show_size(MAX_LINE)}")

        yield take
        if held:
            emit(*form.parse(bytes(held).removesuffix(b"\n") + b"\n"))

    @contextmanager
    def _part(self, role: str, number: int) -> Iterator[Take]:
        """Writes a command's lines as they are, unless the job names a separator for them."""
        with self._open_part(number) as store, compressing(store, self._settings.codec) as write:
            if self._settings.rejoin:
                read, written = self._settings.rejoin
                with self._records(role, read, lambda *pairs: write(written.lines(*pairs))) as take:
                    yield take
                return
            last = b"\n"

            def copy(data: bytes) -> None:
                nonlocal last
                write(last := data)

            yield copy
            if not last.endswith(b"\n"):  # keeps it apart from the next part
                write(b"\n")

    @contextmanager
    def _open_part(self, number: int) -> Iterator[Take]:
        """A part that may be saved, or may prove to be a second copy, is held until it is whole."""
        if not self.context.journal.is_needed:
            with self._folder.part(number) as write:
                yield write
            self._written[number] = 1
            return
        blobs, held = [], bytearray()

        def hold(data: bytes, least: int = self.context.budget.chunk) -> None:
            held.extend(data)
            if len(held) >= least:
                blobs.append(self._spool.keep(np.frombuffer(bytes(held), np.uint8)))
                held.clear()

        yield hold
        hold(b"", least=1)
        self._put_part(number, blobs)

    def _keep_part(self, number: int, blobs: Sequence[Blob]) -> None:
        with self._folder.part(number) as write:
            for blob in blobs:
                write(blob.read(0, blob.size).tobytes())
        self._written[number] = 1


def _task_variables(kind: str, number: int) -> dict[str, str]:
    task = f"local_0001_{kind}_{number:06}"
    values = {
        ("mapreduce_task_partition", "mapred_task_partition"): str(number),
        ("mapreduce_task_ismap", "mapred_task_is_map"): str(kind == "m").lower(),
        ("mapreduce_task_id", "mapred_tip_id"): f"task_{task}",
        ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{task}_0",
    }
    return {name: value for names, value in values.items() for name in names}


def _reduce_task(partition: int) -> tuple[str, dict[str, str]]:
    return f"part-{partition:05}", _task_variables("r", partition)


def _map_variables(number: int, path: str, split: Split) -> dict[str, str]:
    values = {
        "file": path if is_url(path) else os.path.abspath(path),
        "start": split.start,
        "length": split.size,
    }
    return _task_variables("m", number) | {
        f"{prefix}map_input_{name}": str(value)
        for name, value in values.items()
        for prefix in ("mapreduce_", "")
    }
