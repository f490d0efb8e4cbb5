"""Where a job's own code spends its time, for --profile."""

import cProfile
import os
import re
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpimr._comm.world import World
from mpimr._engine.trace import add_counters
from mpimr._report.progress import show_seconds

SHOWN = 12
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = (os.path.join(_PACKAGE, "_"), sysconfig.get_path("stdlib"), "<frozen", "<string>")


@contextmanager
def profiled(seconds: Counter[str], world: World) -> Iterator[None]:
    """Adds the seconds of all ranks in each of the job's functions, and in what those call."""
    with cProfile.Profile() as profile:
        yield
    mine: dict[str, Any] = defaultdict(float)
    entries: list[Any] = profile.getstats()
    for entry in entries:
        if _is_users(entry.code):
            mine[_name(entry.code)] += entry.inlinetime
            for call in entry.calls or ():
                if not _is_users(call.code):
                    mine[f"{_name(call.code)}, called by {entry.code.co_name}"] += call.totaltime
    seconds.update(world.merge(dict(mine), add_counters))


def show_profile(seconds: Counter[str]) -> str:
    total = float(seconds.total())
    lines = [f"the job's own code took {show_seconds(total)}, over all ranks"]
    for name, spent in seconds.most_common(SHOWN):
        lines.append(f"{show_seconds(spent):>9} {spent / (total or 1):4.0%}  {name}")
    return "\n  ".join(lines)


def _is_users(code: Any) -> bool:
    """The code of a compiled function is only its name."""
    if isinstance(code, str):
        return False
    path = code.co_filename
    is_job = path.startswith(os.path.join(_PACKAGE, "jobs"))
    return is_job or not (path.startswith(_LIBRARIES) or "-packages" + os.sep in path)


def _name(code: Any) -> str:
    if isinstance(code, str):
        method = re.fullmatch(r"<method '(\w+)' of '([\w.]+)' objects>", code)
        return (
            f"{method[2]}.{method[1]}"
            if method
            else re.sub(r"built-in \w+ | of .*", "", code[1:-1])
        )
    return f"{code.co_name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
