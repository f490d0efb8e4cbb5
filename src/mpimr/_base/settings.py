"""What a user asked for: the engine's options, and the request."""

import math
import operator
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_args

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.options import Option, at_least, convert_fields, options_of
from mpimr._base.reading import Reading
from mpimr._base.units import KIB, parse_size

Count = Annotated[int | None, at_least(1)]


def _budget(value: Any) -> int:
    if (size := parse_size(value)) < KIB:
        raise ValueError("a size from 1K up, such as 512M")
    return size


def _seconds(value: Any) -> float:
    """After days, the parts start with hours, as in Slurm. A plain number is always seconds."""
    if str(value).upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    days, clock = str(value).split("-", 1) if re.match(r"\d+-", str(value)) else ("", str(value))
    parts = clock.split(":")
    units = (3600, 60, 1) if days else (3600, 60, 1)[-len(parts) :]
    with suppress(ValueError):
        amounts = [*map(float, parts)]
        if len(parts) <= 3 and all(amount >= 0 for amount in amounts):
            return 86400 * int(days or 0) + sum(map(operator.mul, amounts, units))
    raise ValueError("seconds, H:MM:SS or D-HH:MM:SS")


def _silence(value: Any) -> float:
    if 0 < (seconds := _seconds(value)) < 1:
        raise ValueError("seconds from 1 up, or 0 for no limit")
    return seconds


def _timeout(value: Any) -> float:
    if not (seconds := _seconds(value)):
        raise ValueError("seconds above 0")
    return seconds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Engine(Reading):
    """How a job is run. Each field is also a flag of `mpimr run`; sizes may be given as "512M".

    >>> result = mr.run("wordcount", "book.txt", engine=mr.Engine(memory_per_rank="512M"))
    """

    ranks: Annotated[Count, "start this many ranks with the matching mpirun"] = None
    map_ranks: Annotated[Count, "only the first N ranks map"] = None
    reduce_ranks: Annotated[Count, "only the last N ranks reduce"] = None
    memory_per_rank: Annotated[
        int | None, _budget, "the budget for data (default: half of the rank's share of memory)"
    ] = None
    scratch: Annotated[Path | None, "the folder to spill to (default: TMPDIR)"] = None
    split_size: Annotated[
        int | None, parse_size, "the input of one task (default: large, then smaller)"
    ] = None
    no_combine: Annotated[bool, "turn the combiner off"] = False

    hosts: Annotated[str | None, "start ranks on these hosts, as in a:4,b:4"] = None
    no_locality: Annotated[bool, "assign partitions with no regard to where their bytes are"] = (
        False
    )

    checkpoint: Annotated[Path | None, "save finished work in this folder, and resume from it"] = (
        None
    )
    checkpoint_every: Annotated[float, _seconds, "the time between saves, in seconds"] = 300.0
    time_limit: Annotated[
        float | None, _seconds, "save and stop after so many seconds, H:MM:SS or D-HH:MM:SS"
    ] = None
    retries: Annotated[int, at_least(0), "start again this many times if a rank dies"] = 0
    silence_limit: Annotated[
        float, _silence, "a rank with no sign of life for so many seconds is dead; 0 for no limit"
    ] = 60.0
    task_timeout: Annotated[
        float | None, _timeout, "fail if one split or partition takes more seconds than this"
    ] = None
    speculate: Annotated[bool, "let idle ranks repeat overdue splits; one copy counts"] = False

    max_bad_records: Annotated[int, at_least(0), "skip and count this many bad records"] = 0
    limit: Annotated[Count, "to try a job of keys and values: read only the first N records"] = None
    profile: Annotated[bool, "show where the job's own code spent its time"] = False

    overwrite: Annotated[bool, "replace an existing output"] = False
    incremental: Annotated[bool, "for a map into parts: map only new and changed files"] = False
    keep_formulas: Annotated[bool, "in a .csv, write text such as =1+1 with no apostrophe"] = False
    report: Annotated[Path | None, "keep this HTML page up to date with the run"] = None
    stats: Annotated[Path | None, "write the run's figures to this JSON file"] = None
    quiet: Annotated[bool, "print no progress and no summary"] = False

    def __post_init__(self) -> None:
        convert_fields(self)
        for one, other in (("thousands", "decimal"), ("escape", "separator")):
            if getattr(self, one) and getattr(self, one) == getattr(self, other):
                raise UsageError(f"--{one} and --{other} each need a mark of their own")


# Lists each field's help text in `help(mr.Engine)`.
Engine.__doc__ = f"{Engine.__doc__}\n" + "".join(
    f"    {each.name}: {get_args(each.type)[-1]}\n" for each in fields(Engine)
)


def engine_options(*names: str) -> list[Option]:
    known = {option.name: option for option in options_of(Engine)}
    return [known[name] for name in names]


@quick_dataclass
class Request(Value):
    """A run, as its summary and its result record it."""

    job: str
    inputs: list[str]
    options: dict[str, Any]
    output: str
    started: float
    outputs: dict[str, str | None] = field(default_factory=dict)  # the named ones


def files_in(value: Any) -> Iterator[str]:
    """Yields the files that an option's value names, such as a kernel or a command's script."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            yield from filter(os.path.isfile, [name, *re.split(r"[\s=,'\"]+", name)])
