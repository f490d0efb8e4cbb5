"""Rewords what mpimr says to a user of the command line, for one who has only the form."""

import re
from collections.abc import Iterable

from mpimr._formats.registry import INPUT_FORMATS
from mpimr._web.job_catalog import Field

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""  # users' own text
_FLAG = r"(?P<verb>\b[Pp]ass )?(?<![^\s(])--(?P<name>[a-z][a-z-]*)(?P<value> [\w-]+)?"
# Advice about what neither the form nor `mpimr serve` can set.
_IMPOSSIBLE = r"(?:^|[.;] )[A-Za-z ,-]* --(?:scratch|checkpoint|retries)\b[A-Za-z ,-]*(?:\.$)?"
_MEMORY = "the memory per rank (set by whoever runs this server)"

_KILLED = (
    "One of the job's processes was killed or crashed, or could not start, so there is no result. "
    "The usual cause is that the machine ran out of memory. Run it again, perhaps on fewer ranks. "
    "If it happens again, tell whoever runs this server."
)
_STOPPED = (
    "The job was stopped from outside the launcher, as by a time limit or a shutdown, so there is "
    "no result. Run it again. If it happens again, tell whoever runs this server."
)
_ENDINGS = {
    r"\Aa rank died or could not be started|^the job was ended by a signal.*\Z": _KILLED,
    r"\Ainterrupted by SIG": _STOPPED,
}


def reword(message: str, fields: Iterable[Field]) -> str:
    """Names fields in place of flags, and leaves out advice that cannot be followed here."""
    by_name = {field.option.flag[2:]: field for field in fields}

    def as_field(found: re.Match[str]) -> str:
        name, verb, value = found["name"] or "", found["verb"] or "", found["value"] or ""
        if name == "memory-per-rank":
            return verb + _MEMORY + value
        if name not in by_name and name.removeprefix("no-") in by_name:
            name, value = name.removeprefix("no-"), f" false{value}"
        if not (field := by_name.get(name)):
            return found[0]
        values = {
            *map(str, field.option.choices),
            *INPUT_FORMATS * (name == "input-format"),
            "false",
        }
        to = " to" * bool(verb and value and value.split()[0] in values)
        return f"{verb.replace('pass', 'set').replace('Pass', 'Set')}“{field.label}”{to}{value}"

    message = re.sub(_IMPOSSIBLE, "", message)
    message = re.sub(r"`mpimr run (\w+)`", r"the job \1", message)
    return re.sub(f"{_QUOTED}|{_FLAG}", as_field, message)


def why_failed(error: str, fields: Iterable[Field]) -> str:
    """What happened to a job that ended with this error, and what its owner can do."""
    for pattern, text in _ENDINGS.items():
        if re.search(pattern, error, re.MULTILINE):
            return text
    return reword(error, fields)
