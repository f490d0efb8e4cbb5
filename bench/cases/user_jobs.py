"""Everyday jobs on tables against DuckDB and Polars, and the same on data of other shapes."""

from dataclasses import replace

from bench.case import Case
from bench.contestants import Mpimr, Script
from bench.inputs import Input, Tenth
from bench.tables import Customers, Edges, Events, Readings, Sales, Shards, Tpch
from bench.targets import faster, peak_under, within
from bench.workspace import BENCH

JOBS = BENCH / "jobs" / "user_jobs.py"
PAGERANK = "mpimr.jobs.examples.pagerank:pagerank"
OUT = "out.parquet"
PARTS = "kept/*.jsonl.gz"
ROUNDING = 1e-9
MILLION = 1_000_000

READINGS = Readings(40 * MILLION, keys=1000)
FEWER_READINGS = Readings(10 * MILLION, keys=1000)
SALES = Sales(20 * MILLION, keys=2 * MILLION)
EVENTS = Events(3 * MILLION, keys=1000)
SHARDS = Shards(EVENTS)


def against_peers(name: str, title: str, job: str, *inputs: Input, speed: float = 1) -> Case:
    """The job that has this name in mpimr's file and in both of the peers' scripts."""
    ours = (PAGERANK, *inputs, "--rounds", 10) if job == "pagerank" else (f"{JOBS}:{job}", *inputs)
    contestants = [
        Mpimr("mpimr", ours, OUT),
        Script("DuckDB", ("duckdb_user_jobs", job, *inputs), OUT, peer="duckdb"),
        Script("Polars", ("polars_user_jobs", job, *inputs), OUT, peer="polars"),
    ]
    targets = [faster(speed, "DuckDB", "Polars")]
    if job == "sales_with_regions":
        return Case(name, title, contestants, targets, any_order=True)
    return Case(name, title, contestants, targets, ROUNDING)


def with_limits(case: Case) -> Case:
    """Also run mpimr in little memory, and on a tenth of the input."""
    ours = case.contestants[0]
    in_128m = (*ours.arguments, "--memory-per-rank", "128M")
    on_a_tenth = tuple(Tenth(each) if isinstance(each, Input) else each for each in ours.arguments)
    small = replace(ours, name="mpimr, 128M", arguments=in_128m)
    tenth = replace(ours, name="mpimr, a tenth", arguments=on_a_tenth, answer="tenth")
    targets = [
        within(2.5, of="mpimr", who=small.name),
        peak_under(300, small.name),
        within(12, of=tenth.name),
    ]
    return replace(
        case, contestants=[*case.contestants, small, tenth], targets=[*case.targets, *targets]
    )


def means(name: str, data: str, readings: Readings) -> Case:
    return against_peers(f"mean-{name}", f"Mean by station: {data}", "station_means", readings)


def sums(name: str, data: str, sales: Sales) -> Case:
    return against_peers(f"sum-{name}", f"Sum by key: {data}", "customer_totals", sales)


MAIN = [
    against_peers(
        "mean-by-station",
        "Mean by station: 40 million lines of name;-12.3, with 1,000 names",
        "station_means",
        READINGS,
        speed=2,
    ),
    against_peers(
        "median-by-station",
        "Median by station: 40 million lines of name;-12.3, with 1,000 names",
        "station_medians",
        READINGS,
        speed=1.5,
    ),
    against_peers(
        "sum-by-key",
        "Sum by key: 20 million Parquet rows, 2 million random int64 keys, sorted",
        "customer_totals",
        SALES,
        speed=1.2,
    ),
    against_peers(
        "join",
        "A join of 20 million Parquet rows to 2 million, unsorted",
        "sales_with_regions",
        SALES,
        Customers(2 * MILLION, keys=2 * MILLION),
    ),
    against_peers(
        "json-lines",
        "Sum by one field: 3 million JSON lines of 6 fields",
        "page_totals",
        EVENTS,
        speed=0.8,
    ),
    against_peers(
        "pagerank",
        "PageRank: 10 rounds, 1 million nodes, 10 million edges",
        "pagerank",
        Edges(10 * MILLION, keys=MILLION),
    ),
    against_peers("tpch-q1", "TPC-H query 1 at scale 3", "tpch_q1", Tpch("lineitem"), speed=0.5),
    against_peers(
        "tpch-q3",
        "TPC-H query 3 at scale 3",
        "tpch_q3",
        *map(Tpch, ("lineitem", "orders", "customer")),
        speed=0.5,
    ),
    Case(
        "mean-by-record",
        "Mean by station, a record at a time: 10 million lines",
        [
            Mpimr("mpimr", (f"{JOBS}:station_means_by_record", FEWER_READINGS), "out.csv"),
            Script("dict loop", ("dict_station_means", FEWER_READINGS), "out.csv", peer="python"),
        ],
        [faster(3, "dict loop")],
        ROUNDING,
    ),
    Case(
        "filter-shards",
        "Keep a quarter of 3 million JSON lines, from and to gzip shards",
        [
            Mpimr("mpimr", (f"{JOBS}:large_events", SHARDS), PARTS),
            Script("orjson pool", ("pool_large_events", SHARDS), PARTS, peer="orjson"),
        ],
        [faster(1, "orjson pool")],
        any_order=True,
    ),
]

VARIATIONS = [
    means("10-keys", "20 million lines, 10 names", Readings(20 * MILLION, keys=10)),
    means("distinct-keys", "5 million lines, no name twice", Readings(5 * MILLION, 5 * MILLION)),
    means(
        "long-keys",
        "5 million lines, 10,000 names of 60 to 200 bytes",
        Readings(5 * MILLION, keys=10_000, shortest=60, longest=200),
    ),
    means(
        "skewed-keys",
        "20 million lines, Zipf over 1 million names",
        Readings(20 * MILLION, keys=MILLION, skewed=True),
    ),
    means(
        "quoted",
        "20 million lines, quoted names, some with separators, quotes or newlines",
        Readings(20 * MILLION, keys=1000, quoted=True),
    ),
    means("wide", "3 million lines, 2 of 30 columns", Readings(3 * MILLION, 1000, columns=30)),
    sums("10-keys", "20 million rows, 10 keys", Sales(20 * MILLION, keys=10)),
    sums("distinct-keys", "10 million rows, no key twice", Sales(10 * MILLION, 10 * MILLION)),
    sums("skewed-keys", "20 million rows, Zipf over 2 million keys", replace(SALES, skewed=True)),
    sums("wide", "5 million rows, 2 of 30 columns", Sales(5 * MILLION, 500_000, columns=30)),
    against_peers(
        "join-large-sides",
        "A join of 10 million Parquet rows to 10 million, a sixth of them with no match",
        "sales_with_regions",
        Sales(10 * MILLION, keys=12 * MILLION),
        Customers(10 * MILLION, keys=10 * MILLION),
    ),
]

CASES = [*map(with_limits, MAIN), *VARIATIONS]
