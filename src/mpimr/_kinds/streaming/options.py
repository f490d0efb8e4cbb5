"""The options of a Streaming job, and Hadoop's spellings of them."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

from mpimr._base.errors import UsageError
from mpimr._base.options import at_least
from mpimr._kinds.streaming.globs import split_patterns, translate_pattern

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
    reducer: Annotated[str | None, "a command, aggregate, or NONE for a map-only job"] = None
    combiner: Annotated[str | None, "a command, run on parts of the mappers' output"] = None
    reduce_tasks: Annotated[
        int | None, task_count, "so many reducers and parts; 0 for map-only (default: 1)"
    ] = None
    files: Annotated[list[str] | None, "put FILE[#NAME],... in the commands' folder"] = None
    cmdenv: Annotated[Assignments, "NAME=VALUE, for the commands' environment"] = None
    partitioner: Annotated[str | None, "KeyFieldBasedPartitioner, to use part of the key"] = None
    define: Annotated[Assignments, "NAME=VALUE: a Hadoop setting, or one of your own"] = None


_COMMANDS = ("-mapper", "-combiner", "-reducer")
_FLAGS = {
    **{f"-{name}": f"--{name}" for name in ("mapper", "reducer", "combiner", "partitioner")},
    **{f"-{name}": f"--{name}" for name in ("output", "files", "cmdenv")},
    "-file": "--files",
    "-cacheFile": "--files",
    "-numReduceTasks": "--reduce-tasks",
    "-D": "--define",
    "-jobconf": "--define",
}
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^ '"]+)|(['"])""")
_FIXED_FORMATS = {"-inputformat": "TextInputFormat", "-outputformat": "TextOutputFormat"}
_REFUSED = {
    *("-archives", "-cacheArchive", "-libjars", "-conf", "-fs", "-jt", "-io", "-inputreader"),
    *("-lazyOutput", "-mapdebug", "-reducedebug", "-background"),
}


def translate(arguments: list[str]) -> list[str]:
    """Translates the arguments of `hadoop jar hadoop-streaming.jar` into those of `mpimr run`."""
    result: list[str] = []
    words, flag = (word for word in arguments if word != "-verbose"), ""
    for word in words:
        if word in _REFUSED:
            raise UsageError(f"Hadoop's {word} has no effect here; leave it out")
        if word in (*_FLAGS, *_FIXED_FORMATS, "-input"):
            if (value := next(words, None)) is None:
                raise UsageError(f"{word} needs a value")
            result += _translate_option(flag := word, value)
        elif _is_further_value(word, flag, arguments):
            result += _translate_option(flag, word)
        else:
            result.append(f"--define={word[2:]}" if word.startswith("-D") else word)
            flag = ""
    return result


def _is_further_value(word: str, flag: str, arguments: list[str]) -> bool:
    """Three of Hadoop's options take every word up to the next option."""
    if word.startswith("-") or flag not in ("-input", "-file", "-cacheFile"):
        return False
    if "-input" in arguments:
        return True
    # Without -input, the inputs are bare words too. One that a command names is not among them.
    commands = [text for option, text in pairwise(arguments) if option.endswith(_COMMANDS)]
    return os.path.basename(word) in re.findall(r"""[^\s/'"]+""", " ".join(commands))


def _translate_option(flag: str, value: str) -> list[str]:
    if flag == "-input":
        patterns = map(plain_path, split_patterns(value))
        return [name for pattern in patterns for name in translate_pattern(pattern)]
    if flag in _FIXED_FORMATS:
        if value.rpartition(".")[2] != _FIXED_FORMATS[flag]:
            raise UsageError(f"{flag} {value} is not supported; only {_FIXED_FORMATS[flag]} is")
        return []
    if flag in _COMMANDS:
        value = _requote(flag, value)
    return [f"{_FLAGS[flag]}={plain_path(value) if flag == '-output' else value}"]


def _requote(flag: str, command: str) -> str:
    """Spells Hadoop's words as a shell would. For Hadoop, a space or a quote ends a word."""
    words: list[str] = []
    for single, double, bare, unclosed in _WORD.findall(command):
        if unclosed:
            raise UsageError(f"the {flag[1:]} `{command}` cannot be read: a quote is not closed")
        words += filter(None, [single, double, bare])
    with suppress(ValueError):
        if shlex.split(command) == words:  # messages and checkpoints then have it as it was typed
            return command
    return shlex.join(words)


def plain_path(name: str) -> str:
    return re.sub("^file:(//)?", "", name)
