"""The mean at each station in DuckDB. Arguments: READINGS OUTPUT"""

import sys

import duckdb

source, output = sys.argv[1:]

duckdb.sql("SET enable_progress_bar = false")
duckdb.execute(
    """
    COPY (
        SELECT station, avg(celsius) AS celsius
        FROM read_csv($source, columns = {station: VARCHAR, celsius: DOUBLE}, auto_detect = false,
                      header = false, delim = ';')
        GROUP BY station ORDER BY station
    ) TO $output (FORMAT parquet)
    """,
    {"source": source, "output": output},
)
