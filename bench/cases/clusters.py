"""What a cluster adds: a slow rank, and slow links."""

import os
import shutil
import sys
from dataclasses import dataclass

from bench.case import Case
from bench.cases.windows import maxpool
from bench.contestants import Mpimr, Turn
from bench.inputs import Matrix
from bench.measure import STATS_FILE
from bench.network import HOSTS
from bench.targets import Figures, Target, faster, within
from bench.workspace import BENCH, Workspace

SLOWDOWN = 5
SLOWED, BLIND = "mpimr, one slow rank", "mpimr, no locality"


@dataclass(frozen=True)
class WithSlowRank(Mpimr):
    def prepare(self, turn: Turn) -> list[str]:
        launch = turn.workspace.launch(self.ranks)
        throttle = [sys.executable, "-IS", str(BENCH / "throttle.py"), str(SLOWDOWN)]
        return [*launch, *throttle, *super().prepare(turn)[len(launch) :]]


@dataclass(frozen=True)
class OnSlowLinks(Mpimr):
    """Three hosts with two ranks each, which share the disk."""

    stats: bool = True

    def missing(self, workspace: Workspace) -> str | None:
        able = os.geteuid() == 0 and shutil.which("ip") and shutil.which("tc")
        return None if able else "network namespaces need root, ip and tc"

    def prepare(self, turn: Turn) -> list[str]:
        run = super().prepare(turn)[len(turn.workspace.launch(self.ranks)) :]
        hosts = ",".join(f"{host}:2" for host in HOSTS)
        links = [sys.executable, "-P", str(BENCH / "network.py"), "100mbit", STATS_FILE]
        return [*links, *run, "--hosts", hosts]


def megabytes_moved(figures: Figures, name: str) -> float:
    return figures.least(name, "link_bytes") / 1e6


LARGE, SMALL = Matrix(20000, 20000), Matrix(10000, 5000)

CASES = [
    Case(
        "slow-rank",
        f"maxpool, 20000x20000 integers, with one rank {SLOWDOWN}x slower",
        [Mpimr("mpimr", maxpool(LARGE)), WithSlowRank(SLOWED, maxpool(LARGE))],
        [within(SLOWDOWN / 2, of="mpimr", who=SLOWED)],  # equal shares would take 5x
    ),
    Case(
        "locality",
        "maxpool, 50 million cells, all shuffled, on three hosts with 100 Mbit links",
        [
            OnSlowLinks("mpimr", maxpool(SMALL, "--no-combine")),
            OnSlowLinks(BLIND, maxpool(SMALL, "--no-combine", "--no-locality")),
        ],
        [
            faster(1.5, BLIND),
            Target("moved without locality", lambda f: megabytes_moved(f, BLIND), 0, unit=" MB"),
            Target("moved with locality", lambda f: megabytes_moved(f, "mpimr"), 0, unit=" MB"),
            Target(
                "bytes moved, over those without locality",
                lambda f: megabytes_moved(f, "mpimr") / megabytes_moved(f, BLIND),
                high=0.5,
            ),
        ],
        repeats=3,
    ),
]
