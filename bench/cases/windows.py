"""Pooling and filtering, with the first study's window and stride."""

from dataclasses import replace

from bench.case import Case
from bench.contestants import Argument, DirectRead, Mpimr, Phrase, Script
from bench.inputs import FilterBank, Input, Matrix
from bench.targets import Figures, Target, faster, peak_under, within
from bench.workspace import CORES

WINDOW, STRIDE = 5, 3
KERNEL = Matrix(WINDOW, WINDOW, low=-4, high=4)
POLARS = "Polars + NumPy"

TINY = Matrix(100, 100)
MEDIUM = Matrix(5000, 5000)
SORTED = Matrix(10000, 10000)
SHUFFLED = replace(SORTED, order="shuffled")
DECIMALS = replace(SORTED, dtype="float64", decimals=4)
DIGITS = replace(SORTED, dtype="float64")
HUGE = Matrix(28000, 28000)

IMAGE = Matrix(8000, 8000, ".npy", "float32")
BANK = FilterBank(filters=8, side=3)


def maxpool(cells: Input, *options: Argument) -> tuple[Argument, ...]:
    return ("maxpool", cells, "--window", WINDOW, "--stride", STRIDE, *options)


def conv2d(cells: Input, *options: Argument) -> tuple[Argument, ...]:
    return ("conv2d", cells, "--kernel", KERNEL, "--stride", STRIDE, *options)


def polars(job: str, cells: Matrix) -> Script:
    value_type = "Int32" if cells.dtype == "int64" else "Float64"
    window = WINDOW if job == "maxpool" else KERNEL
    return Script(POLARS, (f"polars_{job}", cells, value_type, window, STRIDE), peer="polars")


def against_polars(job: str, label: str, cells: Matrix, what: str, by: float) -> Case:
    run = {"maxpool": maxpool, "conv2d": conv2d}[job]
    return Case(
        f"{job}-{label}",
        f"{job}, 10000x10000 {what}",
        [Mpimr("mpimr", run(cells)), polars(job, cells)],
        [faster(by, POLARS), *[within(2, of="floor")] * (cells is SORTED)],
        tolerance=1e-13 if job == "conv2d" and cells.dtype == "float64" else 0,
    )


def under_budget(label: str, cells: Matrix) -> Case:
    budget = ("--memory-per-rank", "256M")
    tenth = replace(cells, rows=3163, cols=3163)
    return Case(
        f"maxpool-256M-{label}",
        f"maxpool in 256M a rank, 10000x10000 and a tenth of the cells, {label}",
        [
            Mpimr("mpimr", maxpool(cells, *budget)),
            Mpimr("mpimr, a tenth", maxpool(tenth, *budget), answer="tenth"),
            polars("maxpool", cells),
        ],
        [peak_under(400), peak_under(400, "mpimr, a tenth"), within(10, of="mpimr, a tenth")],
    )


def not_cached(name: str, size: str, cells: Matrix) -> Case:
    def over_slower(figures: Figures) -> float:
        return figures.seconds("mpimr") / max(map(figures.seconds, ("mpimr, cached", "dd")))

    job = maxpool(cells, "--memory-per-rank", "512M")
    contestants = [
        Mpimr("mpimr", job, cached=False),
        Mpimr("mpimr, cached", job),
        DirectRead("dd", (cells,), output=None, cached=False),
    ]
    targets = [Target("time over the slower of those", over_slower, high=1.1), peak_under(700)]
    title = f"maxpool, {size} of sorted cells that are not in the page cache"
    return Case(name, title, contestants, targets, repeats=3, floor=False)


def cell_time_growth(figures: Figures) -> float:
    growth = figures.seconds("mpimr") / figures.seconds("mpimr, 10000")
    return growth / (HUGE.rows / SORTED.rows) ** 2


def speed_up(figures: Figures) -> float:
    """Start-up is what the same number of ranks takes over a tiny matrix."""
    one = figures.seconds("mpimr, 1 rank") - figures.seconds("mpimr, 1 rank, tiny")
    two = figures.seconds("mpimr, 2 ranks") - figures.seconds("mpimr, 2 ranks, tiny")
    return one / two


def memory_share(figures: Figures) -> float:
    """PyTorch is one process, so every rank counts here, each as the largest."""
    return CORES * figures.megabytes("mpimr") / figures.megabytes("PyTorch")


def map_time_doubling(algorithm: str, side: int, predicted: int) -> Case:
    def growth(figures: Figures) -> float:
        return figures.phase("mpimr, doubled", "map") / figures.phase("mpimr", "map")

    small, large = Matrix(side, side), Matrix(2 * side, 2 * side)
    options = ("--algorithm", algorithm, "--no-combine")
    return Case(
        f"{algorithm}-growth",
        f"maxpool by {algorithm}, as the side doubles from {side}",
        [
            Mpimr("mpimr, doubled", maxpool(large, *options), stats=True),
            Mpimr("mpimr", maxpool(small, *options), answer="small", stats=True),
            polars("maxpool", large),
        ],
        [Target("growth of the map time", growth, low=0.75 * predicted, high=1.25 * predicted)],
    )


