"""The hosts to start ranks on."""

import re

from mpimr._base.errors import UsageError

_HOST = re.compile(r"(\w[\w.@-]*)(?::([1-9]\d*))?", re.ASCII)  # cannot be an option of ssh


def parse_hosts(text: str) -> dict[str, int]:
    """Parses `a:4,b:4` into the number of ranks on each host. A host with no number has one."""
    slots: dict[str, int] = {}
    for item in text.split(","):
        if not (match := _HOST.fullmatch(item.strip())):
            raise UsageError(f"--hosts takes names and their ranks, as in a:4,b:4, not {text!r}")
        slots[match[1]] = slots.get(match[1], 0) + int(match[2] or 1)
    return slots
