"""The command line of a job: `[engine options] JOB [INPUT ...] [-o OUTPUT] [options]`."""

import argparse
from dataclasses import dataclass
from typing import Any

from mpimr._catalog import find_job
from mpimr._cli.parser import Parser, given
from mpimr._job import Job
from mpimr._options import options_of
from mpimr._settings import Engine


@dataclass(frozen=True)
class Invocation:
    name: str  # as it was typed
    job: Job
    inputs: list[str]
    output: str | None
    options: dict[str, Any]  # the job's, as they were typed
    engine: Engine


def parse_invocation(command: str, description: str | None, arguments: list[str]) -> Invocation:
    before = _parser(command, description, "JOB [INPUT ...]")
    before.add_argument("job", metavar="JOB", help="a built-in, file.py[:name] or module:name")
    before.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    before.add_options("engine", options_of(Engine))
    next(action for action in before._actions if action.dest == "rest").required = False
    first = before.parse_args(arguments)
    job = find_job(first.job)

    after = _parser(f"{command} {first.job}", job.__doc__, "[INPUT ...]")
    after.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders or globs")
    after.add_options("job", job._options())
    own = {option.name for option in job._options()}
    after.add_options("engine", [option for option in options_of(Engine) if option.name not in own])
    second = after.parse(job._translate(first.rest))
    engine = Engine(**given(first, "engine") | given(second, "engine"))
    output = first.output if second.output is None else second.output
    return Invocation(first.job, job, second.inputs, output, given(second, "job"), engine)


def _parser(command: str, description: str | None, operands: str) -> Parser:
    parser = Parser(command, description, usage=f"%(prog)s {operands} [-o OUTPUT] [options]")
    parser.add_argument("-o", "--output", help="its extension picks the format (default: JOB.h5)")
    return parser
