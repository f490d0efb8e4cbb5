"""The jobs that the faults strike. Each takes about a second."""

from typing import NamedTuple

from bench.cases.arrays import Field
from bench.cases.user_jobs import JOBS, PAGERANK
from bench.cases.windows import KERNEL, maxpool
from bench.contestants import Argument
from bench.inputs import Gzipped, Matrix, Text
from bench.tables import Customers, Edges, Events, Readings, Sales


class Job(NamedTuple):
    arguments: tuple[Argument, ...]
    output: str
    tolerance: float = 0  # for sums of floats, whose order varies
    any_order: bool = False  # of the rows


ARRAY = Matrix(2000, 2000, ".npy", "float32")
CUBE = Field((96, 200, 400), ".nc", chunks=(1, 200, 400))
FACTOR = Matrix(700, 700, ".npy")
SALES = Sales(600_000, keys=100_000)
LINES = Text("lines", megabytes=20)
ROUNDING = 1e-12

KINDS = {
    "sorted cells": Job(maxpool(Matrix(3000, 3000)), "out.h5"),
    "shuffled cells": Job(maxpool(Matrix(2000, 2000, order="shuffled")), "out.h5"),
    "dense text": Job(("avgpool", Matrix(2000, 2000, ".txt"), "--window", 3), "out.txt"),
    "array": Job(("conv2d", ARRAY, "--kernel", KERNEL), "out.npy"),
    "long window": Job(("avgpool", CUBE, "--window", "time=all", "--compress"), "out.nc"),
    "chunks": Job(("maxpool", CUBE, "--window", "2x2x2", "--compress"), "out.zarr"),
    "staged chunks": Job(maxpool(Matrix(2000, 2000), "--compress"), "out.tif"),
    "cell by cell": Job(maxpool(Matrix(600, 600), "--algorithm", "quotient"), "out.npy"),
    "sparse": Job(maxpool(Matrix(1500, 1500), "--sparse"), "out.parquet"),
    "product": Job(("matmul", FACTOR, FACTOR), "out.npy"),
    "product by joins": Job(
        ("matmul", Matrix(100, 100), Matrix(100, 100), "--algorithm", "two-pass"), "out.h5"
    ),
    "words in gzip": Job(("wordcount", Gzipped(Text("words", megabytes=10))), "out.h5"),
    "sort": Job(("sort", LINES), "out.txt"),
    "by record": Job(
        (f"{JOBS}:station_means_by_record", Readings(1_000_000, 1000)), "out.parquet", ROUNDING
    ),
    "median": Job(
        (f"{JOBS}:station_medians", Readings(1_000_000, 1000, quoted=True)), "out.parquet"
    ),
    "join": Job(
        (f"{JOBS}:sales_with_regions", SALES, Customers(100_000, 100_000)),
        "out.parquet",
        any_order=True,
    ),
    "parts": Job(
        (f"{JOBS}:large_events", Events(200_000, keys=1000)), "out/*.jsonl.gz", any_order=True
    ),
    "chain": Job((PAGERANK, Edges(200_000, keys=20_000), "--rounds", 3), "out.parquet", ROUNDING),
    "streaming": Job(
        ("streaming", LINES, "--mapper", "cut -c 1-3", "--reducer", "uniq -c", "--reduce-tasks", 6),
        "out",
    ),
    "streaming, map only": Job(
        ("streaming", LINES, "--mapper", "cut -c 1-30", "--reducer", "NONE"), "out"
    ),
}
