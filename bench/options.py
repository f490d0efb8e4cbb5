"""The command line options that the benchmarks and the studies share."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from bench.workspace import BENCH, Workspace, default_launcher


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def amount(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def shared_parser(program: str, description: str, out: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--repeats", type=count, metavar="N", help="timed runs; at most 3 of Hadoop and Spark")
    add("--data", type=Path, default=BENCH / "data", metavar="DIR", help="where inputs are kept")
    add("--out", type=Path, default=out, metavar="DIR", help="where results accumulate")
    add("--scale", type=amount, default=1.0, metavar="F", help="use F times as much data")
    add("--launcher", metavar="COMMAND", help="starts ranks, given -n N (default: mpirun)")
    return parser


def open_workspace(options: argparse.Namespace, hadoop_cluster: str | None = None) -> Workspace:
    launcher = shlex.split(options.launcher) if options.launcher else [default_launcher()]
    if not shutil.which(launcher[0]):
        sys.exit(f"{launcher[0]} was not found; install mpimr[mpich], or give --launcher")
    options.data.mkdir(parents=True, exist_ok=True)
    options.out.mkdir(parents=True, exist_ok=True)
    return Workspace(options.data.resolve(), tuple(launcher), options.scale, hadoop_cluster)
