"""The command `mpimr`, which is also `python -m mpimr`."""

import gc
import os
import signal
import sys


def blas_defaults() -> dict[str, str]:
    """To be set before NumPy is imported, or each rank's BLAS starts a thread for every core."""
    threads = os.environ.get("SLURM_CPUS_PER_TASK", "1")
    names = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    return {name: os.environ.get(name, threads) for name in names}


def main() -> int:
    held = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1
    signal.pthread_sigmask(signal.SIG_BLOCK, held)  # until they can be handled

    os.environ.update(blas_defaults())

    # Imports make many objects and no garbage, and all that is left at the end dies with us.
    gc.set_threshold(100_000)
    from mpimr._cli.main import dispatch

    status = dispatch(sys.argv[1:])
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
