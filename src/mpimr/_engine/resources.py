"""Defaults for the memory, scratch folder and threads that a rank may use on its node."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mpimr._base.units import MIB


def default_budget(ranks_here: int) -> int:
    """Half of this rank's share of the tightest limit. The rest is left to the page cache."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(min([physical, *_cgroup_limits(), *_slurm_limits()]) // ranks_here // 2, MIB)


def default_scratch() -> str:
    """Returns the job's node-local folder if Slurm names one, or else the temporary folder."""
    folder = os.environ.get("SLURM_TMPDIR", "")
    return folder if os.path.isdir(folder) else tempfile.gettempdir()


def _cgroup_limits() -> Iterator[int]:
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                limit = Path(f"/sys/fs/cgroup/{controllers}{folder}/{name}")
                if os.access(limit, os.R_OK) and (text := limit.read_text().strip()).isdigit():
                    yield int(text)


def _slurm_limits() -> Iterator[int]:
    def number(name: str) -> int:
        return int(os.environ.get(f"SLURM_{name}") or 0)

    if megabytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield megabytes * MIB


def blas_defaults() -> dict[str, str]:
    """Variables to set before NumPy is imported, or BLAS starts a thread for every core."""
    threads = os.environ.get("SLURM_CPUS_PER_TASK", "1")
    names = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    return {name: os.environ.get(name, threads) for name in names}
