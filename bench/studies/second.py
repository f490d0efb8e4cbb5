"""The second study: word count and a matrix product, as mappers are added."""

from collections.abc import Iterator

from bench.case import Case, Outcome
from bench.contestants import Argument, Mpimr
from bench.inputs import Matrix, Text
from bench.report import seconds_of, table
from bench.runner import run_case
from bench.workspace import Workspace

MAPPERS, REDUCERS = (2, 4, 6), 2
FACTORS = [Matrix(1000, 1000, ".txt", seed=seed) for seed in (1, 2)]
EXPERIMENTS: dict[str, tuple[Argument, ...]] = {
    "Word count, 100 MB": ("wordcount", Text("words", megabytes=100)),
    "Product, 1000x1000": ("matmul", *FACTORS, "--algorithm", "broadcast"),
}

CREDIT = (
    "After I. Bašičević, M. Popović, S. Jovanović, B. Drapšin, B. Mlikota and P. Kuzevski, *Jedna "
    "realizacija distribuiranog Map-Reduce sistema*, University of Novi Sad, where time fell as "
    f"mappers were added. Each run has {REDUCERS} more ranks as reducers. Mappers help only while "
    "each has a core of its own: 2 cores cannot show scaling past 2 ranks."
)


def run(workspace: Workspace, repeats: int, cap: float) -> Iterator[Outcome]:
    for title, arguments in EXPERIMENTS.items():
        contestants = [
            Mpimr(
                f"{mappers} mappers",
                (*arguments, "--map-ranks", mappers, "--reduce-ranks", REDUCERS),
                ranks=mappers + REDUCERS,
            )
            for mappers in MAPPERS
        ]
        case = Case(f"second-{arguments[0]}", title, contestants)
        yield run_case(case, workspace, repeats, cap=cap)


def report(outcomes: list[Outcome]) -> list[str]:
    """The study's paragraphs of Markdown."""
    names = ["floor", *(f"{mappers} mappers" for mappers in MAPPERS)]
    rows = [
        [outcome.title, *(seconds_of(outcome, name) for name in names)]
        for outcome in outcomes
        if outcome.name.startswith("second-")
    ]
    return ["## The second study", CREDIT, table(["Seconds", *names], rows)] if rows else []
