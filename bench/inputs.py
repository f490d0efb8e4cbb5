"""Input files, described by what they hold, and generated when first needed."""

import gzip
import math
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.workspace import CORES, MPIMR, BenchError, Workspace, call

MIN_SIDE = 100  # scaling shrinks no matrix below this, and leaves smaller ones (kernels) alone


class Input(ABC):
    @abstractmethod
    def name(self, scale: float) -> str:
        """A file name that differs whenever the contents do."""

    @abstractmethod
    def size(self, scale: float) -> int:
        """Roughly how many bytes the file takes."""

    @abstractmethod
    def write(self, path: Path, workspace: Workspace) -> None: ...

    def path(self, workspace: Workspace) -> Path:
        return workspace.data / self.name(workspace.scale)

    def files(self, workspace: Workspace) -> list[Path]:
        path = self.path(workspace)
        return sorted(path.iterdir()) if path.is_dir() else [path]

    def missing(self, workspace: Workspace) -> str | None:
        """Why this input cannot be generated here, if it cannot."""
        return None

    def provide(self, workspace: Workspace) -> Path:
        path = self.path(workspace)
        if not path.exists():
            # Renamed into place: neither an interrupted run nor a concurrent one sees half a file.
            with tempfile.TemporaryDirectory(dir=workspace.data) as folder:
                draft = Path(folder, path.name)
                self.write(draft, workspace)
                draft.rename(path)
        return path


@dataclass(frozen=True)
class Tenth(Input):
    """Another input at a tenth of the scale."""

    whole: Input

    def name(self, scale: float) -> str:
        return self.whole.name(scale / 10)

    def size(self, scale: float) -> int:
        return self.whole.size(scale / 10)

    def missing(self, workspace: Workspace) -> str | None:
        return self.whole.missing(replace(workspace, scale=workspace.scale / 10))

    def write(self, path: Path, workspace: Workspace) -> None:
        self.whole.write(path, replace(workspace, scale=workspace.scale / 10))


@dataclass(frozen=True)
class Matrix(Input):
    rows: int
    cols: int
    suffix: str = ".csv"  # cells; or dense .txt, .npy or .h5
    dtype: str = "int64"
    decimals: int | None = None
    order: str = "rows"
    low: int = 0
    high: int = 255
    seed: int = 1

    def shape(self, scale: float) -> tuple[int, int]:
        def scaled(side: int) -> int:
            return side if side <= MIN_SIDE else max(MIN_SIDE, round(side * math.sqrt(scale)))

        return scaled(self.rows), scaled(self.cols)

    def name(self, scale: float) -> str:
        rows, cols = self.shape(scale)
        digits = "" if self.decimals is None else f"-{self.decimals}dp"
        values = f"{self.dtype}{digits}_{self.low}to{self.high}"
        return f"{rows}x{cols}_{values}_{self.order}_seed{self.seed}{self.suffix}"

    def size(self, scale: float) -> int:
        rows, cols = self.shape(scale)
        if self.suffix in (".npy", ".h5"):
            return rows * cols * np.dtype(self.dtype).itemsize
        fraction = 1 + (self.decimals or 15) if self.dtype.startswith("float") else 0
        index = f"{rows // 2},{cols // 2}," if self.suffix == ".csv" else ""
        return rows * cols * (len(f"{index}{self.high}\n") + fraction)

    def write(self, path: Path, workspace: Workspace) -> None:
        rows, cols = self.shape(workspace.scale)
        options = f"--shape {rows}x{cols} --dtype {self.dtype} --low {self.low} --high {self.high}"
        options += f" --seed {self.seed} -n {CORES}"
        if self.order != "rows":
            options += f" --order {self.order}"
        if self.decimals is not None:
            options += f" --decimals {self.decimals}"
        _generate("matrix", path, options)


