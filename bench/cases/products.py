"""Matrix products."""

from bench.case import Case
from bench.contestants import Mpimr, Script
from bench.inputs import Matrix
from bench.targets import faster, peak_under, within

BINARY = [Matrix(6000, 6000, ".npy", "float64", seed=seed) for seed in (1, 2)]
TEXT = [Matrix(2000, 2000, ".txt", "float64", seed=seed) for seed in (1, 2)]

CASES = [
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
