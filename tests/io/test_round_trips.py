"""Random tables go from each input format, through the shuffle, to each output format.

PyArrow writes the input and reads the output.
"""

import gzip
import json
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr

INTS, FLOATS = st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text("a1 ,;\"'\\\n\t=#\u00e9\U0001f600", max_size=6)
TYPES = {
    int: (INTS, pa.int64()),
    float: (FLOATS, pa.float64()),
    bool: (st.booleans(), pa.bool_()),
    str: (TEXTS, pa.string()),
    bytes: (TEXTS.map(str.encode), pa.binary()),
    date: (st.dates(), pa.date32()),
    datetime: (st.datetimes(), pa.timestamp("us")),
    list[int]: (st.lists(INTS, max_size=3), pa.list_(pa.int64())),
    list[float]: (st.lists(FLOATS, max_size=3), pa.list_(pa.float64())),
}
SMALL = {"quiet": True, "overwrite": True, "split_size": 90, "memory_per_rank": "64K"}


@st.composite
def tables(draw):
    """A table, and its declaration. The last row has no missing value, and so shows every type."""
    kinds = draw(st.lists(st.sampled_from([*TYPES]), min_size=1, max_size=5))
    rows = draw(st.lists(st.tuples(*(st.none() | TYPES[kind][0] for kind in kinds)), max_size=12))
    rows.append([draw(TYPES[kind][0].filter(lambda v: v != [])) for kind in kinds])
    columns = {"id": pa.array(range(len(rows)))}
    columns |= {f"c{n}": pa.array([r[n] for r in rows], TYPES[k][1]) for n, k in enumerate(kinds)}
    return pa.table(columns), {"id": int} | {f"c{n}": kind | None for n, kind in enumerate(kinds)}


def copy(source, declared, output):
    job = mr.job(input=mr.table(**declared), columns=[*declared])(lambda *row: [(row[0], row[1:])])
    return mr.run(job, source, output=output, keep_formulas=True, **SMALL)


def write_csv(table, declared):
    for number, column in enumerate(table.columns):
        if pa.types.is_list(column.type):
            texts = [None if items is None else json.dumps(items) for items in column.to_pylist()]
            table = table.set_column(number, table.column_names[number], pa.array(texts))
    pyarrow.csv.write_csv(table, "in.csv")
    return "in.csv"


def write_json(table, declared):
    def spell(value):
        return value.decode() if isinstance(value, bytes) else value.isoformat()

    with gzip.open("in.jsonl.gz", "wt") as file:
        file.writelines(json.dumps(row, default=spell) + "\n" for row in table.to_pylist())
    return "in.jsonl.gz"


def write_parquet(table, declared):
    pq.write_table(table, "in.parquet", row_group_size=5)
    return "in.parquet"


def write_result(table, declared):
    return copy(write_parquet(table, declared), declared, "in.h5")


def read_csv(path, schema):
    types = {f.name: pa.string() if pa.types.is_list(f.type) else f.type for f in schema}
    converting = pyarrow.csv.ConvertOptions(
        column_types=types,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    found = pyarrow.csv.read_csv(path, None, parsing, converting).to_pydict()
    for name in (field.name for field in schema if pa.types.is_list(field.type)):
        found[name] = [text and json.loads(text) for text in found[name]]
    return pa.table(found, schema)


def read_json(path, schema):
    spelled = {pa.bool_(): pa.int64(), pa.date32(): pa.string()}
    stored = pa.schema((field.name, spelled.get(field.type, field.type)) for field in schema)
    return pyarrow.json.read_json(path, None, pyarrow.json.ParseOptions(explicit_schema=stored))


def read_arrow(result, schema):
    files = sorted(result.path.glob("part-*")) or [result.path]
    read = {".csv": read_csv, ".jsonl": read_json, ".parquet": lambda path, _: pq.read_table(path)}
    if files[0].suffix == ".h5":
        return pa.table(result)
    return pa.concat_tables(read[Path(file).suffixes[0]](str(file), schema) for file in files)


@pytest.mark.parametrize(
    "output", ["o.h5", "o.parquet", "o.csv", "o.jsonl.zst", "a/*.csv.gz", "b/*.parquet"]
)
@pytest.mark.parametrize("write", [write_csv, write_json, write_parquet, write_result])
@settings(max_examples=5)
@given(tables())
def test_every_input_to_every_output(write, output, drawn):
    table, declared = drawn
    result = copy(write(table, declared), declared, output)
    assert read_arrow(result, table.schema).cast(table.schema) == table
    assert pa.table(copy(result, declared, "again.h5")).cast(table.schema) == table
