"""Runs a rank, and makes it slower if it is RANK:  python throttle.py RANK FACTOR COMMAND..."""

import os
import signal
import subprocess
import sys
import time

PAUSE = 0.02  # seconds. The rank runs between pauses, for as long as the factor allows


def main(slow: str, factor: str, *command: str) -> int:
    names = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
    if slow not in map(os.environ.get, names):
        os.execvp(command[0], command)
    rank = subprocess.Popen(command, close_fds=False)  # a launcher may have passed it a socket
    while rank.poll() is None:
        start = time.monotonic()
        time.sleep(PAUSE / (float(factor) - 1))
        rank.send_signal(signal.SIGSTOP)
        time.sleep((time.monotonic() - start) * (float(factor) - 1))
        rank.send_signal(signal.SIGCONT)
    return rank.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
