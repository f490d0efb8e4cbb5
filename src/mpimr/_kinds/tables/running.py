"""What a user's function can ask of the job that is calling it."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._engine.context import ENGINE_COUNTERS, Context
from mpimr._launch.join import join


class _Now(threading.local):
    context: Context | None = None
    path: str | None = None
    caller: Any = None  # the `Caller` of the function that is running


now = _Now()


@contextmanager
def calling(caller: object) -> Iterator[None]:
    outer, now.caller = now.caller, caller
    try:
        yield
    finally:
        now.caller = outer


@contextmanager
def running_in(context: Context) -> Iterator[None]:
    outer, now.context = now.context, context
    try:
        yield
    finally:
        now.context, now.path = outer, None


def increment(name: str, amount: int = 1) -> None:
    """Adds `amount` to your own counter `name`. Its total is in the summary and `Result.counters`.

    >>> @mr.job()
    ... def count_blanks(line):
    ...     mr.increment("blank lines", not line)
    ...     yield line, None
    """
    if name in ENGINE_COUNTERS:
        raise UsageError(f"the counter {name!r} is the engine's own; choose another name")
    if now.context:  # a mapper may be called by itself, in a test
        now.context.user_counters[name := str(name)] += (amount := operator.index(amount))
        if now.caller:
            now.caller.note_count(name, amount)


def write(name: str, row: Any) -> None:
    """Adds a `row` to the job's output of this `name`: a dict, a tuple of fields, or one field.

    A batch function gives whole columns.

    >>> @mr.job(outputs=["short"], sort=False)
    ... def long_lines(line):
    ...     if len(line) < 80:
    ...         mr.write("short", line)
    ...     else:
    ...         yield None, line
    """
    if now.caller:
        now.caller.write(name, row)
    elif now.context:
        raise UsageError("mr.write() is for use in a mapper or a reducer")


def record_id() -> Any:
    """An integer for the mapper's present record, or an array for a batch.

    It grows in the order of the input, with gaps, and is the same on any ranks and splits.

    >>> @mr.job(reduce=mr.min)
    ... def first_seen(line):
    ...     yield line, mr.record_id()
    """
    if not now.caller:
        raise UsageError("mr.record_id() is for use in a mapper, while its job runs")
    return now.caller.record_id()


def local_rank() -> int:
    """This rank's number among those on its host, from 0, by which to choose a GPU.

    >>> @mr.job(setup={"device": lambda: f"cuda:{mr.local_rank()}"})
    ... def devices(line, *, device):
    ...     yield line, device
    """
    world = now.context.world if now.context else join()
    return world.hosts[: world.rank].count(world.hosts[world.rank])


def input_file() -> str:
    """Returns the path of the file that the mapper's current record is from.

    >>> @mr.job(reduce=mr.count)
    ... def lines_per_file(line):
    ...     yield mr.input_file(), None
    """
    if now.path is None:
        raise UsageError("mr.input_file() is for use in a mapper, while its job runs")
    return now.path
