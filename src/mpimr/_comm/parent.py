"""What ranks tell their *parent*: the mpimr process that started the launcher, if there is one.

A launcher's exit status cannot tell a failed job from a dead rank. So ranks say what happens in
marked lines of standard error, the one channel that every launcher carries from every host.
"""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from mpimr._base.errors import Error, Interrupted, print_error
from mpimr._base.settings import Engine

VARIABLE = "MPIMR_LAUNCH"


class Launch(NamedTuple):
    """What the parent tells the ranks, as JSON in VARIABLE."""

    token: str = ""  # marks the lines. It is the same for every retry
    silence_limit: float = Engine.silence_limit
    lacks_hosts: bool = False  # if so, there are fewer ranks than the user asked for
    published: tuple[str, ...] = ()  # the outputs that earlier tries may have written

    @property
    def mark(self) -> bytes:
        return f"\x1e{self.token}".encode()


# It is taken out of the environment, so that no process that a job starts speaks for the job.
launch = Launch(*json.loads(os.environ.pop(VARIABLE, "[]")))
channel = os.dup(2) if launch.token else -1  # a user's code may redirect standard error


def line(word: str, *values: Any) -> bytes:
    return launch.mark + json.dumps([word, *values]).encode() + b"\n" if launch.token else b""


def tell(word: str, *values: Any) -> None:
    """The parent handles it in `Attempt._hear_WORD`."""
    if launch.token:
        with suppress(OSError):
            os.write(channel, line(word, *values))


def tell_failure(error: Error) -> None:
    """Prints the error that ends the job. Only the parent knows which signal the user sent."""
    if launch.token and isinstance(error, Interrupted):
        tell("interrupted", str(error))
    else:
        print_error(error)
    tell("ended", error.status)
