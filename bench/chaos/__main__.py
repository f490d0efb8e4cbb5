"""Strike jobs of every kind with kills, freezes, full disks and damaged files. It needs root.

Each job is run again until it finishes. It must give the result of an unbroken run, never hang,
keep an older result until then, and leave no process and no file. The seed fixes the jobs, faults,
ranks and moments; what a rank is doing at that moment varies from run to run.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from itertools import cycle
from pathlib import Path
from random import Random

from bench import inputs
from bench.chaos.faults import small_disk
from bench.chaos.jobs import KINDS, Job
from bench.chaos.trial import Reference, Trial
from bench.contestants import Turn
from bench.workspace import BENCH, MPIMR, BenchError, Workspace

MOST_FAILURES = 10


def run_unbroken(job: Job, workspace: Workspace, folder: Path) -> Reference:
    inputs.provide((item for item in job.arguments if isinstance(item, inputs.Input)), workspace)
    arguments = map(Turn(workspace, folder, {}).spell, job.arguments)
    command = [*MPIMR, "run", *arguments, "-o", job.output, "--quiet"]
    started = time.monotonic()
    subprocess.run([*command, "-n", "3"], cwd=folder, check=True)
    return Reference(command, folder / job.output.partition("/*")[0], time.monotonic() - started)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.chaos", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data", type=Path, default=BENCH / "data", help="where inputs are kept")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(options.data.resolve(), launcher=())
    kinds, struck, failures = cycle(options.kinds or KINDS), Counter[str](), 0
    with tempfile.TemporaryDirectory(prefix="chaos-") as home:

        @cache
        def reference(kind: str) -> Reference:
            return run_unbroken(KINDS[kind], workspace, Path(tempfile.mkdtemp(dir=home)))

        for number, kind in enumerate(kinds):
            if struck.total() >= options.faults or failures >= MOST_FAILURES:
                break
            random, disk = Random(f"{options.seed} {number}"), Path(tempfile.mkdtemp(dir=home))
            log = disk.with_suffix(".log")
            with small_disk(disk):
                try:
                    struck += Trial(KINDS[kind], reference(kind), disk, log, random).run()
                    print(f"{struck.total():5} faults, after {kind}", flush=True)
                except BenchError as error:
                    failures += 1
                    print(f"FAILED: trial {number}, {kind}: {error}\n{log.read_text()}", flush=True)
    print(f"{number} jobs, of which {failures} failed, under {struck.total()} faults:")
    print("\n".join(f"{times:5}  {fault}" for fault, times in struck.most_common()))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
