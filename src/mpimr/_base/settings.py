"""What a user asked for: the engine's options, and the request."""

import codecs
import math
import operator
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.options import Option, at_least, convert_fields, options_of
from mpimr._base.units import KIB, parse_size

Count = Annotated[int | None, at_least(1)]
Scale = Annotated[
    Literal["apply", "raw"] | None, "of a raster with a scale: use its values, or its raw counts"
]
# The engine's options that say how a table in text is read.
TABLE_FLAGS = (
    *("separator", "decimal", "skip_lines", "header"),
    *("thousands", "comment", "escape", "na", "short_rows"),
    *("skip_footer", "quote", "row_labels", "date_format"),
)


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


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError):
        raise ValueError("the name of a text encoding, such as latin-1") from None
    return codecs.lookup(value).name


def _date_format(value: Any) -> str:
    with suppress(ValueError, TypeError, re.error):
        day = datetime(2001, 2, 3, tzinfo=UTC)
        if datetime.strptime(day.strftime(value), value).year == day.year:
            return value
    raise ValueError("a format of Python's strptime that has a year, such as %d/%m/%Y")


def matching(pattern: str, expected: str) -> Callable[[Any], str]:
    """Makes a converter to text that fits `pattern`. A tab or a space may be given by name."""

    def convert(value: Any) -> str:
        mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value), value)
        if not isinstance(mark, str) or not re.fullmatch(pattern, mark):
            raise ValueError(expected)
        return mark

    return convert


_text = matching(r'[^"\r\n]+', "text with no quote and no line end")
_grouping = matching(r"[^-+\d\r\n]", "one mark, such as a comma, or space")
_escape = matching(r"[!#-/:-@[-`{-~]", "one mark, such as a backslash")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Engine(Value):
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

    input_format: Annotated[str | None, "how to read the input (default: judged from it)"] = None
    encoding: Annotated[str, _encoding, "the encoding of text input"] = "utf-8"
    encoding_errors: Annotated[
        Literal["strict", "replace"], "what becomes of bytes that are not in that encoding"
    ] = "strict"
    scale: Scale = None
    max_bad_records: Annotated[int, at_least(0), "skip and count this many bad records"] = 0

    # How to read a table in text. Each part that is not given is judged from the file's head.
    separator: Annotated[str | None, _text, "between fields: tab, space, or any text"] = None
    decimal: Annotated[Literal[".", ","] | None, "the decimal mark"] = None
    thousands: Annotated[str | None, _grouping, "the mark between groups of digits"] = None
    skip_lines: Annotated[int | None, at_least(0), "the lines above the header or the data"] = None
    skip_footer: Annotated[int | None, at_least(0), "the lines below the data, such as totals"] = (
        None
    )
    header: Annotated[bool | None, "whether the first line names the columns"] = None
    row_labels: Annotated[
        bool | None, "whether a field that the header does not name is the first, or else the last"
    ] = None
    quote: Annotated[
        Literal["double", "none"] | None, "whether a field may be in double quotes"
    ] = None
    date_format: Annotated[str | None, _date_format, "how dates are written, as in %d/%m/%Y"] = None
    comment: Annotated[str | None, _text, "what a line of comment starts with"] = None
    escape: Annotated[str | None, _escape, "the mark before a quote that is only text"] = None
    na: Annotated[list[str] | None, "one more word for a missing value; may be repeated"] = None
    short_rows: Annotated[bool, "fill a row that lacks its last fields with missing values"] = False

    limit: Annotated[Count, "to try a job of keys and values: read only the first N records"] = None
    profile: Annotated[bool, "show where the job's own code spent its time"] = False

    overwrite: Annotated[bool, "replace an existing output"] = False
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
    f"    {field.name}: {get_args(field.type)[-1]}\n" for field in fields(Engine)
)


def table_flags(engine: Engine) -> dict[str, Any]:
    """Those of TABLE_FLAGS that were given."""
    values = {name: getattr(engine, name) for name in TABLE_FLAGS}
    return {name: value for name, value in values.items() if value is not getattr(Engine, name)}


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


def files_in(value: Any) -> Iterator[str]:
    """Yields the files that an option's value names, such as a kernel or a command's script."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            yield from filter(os.path.isfile, [name, *re.split(r"[\s=,'\"]+", name)])
