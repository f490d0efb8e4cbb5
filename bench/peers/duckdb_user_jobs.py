"""The jobs of jobs/user_jobs.py, PageRank and sort, in DuckDB.

Arguments: [--memory=LIMIT] JOB INPUT ... OUTPUT. With a limit, it syncs its result, as mpimr does.
"""

import os
import sys

import duckdb

ROUNDS, DAMPING = 10, 0.85


def readings(path: str) -> str:
    with open(path, "rb") as file:
        if file.readline().count(b";") != 1:  # the wide table, which has a header
            return f"read_csv('{path}', header = true)"
    columns = "{station: VARCHAR, celsius: DOUBLE}"
    dialect = """header = false, delim = ';', quote = '"', escape = '"'"""
    return f"read_csv('{path}', columns = {columns}, auto_detect = false, {dialect})"


def station_means(path: str) -> str:
    return f"SELECT station, avg(celsius) AS celsius FROM {readings(path)} GROUP BY 1 ORDER BY 1"


def station_medians(path: str) -> str:
    return f"SELECT station, median(celsius) AS celsius FROM {readings(path)} GROUP BY 1 ORDER BY 1"


def customer_totals(sales: str) -> str:
    return f"SELECT customer, sum(amount) AS amount FROM '{sales}' GROUP BY 1 ORDER BY 1"


def unsorted_totals(sales: str) -> str:
    duckdb.execute("SET preserve_insertion_order = false")
    return f"SELECT customer, sum(amount) AS amount FROM '{sales}' GROUP BY 1"


def sort(path: str) -> str:
    dialect = "header = false, delim = '\x01', quote = '', escape = '', auto_detect = false"
    return f"FROM read_csv('{path}', columns = {{line: VARCHAR}}, {dialect}) ORDER BY 1"


def sales_with_regions(sales: str, customers: str) -> str:
    duckdb.execute("SET preserve_insertion_order = false")
    return f"SELECT customer, amount, region FROM '{sales}' JOIN '{customers}' USING (customer)"


def page_totals(path: str) -> str:
    events = f"read_ndjson('{path}', columns = {{page: VARCHAR, amount: DOUBLE}})"
    return f"SELECT page, sum(amount) AS amount FROM {events} GROUP BY 1 ORDER BY 1"


def pagerank(path: str) -> str:
    duckdb.execute(f"""
        SET preserve_insertion_order = false;
        CREATE TABLE edges AS FROM '{path}';
        CREATE TABLE nodes AS
            SELECT node, coalesce(degree, 0) AS degree
            FROM (SELECT source AS node, count(*) AS degree FROM edges GROUP BY 1)
            FULL JOIN (SELECT DISTINCT target AS node FROM edges) USING (node)
    """)
    (count,) = duckdb.execute("SELECT count(*) FROM nodes").fetchone()
    duckdb.execute(f"CREATE TABLE ranks AS SELECT *, 1 / {count} AS rank FROM nodes")
    for _ in range(ROUNDS):
        duckdb.execute(f"""
            CREATE OR REPLACE TABLE ranks AS
            WITH shares AS (SELECT node AS source, rank / degree AS share
                            FROM ranks WHERE degree > 0),
                 inflows AS (SELECT target AS node, sum(share) AS inflow
                             FROM edges JOIN shares USING (source) GROUP BY 1),
                 dangling AS (SELECT coalesce(sum(rank), 0) / {count} AS spread
                              FROM ranks WHERE degree = 0)
            SELECT node, degree,
                   {1 - DAMPING} / {count} + {DAMPING} * (coalesce(inflow, 0) + spread) AS rank
            FROM nodes LEFT JOIN inflows USING (node), dangling
        """)
    return "SELECT node, rank FROM ranks ORDER BY node"


def tpch_q1(lineitem: str) -> str:
    return f"""
        SELECT l_returnflag, l_linestatus,
               sum(l_quantity) AS sum_qty,
               sum(l_extendedprice) AS sum_base_price,
               sum(l_extendedprice * (1 - l_discount)) AS sum_disc_price,
               sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS sum_charge,
               avg(l_quantity) AS avg_qty,
               avg(l_extendedprice) AS avg_price,
               avg(l_discount) AS avg_disc,
               count(*) AS count_order
        FROM '{lineitem}' WHERE l_shipdate <= DATE '1998-09-02'
        GROUP BY 1, 2 ORDER BY 1, 2
    """


def tpch_q3(lineitem: str, orders: str, customer: str) -> str:
    return f"""
        SELECT l_orderkey, o_orderdate, o_shippriority,
               sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM '{customer}'
        JOIN '{orders}' ON c_custkey = o_custkey
        JOIN '{lineitem}' ON o_orderkey = l_orderkey
        WHERE c_mktsegment = 'BUILDING'
          AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY 1, 2, 3 ORDER BY revenue DESC, o_orderdate LIMIT 10
    """


limit = sys.argv.pop(1).removeprefix("--memory=") if sys.argv[1].startswith("--") else None
job, *inputs, output = sys.argv[1:]
form = "csv, HEADER false, QUOTE '', DELIMITER '\x01'" if output.endswith(".txt") else "parquet"

duckdb.execute("SET enable_progress_bar = false")
if limit:
    duckdb.execute(f"SET memory_limit = '{limit}'")
duckdb.execute(f"COPY ({globals()[job](*inputs)}) TO '{output}' (FORMAT {form})")
if limit:
    os.fsync(os.open(output, os.O_RDONLY))