CASES = [
    *(
        against_polars(job, label, cells, what, by)
        for label, cells, what, by in [
            ("sorted", SORTED, "integers, sorted", 15),
            ("shuffled", SHUFFLED, "integers, shuffled", 3),
            ("decimals", DECIMALS, "floats with 4 decimals, sorted", 5),
            ("digits", DIGITS, "floats with 17 digits, sorted", 3),
        ]
        for job in ("maxpool", "conv2d")
    ),
    against_polars(
        "maxpool", "columns", replace(SORTED, order="columns"), "integers, by column", 3
    ),
    Case(
        "conv2d-cost",
        "conv2d against maxpool, 10000x10000 integers, sorted",
        [
            Mpimr("mpimr, maxpool", maxpool(SORTED)),
            Mpimr("mpimr, conv2d", conv2d(SORTED), answer="filtered"),
        ],
        [within(1.3, of="mpimr, maxpool", who="mpimr, conv2d")],
    ),
    Case(
        "maxpool-peers",
        "maxpool, 5000x5000 integers, sorted, in every peer",
        [
            Mpimr("mpimr", maxpool(MEDIUM)),
            polars("maxpool", MEDIUM),
            Script("DuckDB", ("duckdb_maxpool", MEDIUM, WINDOW, STRIDE), "out.csv", peer="duckdb"),
            Script("Spark", ("spark_maxpool", MEDIUM, WINDOW, STRIDE), "out", peer="spark"),
        ],
    ),
    Case(
        "maxpool-crowded",
        "maxpool, 10000x10000, with three ranks on each core",
        [
            Mpimr("mpimr", maxpool(SORTED)),
            Mpimr("mpimr, crowded", maxpool(SORTED), ranks=3 * CORES),
        ],
        [within(2, of="mpimr", who="mpimr, crowded")],
    ),
    Case(
        "maxpool-scaling",
        "maxpool, 10000x10000, on two ranks and on one",
        [
            Mpimr("mpimr, 2 ranks", maxpool(SORTED), ranks=2),
            Mpimr("mpimr, 1 rank", maxpool(SORTED), ranks=1),
            Mpimr("mpimr, 2 ranks, tiny", maxpool(TINY), answer="tiny", ranks=2),
            Mpimr("mpimr, 1 rank, tiny", maxpool(TINY), answer="tiny", ranks=1),
        ],
        [Target("speed-up, start-up aside", speed_up, low=1.8)],
    ),
    under_budget("sorted", SORTED),
    under_budget("shuffled", SHUFFLED),
    Case(
        "maxpool-28000",
        "maxpool in 512M a rank, 28000x28000 integers, sorted",
        [
            Mpimr("mpimr", maxpool(HUGE, "--memory-per-rank", "512M")),
            Mpimr("mpimr, 10000", maxpool(SORTED), answer="10000"),
        ],
        [Target("time for a cell over that at 10000", cell_time_growth, high=1.3), peak_under(700)],
    ),
    not_cached("maxpool-cold", "2 GB", Matrix(12200, 12200)),
    not_cached("maxpool-cold-28000", "12 GB", HUGE),
    Case(
        "maxpool-28000-shuffled",
        "maxpool in 512M a rank, 28000x28000 integers, shuffled",
        [
            Mpimr("mpimr", maxpool(replace(HUGE, order="shuffled"), "--memory-per-rank", "512M")),
            Mpimr("mpimr, 10000", maxpool(SHUFFLED), answer="10000"),
        ],
        [Target("time for a cell over that at 10000", cell_time_growth, high=1), peak_under(700)],
        repeats=3,
        floor=False,
    ),
    Case(
        "pipeline",
        "Eight 3x3 filters, relu and maxpool 2 over 8000x8000 float32",
        [
            Mpimr(
                "mpimr",
                (
                    *("pipeline", IMAGE),
                    *("--layer", Phrase("conv2d --kernel", BANK)),
                    *("--layer", "relu"),
                    *("--layer", "maxpool --window 2"),
                ),
                "out.npy",
            ),
            Script("PyTorch", ("torch_pipeline", IMAGE, BANK), "out.npy", peer="torch"),
        ],
        [faster(2, "PyTorch"), Target("memory over PyTorch's", memory_share, high=0.25)],
        tolerance=1e-5,
    ),
    map_time_doubling("scan", side=300, predicted=16),
    map_time_doubling("quotient", side=2000, predicted=4),
]
