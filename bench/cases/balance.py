"""Whether rank 0 does more than its share, and whether odd shapes keep to the memory budget."""

import json
import re
from dataclasses import dataclass
from statistics import median

from bench.case import Case
from bench.cases.table_inputs import KIND_TOTALS, OneRowGroup
from bench.cases.user_jobs import EVENTS, JOBS, READINGS, SALES
from bench.contestants import Argument, Mpimr, Turn
from bench.inputs import Gzipped, Market, Matrix, Text, Written
from bench.measure import STATS_FILE
from bench.tables import Sales
from bench.targets import Target, peak_under
from bench.workspace import BENCH

SHAPES = BENCH / "jobs" / "shapes.py"
COSTS = "CPU time", "bytes", "peak memory"


@dataclass(frozen=True)
class Metered(Mpimr):
    """Compares rank 0 with the median rank. Its bytes are those read, written and shuffled."""

    ranks: int = 64
    stats: bool = True

    def wrapper(self) -> list[str]:
        # Linux adds a child's reads and writes to those of the shell that waited for it.
        return ["sh", "-c", '"$@" && cat /proc/$$/io > "io-${PMI_RANK:-$PMIX_RANK}"', "-"]

    def figures(self, turn: Turn) -> dict[str, float]:
        costs = []
        for rank in json.loads((turn.folder / STATS_FILE).read_text())["by_rank"]:
            calls = (turn.folder / f"io-{rank['rank']}").read_text()
            moved = sum(map(int, re.findall(r"[rw]char: (\d+)", calls)))
            moved += rank["shuffled_bytes"] + rank["received_bytes"]
            costs.append((rank["cpu_seconds"], moved, rank["peak_memory"]))
        by_cost = zip(COSTS, zip(*costs, strict=True), strict=True)
        return {name: values[0] / median(values) for name, values in by_cost}


def even(name: str, title: str, output: str, *job: Argument) -> Case:
    def target(cost: str) -> Target:
        claim = f"{cost} of rank 0 over the median rank's"
        return Target(claim, lambda figures: figures.median("mpimr", cost), high=1.5)

    contestants = [Metered("mpimr", job, output)]
    title, targets = f"{title}, on 64 ranks", [*map(target, COSTS)]
    return Case(f"even-{name}", title, contestants, targets, repeats=3, floor=False)


def in_128m(name: str, title: str, output: str, *job: Argument) -> Case:
    small = Mpimr("mpimr, 128M", (*job, "--memory-per-rank", "128M"), output)
    contestants = [small, Mpimr("mpimr", job, output)]
    return Case(name, f"{title}, in 128M a rank", contestants, [peak_under(300, small.name)], 1e-9)


def matrix(suffix: str) -> Matrix:
    return Matrix(10000, 10000, suffix)


LINES, SORT_SALES = Text("lines", megabytes=1000), f"{SHAPES}:by_customer"
TIFF = Written("convert", matrix(".npy"), ".tif")

CASES = [
    even(
        "cells",
        "Shuffled cells to HDF5",
        "out.h5",
        "convert",
        Matrix(10000, 10000, order="shuffled"),
    ),
    even("dense", "Dense text to .npy", "out.npy", "convert", matrix(".txt")),
    even("market", "Matrix Market to dense text", "out.txt", "convert", Market(matrix(".npy"))),
    even("npy", ".npy to TIFF", "out.tif", "convert", matrix(".npy")),
    even("hdf5", "HDF5 to cells", "out.csv", "convert", matrix(".h5")),
    even("tiff", "TIFF to dense text in zstd", "out.txt.zst", "convert", TIFF),
    even("lines", "Sorting lines", "out.txt", "sort", LINES),
    even(
        "gzip",
        "Sorting one gzip stream into gzip",
        "out.txt.gz",
        "sort",
        Gzipped(Text("lines", 500)),
    ),
    even("ragged", "Words of any length to HDF5", "out.h5", "wordcount", Text("words", 500)),
    even("csv", "CSV to a small CSV", "out.csv", f"{JOBS}:station_medians", READINGS),
    even("jsonl", "JSON lines to JSON lines", "out.jsonl", f"{JOBS}:large_events", EVENTS),
    even("text", "JSON lines to HDF5", "out.h5", f"{JOBS}:large_events", EVENTS),
    even("parquet", "Parquet to Parquet, sorted", "out.parquet", SORT_SALES, SALES),
    even(
        "parts",
        "A table in HDF5 to parts",
        "out/*.parquet",
        SORT_SALES,
        Written(SORT_SALES, SALES, ".h5"),
    ),
    even("row-group", "One row group to HDF5", "out.h5", KIND_TOTALS, OneRowGroup(2000)),
    in_128m(
        "long-rows",
        "Dense text of 4x15,000,000",
        "out.npy",
        "convert",
        Matrix(4, 15_000_000, ".txt"),
    ),
    in_128m(
        "long-top",
        "The top million of 5 million keys",
        "out.parquet",
        f"{SHAPES}:long_top",
        Sales(5_000_000, 5_000_000),
    ),
    in_128m(
        "large-arrays",
        "1,000 arrays of 1 MiB to Parquet",
        "out.parquet",
        f"{SHAPES}:large_arrays",
        Sales(1000, 1000),
    ),
]