@dataclass(frozen=True)
class Text(Input):
    kind: str  # words (Zipf over 500,000) or lines (100 bytes each)
    megabytes: int

    def name(self, scale: float) -> str:
        return f"{self.kind}_{self.size(scale)}.txt"

    def size(self, scale: float) -> int:
        return round(self.megabytes * 1e6 * scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        form = {"words": "--vocabulary 500000", "lines": "--width 100"}[self.kind]
        _generate(self.kind, path, f"--size {self.size(workspace.scale)} {form}")


@dataclass(frozen=True)
class Respelled(Input):
    """The cells of a matrix as another program would have saved them."""

    label: str
    source: Matrix
    separator: bytes = b","
    newline: bytes = b"\n"
    header: bytes = b""

    def name(self, scale: float) -> str:
        return f"{self.label}_{self.source.name(scale)}"

    def size(self, scale: float) -> int:
        return round(self.source.size(scale) * 1.1)

    def write(self, path: Path, workspace: Workspace) -> None:
        with open(self.source.provide(workspace), "rb") as source, open(path, "wb") as file:
            file.write(self.header)
            while block := source.read(1 << 20):
                file.write(block.replace(b",", self.separator).replace(b"\n", self.newline))


@dataclass(frozen=True)
class Written(Input):
    """The result of a job of mpimr's on another input."""

    job: str
    source: Input
    suffix: str

    def name(self, scale: float) -> str:
        return f"{Path(self.job).name}_of_{Path(self.source.name(scale)).stem}{self.suffix}"

    def size(self, scale: float) -> int:
        return 2 * self.source.size(scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        run = ["run", "--quiet", "-n", str(CORES), self.job, self.source.provide(workspace)]
        subprocess.run([*MPIMR, *run, "-o", path], check=True)


@dataclass(frozen=True)
class Gzipped(Input):
    """One stream, as `gzip` writes it."""

    source: Input

    def name(self, scale: float) -> str:
        return f"{self.source.name(scale)}.gz"

    def size(self, scale: float) -> int:
        return round(self.source.size(scale) * 1.5)  # with the source

    def write(self, path: Path, workspace: Workspace) -> None:
        with open(self.source.provide(workspace), "rb") as source, gzip.open(path, "wb", 1) as file:
            shutil.copyfileobj(source, file)


@dataclass(frozen=True)
class Market(Input):
    """A matrix as an array in Matrix Market's format."""

    source: Matrix

    def name(self, scale: float) -> str:
        return f"{Path(self.source.name(scale)).stem}.mtx"

    def size(self, scale: float) -> int:
        return 2 * self.source.size(scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        values = np.load(self.source.provide(workspace))
        with open(path, "w") as file:
            print("%%MatrixMarket matrix array integer general", file=file)
            print(*values.shape, file=file)
            for column in values.T:
                print("\n".join(map(str, column.tolist())), file=file)


@dataclass(frozen=True)
class Tagged(Input):
    """Both factors of a product in one file, as `A,i,j,value` and `B,j,k,value` lines."""

    left: Matrix
    right: Matrix

    def name(self, scale: float) -> str:
        return f"{Path(self.left.name(scale)).stem}_by_{self.right.name(scale)}"

    def size(self, scale: float) -> int:
        return round((self.left.size(scale) + self.right.size(scale)) * 1.2)

    def write(self, path: Path, workspace: Workspace) -> None:
        with open(path, "wb") as file:
            for tag, factor in ((b"A,", self.left), (b"B,", self.right)):
                with open(factor.provide(workspace), "rb") as lines:
                    file.writelines(tag + line for line in lines)


@dataclass(frozen=True)
class FilterBank(Input):
    filters: int
    side: int
    channels: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(filter(None, (self.filters, self.channels, self.side, self.side)))

    def name(self, scale: float) -> str:
        return f"bank_{'x'.join(map(str, self.shape))}.npy"

    def size(self, scale: float) -> int:
        return 4 * math.prod(self.shape)

    def write(self, path: Path, workspace: Workspace) -> None:
        np.save(path, np.random.default_rng(1).standard_normal(self.shape, dtype=np.float32))


def provide(inputs: Iterable[Input], workspace: Workspace) -> None:
    """Generate the inputs that are missing, if the disk has room for them and for the run."""
    sizes = {item: item.size(workspace.scale) for item in inputs}
    missing = [item for item in sizes if not item.path(workspace).exists()]
    # Outputs and spills are taken to need as much again as the largest input.
    needed = sum(sizes[item] for item in missing) + max(sizes.values(), default=0)
    free = shutil.disk_usage(workspace.data).free
    if needed > free:
        raise BenchError(
            f"needs about {needed / 1e9:.1f} GB in {workspace.data}, where {free / 1e9:.1f} GB "
            "are free; delete older inputs there, or use --data or --scale"
        )
    for item in missing:
        print(f"  generating {item.name(workspace.scale)}", flush=True)
        item.provide(workspace)


def _generate(kind: str, path: Path, options: str) -> None:
    call(*MPIMR, "generate", kind, path, *options.split(), fault=f"could not generate {path.name}")
