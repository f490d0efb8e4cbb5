"""Word count in DuckDB. Arguments: TEXT OUTPUT"""

import sys

import duckdb

source, output = sys.argv[1:]

duckdb.sql("SET enable_progress_bar = false")
duckdb.execute(
    """
    COPY (
        SELECT word, count(*)
        FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv($source, columns = {line: VARCHAR}, auto_detect = false,
                          header = false, delim = '\t', quote = '', escape = '')
        )
        WHERE word != '' GROUP BY word ORDER BY word
    ) TO $output (HEADER false, DELIMITER '\t', QUOTE '')
    """,
    {"source": source, "output": output},
)
