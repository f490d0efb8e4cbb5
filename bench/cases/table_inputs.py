"""Tables as other programs write them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.contestants import Mpimr, Script
from bench.inputs import Input
from bench.targets import faster, peak_under
from bench.workspace import BENCH, Workspace

KIND_TOTALS = BENCH / "jobs" / "kind_totals.py"
STATION_MEANS = BENCH / "jobs" / "station_means.py"
NOTE = 84  # bytes, which makes a row of 100


@dataclass(frozen=True)
class OneRowGroup(Input):
    megabytes: int

    def name(self, scale: float) -> str:
        return f"one_row_group_{self.size(scale)}.parquet"

    def size(self, scale: float) -> int:
        return round(self.megabytes * 1e6 * scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows, random = self.size(workspace.scale) // 100, np.random.default_rng(1)
        count = min(rows, 100_000)  # the table repeats one part, so writing takes little memory
        letters = random.integers(ord("a"), ord("z"), (count, NOTE), np.uint8)
        part = {
            "kind": random.integers(0, 1000, count),
            "amount": random.random(count),
            "note": pa.array(letters.view(f"S{NOTE}").ravel()).cast(pa.string()),
        }
        table = pa.concat_tables([pa.table(part)] * (rows // count))
        pq.write_table(table, path, row_group_size=rows, use_dictionary=False, compression="none")


@dataclass(frozen=True)
class Readings(Input):
    """Lines such as `name;-12.3`, with 1,000 names of 3 to 20 letters."""

    rows: int

    def name(self, scale: float) -> str:
        return f"readings_{round(self.rows * scale)}.csv"

    def size(self, scale: float) -> int:
        return round(18 * self.rows * scale)

    def write(self, path: Path, workspace: Workspace) -> None:
        rows, random = round(self.rows * workspace.scale), np.random.default_rng(1)
        lengths = random.integers(3, 21, 1000)
        names = [random.integers(ord("a"), ord("z"), n, np.uint8).tobytes() for n in lengths]
        values = [b";%.1f\n" % (tenths / 10) for tenths in range(-400, 600)]
        lines = np.add.outer(np.array(names, object), np.array(values, object)).ravel()
        with open(path, "wb") as file:
            for start in range(0, rows, 10**6):
                file.write(b"".join(random.choice(lines, min(rows - start, 10**6))))


READINGS = Readings(40_000_000)

CASES = [
    Case(
        "mean-by-station",
        "A batch job on 40 million lines of name;-12.3",
        [
            Mpimr("mpimr", (STATION_MEANS, READINGS), "out.parquet"),
            Script("DuckDB", ("duckdb_station_means", READINGS), "out.parquet", peer="duckdb"),
            Script("Polars", ("polars_station_means", READINGS), "out.parquet", peer="polars"),
        ],
        [faster(2, "DuckDB", "Polars")],
        tolerance=1e-9,
    ),
    Case(
        "one-row-group",
        "A batch job on a Parquet file that is one row group of 2 GB",
        [Mpimr("mpimr", (KIND_TOTALS, OneRowGroup(2000), "--memory-per-rank", "128M"))],
        [peak_under(300)],
        repeats=2,
    ),
]
