"""The programs that a case times, and the command line of each."""

import importlib.util
import shlex
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.inputs import Input
from bench.measure import STATS_FILE, Sample
from bench.workspace import BENCH, CORES, MPIMR, BenchError, Workspace

# What each peer needs: a Python module, and a program on the PATH.
PEERS = {
    "cdo": (None, "cdo"),
    "dask": ("dask", None),
    "datatrove": ("datatrove", None),
    "duckdb": ("duckdb", None),
    "hadoop": ("pyspark", "javac"),
    "numpy": ("numpy", None),
    "orjson": ("orjson", None),
    "polars": ("polars", None),
    "python": (None, None),
    "rasterio": ("rasterio", None),
    "rensa": ("rensa", None),
    "s3fs": ("s3fs", "minio"),
    "scipy": ("scipy", None),
    "sort": (None, "sort"),
    "spark": ("pyspark", "java"),
    "torch": ("torch", None),
    "xarray": ("xarray", None),
}


@dataclass(frozen=True)
class ShareOf:
    """An argument in seconds: a fraction of the time that an earlier contestant just took."""

    contestant: str
    fraction: float


@dataclass(frozen=True)
class Phrase:
    """An argument that is itself a command line, and ends in an input's path."""

    words: str
    file: Input


Argument = str | int | Path | Input | ShareOf | Phrase


@dataclass(frozen=True)
class Turn:
    """The circumstances of one timed run."""

    workspace: Workspace
    folder: Path  # empty when the run starts, and its working directory
    earlier: Mapping[str, list[Sample]]

    def spell(self, argument: Argument) -> str:
        match argument:
            case Input():
                return str(argument.path(self.workspace))
            case Phrase(words, file):
                return f"{words} {shlex.quote(self.spell(file))}"
            case ShareOf(contestant, fraction):
                if contestant not in self.earlier:
                    raise BenchError(f"it needs the time of {contestant}")
                return f"{self.earlier[contestant][-1].seconds * fraction:.3f}"
            case _:
                return str(argument)


@dataclass(frozen=True)
class Contestant(ABC):
    name: str
    arguments: tuple[Argument, ...]
    output: str | None = "out.h5"  # a file, a folder or FOLDER/*.SUFFIX
    answer: str = "result"  # contestants with the same label must agree
    peer: str | None = None  # a key of PEERS
    cached: bool = True  # whether its inputs are in the page cache when it starts

    @property
    def inputs(self) -> list[Input]:
        named = (each.file if isinstance(each, Phrase) else each for each in self.arguments)
        return [each for each in named if isinstance(each, Input)]

    def files(self, workspace: Workspace) -> list[Path]:
        return [file for item in self.inputs for file in item.files(workspace)]

    def missing(self, workspace: Workspace) -> str | None:
        """Why this contestant cannot run here, if it cannot."""
        module, program = PEERS[self.peer] if self.peer else (None, None)
        if module and not importlib.util.find_spec(module):
            return f"{module} is not installed"
        if program and not shutil.which(program):
            return f"{program} is not installed"
        return next(filter(None, (item.missing(workspace) for item in self.inputs)), None)

    @abstractmethod
    def prepare(self, turn: Turn) -> list[str]:
        """Do whatever is not to be timed, and return the command that is."""

    def collect(self, turn: Turn) -> Path | None:
        """Where the answer of the finished run is."""
        return turn.folder / self.output.partition("/*")[0] if self.output else None

    def figures(self, turn: Turn) -> dict[str, float]:
        """More to keep of the finished run, for `Figures.median`."""
        return {}


@dataclass(frozen=True)
class Mpimr(Contestant):
    """The arguments are those of `mpimr run`."""

    ranks: int = CORES
    stats: bool = False
    vector: str | None = None  # in place of the widest that the processor has

    def prepare(self, turn: Turn) -> list[str]:
        run = [*MPIMR, "run", *map(turn.spell, self.arguments), "-o", self.output, "--quiet"]
        stats = ["--stats", STATS_FILE] if self.stats else []
        return [*turn.workspace.launch(self.ranks), *self.wrapper(), *run, *stats]

    def wrapper(self) -> list[str]:
        """A command that runs each rank."""
        return ["env", f"MPIMR_VECTOR={self.vector}"] if self.vector else []


@dataclass(frozen=True)
class Script(Contestant):
    """The first argument names a script in peers/. The output is passed last."""

    ranks: int | None = None

    def prepare(self, turn: Turn) -> list[str]:
        script, *arguments = map(turn.spell, self.arguments)
        launch = turn.workspace.launch(self.ranks) if self.ranks else []
        output = [self.output] if self.output else []
        return [*launch, sys.executable, str(BENCH / "peers" / f"{script}.py"), *arguments, *output]


@dataclass(frozen=True)
class GnuSort(Contestant):
    output: str = "out.txt"
    peer: str = "sort"

    def missing(self, workspace: Workspace) -> str | None:
        if reason := super().missing(workspace):
            return reason
        version = subprocess.run(["sort", "--version"], capture_output=True).stdout
        return None if b"GNU" in version else "this sort is not GNU's"

    def prepare(self, turn: Turn) -> list[str]:
        options = [f"--parallel={CORES}", "-S", "4G", "-o", self.output]
        return ["env", "LC_ALL=C", "sort", *options, *map(turn.spell, self.arguments)]


def floor_under(contestant: Contestant) -> Script:
    """The least that the contestant's work could take: start the ranks and read the bytes."""
    ranks = getattr(contestant, "ranks", None) or CORES
    return Script("floor", ("floor", *contestant.inputs), output=None, ranks=ranks)


@dataclass(frozen=True)
class DirectRead(Contestant):
    """What the disk can give, past the page cache."""

    def prepare(self, turn: Turn) -> list[str]:
        source = turn.spell(self.arguments[0])
        return ["dd", f"if={source}", "of=/dev/null", "bs=4M", "iflag=direct"]


@dataclass(frozen=True)
class DiskFloor(Contestant):
    """The disk alone: it writes and reads what `mpimr` has just spilled, and writes its output."""

    output: None = None

    def prepare(self, turn: Turn) -> list[str]:
        if "mpimr" not in turn.earlier:
            raise BenchError("it needs the counters of mpimr")
        counters = turn.earlier["mpimr"][-1].stats["counters"]
        spilled, written = (counters[f"{name}_bytes"] >> 24 for name in ("spilled", "output"))
        write = "dd if=/dev/zero bs=16M oflag=direct conv=fsync"
        read = "dd if=spill of=/dev/null bs=16M iflag=direct"
        return [
            "sh",
            "-ec",
            f"{write} of=spill count={spilled}; {read}; {write} of=out count={written}",
        ]
