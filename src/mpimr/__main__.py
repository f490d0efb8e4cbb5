"""The command `mpimr`, which is also `python -m mpimr`."""

import os
import sys


def main() -> int:
    # Before NumPy is imported, or each rank's BLAS starts a thread for every core.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")

    from mpimr._cli.main import dispatch

    return dispatch(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
