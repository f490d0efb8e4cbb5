"""Matrix products."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.contestants import Mpimr, Script
from bench.inputs import Input, Matrix
from bench.targets import faster, peak_under, within
from bench.workspace import Workspace


@dataclass(frozen=True)
class Sparse(Input):
    """A square matrix, as SciPy saves it."""

    side: int
    entries: int

    def name(self, scale: float) -> str:
        return f"sparse_{self.side}_{self.entries}_at_{scale:g}.npz"

    def size(self, scale: float) -> int:
        return round(12 * self.entries * scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        from scipy import sparse

        side, _ = Matrix(self.side, 1).shape(workspace.scale)
        random, count = np.random.default_rng(1), round(self.entries * workspace.scale)
        entries = random.random(count), random.integers(side, size=(2, count))
        sparse.save_npz(path, sparse.csr_array(entries, (side, side)), compressed=False)


BINARY = [Matrix(6000, 6000, ".npy", "float64", seed=seed) for seed in (1, 2)]
TEXT = [Matrix(2000, 2000, ".txt", "float64", seed=seed) for seed in (1, 2)]
SPARSE = Sparse(side=400_000, entries=2_000_000)
DENSE = Matrix(SPARSE.side, 32, ".npy", "float64")

CASES = [
    Case(
        "matmul-sparse-dense",
        "matmul, 2 million entries of 400000x400000 times 32 dense columns",
        [
            Mpimr("mpimr", ("matmul", SPARSE, DENSE, "--memory-per-rank", "512M"), "out.npy"),
            Script("SciPy", ("scipy_matmul", SPARSE, DENSE), "out.npy", peer="scipy"),
        ],
        [faster(0.8, "SciPy"), peak_under(700)],
        tolerance=1e-12,
        floor=False,
    ),
    Case(
        "matmul",
        "matmul, 6000x6000 float64 from .npy",
        [
            Mpimr("mpimr", ("matmul", *BINARY), "out.npy"),
            Mpimr("mpimr, 128M", ("matmul", *BINARY, "--memory-per-rank", "128M"), "out.npy"),
            Script("NumPy", ("numpy_matmul", *BINARY), "out.npy", peer="numpy"),
        ],
        [
            within(1.3, of="NumPy"),
            within(2, of="NumPy", who="mpimr, 128M"),
            peak_under(300, "mpimr, 128M"),
        ],
        tolerance=1e-12,
    ),
    Case(
        "matmul-text",
        "matmul, 2000x2000 float64 from dense text",
        [
            Mpimr("mpimr", ("matmul", *TEXT), "out.npy"),
            Script("NumPy", ("numpy_matmul", *TEXT), "out.npy", peer="numpy"),
        ],
        [faster(1, "NumPy")],
        tolerance=1e-12,
    ),
]
