"""What it costs to be able to resume."""

from bench.case import Case
from bench.cases.windows import maxpool
from bench.contestants import Mpimr, ShareOf
from bench.inputs import Matrix
from bench.targets import Target, within

CELLS = Matrix(20000, 20000)
SAVING = "mpimr, checkpoints"

# A sixth of the plain run leaves room for three checkpoints after start-up, on a noisy machine.
CHECKPOINTS = ("--checkpoint", "saved", "--checkpoint-every", ShareOf("mpimr", 1 / 6))

CASES = [
    Case(
        "checkpoints",
        "maxpool, 20000x20000 integers, with and without synced checkpoints",
        [Mpimr("mpimr", maxpool(CELLS)), Mpimr(SAVING, maxpool(CELLS, *CHECKPOINTS), stats=True)],
        [
            within(1.2, of="mpimr", who=SAVING),
            Target(
                "checkpoints in every run",
                lambda figures: figures.least(SAVING, "checkpoints"),
                low=3,
                unit="",
            ),
        ],
    ),
]
