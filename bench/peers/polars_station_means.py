"""The mean at each station with Polars' streaming group-by. Arguments: READINGS OUTPUT"""

import sys

import polars as pl

source, output = sys.argv[1:]
schema = {"station": pl.String, "celsius": pl.Float64}

(
    pl.scan_csv(source, has_header=False, separator=";", schema=schema)
    .group_by("station")
    .agg(pl.col("celsius").mean())
    .sort("station")
    .collect(engine="streaming")
    .write_parquet(output)
)
