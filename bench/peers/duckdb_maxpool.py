"""Max pooling of a full matrix in DuckDB. Arguments: CELLS WINDOW STRIDE OUTPUT"""

import sys

import duckdb

source, window, stride, output = sys.argv[1:]
window, stride = int(window), int(stride)
overlap = -(-window // stride)  # the most windows that hold one index

# A maximum is separable, and one axis at a time makes fewer pairs than both at once.
duckdb.sql("SET preserve_insertion_order = false")
duckdb.sql("SET enable_progress_bar = false")
duckdb.execute(
    f"""
    COPY (
        WITH steps AS (SELECT range::INT AS back FROM range({overlap})),
        across AS (
            SELECT i, j // {stride} - back AS col, max(v) AS v
            FROM read_csv($source, header = false, columns = {{i: INT, j: INT, v: INT}}), steps
            WHERE j % {stride} + back * {stride} < {window}
            GROUP BY ALL HAVING count(*) = {window}
        )
        SELECT i // {stride} - back AS row, col, max(v) AS value
        FROM across, steps
        WHERE i % {stride} + back * {stride} < {window}
        GROUP BY ALL HAVING count(*) = {window}
    ) TO $output (HEADER false)
    """,
    {"source": source, "output": output},
)
