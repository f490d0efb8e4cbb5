"""A batch script for Slurm."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from mpimr._base.errors import Error, Suspended, UsageError
from mpimr._base.options import convert_fields
from mpimr._base.settings import Count, Engine
from mpimr._launch.join import child_environment

RESUMABLE = ("--signal=B:USR1@120", "--requeue", "--open-mode=append")
REQUEUE = f"""\
trap 'trap "" USR1; kill -USR1 $!' USR1
status=0
wait $! || wait $! || status=$?  # the warning cuts the first wait short
job=$SLURM_JOB_ID  # one task of an array has the id that also names them all
if [ "$job" = "$SLURM_ARRAY_JOB_ID" ]; then job+=_$SLURM_ARRAY_TASK_ID; fi
if [ $status -eq {Suspended.status} ]; then scontrol requeue "$job"; fi
exit $status"""
# What Slurm tells a job about itself. A job that is submitted from there would inherit some of it.
_OF_A_JOB = re.compile(
    r"SLURM_(JOB|STEP|ARRAY|NTASKS|NPROCS|NNODES|NODE|TASK|CPUS|MEM_PER|TRES_PER|PROCID|LOCALID)"
)


@dataclass(frozen=True, kw_only=True)
class BatchScript:
    """What to ask of Slurm. Each field is a flag of `mpimr submit`."""

    nodes: Annotated[Count, "the number of nodes"] = None
    tasks: Annotated[Count, "the number of ranks in all (the same as -n)"] = None
    tasks_per_node: Annotated[Count, "the number of ranks on each node"] = None
    cpus_per_task: Annotated[Count, "cores for each rank, and so its BLAS threads"] = None
    gpus_per_task: Annotated[Count, "GPUs for each rank; see mr.local_rank()"] = None
    mem: Annotated[str | None, "the memory of each node, as in 64G"] = None
    time: Annotated[str | None, "Slurm's time limit, as in 1:30:00"] = None
    partition: Annotated[str | None, "the partition"] = None
    account: Annotated[str | None, "the account to charge"] = None
    job_name: Annotated[str | None, "the name in the queue (default: mpimr-JOB)"] = None
    log: Annotated[str | None, "the file for all that is printed (default: slurm-ID.out)"] = None
    module: Annotated[list[str] | None, "a module to load; may be repeated"] = None
    launcher: Annotated[
        str | None, "as in 'srun --mpi=pmi2' (default: mpimr starts the matching mpirun)"
    ] = None
    sbatch: Annotated[list[str] | None, "one more option, as in --sbatch=--exclusive"] = None
    dry_run: Annotated[bool, "print the script, and submit nothing"] = False

    def __post_init__(self) -> None:
        convert_fields(self)

    def script(self, name: str, engine: Engine, arguments: Sequence[str]) -> str:
        """A script that calls `mpimr run` with `arguments`, and requeues a suspended job."""
        if engine.hosts:
            raise UsageError("Slurm chooses the hosts; use --nodes, and not --hosts")
        if engine.retries and self.launcher:
            raise UsageError("--retries needs mpimr to start the ranks; leave out --launcher")
        lines = ["#!/bin/bash", *map(_directive, self.requests(name, engine)), "set -e"]
        lines += [shlex.join(["module", "load", module]) for module in self.module or ()]
        lines.append(f"cd {shlex.quote(os.getcwd())}")
        command = shlex.join([*self._launcher(), sys.executable, "-m", "mpimr", "run"])
        if not self.launcher and not engine.ranks:
            command += ' -n "${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}"'
        command += " " + shlex.join(arguments)
        lines += [f"{command} &", REQUEUE] if engine.checkpoint else [f"exec {command}"]
        return "\n".join(lines) + "\n"

    def requests(self, name: str, engine: Engine) -> Iterator[str]:
        """The options for sbatch."""
        spread = self.tasks_per_node and self.nodes and self.tasks_per_node * self.nodes
        if len(totals := set(filter(None, (self.tasks, engine.ranks, spread)))) > 1:
            raise UsageError("-n, --tasks and --nodes times --tasks-per-node disagree; give one")
        if self.gpus_per_task and not totals and self.nodes:  # Slurm then needs the tasks too
            totals = {self.nodes}
        elif self.gpus_per_task and not (totals or self.tasks_per_node):
            totals = {1}
        values = {
            "job-name": self.job_name or f"mpimr-{name}",
            "nodes": self.nodes,
            "ntasks": totals.pop() if totals else None if self.nodes else self.tasks_per_node,
            "ntasks-per-node": self.tasks_per_node,
            "cpus-per-task": self.cpus_per_task,
            "gpus-per-task": self.gpus_per_task,
            "mem": self.mem,
            "time": self.time,
            "partition": self.partition,
            "account": self.account,
            "output": self.log,
        }
        yield from (f"--{key}={value}" for key, value in values.items() if value is not None)
        yield from RESUMABLE if engine.checkpoint else ()
        for option in self.sbatch or ():
            if not option.startswith("-"):
                raise UsageError(f"--sbatch takes an option such as --qos=long, not {option!r}")
            yield option

    def _launcher(self) -> list[str]:
        try:
            words = shlex.split(self.launcher or "")
        except ValueError as error:
            raise UsageError(f"--launcher {self.launcher!r}: {error}") from None
        if words and os.path.basename(words[0]) == "srun":
            words.insert(1, "--kill-on-bad-exit=1")  # so that none waits for a dead rank
        return words


def _directive(option: str) -> str:
    if not option.isprintable():
        raise UsageError(f"{option!r} has a control character, which sbatch cannot be given")
    # Unlike a shell, sbatch takes a backslash as an escape even between single quotes.
    return "#SBATCH " + shlex.quote(option).replace("\\", "\\\\")


def submit(script: str, requests: Iterable[str]) -> str:
    """Passes the script to sbatch, and returns the job's id.

    The script has the requests too, but SBATCH_* variables yield only to the command line.
    """
    if not shutil.which("sbatch"):
        raise UsageError("there is no sbatch here; submit from a login node, or see --dry-run")
    done = subprocess.run(
        ["sbatch", "--parsable", *requests],
        input=os.fsencode(script),
        capture_output=True,
        env={k: value for k, value in child_environment().items() if not _OF_A_JOB.match(k)},
    )
    printed = done.stderr.decode(errors="replace")
    if done.returncode:
        raise Error(f"Slurm refused the job: {printed.strip()}")
    sys.stderr.write(printed)
    return done.stdout.decode().strip().partition(";")[0]
