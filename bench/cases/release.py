"""The headline jobs against the first release, since the peers' times swing with the machine."""

import sys
from dataclasses import dataclass, field, replace

from bench.case import Case
from bench.cases.tables import CORPUS, LINES
from bench.cases.windows import DECIMALS, SHUFFLED, SORTED, TINY, conv2d, maxpool
from bench.contestants import Contestant, Mpimr, Turn
from bench.targets import faster, within
from bench.workspace import BENCH, MPIMR, Workspace, call

COMMIT = "4105807"


def release_python(workspace: Workspace) -> str:
    """Installs the release beside the data, once, from this repository's history."""
    folder = workspace.data / f"mpimr-{COMMIT}"
    python = str(folder / "bin" / "python")
    if not (folder / "bin" / "mpimr").exists():
        call(sys.executable, "-m", "venv", folder)
        source = f"git+{BENCH.parent.as_uri()}@{COMMIT}"
        call(python, "-m", "pip", "install", source, "mpich")
    return python


@dataclass(frozen=True)
class Released(Contestant):
    """The command of another contestant, in the release."""

    peer: str = "release"
    other: Contestant = field(kw_only=True)

    def prepare(self, turn: Turn) -> list[str]:
        python = release_python(turn.workspace)
        return [python if word == sys.executable else word for word in self.other.prepare(turn)]


@dataclass(frozen=True)
class Help(Contestant):
    def prepare(self, turn: Turn) -> list[str]:
        return [*MPIMR, "--help"]


@dataclass(frozen=True)
class DirectRead(Contestant):
    """What the disk can give, past the page cache."""

    def prepare(self, turn: Turn) -> list[str]:
        return [
            "dd",
            f"if={turn.spell(self.arguments[0])}",
            "of=/dev/null",
            "bs=4M",
            "iflag=direct",
        ]


def released(ours: Contestant) -> Released:
    return Released("release", ours.arguments, ours.output, cached=ours.cached, other=ours)


def gain(name: str, title: str, ours: Contestant, by: float, repeats: int = 7) -> Case:
    contestants, targets = [ours, released(ours)], [faster(by, "release")]
    return Case(f"release-{name}", title, contestants, targets, repeats=repeats)


COLD = Mpimr("mpimr", maxpool(SORTED), cached=False)

CASES = [
    *(
        gain(
            f"{job.__name__}-{label}",
            f"{job.__name__}, 10000x10000 {what}",
            replace(how, arguments=job(cells)),
            by,
        )
        for label, what, cells, how, by in [
            ("sorted", "integers, sorted", SORTED, Mpimr("mpimr", ()), 1.6),
            ("six", "integers, sorted, on 6 ranks", SORTED, Mpimr("mpimr", (), ranks=6), 1.6),
            ("shuffled", "integers, shuffled", SHUFFLED, Mpimr("mpimr", ()), 1.6),
            ("decimals", "floats with 4 decimals, sorted", DECIMALS, Mpimr("mpimr", ()), 1.5),
            (
                "portable",
                "integers, sorted, portable code",
                SORTED,
                Mpimr("mpimr", (), vector="portable"),
                2.5,
            ),
        ]
        for job in (maxpool, conv2d)
    ),
    gain("wordcount", "wordcount, 500 MB", Mpimr("mpimr", ("wordcount", CORPUS)), 1.4),
    gain("sort", "sort, 1 GB", Mpimr("mpimr", ("sort", LINES), "out.txt"), 1.4),
    gain("tiny", "maxpool, 100x100", Mpimr("mpimr", maxpool(TINY)), 1.4, repeats=15),
    gain("help", "mpimr --help", Help("mpimr", (), output=None), 1.4, repeats=15),
    Case(
        "release-cold",
        "maxpool, 10000x10000 integers, sorted, not in the page cache",
        [COLD, released(COLD), DirectRead("dd", (SORTED,), output=None, cached=False)],
        [faster(1, "release"), within(2, of="dd")],
    ),
]
