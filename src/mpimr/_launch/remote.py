"""Runs a Python call on ranks that are started for it, as a notebook needs.

The call goes to rank 0 over a private, authenticated socket, and its outcome comes back the
same way. Functions from a notebook or a script travel by value. Nothing passes through a file.
"""

import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from typing import Any, TypeVar, cast

from mpimr._base.errors import Error, UsageError
from mpimr._base.settings import Engine
from mpimr._comm import parent
from mpimr._engine.resources import blas_defaults
from mpimr._launch import mpirun
from mpimr._launch.join import join
from mpimr._launch.shipping import wrap

T = TypeVar("T")
_KEY = "MPIMR_CALL_KEY"


def call_on_ranks(engine: Engine, call: Callable[[], T], functions: Sequence[Any] = ()) -> T:
    """`functions` are those of a job that the call will find by its name."""
    parcel = wrap(call, functions)
    key, outcomes = secrets.token_hex(), []

    def send_call(listener: Listener) -> None:
        for _ in range(engine.retries + 1):
            with suppress(EOFError, OSError), listener.accept() as rank_zero:
                rank_zero.send((sys.path, parcel))
                outcomes.append(rank_zero.recv())
                return

    # TMPDIR is not used, because its path may be too long for a Unix socket.
    with (
        tempfile.TemporaryDirectory(prefix="mpimr-", dir="/tmp") as folder,
        Listener(address := f"{folder}/call", authkey=key.encode()) as listener,
    ):
        sender = threading.Thread(target=send_call, args=(listener,), daemon=True)
        sender.start()
        variables = {_KEY: key} | blas_defaults()
        status = mpirun.supervise(
            engine, ["-m", __name__, address], variables, needs_first_host=True
        )
        sender.join(1 if status else 5)
    if not outcomes:
        raise Error(f"the ranks ended with status {status}; their message is on standard error")
    if isinstance(outcomes[0], Error):
        raise outcomes[0]
    return outcomes[0]


def _serve(address: str) -> None:
    world = join()
    key = os.environ.pop(_KEY, "").encode()
    if world.rank == 0 and not os.path.exists(address):
        world.abandon(UsageError("from Python, the first of the hosts must be the caller's own"))
    caller = Client(address, authkey=key) if world.rank == 0 else None
    outcome: Any
    try:
        with world.together():
            sys.path[:], parcel = world.once(lambda: cast(Any, caller).recv())
            outcome = parcel.open()()
    except Error as error:
        outcome = error
    if caller:
        caller.send(outcome)
        parent.tell("ended", outcome.status if isinstance(outcome, Error) else 0)


if __name__ == "__main__":
    _serve(sys.argv[1])
