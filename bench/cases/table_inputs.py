"""Tables as other programs write them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.case import Case
from bench.contestants import Mpimr
from bench.inputs import Input
from bench.targets import peak_under
from bench.workspace import BENCH, Workspace

KIND_TOTALS = BENCH / "jobs" / "kind_totals.py"
NOTE = 84  # bytes, which makes a row of 100


@dataclass(frozen=True)
class OneRowGroup(Input):
    megabytes: int

    def name(self, scale: float) -> str:
        return f"one_row_group_{self.size(scale)}.parquet"

    def size(self, scale: float) -> int:
        return round(self.megabytes * 1e6 * scale)

    def write(self, path: Path, workspace: Workspace) -> None:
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


CASES = [
    Case(
        "one-row-group",
        "A batch job on a Parquet file that is one row group of 2 GB",
        [Mpimr("mpimr", (KIND_TOTALS, OneRowGroup(2000), "--memory-per-rank", "128M"))],
        [peak_under(300)],
    ),
]
