"""The command line of a job: `[engine options] JOB [INPUT ...] [-o OUTPUT] [options]`."""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from mpimr._api.catalog import find_job
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.options import Option, options_of
from mpimr._base.settings import Engine
from mpimr._base.urls import refuse_url
from mpimr._cli.parser import Parser, given
from mpimr._cli.topics import heading
from mpimr._formats.registry import INPUT_FORMATS, other_outputs, output_suffixes
from mpimr._kinds.job import Job
from mpimr._storage.access import open_input

CONFIG = Option("config", str, None, "a TOML file of options; those on the command line win")


@quick_dataclass
class Invocation:
    name: str  # as it was typed
    job: Job
    inputs: list[str]
    output: str | None
    options: dict[str, Any]  # the job's options, not yet converted
    engine: Engine
    extras: dict[str, Any] = field(default_factory=dict)  # the command's options, not yet converted
    words: list[str] = field(default_factory=list)  # the arguments for `mpimr run`, without extras


def parse_invocation(
    command: str, description: str | None, arguments: list[str], extras: Sequence[Option] = ()
) -> Invocation:
    """`extras` are the command's own options. After JOB, a job's option wins a clash of names."""
    groups = {"engine": [*with_formats(options_of(Engine)), CONFIG], command: list(extras)}
    shows_all = "--help-all" in arguments
    before = _JobParser(command, description, None, shows_all)
    before.add_argument("job", metavar="JOB", help="a built-in, file.py[:name] or module:name")
    before.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS).required = False
    for title in (command, "engine"):
        before.add_options(title, groups[title])
    first = before.parse_args(arguments)
    job = find_job(first.job)

    after = _JobParser(f"{command} {first.job}", job.__doc__, job, shows_all)
    after.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders or globs")
    after.add_options("job", job._options())
    own = {option.name for option in job._options()}
    for title in (command, "engine"):
        after.add_options(title, [option for option in groups[title] if option.name not in own])
    second = after.parse(job._translate(first.rest))

    inputs, options = second.inputs, given(second, "job")
    output = first.output if second.output is None else second.output
    settings = given(first, "engine") | given(second, "engine")
    words = [*_flags(settings), first.job, *(f"./{i}" if i[:1] == "-" else i for i in inputs)]
    words += [*([] if output is None else [f"--output={output}"]), *_flags(options)]

    if (path := settings.pop(CONFIG.name, None)) is not None:
        saved = _read_config(path, own)
        listed = Option("inputs", str, repeats=True).convert(saved.pop("inputs", []))
        named = Option("output", str, None).convert(saved.pop("output", None))
        inputs, output = inputs or listed, named if output is None else output
        options = {name: value for name, value in saved.items() if name in own} | options
        settings = {name: value for name, value in saved.items() if name not in own} | settings

    mine = given(first, command)
    for name, value in given(second, command).items():
        mine[name] = mine.get(name, []) + value if isinstance(value, list) else value
    return Invocation(first.job, job, inputs, output, options, Engine(**settings), mine, words)


class _JobParser(Parser):
    def __init__(self, command: str, description: str | None, job: Job | None, shows_all: bool):
        operands = "[INPUT ...]" if job else "JOB [INPUT ...]"
        super().__init__(command, description, usage=f"%(prog)s {operands} [-o OUTPUT] [options]")
        self.add_argument("--help-all", action="help", help="show every option, by topic")
        self._job, self._shows_all = job, shows_all
        self._output = self.add_argument("-o", "--output")

    def heading(self, option: Option, title: str) -> str | None:
        return heading(option, title, self._job, self._shows_all)

    def format_help(self) -> str:
        self._output.help = _output_help(self._job)  # only now, since it imports every format
        return super().format_help()


def _output_help(job: Job | None) -> str:
    content = job._writes({}) if job else None
    if not job or not content:
        matrix, table = (", ".join(output_suffixes(kind)) for kind in ("matrix", "table"))
        formats = f"for a matrix {matrix}; for a table {table}"
    elif content == "folder":
        return f"the folder to write (default: {job.name})"
    else:
        formats = ", ".join(output_suffixes(content))
        if (sparse := job._writes({"sparse": True})) and sparse != content:
            formats += f"; with --sparse {', '.join(output_suffixes(sparse))}"
    default = job.name + job.suffix if job else "JOB.h5"
    formats += f" (default: {default}). {other_outputs(content)}"
    return f"its suffix picks the format: {formats}".replace("%", "%%")


def with_formats(options: Iterable[Option]) -> list[Option]:
    """The engine's options, with the formats that can be read in the help of --input-format."""
    help = f"one of {', '.join(INPUT_FORMATS)} (default: judged from the file)"
    return [replace(o, help=help) if o.name == "input_format" else o for o in options]


def _flags(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield from (f"--{flag}={v}" for v in (value if isinstance(value, list) else [value]))


def _read_config(path: str, job_options: Iterable[str]) -> dict[str, Any]:
    import tomllib

    refuse_url(path, "--config")
    try:
        with open_input(path) as file:
            table = tomllib.loads(file.read().decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path}: {getattr(error, 'strerror', error)}") from None
    saved = {key.replace("-", "_"): value for key, value in table.items()}
    known = ["inputs", "output", *job_options, *(option.name for option in options_of(Engine))]
    for name in sorted(saved.keys() - known):
        raise UsageError(f"{path}: there is no option {name!r}; there are {', '.join(known)}")
    if isinstance(hosts := saved.get("hosts"), dict):
        saved["hosts"] = ",".join(f"{host}:{ranks}" for host, ranks in hosts.items())
    elif isinstance(hosts, list):
        saved["hosts"] = ",".join(map(str, hosts))
    return saved
