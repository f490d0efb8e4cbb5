"""Data that is larger than the memory allowed: 512M for each rank, and 1 GiB for DuckDB."""

from dataclasses import replace

from bench.case import Case
from bench.cases.user_jobs import JOBS, MILLION, OUT, ROUNDING
from bench.contestants import DiskFloor, Mpimr, Script
from bench.inputs import Input, Text
from bench.tables import Customers, NamedSales, Sales, Tpch
from bench.targets import faster, peak_under, spills_under

LINES = Text("lines", megabytes=4000)
SALES = Sales(100 * MILLION, keys=40 * MILLION)  # of which 37 million are drawn
CUSTOMERS = Customers(40 * MILLION, keys=40 * MILLION)
TPCH = [Tpch(table, 10) for table in ("lineitem", "orders", "customer")]


def against_duckdb(
    name: str,
    title: str,
    job: str,
    *inputs: Input,
    speed: float,
    spills: int,
    memory: str = "512M",
    theirs: str = "1GiB",
) -> Case:
    """`spills` is the most megabytes that the job should write. `theirs` is DuckDB's memory."""
    ours, output = ("sort", "out.txt") if job == "sort" else (f"{JOBS}:{job}", OUT)
    contestants = [
        Mpimr("mpimr", (ours, *inputs, "--memory-per-rank", memory), output, stats=True),
        Script(
            "DuckDB",
            ("duckdb_user_jobs", f"--memory={theirs}", job, *inputs),
            output,
            peer="duckdb",
        ),
    ]
    contestants += [DiskFloor("the disk", ())] * bool(spills)
    targets = [faster(speed, "DuckDB"), peak_under(700), spills_under(spills)]
    any_order = job in ("unsorted_totals", "sales_with_regions")
    return Case(f"large-{name}", title, contestants, targets, ROUNDING, 3, any_order, floor=False)


def sums(name: str, data: str, sales: Input, spills: int, speed: float = 1, **more: str) -> Case:
    title = f"Sum by key, unsorted: {data}"
    return against_duckdb(name, title, "unsorted_totals", sales, speed=speed, spills=spills, **more)


CASES = [
    against_duckdb("sort", "sort, 4 GB of 100-byte lines", "sort", LINES, speed=2.5, spills=4200),
    against_duckdb(
        "sort-128m", "The same in 128M a rank", "sort", LINES, speed=1, spills=4200, memory="128M"
    ),
    sums("sum", "100 million Parquet rows, 37 million keys", SALES, 1900, speed=2),
    sums("sum-128m", "the same in 128M a rank", SALES, 2400, memory="128M"),
    sums(
        "sum-skewed",
        "100 million rows, Zipf over 40 million keys",
        replace(SALES, skewed=True),
        900,
    ),
    sums(
        "sum-text",
        "50 million rows, 18 million keys of text",
        NamedSales(50 * MILLION, 20 * MILLION),
        1800,
        theirs="1.25GiB",  # in 1 GiB, it runs out of memory now and then
    ),
    against_duckdb(
        "join",
        "A join of 100 million Parquet rows to 40 million, unsorted",
        *("sales_with_regions", SALES, CUSTOMERS),
        speed=2,
        spills=4000,
    ),
    against_duckdb("tpch-q1", "TPC-H query 1 at scale 10", "tpch_q1", TPCH[0], speed=0.8, spills=0),
    against_duckdb("tpch-q3", "TPC-H query 3 at scale 10", "tpch_q3", *TPCH, speed=0.55, spills=0),
]
