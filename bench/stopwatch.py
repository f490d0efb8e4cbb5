"""Run a command, and write its seconds and peak bytes to a file. Arguments: FILE COMMAND ...

A process inherits its parent's peak memory, so commands start from this small script and not from
the harness, which has held whole results.
"""

import os
import sys
import time

record, *command = sys.argv[1:]

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start

# The largest peak of any one process in the tree, in kilobytes everywhere but on macOS.
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(record, "w") as file:
    print(seconds, peak, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
