"""The errors that end a job, and how other exceptions become them."""

import os
import sys
import traceback
from itertools import takewhile
from types import FrameType
from typing import Any

_INTERNAL = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "ext/", "<frozen ")
_LIBRARIES = {*sys.stdlib_module_names, "h5py", "numpy", "pyarrow", "threadpoolctl", "tifffile"}
_LIBRARIES |= {"netCDF4", "numcodecs", "rasterio", "zarr"}


class Error(Exception):
    """A job failed, or its input is bad. The message names the cause and the way out.

    `mr.run` raises it on every rank. A job's own code may raise it, to stop with no traceback.

    >>> @mr.job()
    ... def short_lines(line):
    ...     if len(line) > 80:
    ...         raise mr.Error("the line is too long")
    ...     yield line, None
    """

    status = 1  # the exit status


class UsageError(Error):
    """The command, an option, the launcher or the output is wrong. No work was done.

    >>> mr.Engine(ranks=0)
    Traceback (most recent call last):
    mpimr._base.errors.UsageError: --ranks takes a whole number from 1 up, not 0
    """

    status = 2


class Interrupted(Error):
    """A signal stopped the job."""

    status = 130


class Overdue(Error):
    """A task took longer than --task-timeout."""


class Suspended(Error):
    """The job saved its work and stopped early. The same command resumes it."""

    status = 75


class Help(Error):
    """Ends a command with a text to print. It is an Error so that only one rank prints it."""

    status = 0


class Replan(Exception):
    """A guess about the input was wrong. All ranks restart the job with these corrections."""

    def __init__(self, corrections: dict[str, Any]) -> None:
        super().__init__(corrections)
        self.corrections = corrections


def explain(error: BaseException) -> Error | Replan:
    """Converts any exception to one that can be sent to other ranks and shown to the user."""
    if isinstance(error, Error | Replan):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Interrupted("interrupted")
    if isinstance(error, MemoryError):
        return Error("out of memory; lower --memory-per-rank, or run fewer ranks on each node")
    if isinstance(error, OSError) and error.errno:
        name = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        return Error(name + os.strerror(error.errno))
    return Error("an unexpected fault:\n" + "".join(traceback.format_exception(error)).rstrip())


def is_users(error: BaseException) -> bool:
    """Whether a user's own code raised `mr.Error`, to refuse its input without a traceback."""
    frames = traceback.extract_tb(error.__traceback__) if type(error) is Error else []
    return bool(frames) and not frames[-1].filename.startswith(_INTERNAL)


def blame(error: BaseException, doing: str) -> Error | Replan:
    """Converts an exception from a user's function, keeping only their frames in the traceback."""
    if is_users(error):
        return Error(f"{doing}: {error}")
    if isinstance(error, Error | Replan | MemoryError):
        return explain(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_INTERNAL)]
    return Error(f"{doing}:\n{''.join(report.format()).rstrip()}")


def is_in_users_code(frame: FrameType | None) -> bool:
    """Whether a stack ends in a call that mpimr made to a user's function, and in no import."""
    frames = (each for each, _ in traceback.walk_stack(frame))
    called = [*takewhile(lambda f: not f.f_code.co_filename.startswith(_INTERNAL[:2]), frames)]
    packages = [str(each.f_globals.get("__name__")).partition(".")[0] for each in called]
    return bool(packages) and packages[-1] not in _LIBRARIES and "importlib" not in packages


def show_users_stack(frame: FrameType | None) -> str:
    """The calls in a stack that are inside a stage and are not mpimr's, to follow a message."""
    inside = takewhile(lambda at: at[0].f_code.co_name != "run_plan", traceback.walk_stack(frame))
    calls = [at for at in inside if not at[0].f_code.co_filename.startswith(_INTERNAL)]
    stack = "".join(traceback.StackSummary.extract(reversed(calls)).format()).rstrip()
    return stack and f", at:\n{stack}"


def warn(message: str) -> None:
    """For what a user must see even under --quiet. One rank calls it."""
    print(f"mpimr: warning: {message}", file=sys.stderr, flush=True)


def print_error(error: BaseException) -> None:
    print(f"mpimr: error: {error}", file=sys.stderr, flush=True)
