"""The options of a Streaming job, and Hadoop's spellings of them."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from mpimr._base.errors import UsageError
from mpimr._base.options import at_least

MAX_TASKS = 1 << 16


def task_count(value: Any) -> int:
    if (count := at_least(0)(value)) > MAX_TASKS:
        raise ValueError(f"a whole number up to {MAX_TASKS}")
    return count


def _assignment(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch("[^=\0]+=[^\0]*", value):
        raise ValueError("NAME=VALUE")
    return value


Assignments = list[Annotated[str, _assignment]] | None


@dataclass(frozen=True, kw_only=True)
class StreamingOptions:
    mapper: Annotated[str | None, "a command, run with no shell (default: pass lines on)"] = None
    reducer: Annotated[str | None, "a command, or NONE for a map-only job"] = None
    combiner: Annotated[str | None, "a command, run on parts of the mappers' output"] = None
    reduce_tasks: Annotated[
        int | None, task_count, "so many reducers and parts; 0 for map-only (default: 1)"
    ] = None
    files: Annotated[list[str] | None, "put FILE[#NAME],... in the commands' folder"] = None
    cmdenv: Annotated[Assignments, "NAME=VALUE, for the commands' environment"] = None
    partitioner: Annotated[str | None, "KeyFieldBasedPartitioner, to use part of the key"] = None
    define: Annotated[Assignments, "NAME=VALUE: a Hadoop setting, or one of your own"] = None


_FLAGS = {
    **{f"-{name}": f"--{name}" for name in ("mapper", "reducer", "combiner", "partitioner")},
    **{f"-{name}": f"--{name}" for name in ("output", "files", "cmdenv")},
    "-file": "--files",
    "-cacheFile": "--files",
    "-numReduceTasks": "--reduce-tasks",
    "-D": "--define",
    "-jobconf": "--define",
}
_FIXED_FORMATS = {"-inputformat": "TextInputFormat", "-outputformat": "TextOutputFormat"}
_REFUSED = {
    *("-archives", "-cacheArchive", "-libjars", "-conf", "-fs", "-jt", "-io", "-inputreader"),
    *("-lazyOutput", "-mapdebug", "-reducedebug", "-background", "-verbose"),
}


def translate(arguments: list[str]) -> list[str]:
    """Translates the arguments of `hadoop jar hadoop-streaming.jar` into those of `mpimr run`."""
    result: list[str] = []
    words = iter(arguments)
    for word in words:
        if word in _REFUSED:
            raise UsageError(f"Hadoop's {word} has no effect here; leave it out")
        if word not in (*_FLAGS, *_FIXED_FORMATS, "-input"):
            result.append(f"--define={word[2:]}" if word.startswith("-D") else word)
        elif (value := next(words, None)) is None:
            raise UsageError(f"{word} needs a value")
        elif word == "-input":
            result += map(plain_path, re.split(r",(?![^\[]*\])", value))
        elif word in _FLAGS:
            result.append(f"{_FLAGS[word]}={plain_path(value) if word == '-output' else value}")
        elif value.rpartition(".")[2] != _FIXED_FORMATS[word]:
            raise UsageError(f"{word} {value} is not supported; only {_FIXED_FORMATS[word]} is")
    return result


def plain_path(name: str) -> str:
    if re.match(r"(?!file:)\w+://", name):
        raise UsageError(f"{name} is not a local path; copy it to a disk that the ranks can read")
    return re.sub("^file:(//)?", "", name)
