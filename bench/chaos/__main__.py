"""Strike jobs of every kind with kills, freezes, full disks and damaged files. It needs root.

Each job is run again until it finishes. It must give the result of an unbroken run, never hang,
keep an older result until then, and leave no process and no file. The seed fixes the jobs, faults,
ranks and moments; what a rank is doing at that moment varies from run to run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from random import Random

from bench import inputs
from bench.chaos.faults import small_disk
from bench.chaos.jobs import KINDS, Job
from bench.chaos.trial import Reference, Trial
from bench.contestants import Turn
from bench.measure import STATS_FILE
from bench.workspace import BENCH, MPIMR, BenchError, Workspace

MOST_FAILURES = 10
WORKERS = 3  # a trial spends much of its time waiting


def run_unbroken(job: Job, workspace: Workspace, folder: Path) -> Reference:
    inputs.provide((item for item in job.arguments if isinstance(item, inputs.Input)), workspace)
    arguments = map(Turn(workspace, folder, {}).spell, job.arguments)
    command = [*MPIMR, "run", *arguments, "-o", job.output, "--quiet"]
    subprocess.run([*command, "-n", "3", "--stats", STATS_FILE], cwd=folder, check=True)
    seconds = json.loads((folder / STATS_FILE).read_text())["seconds"]
    return Reference(command, folder / job.output.partition("/*")[0], seconds)


class Chaos:
    def __init__(self, kinds: list[str], seed: int, workspace: Workspace, home: Path) -> None:
        self._seed, self._home, self._trials = seed, home, enumerate(cycle(kinds))
        self._references = {
            kind: run_unbroken(KINDS[kind], workspace, self._new_folder()) for kind in kinds
        }
        self.passed: list[Counter[str]] = []  # the faults that each trial survived
        self.failed: list[int] = []

    @property
    def struck(self) -> Counter[str]:
        return sum(self.passed, Counter())

    def work(self, faults: int) -> None:
        """Several threads may call it at once."""
        while self.struck.total() < faults and len(self.failed) < MOST_FAILURES:
            (number, kind), disk = next(self._trials), self._new_folder()
            log, random = disk.with_suffix(".log"), Random(f"{self._seed} {number}")
            with small_disk(disk):
                try:
                    self.passed.append(
                        Trial(KINDS[kind], self._references[kind], disk, log, random).run()
                    )
                    print(f"{self.struck.total():5} faults, after {kind}", flush=True)
                except BenchError as error:
                    self.failed.append(number)
                    print(f"FAILED: trial {number}, {kind}: {error}\n{log.read_text()}", flush=True)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._home))


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.chaos", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data", type=Path, default=BENCH / "data", help="where inputs are kept")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(options.data.resolve(), launcher=())
    with tempfile.TemporaryDirectory(prefix="chaos-") as home, ThreadPoolExecutor(WORKERS) as pool:
        chaos = Chaos(options.kinds or [*KINDS], options.seed, workspace, Path(home))
        list(pool.map(chaos.work, [options.faults] * WORKERS))
    print(f"{len(chaos.failed)} jobs failed, and {len(chaos.passed)} survived these faults:")
    print("\n".join(f"{times:5}  {fault}" for fault, times in chaos.struck.most_common()))
    return 1 if chaos.failed else 0


if __name__ == "__main__":
    sys.exit(main())
