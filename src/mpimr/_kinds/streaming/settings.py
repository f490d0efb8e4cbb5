"""Resolves a Streaming job's options and Hadoop's -D settings. An unused one is an error."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from mpimr._base.errors import UsageError
from mpimr._base.options import at_least
from mpimr._base.units import MIB, parse_size
from mpimr._kinds.streaming.compression import CODECS, Codec, find_codec
from mpimr._kinds.streaming.keys import KeyRange, KeyRules, LineFormat, parse_ranges
from mpimr._kinds.streaming.options import StreamingOptions, task_count

T = TypeVar("T")

# Scripts may count on seeing a small file whole, as they do in Hadoop.
SPLIT_SIZE = 32 * MIB

_RENAMED = {
    "mapred.job.name": "mapreduce.job.name",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.partitioner.class": "mapreduce.job.partitioner.class",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
}
_HADOOP = re.compile(
    r"(mapreduce|mapred|map|stream|yarn|dfs|fs|io|ipc|hadoop|num\.key|textinputformat)\."
    r"|tmp(files|archives|jars)$"
)
# Settings that tune a cluster, and cannot change an answer.
_TUNING = re.compile(
    r"""(mapreduce|mapred)\.(
        job\.(queuename|queue\.name|priority|tags|acl-.*|.*node-label-expression)
      | job\.(ubertask\..*|running\.(map|reduce)\.limit|counters\.(max|limit)|heap\..*)
      | .*(memory\.mb|cpu\.vcores|java\.opts|ulimit|log\.level|jvm\.num\.?tasks)
      | .*(speculative|slowstart|max\.?attempts).*
      | (task\.io\.sort|reduce\.(shuffle|merge)|job\.shuffle)\..* | .*buffer\.percent
      | (map|reduce)\.resource\..* | map\.sort\.spill\.percent | reduce\.parallel\.copies
      | map\.output\.compress.* | compress\.map\.output
      | output\.(fileoutputformat\.compress|compression)\.type  # only for sequence files
      | input\.(fileinputformat\.input\.)?dir\.recursive
      | framework\.name | job\.tracker | jobtracker\.address
      | fileoutputcommitter\.algorithm\.version
    )
    | yarn\.app\.mapreduce\.am\..* | io\.(sort\..*|file\.buffer\.size)
    | dfs\.(replication|block\.?size)""",
    re.VERBOSE,
)
_IDENTITY = re.compile(r"org\.apache\.hadoop\..*\.Identity(Mapper|Reducer)")


@dataclass(frozen=True)
class Settings:
    commands: dict[str, str]  # by role; a mapper or reducer that is absent passes its lines on
    aggregates: bool  # whether Hadoop's `aggregate` is the combiner and the reducer
    reduce_tasks: int
    map_tasks: int  # the minimum number
    split_sizes: tuple[int, int]  # the least and the most
    delimiter: bytes | None  # of the input's records, if they are not lines
    map_output: LineFormat
    reduce_input: LineFormat
    rejoin: tuple[LineFormat, LineFormat] | None  # how to read and write the last command's lines
    codec: Codec | None  # of the parts
    keys: KeyRules
    checks_status: bool
    timeout: float  # the seconds for which a command may be idle, or 0 for no limit
    files: list[str]
    environment: dict[str, str]
    ignored: list[str]  # the names of the settings that only tune a cluster

    @property
    def combine_output(self) -> LineFormat:
        """The format of a combiner's output, which must match that of its input."""
        same = self.reduce_input.separator == self.map_output.separator
        return self.map_output if same else self.reduce_input


class _Defined:
    """The -D settings. It tracks which have been read, so that unused ones can be refused."""

    def __init__(self, assignments: list[str]) -> None:
        pairs = [text.split("=", 1) for text in assignments]
        self.values = {_RENAMED.get(name, name): value for name, value in pairs}
        self._unused = {_RENAMED.get(name, name): name for name, _ in pairs if _HADOOP.match(name)}

    def take(self, name: str, convert: Callable[[str], T], default: T) -> T:
        if name not in self.values:
            return default
        typed = self._unused.pop(name, name)
        try:
            return convert(self.values[name])
        except ValueError as expected:
            raise UsageError(f"-D {typed} takes {expected}, not {self.values[name]!r}") from None

    def line_format(self, role: str) -> LineFormat:
        return LineFormat(
            self.take(f"stream.{role}.output.field.separator", _separator, b"\t"),
            self.take(f"stream.num.{role}.output.key.fields", at_least(1), 1),
        )

    def take_tuning(self) -> list[str]:
        return [self._unused.pop(name) for name in [*self._unused] if _TUNING.fullmatch(name)]

    def refuse_unused(self) -> None:
        for name, typed in self._unused.items():
            advice = "; leave it out"
            if re.search("keypartitioner|for.partition", name):
                advice = " without -partitioner KeyFieldBasedPartitioner and reducers"
            elif "keycomparator" in name:
                advice = (
                    " without -D mapreduce.job.output.key.comparator.class="
                    "KeyFieldBasedComparator and reducers"
                )
            raise UsageError(f"-D {typed} has no effect on this job{advice}")


