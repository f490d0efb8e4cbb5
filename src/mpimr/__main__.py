"""The command `mpimr`, which is also `python -m mpimr`."""

import gc
import os
import signal
import sys


def main() -> int:
    held = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1
    signal.pthread_sigmask(signal.SIG_BLOCK, held)  # until they can be handled

    from mpimr._engine.resources import blas_defaults

    os.environ.update(blas_defaults())

    # Imports make many objects and no garbage, and all that is left at the end dies with us.
    gc.set_threshold(100_000)
    from mpimr._cli.main import dispatch

    status = dispatch(sys.argv[1:])
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
