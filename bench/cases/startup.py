"""Costs that do not come from the data: starting, and keeping a report."""

from bench.case import Case
from bench.cases.tables import COUNT_WORDS
from bench.cases.windows import TINY, maxpool
from bench.contestants import Mpimr, Script
from bench.inputs import Text
from bench.targets import Target, within
from bench.workspace import CORES

LONG_JOB = (COUNT_WORDS, Text("words", megabytes=300))  # sized to take about ten seconds

CASES = [
    Case(
        "tiny-job",
        "maxpool, 100x100, against importing NumPy, h5py and mpi4py",
        [Mpimr("mpimr", maxpool(TINY)), Script("imports", ("imports",), output=None, ranks=CORES)],
        [within(1.5, of="imports")],
        repeats=15,
    ),
    Case(
        "report",
        "A per-record word count of 300 MB, with and without --report",
        [Mpimr("mpimr", LONG_JOB), Mpimr("mpimr, report", (*LONG_JOB, "--report", "report.html"))],
        [within(1.03, of="mpimr", who="mpimr, report")],
        repeats=9,  # three percent is less than most machines' noise
    ),
    Case(
        "tiny-report",
        "maxpool, 100x100, with and without --report",
        [
            Mpimr("mpimr", maxpool(TINY)),
            Mpimr("mpimr, report", (*maxpool(TINY), "--report", "report.html")),
        ],
        [
            Target(
                "time that --report adds",
                lambda figures: (
                    1000 * (figures.seconds("mpimr, report") - figures.seconds("mpimr"))
                ),
                high=100,
                unit=" ms",
            )
        ],
        repeats=15,
    ),
]
