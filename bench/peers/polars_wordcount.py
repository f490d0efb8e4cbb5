"""Word count in Polars. Arguments: TEXT OUTPUT"""

import sys

import polars as pl

source, output = sys.argv[1:]

(
    pl.scan_csv(
        source, has_header=False, schema={"word": pl.String}, separator="\t", quote_char=None
    )
    .select(pl.col("word").str.split(" "))
    .explode("word")
    .filter(pl.col("word") != "")
    .group_by("word")
    .len()
    .sort("word")
    .sink_csv(output, include_header=False, separator="\t", quote_style="never")
)
