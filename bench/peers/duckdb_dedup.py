"""Keeps the first page of each text with DuckDB, in 512 MiB. Arguments: FOLDER OUTPUT/*.jsonl"""

import os
import sys

import duckdb

pages, output = f"read_json('{sys.argv[1]}/*')", os.path.dirname(sys.argv[2])
os.mkdir(output)
duckdb.sql("set memory_limit = '512MiB'")
# The ids are in the order of the input. A filter by bits keeps that order, and a join does not.
duckdb.sql(
    f"create table firsts as select min(id::int) as id from {pages} group by md5_number(text)"
)
duckdb.sql("set variable kept = (select bitstring_agg(id, 0, 1 << 24) from firsts)")
kept = f"from {pages} where get_bit(getvariable('kept'), id::int) = 1"
duckdb.sql(f"copy ({kept}) to '{output}/0.jsonl' (format json)")
with open(f"{output}/0.jsonl") as file:
    os.fsync(file.fileno())
