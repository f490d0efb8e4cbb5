"""Watches over one local run, so that the run outlives the server.

The server holds no process id, which might be stale after a restart. It sees that the run is alive
by a lock that this process and its child inherit, and asks for it to stop by making a file.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

ALIVE, CANCEL = ".alive", ".cancel"
GRACE = 15.0  # seconds between SIGTERM and SIGKILL, for the ranks to clean up


def supervise(lock: int, command: list[str]) -> None:
    child = subprocess.Popen(command, pass_fds=[lock], process_group=0)
    deadline = None
    while child.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
        if deadline is None and os.path.exists(CANCEL):
            deadline = time.monotonic() + GRACE
            child.terminate()
        elif deadline and time.monotonic() > deadline:
            child.kill()
    if child.returncode < 0:
        print(f"the job was ended by a signal: {signal.strsignal(-child.returncode)}")
    os.utime(ALIVE)


if __name__ == "__main__":
    supervise(int(sys.argv[1]), sys.argv[2:])
