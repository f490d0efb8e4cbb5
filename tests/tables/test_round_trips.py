"""Random tables of every type go from each input format, through the shuffle, to each output.

PyArrow and the standard library write the input and read the output. Values are compared by their
repr, which tells True from 1, and 1 from 1.0.
"""

import gzip
import json
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mpimr as mr
from harness import cli
from mpimr._base.types import as_list
from reading import read


def integers(dtype):
    return st.integers(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def floats(width):
    return st.floats(allow_nan=False, allow_infinity=False, width=width)


INTS, FLOATS = integers(np.int64), floats(64)
TEXTS = st.text("a1 ,;\"'\\\n\t=#\u00e9\U0001f600", max_size=6)
NESTED = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
TYPES = {
    int: (INTS, pa.int64()),
    float: (FLOATS, pa.float64()),
    bool: (st.booleans(), pa.bool_()),
    str: (TEXTS, pa.string()),
    bytes: (TEXTS.map(str.encode), pa.binary()),
    date: (st.dates(), pa.date32()),
    datetime: (st.datetimes().map(lambda moment: moment.replace(fold=0)), pa.timestamp("us")),
    list[int]: (st.lists(INTS, max_size=3), pa.list_(pa.int64())),
    list[float]: (st.lists(FLOATS, max_size=3), pa.list_(pa.float64())),
    list[str]: (st.lists(TEXTS, max_size=3), pa.list_(pa.string())),
    dict: (st.dictionaries(TEXTS, NESTED, max_size=2), pa.json_()),
    np.float16: (floats(16), pa.float16()),
    np.float32: (floats(32), pa.float32()),
}
for whole in (np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32, np.uint64):
    TYPES[whole] = integers(whole), pa.from_numpy_dtype(whole)
AS_JSON = list[int], list[float], list[str], dict  # in a CSV file
DECLARED = {"id": int} | {f"c{n}": kind for n, kind in enumerate(TYPES)}
TABLE = mr.table(id=int, **{name: kind | None for name, kind in [*DECLARED.items()][1:]})
UNSHRUNK = settings(phases=[Phase.generate])  # shrinking so wide a table takes minutes
SMALL = {"quiet": True, "overwrite": True, "split_size": 900, "memory_per_rank": "64K"}


@st.composite
def tables(draw):
    """The last row has no missing value and no empty list, and so shows every type."""
    values = [strategy for strategy, _ in TYPES.values()]
    rows = draw(st.lists(st.tuples(*(st.none() | each for each in values)), max_size=8))
    rows.append(draw(st.tuples(*(each.filter(lambda v: v != []) for each in values))))
    return [(n, *row) for n, row in enumerate(rows)]


def copy(source, output, input=TABLE, **options):
    job = mr.job(input=input, columns=[*DECLARED])(lambda *row: [(row[0], row[1:])])
    return mr.run(job, source, output=output, keep_formulas=True, **SMALL, **options)


def as_arrow(rows, spelled):
    columns = {}
    for (name, kind), values in zip(DECLARED.items(), zip(*rows, strict=True), strict=True):
        if kind in spelled:
            texts = pa.array([None if value is None else json.dumps(value) for value in values])
            columns[name] = texts.cast(pa.json_()) if spelled == [dict] else texts
        else:
            columns[name] = pa.array(values, TYPES[kind][1])
    return pa.table(columns)


def write_csv(rows):
    pyarrow.csv.write_csv(as_arrow(rows, [*AS_JSON, np.float16]), "in.csv")
    return "in.csv"


def write_json(rows):
    def spell(value):
        return value.decode() if isinstance(value, bytes) else value.isoformat()

    with gzip.open("in.jsonl.gz", "wt") as file:
        for row in rows:
            print(json.dumps(dict(zip(DECLARED, row, strict=True)), default=spell), file=file)
    return "in.jsonl.gz"


def write_parquet(rows):
    pq.write_table(as_arrow(rows, [dict]), "in.parquet", row_group_size=5)
    return "in.parquet"


def write_result(rows):
    return copy(write_parquet(rows), "in.h5").path


def rows_of(table, spelled):
    columns = (
        [text and json.loads(text) for text in values] if kind in spelled else values
        for kind, values in zip(DECLARED.values(), table.to_pydict().values(), strict=True)
    )
    return [*zip(*columns, strict=True)]


def read_csv(path):
    spelled = [*AS_JSON, np.float16]
    types = {name: pa.string() if k in spelled else TYPES[k][1] for name, k in DECLARED.items()}
    converting = pyarrow.csv.ConvertOptions(
        column_types=types,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return rows_of(pyarrow.csv.read_csv(path, None, parsing, converting), spelled)


def read_json(path):
    parsers = {bytes: str.encode, date: date.fromisoformat, datetime: datetime.fromisoformat}
    lines = pa.input_stream(path).read().decode().split("\n")[:-1]
    return [
        tuple(
            parsers[kind](row[name]) if kind in parsers and row[name] is not None else row[name]
            for name, kind in DECLARED.items()
        )
        for row in map(json.loads, lines)
    ]


def read_parquet(path):
    return rows_of(pq.read_table(path), [dict])


def read_by_others(result):
    files = sorted(result.path.glob("part-*")) or [result.path]
    if files[0].suffix == ".h5":
        return rows_of(pa.table(result), [dict])
    read = {".csv": read_csv, ".jsonl": read_json, ".parquet": read_parquet}[files[0].suffixes[0]]
    return [row for file in files for row in read(str(file))]


def read_result(result):
    return [*zip(*map(as_list, result.read().values()), strict=True)]


@pytest.mark.parametrize(
    "output", ["o.h5", "o.parquet", "o.csv", "o.jsonl.zst", "a/*.csv.gz", "b/*.parquet"]
)
@pytest.mark.parametrize("write", [write_csv, write_json, write_parquet, write_result])
@settings(UNSHRUNK, max_examples=4)
@given(tables())
@pytest.mark.slow
def test_every_input_to_every_output(write, output, rows):
    result = copy(write(rows), output)
    assert repr(read_by_others(result)) == repr(rows)
    assert repr(read_result(result)) == repr(rows)
    assert repr(read(TABLE, str(result.path))) == repr(rows)
    assert repr(read_result(copy(result, "again.h5", mr.table()))) == repr(rows)
    if "parquet" in output or "h5" in output:  # which store their types
        assert repr(read(mr.table(), str(result.path))) == repr(rows)


@settings(UNSHRUNK, max_examples=2)
@given(tables())
@pytest.mark.slow
def test_on_three_ranks(rows):
    first, second = (copy(write_json(rows), output, ranks=3) for output in ("o.h5", "o.parquet"))
    assert repr(read_result(first)) == repr(read_by_others(second)) == repr(rows)
    cli("diff", first.path, second.path)


@settings(UNSHRUNK, max_examples=10)
@given(tables())
def test_duckdb_and_polars_read_the_parquet(rows):
    path = str(copy(write_parquet(rows), "o.parquet").path)
    at = [*DECLARED.values()].index(dict)
    for found in duckdb.read_parquet(path).fetchall(), polars.read_parquet(path).rows():
        parsed = [(*row[:at], row[at] and json.loads(row[at]), *row[at + 1 :]) for row in found]
        assert repr(parsed) == repr(rows)
    Path(path).unlink()
