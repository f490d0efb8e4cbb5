"""Process groups that end with this process, even if it is killed."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress


@contextmanager
def guarded_group(grace: int = 0, holding: Sequence[int] = ()) -> Iterator[int]:
    """Yields the id of a new group, which is killed when the block or this process ends.

    A shell leads it, and waits for its input to close. If this process dies, the group gets TERM
    and `grace` seconds to clean up, in which the descriptors in `holding` stay open.
    """
    warning = f"kill 0; sleep {grace}; " if grace else ""
    script = f"trap '' TERM; read _; {warning}kill -9 0"
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, pass_fds=holding, process_group=0
    ) as guard:
        try:
            yield guard.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)
