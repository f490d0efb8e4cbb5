"""The jobs of jobs/user_jobs.py, and PageRank, in Polars. Arguments: JOB INPUT ... OUTPUT"""

import sys
from datetime import date

import polars as pl
from polars import col

ROUNDS, DAMPING = 10, 0.85


def readings(path: str) -> pl.LazyFrame:
    with open(path, "rb") as file:
        if file.readline().count(b";") != 1:  # the wide table, which has a header
            return pl.scan_csv(path)
    schema = {"station": pl.String, "celsius": pl.Float64}
    return pl.scan_csv(path, has_header=False, separator=";", schema=schema)


def line_items(path: str) -> pl.LazyFrame:
    """With floats for decimals, whose products Polars would round to cents."""
    return pl.scan_parquet(path).with_columns(col(pl.Decimal).cast(pl.Float64))


def station_means(path: str) -> pl.LazyFrame:
    return readings(path).group_by("station").agg(col("celsius").mean()).sort("station")


def station_medians(path: str) -> pl.LazyFrame:
    return readings(path).group_by("station").agg(col("celsius").median()).sort("station")


def customer_totals(sales: str) -> pl.LazyFrame:
    return pl.scan_parquet(sales).group_by("customer").agg(col("amount").sum()).sort("customer")


def sales_with_regions(sales: str, customers: str) -> pl.LazyFrame:
    return pl.scan_parquet(sales).join(pl.scan_parquet(customers), on="customer")


def page_totals(path: str) -> pl.LazyFrame:
    events = pl.scan_ndjson(path, schema={"page": pl.String, "amount": pl.Float64})
    return events.group_by("page").agg(col("amount").sum()).sort("page")


def pagerank(path: str) -> pl.LazyFrame:
    edges = pl.read_parquet(path).lazy()
    degrees = edges.group_by(node="source").len("degree")
    targets = edges.select(node="target").unique()
    nodes = degrees.join(targets, on="node", how="full", coalesce=True).collect()
    count = len(nodes)
    ranks = nodes.with_columns(rank=1 / count)
    for _ in range(ROUNDS):
        spread = ranks.filter(col("degree").is_null())["rank"].sum() / count
        shares = ranks.lazy().select(source="node", share=col("rank") / col("degree"))
        inflows = edges.join(shares, on="source").group_by(node="target").agg(col("share").sum())
        rank = (1 - DAMPING) / count + DAMPING * (col("share").fill_null(0) + spread)
        joined = nodes.lazy().join(inflows, on="node", how="left")
        ranks = joined.select("node", "degree", rank=rank).collect()
    return ranks.lazy().select("node", "rank").sort("node")


def tpch_q1(lineitem: str) -> pl.LazyFrame:
    discounted = col("l_extendedprice") * (1 - col("l_discount"))
    return (
        line_items(lineitem)
        .filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=discounted.sum(),
            sum_charge=(discounted * (1 + col("l_tax"))).sum(),
            avg_qty=col("l_quantity").mean(),
            avg_price=col("l_extendedprice").mean(),
            avg_disc=col("l_discount").mean(),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def tpch_q3(lineitem: str, orders: str, customer: str) -> pl.LazyFrame:
    day = date(1995, 3, 15)
    builders = pl.scan_parquet(customer).filter(col("c_mktsegment") == "BUILDING")
    placed = pl.scan_parquet(orders).filter(col("o_orderdate") < day)
    placed = placed.join(builders, left_on="o_custkey", right_on="c_custkey")
    return (
        line_items(lineitem)
        .filter(col("l_shipdate") > day)
        .join(placed, left_on="l_orderkey", right_on="o_orderkey")
        .group_by("l_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=(col("l_extendedprice") * (1 - col("l_discount"))).sum())
        .sort("revenue", "o_orderdate", descending=[True, False])
        .head(10)
    )


job, *inputs, output = sys.argv[1:]

pl.Config.set_engine_affinity("streaming")
query = globals()[job](*inputs)
query.sink_parquet(output, compression="snappy", maintain_order=job != "sales_with_regions")
