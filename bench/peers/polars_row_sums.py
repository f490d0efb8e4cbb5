"""Row sums with Polars' streaming group-by. Arguments: CELLS OUTPUT"""

import sys

import polars as pl

source, output = sys.argv[1:]

(
    pl.scan_csv(
        source, has_header=False, schema={"row": pl.Int32, "col": pl.Int32, "value": pl.Int64}
    )
    .group_by("row")
    .agg(pl.col("value").sum())
    .sort("row")
    .collect(engine="streaming")
    .write_csv(output, include_header=False, separator="\t")
)
