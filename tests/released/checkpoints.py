"""The jobs whose checkpoints were recorded: how each is run, and its answer found another way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

import mpimr as mr
import reference
from released.samples import listed, noise, rows, shuffled

LINES = [" ".join(f"w{n * n // 300}" for n in line) for line in noise((300, 5), 300).tolist()]
COUNTRIES = [(f"s{n}", f"c{c}") for n, c in enumerate(noise((150,), 9).tolist())]
READINGS = [(f"s{20 + n % 160}", n // 160 / 4 - 20) for n in noise((600,), 160 * 240).tolist()]
MATRIX = noise((41, 37), 199) - 99
FEW = np.where(noise(MATRIX.shape, 3, 1), 0, MATRIX)
GAPS = np.where(noise(MATRIX.shape, 2, 2), -999, MATRIX)
WIDE = noise((90, 80), 10)
LEFT, RIGHT = noise((41, 30), 19, 3) - 9, noise((30, 37), 19, 4) - 9
KERNEL = noise((3, 3), 7, 5) - 3


def _cells(matrix):
    return [f"{r},{c},{matrix[r, c]}" for r, c in np.ndindex(matrix.shape)]


def _market(matrix):
    entries = shuffled([f"{r + 1} {c + 1} {value}" for r, c, value in listed(matrix)])
    sizes = "{} {} {}".format(*matrix.shape, len(entries))
    return ["%%MatrixMarket matrix coordinate integer general", sizes, *entries]


# An array, or lines of text.
INPUTS = {
    "words.txt": LINES,
    "map.awk": ['{ print "map" >> "calls.log"; for (i = 1; i <= NF; i++) print $i }'],
    "stations.csv": ["station,country", *(f"{s},{c}" for s, c in COUNTRIES)],
    "readings.csv": ["station,celsius", *(f"{s},{c}" for s, c in READINGS)],
    "holes.csv": ["station,celsius", *(f"{s},{'' if c == -20 else c}" for s, c in READINGS)],
    "ordered.csv": _cells(MATRIX),
    "shuffled.csv": shuffled(_cells(MATRIX)),
    "few.csv": shuffled(_cells(FEW)),
    "few.mtx": _market(FEW),
    "gaps.csv": shuffled(_cells(GAPS)),
    "wide.npy": WIDE,
    "left.npy": LEFT,
    "right.npy": RIGHT,
    "left.csv": shuffled(_cells(LEFT)),
    "right.csv": shuffled(_cells(RIGHT)),
}


def _grouped(pairs, reduce):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return [(key, reduce(groups[key])) for key in sorted(groups)]


def _top(table):
    return sorted(table, key=lambda row: (-row[-1], row))[:9]


PAIRS = [(word, len(line)) for line in LINES for word in line.split()]
TOTALS = _grouped(PAIRS, sum)
COUNTS = _grouped(PAIRS, len)
WARMEST = dict(_grouped(READINGS, max))
JOINED = sorted((country, s, WARMEST[s]) for s, country in COUNTRIES if s in WARMEST)


def _read(result):
    found = result.read()
    return rows(found) if isinstance(found, dict) else found


def _read_sorted(result):
    return sorted(_read(result))


def _read_parts(result):
    lines = [line for part in result.path.glob("part-*") for line in part.read_text().splitlines()]
    return sorted((word, int(count)) for count, word in map(str.split, lines))


@dataclass
class Case:
    job: str
    inputs: str
    output: str
    answer: Any  # makes it
    options: dict = field(default_factory=dict)
    read: Any = _read
    ranks: int | None = None  # that wrote the checkpoint

    @property
    def is_users(self):
        return ".py:" in self.job

    def run(self, **settings):
        options = {"memory_per_rank": "64K", "split_size": 2000} | self.options | settings
        return mr.run(
            self.job,
            *self.inputs.split(),
            output=self.output,
            checkpoint="saved",
            quiet=True,
            **options,
        )

    def step(self, **settings):
        """With no time at all, a run does one piece of work. Returns the result, or None."""
        try:
            return self.run(time_limit=0, **settings)
        except mr.Error as error:
            if error.status != 75:
                raise
        return None


def logged_calls():
    log = Path("calls.log")
    return dict(Counter(log.read_text().splitlines())) if log.exists() else {}


def _table(name, output, answer, inputs="words.txt", **more):
    options = {"memory_per_rank": "1M"}
    return Case(f"own_jobs.py:{name}", inputs, output, answer, options, **more)


def _pooled(inputs, output, split_size=2000, **more):
    answer = partial(reference.pool, MATRIX, "max", 5, 3)
    options = {"window": 5, "stride": 3, "split_size": split_size}
    return Case("maxpool", inputs, output, answer, options, **more)


def _means():
    return [(word, -mean, mean / 4) for word, mean in _grouped(PAIRS, fmean)]


def _means_of_holes():
    means = _grouped(READINGS, lambda values: [c for c in values if c != -20])
    return [(station, fmean(values) if values else None) for station, values in means]


def _largest():
    return [(word, 2**63 - 1 if word == "w0" else n) for word, n in _grouped(PAIRS, max)]


def _two_passes():
    return reference.pool(reference.pool(WIDE, "sum", 21, 1), "sum", 21, 7)


def _layers():
    return reference.pool(np.maximum(reference.conv2d(MATRIX, KERNEL) + 2, 0), "max", 2)


_join = partial(_table, inputs="stations.csv readings.csv")
_STREAMING = {
    "mapper": "awk -f map.awk",
    "reducer": "uniq -c",
    "reduce_tasks": 2,
    "memory_per_rank": "1M",
}

CASES = {
    "compiled": _table("compiled", "o.h5", lambda: _grouped(PAIRS, fmean)),
    "mean-of-tuples": _table("mean_of_tuples", "o.h5", _means),
    "largest-int": _table("largest_int", "o.h5", _largest),
    "python": _table("python", "o.tsv", lambda: _grouped(PAIRS, median)),
    "top": _table("top", "o.h5", lambda: _top(TOTALS)),
    "map-only": _table("map_only", "o.csv", lambda: sorted(PAIRS, key=lambda p: p[0])),
    "map-only-unsorted": _table("map_only_unsorted", "o.h5", lambda: PAIRS),
    "join": _join("join", "o.h5", lambda: JOINED),
    "join-unsorted": _join("join_unsorted", "o.csv", lambda: JOINED, read=_read_sorted),
    "join-top": _join("join_top", "o.h5", lambda: _top(JOINED)),
    "chain": _table(
        "chain",
        "o.h5",
        lambda: _grouped(((total % 50, None) for _, total in TOTALS), len),
    ),
    # These three are now read in another way.
    "undeclared": _table("undeclared", "o.h5", _means_of_holes, "holes.csv"),
    "undeclared-chain": _table("undeclared_chain", "o.h5", _means_of_holes, "holes.csv"),
    "missing-floats": _table("missing_floats", "o.h5", None, "holes.csv"),
    "wordcount": Case("wordcount", "words.txt", "o.h5", lambda: COUNTS),
    "wordcount-by-2-ranks": Case("wordcount", "words.txt", "o.parquet", lambda: COUNTS, ranks=2),
    "shuffled-h5": _pooled("shuffled.csv", "o.h5"),
    "shuffled-csv": _pooled("shuffled.csv", "o.csv"),
    "shuffled-by-2-ranks": _pooled("shuffled.csv", "o.npy", ranks=2),
    "shuffled-sparse": Case(
        "sumpool",
        "few.csv",
        "o.h5",
        lambda: listed(reference.pool(FEW, "sum", 2)),
        {"sparse": True},
    ),
    # Its splits hold whole windows, so the saves hold results as well as cells.
    "ordered": _pooled("ordered.csv", "o.h5", split_size=4000),
    "market": Case("sumpool", "few.mtx", "o.npy", lambda: reference.pool(FEW, "sum", 2)),
    "nodata": Case(
        "avgpool",
        "gaps.csv",
        "o.h5",
        lambda: reference.pool(GAPS, "mean", 2, valid=GAPS != -999),
        {"nodata": -999},
    ),
    "array-npy": Case("maxpool", "wide.npy", "o.npy", lambda: reference.pool(WIDE, "max", 2)),
    "array-txt": Case("sumpool", "wide.npy", "o.txt", lambda: reference.pool(WIDE, "sum", 2)),
    "passes": Case(
        "pipeline",
        "wide.npy",
        "o.h5",
        _two_passes,
        {"layer": ["sumpool --window 21 --stride 1", "sumpool --window 21 --stride 7"]},
    ),
    "layer-objects": Case(
        "pipeline",
        "shuffled.csv",
        "o.h5",
        _layers,
        {"layer": [mr.Conv2d(KERNEL, bias=2), "relu", mr.Pool("max", 2)]},
    ),
    "product-of-arrays": Case(
        "matmul",
        "left.npy right.npy",
        "o.npy",
        lambda: LEFT @ RIGHT,
        {"algorithm": "blocked", "memory_per_rank": "16K"},
    ),
    "product-of-text": Case(
        "matmul",
        "left.csv right.csv",
        "o.h5",
        lambda: LEFT @ RIGHT,
        {"algorithm": "blocked", "memory_per_rank": "16K"},
    ),
    "streaming": Case("streaming", "words.txt", "o", lambda: COUNTS, _STREAMING, _read_parts),
}