def resolve_settings(options: StreamingOptions) -> Settings:
    defined = _Defined(options.define or [])
    defined.take("mapreduce.job.name", str, "")  # scripts may read it
    tasks = _reduce_tasks(options, defined)
    given = {"mapper": options.mapper, "combiner": options.combiner, "reducer": options.reducer}
    commands = {
        role: command
        for role, command in given.items()
        if command is not None and not _IDENTITY.fullmatch(command) and (tasks or role == "mapper")
    }
    if aggregates := commands.get("reducer", "").lower() == "aggregate":
        commands = {role: command for role, command in commands.items() if role == "mapper"}
    for role, command in commands.items():
        if command == "aggregate" or command.startswith("org.apache."):
            raise UsageError(f"the {role} {command} is Java code of Hadoop's; name a program")

    map_output, keys, between = defined.line_format("map"), KeyRules(), b"\t"
    if tasks:
        keys = _key_rules(options.partitioner, defined)
        between = defined.take("stream.reduce.input.field.separator", _separator, between)
    last = defined.line_format("reduce") if "reducer" in commands else map_output
    stated = defined.take("mapreduce.output.textoutputformat.separator", _separator, None)
    joint, rejoin = stated or b"\t", None
    if tasks and "reducer" not in commands:
        between = joint
    elif stated or last.separator != joint:
        rejoin = last, LineFormat(joint)

    seen = defined.values | {"mapreduce.job.reduces": str(tasks)}
    seen |= {old: seen[new] for old, new in _RENAMED.items() if new in seen}
    environment = {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in seen.items()}
    settings = Settings(
        commands=commands,
        aggregates=aggregates,
        reduce_tasks=tasks,
        map_tasks=defined.take("mapreduce.job.maps", at_least(1), 1),
        split_sizes=(
            defined.take("mapreduce.input.fileinputformat.split.minsize", at_least(0), 0),
            defined.take("mapreduce.input.fileinputformat.split.maxsize", parse_size, SPLIT_SIZE),
        ),
        delimiter=defined.take("textinputformat.record.delimiter", _delimiter, None),
        map_output=map_output,
        reduce_input=LineFormat(between),
        rejoin=rejoin,
        codec=_codec(defined),
        keys=keys,
        checks_status=defined.take("stream.non.zero.exit.is.failure", _flag, True),
        timeout=defined.take("mapreduce.task.timeout", at_least(0), 0) / 1000,
        files=[name for names in options.files or () for name in names.split(",") if name],
        environment=environment | dict(text.split("=", 1) for text in options.cmdenv or ()),
        ignored=defined.take_tuning(),
    )
    defined.refuse_unused()
    return settings


def _reduce_tasks(options: StreamingOptions, defined: _Defined) -> int:
    counts = {options.reduce_tasks, defined.take("mapreduce.job.reduces", task_count, None)}
    stated = sorted(n for n in counts | {0 if options.reducer == "NONE" else None} if n is not None)
    if len(stated) > 1:
        raise UsageError(f"the number of reduce tasks is given as both {stated[0]} and {stated[1]}")
    for role in ("reducer", "combiner", "partitioner") if stated == [0] else ():
        if getattr(options, role) not in (None, "NONE"):
            raise UsageError(f"with 0 reduce tasks the {role} would not be used; leave one out")
    return stated[0] if stated else 1


def _codec(defined: _Defined) -> Codec | None:
    name = "mapreduce.output.fileoutputformat.compress"
    if defined.take(name, _flag, False):
        return defined.take(f"{name}.codec", find_codec, CODECS["DefaultCodec"])
    defined.take(f"{name}.codec", str, "")
    return None


def _key_rules(partitioner: str | None, defined: _Defined) -> KeyRules:
    partition_by: tuple[KeyRange, ...] = ()
    sort_by: tuple[KeyRange, ...] = ()
    partitioner = partitioner or defined.take("mapreduce.job.partitioner.class", str, "")
    by_fields = _is_key_field_class(partitioner, "KeyFieldBasedPartitioner", "HashPartitioner")
    if by_fields:
        if count := defined.take("num.key.fields.for.partition", at_least(0), 0):
            partition_by = (KeyRange(last_field=count),)
        else:
            name = "mapreduce.partition.keypartitioner.options"
            partition_by = defined.take(name, parse_ranges, ())
    comparator = defined.take("mapreduce.job.output.key.comparator.class", str, "")
    if _is_key_field_class(comparator, "KeyFieldBasedComparator", "Text$Comparator"):
        sort_by = defined.take("mapreduce.partition.keycomparator.options", parse_ranges, ())
    separator = b"\t"
    if partition_by or sort_by:
        separator = defined.take("mapreduce.map.output.key.field.separator", _separator, separator)
    return KeyRules(separator, partition_by, sort_by, seed=0 if by_fields else 1)


def _is_key_field_class(name: str, by_fields: str, usual: str) -> bool:
    if (last := name.rpartition(".")[2]) not in ("", by_fields, usual):
        raise UsageError(f"the class {name} is not supported; {by_fields} is")
    return last == by_fields


def _separator(text: str) -> bytes:
    if not text or "\n" in text or text == r"\t":  # Hadoop would look for a backslash and a t
        raise ValueError(r"the separator itself, within a line (in bash, a tab is $'\t')")
    return os.fsencode(text)


def _delimiter(text: str) -> bytes:
    if not text:
        raise ValueError("the text that ends a record")
    return os.fsencode(text)


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"
