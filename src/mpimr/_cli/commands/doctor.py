"""Say which MPI, launcher, hosts and vector code are in use, and what is wrong.

It starts ranks as `mpimr run` would, or may itself be started by mpirun or srun. Name files to
learn how each host sees them.
"""

import os
import platform
import shutil
import sys
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from mpimr._base.errors import UsageError
from mpimr._base.settings import Engine, engine_options
from mpimr._base.units import show_count, show_size
from mpimr._cli.parser import Parser, given
from mpimr._comm.world import World
from mpimr._engine.resources import default_budget, default_scratch
from mpimr._ext.cpu import VECTOR
from mpimr._launch import mpirun
from mpimr._launch.join import join, launched_size, must_launch
from mpimr._storage.access import is_here, original, stamp
from mpimr._version import __version__

COLLECTIVE = True


class Host(NamedTuple):
    name: str
    software: str  # versions, which must be the same on every host
    facts: dict[str, str]


def main(arguments: list[str]) -> int:
    world = join()
    with world.together():
        parser = Parser("doctor", __doc__)
        parser.add_argument("files", nargs="*", metavar="FILE")
        parser.add_options("engine", engine_options("ranks", "hosts"))
        parsed = parser.parse(arguments)
        engine = Engine(**given(parsed, "engine"))
        if not must_launch(engine, world) and launched_size() is not None:
            hosts = world.gather(_inspect_host(world, [os.curdir, *parsed.files]))
            world.once(lambda: _report(hosts))
            return 0

    launcher = mpirun.find_mpirun()
    _show("Launcher", f"{launcher} ({mpirun.describe(launcher)})")
    if not engine.ranks and not engine.hosts:
        engine = replace(engine, ranks=2)  # a single rank would not test MPI
    return mpirun.run(engine, ["doctor", *arguments])


def _inspect_host(world: World, paths: list[str]) -> Host:
    name, scratch = world.hosts[world.rank], default_scratch()
    facts = {
        "processor": f"{show_count(os.cpu_count() or 1, 'core')}, {VECTOR} vector code",
        "memory": f"{show_size(default_budget(world.hosts.count(name)))} for each rank's data",
        "scratch": f"{scratch}, {show_size(shutil.disk_usage(scratch).free)} free",
    }
    facts |= {"folder" if p == os.curdir else f"file {p}": _visibility(p) for p in paths}
    return Host(name, f"mpimr {__version__}, Python {platform.python_version()}", facts)


def _visibility(path: str) -> str:
    on_root, local = original(path), stamp(path)
    if not on_root:
        return "missing on rank 0's host"
    if is_here(path):
        return "seen directly" if os.access(path, os.R_OK) else "not readable"
    if local and local.size == on_root.size and os.path.isfile(path):
        return "a copy, which is read wherever it is the same as rank 0's"
    return f"{'differs from' if local else 'not seen, unlike'} rank 0's; it goes through rank 0"


def _report(ranks: list[Host]) -> None:
    from mpimr._comm.mpi_library import describe_library

    _show("Software", f"{ranks[0].software} ({sys.executable})")
    _show("MPI", describe_library())
    if job := os.environ.get("SLURM_JOB_ID"):
        _show("Slurm", f"job {job} on {os.environ.get('SLURM_JOB_NODELIST')}")
    members = defaultdict(list)
    for rank, host in enumerate(ranks):
        members[host.name].append(rank)
    for name, own in members.items():
        _show("Host", f"{name}: {show_count(len(own), 'rank')} ({' '.join(map(str, own))})")
        for label, fact in ranks[own[0]].facts.items():
            print(f"  {label + ':':11} {fact}")
    for host in ranks:
        if host.software != ranks[0].software:
            raise UsageError(
                f"{host.name} has {host.software}, but {ranks[0].name} has {ranks[0].software}; "
                "install the same on every host"
            )
    print(f"{show_count(len(ranks), 'rank')} on {show_count(len(members), 'host')} can run a job.")


def _show(label: str, fact: str) -> None:
    print(f"{label + ':':10}{fact}", flush=True)
