"""What a cluster adds: a slow rank, and slow links."""

import os
import shutil
import sys
from dataclasses import dataclass, replace

from bench.case import Case
from bench.cases.windows import maxpool
from bench.contestants import Argument, Mpimr, Turn
from bench.inputs import Matrix, Text
from bench.measure import STATS_FILE
from bench.network import addresses
from bench.targets import Figures, Target, faster, within, within_once_started
from bench.workspace import BENCH, Workspace

SLOWED, BLIND = "mpimr, one slow rank", "mpimr, no locality"
MESSAGES = "messages_between_hosts"


@dataclass(frozen=True)
class WithSlowRank(Mpimr):
    slow: int = 1
    slowdown: int = 5

    def wrapper(self) -> list[str]:
        throttle = [sys.executable, "-IS", str(BENCH / "throttle.py")]
        return [*throttle, str(self.slow), str(self.slowdown)]


@dataclass(frozen=True)
class OnSlowLinks(Mpimr):
    """Hosts with `ranks` each, which share the disk."""

    ranks: int = 2
    stats: bool = True
    hosts: int = 3
    megabits: int = 100
    delay: float = 0  # milliseconds, one way

    def missing(self, workspace: Workspace) -> str | None:
        able = os.geteuid() == 0 and shutil.which("ip") and shutil.which("tc")
        return None if able else "network namespaces need root, ip and tc"

    def prepare(self, turn: Turn) -> list[str]:
        run = super().prepare(turn)[len(turn.workspace.launch(self.ranks)) :]
        hosts = ",".join(f"{host}:{self.ranks}" for host in addresses(self.hosts))
        links = [
            str(BENCH / "network.py"),
            str(self.hosts),
            f"{self.megabits}mbit",
            str(self.delay),
            STATS_FILE,
        ]
        return [sys.executable, "-P", *links, *run, "--hosts", hosts]


def megabytes_moved(figures: Figures, name: str) -> float:
    return figures.least(name, "link_bytes") / 1e6


def crawling(name: str, title: str, *job: Argument) -> Case:
    speculating = (*job, "--speculate")
    slowed = [
        WithSlowRank(f"rank {rank} slow", speculating, ranks=3, stats=True, slow=rank, slowdown=20)
        for rank in range(3)
    ]
    return Case(
        f"crawling-{name}",
        f"{title}, with one of 3 ranks 20x slower",
        [Mpimr("mpimr", job, ranks=3, stats=True), *slowed],
        [
            *(within(2, of="mpimr", who=each.name) for each in slowed),
            *(within_once_started(2, of="mpimr", who=each.name) for each in slowed),
        ],
        repeats=3,
    )


def many_hosts(name: str, title: str, *job: Argument, megabits: int = 100, delay: int = 2) -> Case:
    aware = OnSlowLinks("mpimr", job, ranks=4, hosts=8, megabits=megabits, delay=delay)
    return Case(
        f"hosts-{name}",
        f"{title}, on 8 hosts of 4 ranks with {megabits} Mbit links and {delay} ms of delay",
        [aware, replace(aware, name=BLIND, arguments=(*job, "--no-locality"))],
        [
            faster(1, BLIND),
            within_once_started(1, of=BLIND),
            Target(
                "messages between hosts, over those of a direct exchange",
                lambda f: f.count("mpimr", MESSAGES) / f.count(BLIND, MESSAGES),
                high=1 / 4,
            ),
        ],
        repeats=3,
    )


LARGE, SMALL = Matrix(20000, 20000), Matrix(10000, 5000)
SHUFFLED = Matrix(10000, 10000, order="shuffled")

CASES = [
    Case(
        "slow-rank",
        "maxpool, 20000x20000 integers, with one rank 5x slower",
        [Mpimr("mpimr", maxpool(LARGE)), WithSlowRank(SLOWED, maxpool(LARGE))],
        [within(2.5, of="mpimr", who=SLOWED)],  # equal shares would take 5x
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
    ),
    crawling("maxpool", "maxpool, 10000x10000 shuffled", *maxpool(SHUFFLED)),
    crawling("wordcount", "wordcount, 2 GB", "wordcount", Text("words", megabytes=2000)),
    many_hosts(
        "slower",
        "wordcount, 100 MB",
        "wordcount",
        Text("words", megabytes=100),
        megabits=20,
        delay=10,
    ),
    many_hosts("wordcount", "wordcount, 500 MB", "wordcount", Text("words", megabytes=500)),
    many_hosts(
        "maxpool", "maxpool, 3000x3000 shuffled", *maxpool(Matrix(3000, 3000, order="shuffled"))
    ),
]
