"""Finds the command, and turns its errors into one message and an exit status."""

import ast
import importlib
import os
import pkgutil
import signal
import sys
from pathlib import Path
from types import ModuleType

from mpimr._base.errors import Error, Help, UsageError, explain
from mpimr._base.urls import censored
from mpimr._cli import commands
from mpimr._comm import parent
from mpimr._comm.signals import release
from mpimr._launch.join import is_large_launch, join, launched_rank
from mpimr._version import __version__

_USUAL_IMPORTS = (  # of a job
    *("mpimr._cli.commands.run", "mpimr._comm.ranks", "mpimr._formats.matrix_text.source", "h5py"),
    *("mpimr._kinds.tables.job", "mpimr._kinds.windows.job", "mpimr._kinds.windows.array_stage"),
    *("mpimr._formats.hdf5.table_sink", "mpimr._formats.hdf5.matrices"),
    *("mpimr._formats.csv", "mpimr._formats.parquet"),
)


def dispatch(arguments: list[str]) -> int:
    is_root = launched_rank() == 0
    try:
        status = _run_or_help(arguments, is_root)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `mpimr cat | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (Exception, KeyboardInterrupt) as cause:
        error = found if isinstance(found := explain(cause), Error) else Error(found)
        if is_root:
            parent.tell_failure(error)
        return error.status
    if is_root:
        parent.tell("ended", status)
    return status


def _run_or_help(arguments: list[str], is_root: bool) -> int:
    try:
        return _run(arguments, is_root)
    except Help as text:
        if is_root:
            print(text)
        return 0


def _run(arguments: list[str], is_root: bool) -> int:
    names = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))
    name = arguments[0] if arguments else "--help"
    if name == "--version":
        raise Help(f"mpimr {__version__}")
    if name in ("-h", "--help", "help"):
        lines = [f"  {name:10}{_summary(name)}" for name in names]
        usage = "usage: mpimr COMMAND [--help] ...\n\nMapReduce on MPI. Try: mpimr run maxpool\n"
        raise Help("\n".join([usage, *lines]))
    if name not in names:
        raise UsageError(
            f"there is no command {censored(name)!r}; there are {', '.join(names)}. "
            "A job is started by `mpimr run JOB`"
        )
    if name == "run":
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # only a job with a checkpoint handles it
        if is_large_launch():
            join(_USUAL_IMPORTS)
    command = _load(name)
    if not hasattr(command, "COLLECTIVE"):  # a collective command unblocks signals in `join`
        release()
        if not is_root:
            return 0
    return command.main(arguments[1:]) or 0


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"{commands.__name__}.{name}")


def _summary(name: str) -> str:
    """Reads the command's docstring, since importing it would import NumPy and the engine."""
    source = Path(commands.__file__).with_name(f"{name}.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
