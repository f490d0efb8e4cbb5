"""Runs many `mpimr` commands quickly: each is a fork of a Python that has loaded the libraries."""

import json
import os
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def outputs(commands):
    """Each command's exit status and standard output, by the same keys."""
    from harness import python

    with TemporaryDirectory() as folder:
        lines = json.dumps([*commands.values()])
        env = {"COLUMNS": "1000", "NO_COLOR": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = python(__file__, folder, lines, env=env)
        print(done.stderr, file=sys.stderr)
        return {
            key: (int(status), Path(folder, str(number)).read_bytes())
            for number, (key, status) in enumerate(zip(commands, done.stdout.split(), strict=True))
        }


def _main(folder, commands):
    import h5py  # noqa: F401

    from mpimr import job, run, windows  # noqa: F401

    for number, words in enumerate(commands):
        if not (child := os.fork()):
            os.dup2(os.open(Path(folder, str(number)), os.O_WRONLY | os.O_CREAT), 1)
            sys.argv[1:] = words
            runpy.run_module("mpimr", run_name="__main__")
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1], json.loads(sys.argv[2]))
