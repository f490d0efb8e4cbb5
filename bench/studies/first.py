"""The first study: pooling and filtering by each algorithm, as the matrix grows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.case import Case, Outcome
from bench.cases.windows import conv2d, maxpool
from bench.contestants import Mpimr
from bench.inputs import Matrix
from bench.plots import plot_sweep
from bench.report import seconds_of, table
from bench.runner import run_case
from bench.studies import published
from bench.targets import Figures
from bench.workspace import Workspace

SIDES = (1000, 2000, 3000, 4000, 5000, 6000, 10000, 14000, 18000, 20000, 24000, 28000)
JOBS = {"maxpool": maxpool, "conv2d": conv2d}

# The study had no combiner.
ALGORITHMS = {"tiled": (), "quotient": ("--no-combine",), "scan": ("--no-combine",)}


def run(
    workspace: Workspace, sides: Sequence[int], ranks: int, repeats: int, cap: float
) -> Iterator[Outcome]:
    """An algorithm that passes the time cap, or fails, is not tried on larger matrices."""
    dropped: dict[str, dict[str, str]] = {job: {} for job in JOBS}
    for side in sorted(sides):
        cells = Matrix(side, side)
        for job, arguments in JOBS.items():
            contestants = [
                Mpimr(name, arguments(cells, "--algorithm", name, *options), ranks=ranks)
                for name, options in ALGORITHMS.items()
                if name not in dropped[job]
            ]
            if not contestants:
                continue
            actual_side = cells.shape(workspace.scale)[0]
            case = Case(f"first-{job}-{actual_side}", f"{job} on {ranks} ranks", contestants)
            outcome = run_case(case, workspace, repeats, cap=cap)
            outcome.absent |= dropped[job]
            dropped[job] = dict.fromkeys(outcome.absent, "not tried")
            yield outcome


def report(outcomes: list[Outcome], folder: Path) -> list[str]:
    """Draw the plots, and return the study's paragraphs of Markdown."""
    parts = ["## The first study", published.CREDIT]
    for job in JOBS:
        by_side = {
            int(outcome.name.rpartition("-")[2]): outcome
            for outcome in outcomes
            if outcome.name.startswith(f"first-{job}-")
        }
        if not by_side:
            continue
        series: dict[str, dict[int, float]] = defaultdict(dict)
        for side, outcome in by_side.items():
            for name in outcome.samples:
                series[name][side] = Figures(outcome.samples).seconds(name)
        theirs = {
            f"published {name} (other hardware)": seconds
            for name, seconds in published.BEST_SECONDS[job].items()
        }
        plot_sweep(job, series | theirs, folder / f"first-{job}.png")

        ours = ["floor", *ALGORITHMS]
        rows = [
            [
                side,
                *(seconds_of(by_side[side], name) for name in ours),
                *(seconds.get(side, "") for seconds in theirs.values()),
            ]
            for side in sorted(by_side)
        ]
        parts += [f"### {job}, window 5, stride 3, in seconds"]
        parts += [table(["Side", *ours, *theirs], rows), f"![{job}](first-{job}.png)"]
    return parts
