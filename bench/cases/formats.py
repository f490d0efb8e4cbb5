"""Input as people have it: other spellings of cells, dense text and HDF5."""

from bench.case import Case
from bench.cases.windows import SORTED, maxpool
from bench.contestants import Mpimr, Script
from bench.inputs import Matrix, Respelled
from bench.targets import faster, within

SPELLINGS = [
    Respelled("CRLF", SORTED, newline=b"\r\n"),
    Respelled("tabs", SORTED, separator=b"\t"),
    Respelled("semicolons", SORTED, separator=b";"),
    Respelled("header", SORTED, header=b"row,col,value\n"),
]
DATASET = Matrix(16000, 16000, ".h5", "float32")


def dense_text(label: str, text: Matrix) -> Case:
    polars_type = text.dtype.capitalize()
    return Case(
        f"dense-{label}",
        f"Dense text to .npy, {text.rows}x{text.cols} {label}",
        [
            Mpimr("mpimr", ("convert", text), "out.npy"),
            Script("Polars", ("polars_dense", text, polars_type), "out.npy", peer="polars"),
            Script("loadtxt", ("numpy_dense", text, text.dtype), "out.npy", peer="numpy"),
        ],
        [faster(2, "Polars", "loadtxt")],
    )


CASES = [
    Case(
        "spellings",
        "maxpool, 10000x10000 integers, saved in five ways",
        [
            Mpimr("mpimr", maxpool(SORTED)),
            *(Mpimr(f"mpimr, {cells.label}", maxpool(cells)) for cells in SPELLINGS),
        ],
        [within(1.3, of="mpimr", who=f"mpimr, {cells.label}") for cells in SPELLINGS],
    ),
    dense_text("integers", Matrix(8000, 8000, ".txt")),
    dense_text("floats", Matrix(5000, 5000, ".txt", "float64", decimals=4)),
    Case(
        "hdf5",
        "maxpool 4 over a 16000x16000 float32 HDF5 dataset",
        [
            Mpimr("mpimr", ("maxpool", DATASET, "--window", 4)),
            Script("Dask", ("dask_coarsen", DATASET, 4), peer="dask"),
        ],
        [faster(3, "Dask")],
    ),
]
