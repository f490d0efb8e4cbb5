"""Every type in every output, as other libraries read it and as `Result` does."""

import csv
import gzip
import io
import json
import math
import os
import pickle
from datetime import date, datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpimr as mr
from harness import assert_same, cli, compute, python
from mpimr._cli.main import dispatch
from mpimr._output import parts
from records import rows

TEXTS = [
    "",
    " a ",
    'say "hi"',
    '"',
    '""',
    "a,b",
    "end\r\n",
    "\t",
    "\\\x01",
    "\u00e9\U0001f600",
    "=1",
]
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "int": pa.int64(),
        "float": pa.float64(),
        "text": pa.large_string(),
        "bytes": pa.large_binary(),
        "day": pa.date32(),
        "time": pa.timestamp("us"),
        "ints": pa.large_list(pa.int64()),
        "floats": pa.large_list(pa.float64()),
    }
)
ENDINGS = [".h5", ".parquet", ".csv", ".tsv", ".jsonl", ".csv.gz", ".txt.zst", ".jsonl.zst"]
TIGHT = {"memory_per_rank": "64K", "split_size": 300}
JOB = """
import pickle
import mpimr as mr
from mpimr._output import parts

parts.SMALLEST_PART = parts.LARGEST_PART = 3000
names, table = pickle.load(open("table.pickle", "rb"))

@mr.job(columns=names)
def job(line):
    yield int(line), table[int(line)][1:]
"""


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "LARGEST_PART", 3000)


def random_table(ending, count=300):
    """Text between tabs cannot hold every string."""
    random = np.random.default_rng(0)
    texts = ["a", '"b', "'=c"] if ending.startswith((".tsv", ".txt")) else [*TEXTS, "'=1", "'a"]

    def row(number):
        time = datetime.min + timedelta(microseconds=int(random.integers(315537897600 * 10**6)))
        values = (
            int(random.integers(-(2**63), 2**63)),
            float(random.normal() * 10.0 ** random.integers(-300, 300)),
            texts[random.integers(len(texts))],
            texts[random.integers(len(texts))].encode(),
            time.date(),
            time.replace(microsecond=0) if number % 2 else time,
            random.integers(-9, 2**62, number % 4).tolist(),
            random.normal(size=number % 3).tolist(),
        )
        return number, *(None if number > 99 and random.random() < 0.2 else v for v in values)

    return [*map(row, range(count))]


def write(table, output, names=SCHEMA.names, sort=True, **engine):
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(len(table))))
    job = mr.job(columns=names, sort=sort)(lambda line: [(None, table[int(line)])])
    return mr.run(job, "in.txt", output=output, quiet=True, **engine)


def files_of(path):
    return sorted(Path(path).glob("part-*")) if Path(path).is_dir() else [Path(path)]


def text_of(path):
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes()).decode()
    return pa.input_stream(str(path)).read().decode()


def as_json(value):
    if isinstance(value, date):
        return value.isoformat()
    return value.decode() if isinstance(value, bytes) else value


def as_field(value, guard):
    if isinstance(value, list):
        return json.dumps(value, separators=(",", ":"))
    text = "" if value is None else str(as_json(value))
    return "'" * (guard and text.lstrip("'") in ("=1", "\t")) + text


def read_hdf5(path):
    with h5py.File(path) as file:
        columns = []
        for name, stored in file["result"].items():
            if isinstance(stored, h5py.Group):
                items = np.split(stored["data"][:], stored["offsets"][1:-1])
                values = [bytes(i) if "utf8" in stored.attrs else i.tolist() for i in items]
            elif units := stored.attrs.get("units"):
                values = stored[:].view("M8[D]" if "days" in units else "M8[us]").tolist()
            else:
                values = (stored.asstr() if name == "text" else stored)[:].tolist()
            mask = file.get(f"missing/{name}", np.zeros(len(values)))[:]
            columns.append([None if gone else v for v, gone in zip(values, mask, strict=True)])
        return list(zip(*columns, strict=True))


def assert_holds(path, ending, table):
    """Reads each file by itself, without mpimr."""
    found, expected = [], table
    for file in files_of(path):
        if ending == ".h5":
            found += read_hdf5(file)
        elif ending == ".parquet":
            stored = pq.read_table(file)
            assert stored.schema == SCHEMA
            found += [tuple(row.values()) for row in stored.to_pylist()]
        elif ending.startswith(".jsonl"):
            found += map(json.loads, text_of(file).split("\n")[:-1])
            expected = [dict(zip(SCHEMA.names, map(as_json, row), strict=True)) for row in table]
        elif ending.startswith(".csv"):
            header, *records = csv.reader(io.StringIO(text_of(file), newline=""))
            assert header == SCHEMA.names
            found += records
            expected = [[as_field(value, True) for value in row] for row in table]
        else:
            found += [line.split("\t") for line in text_of(file).splitlines()]
            expected = [[as_field(value, False) for value in row] for row in table]
    assert found == expected


@pytest.mark.parametrize("stem", ["out", "out/*"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_type(ending, stem):
    table = random_table(ending)
    result = write(table, stem + ending, sort=False, **TIGHT)
    assert sorted(os.listdir()) == ["in.txt", result.path.name]
    assert stem == "out" or 3 < len(files_of(result)) < 30
    assert_holds(result, ending, table)

    assert rows(columns := result.read()) == table
    assert [type(c) for c in columns.values()] == [np.ndarray, *[np.ma.MaskedArray] * 8]
    assert "--" in repr(columns)
    assert [row for batch in result.batches() for row in rows(batch)] == table
    (arrow := pa.table(result)).validate(full=True)
    assert arrow.schema == SCHEMA
    assert [tuple(row.values()) for row in arrow.to_pylist()] == table
    write(table, "other.h5")
    assert dispatch(["diff", str(result.path), "other.h5"]) == 0


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_result_is_read_in_small_batches(ending, monkeypatch):
    table = [(n, *row[1:]) for n, row in enumerate(random_table(ending) * 9)]
    result = write(table, "out" + ending)
    monkeypatch.setattr("mpimr._engine.context.default_budget", lambda ranks: 1024)
    assert len(batches := [*result.batches()]) > 5
    assert [row for batch in batches for row in rows(batch)] == table


@pytest.mark.parametrize(
    "output", ["out.parquet", "out.jsonl.gz", *(f"out/*{e}" for e in ENDINGS[:3])]
)
def test_on_three_ranks(output):
    table = random_table(ending := output.removeprefix("out").removeprefix("/*"))
    Path("table.pickle").write_bytes(pickle.dumps((SCHEMA.names, table)))
    Path("job.py").write_text(JOB)
    Path("in.txt").write_text("".join(f"{n}\n" for n in reversed(range(len(table)))))
    tight = "--memory-per-rank", "64K", "--split-size", 100
    cli("run", "job.py", "in.txt", "-o", output, *tight, ranks=3)
    assert_holds(output.partition("/")[0], ending, table)


@pytest.mark.parametrize("output", ["out.h5", "out.tsv", "out/*.parquet", "out/*.csv.gz"])
@pytest.mark.parametrize("sort", [False, True])
def test_a_checkpoint_keeps_everything(output, sort):
    table, runs, result = random_table(os.path.splitext(output)[1], 200), 0, None
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(len(table))))
    job = mr.job(columns=SCHEMA.names, sort=sort)(lambda n: [(int(n), table[int(n)][1:])])
    while not result:
        assert not [*Path().glob("out*")] and (runs := runs + 1) < 200
        try:
            options = {"checkpoint": "saved", "time_limit": 0, "quiet": True, **TIGHT}
            result = mr.run(job, "in.txt", output=output, **options)
        except mr.Error as error:
            assert error.status == 75
    assert runs > 2 and rows(result.read()) == table
    assert sorted(os.listdir()) == ["in.txt", result.path.name]


def test_a_recalled_step_reads_as_it_did():
    table = [("=1", 1), (None, 2)]

    @mr.steps
    def chain(name, *, output):
        job = mr.job(columns=["a", "b"], sort=False)(lambda line: table)
        for step in ("first/*.csv", "second.tsv"):  # which cannot be written twice
            assert rows(mr.run(job, name, output=step).read()) == table
        os.rmdir("go")
        mr.run(job, name, output=output)

    Path("in.txt").write_text("once\n")
    options = {"output": "out/*.jsonl", "checkpoint": "saved", "quiet": True}
    with pytest.raises(mr.Error, match="go"):
        mr.run(chain, "in.txt", **options)
    os.mkdir("go")
    assert rows(mr.run(chain, "in.txt", **options).read()) == table


@pytest.mark.parametrize("stem", ["out", "out/*"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_empty_result_can_be_read(ending, stem):
    result = write([], stem + ending, ["a", "b"])
    (file,) = files_of(result)
    if ending.endswith((".gz", ".zst")):
        assert file.stat().st_size and text_of(file) == "a,b\n" * ending.startswith(".csv")
    assert rows(result.read()) == [*result.batches()] == []
    assert pa.table(result).column_names == ["a", "b"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_arrays_and_floats_that_are_not_finite(ending):
    odd = [math.nan, math.inf, -math.inf, -0.0]
    table = [
        (0, math.nan, odd, np.reshape(odd, (2, 2))),
        (1, None, [], None),
        (2, -math.inf, None, np.eye(2)),
    ]
    result = write(table, "out" + ending, [*"abcd"])
    expected = [
        [0, math.nan, odd, [odd[:2], odd[2:]]],
        [1, None, [], None],
        [2, -math.inf, None, np.eye(2).tolist()],
    ]
    assert repr([[*row.values()] for row in pa.table(result).to_pylist()]) == repr(expected)
    assert result.read()["d"].mask.all(axis=(1, 2)).tolist() == [False, True, False]
    if ending == ".jsonl":
        first = json.loads(text_of(result.path).splitlines()[0], parse_constant=pytest.fail)
        assert first["c"] == ["NaN", "Infinity", "-Infinity", 0] and first["b"] == "NaN"


def test_json_refuses_bytes_that_are_not_text():
    with pytest.raises(mr.Error, match="not UTF-8"):
        write([(1, b"\xff")], "out/*.jsonl", [*"ab"])
    assert os.listdir() == ["in.txt"]


def test_csv_tells_missing_text_from_empty_text():
    result = write([(1, ""), (2, None)], "out.csv", [*"ab"], sort=False)
    assert result.path.read_text() == 'a,b\n1,""\n2,\n'


@pytest.mark.parametrize("value", [1, "x"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_row_of_one_missing_field_stays(ending, value):
    result = write(table := [(None,), (value,), (None,)], "out" + ending, ["a"], sort=False)
    assert rows(result.read()) == table
    if ending == ".csv":
        assert result.path.read_text() == f'a\n""\n{value}\n""\n'


@pytest.mark.parametrize("output", ["out.h5", "out/*.h5"])
@pytest.mark.parametrize(
    ("value", "version"),
    [("a", 1), ("x" * 2_000_000, 1), (None, 2)],
    ids=["padded", "long", "none"],
)
def test_only_what_is_new_makes_hdf5_format_2(output, value, version):
    result = write(table := [*enumerate([value, *"abcdefgh"])], output, [*"ab"], sort=False)
    assert rows(result.read()) == table
    for path in files_of(result):
        with h5py.File(path) as file:
            assert (file.attrs["mpimr_format"], [*file["result"]]) == (version, ["a", "b"])


@pytest.mark.parametrize("ending", [".h5", ".parquet", ".csv", ".csv.zst"])
def test_a_folder_is_an_input(ending):
    result = write(
        table := [(n, f"w{n**9}") for n in range(900)], "out/*" + ending, [*"ab"], **TIGHT
    )
    assert len(files_of(result)) > 1
    assert rows(compute(mr.job()(lambda a, b: [(a, b)]), result, output="again.h5")) == table


def test_only_a_folder_of_parts_is_replaced():
    write(random_table(""), "out/*.parquet")
    with pytest.raises(mr.UsageError, match="pass --overwrite"):
        write([(1, 2)], "out/*.csv", [*"ab"])
    write([(1, 2)], "out/*.csv.gz", [*"ab"], overwrite=True)
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000.csv.gz"]
    with pytest.raises(mr.UsageError, match="is an input too"):
        compute("sort", "out", output="out/*.txt")
    Path("out/part-00000.bak").touch()
    with pytest.raises(mr.UsageError, match="no part of a result"):
        write([(1, 2)], "out/*.csv", [*"ab"], overwrite=True)


@pytest.mark.parametrize(
    ("job", "output", "message"),
    [
        ("sort", "*.txt", "a folder of their own"),
        ("sort", "a/b/*.txt", "does not exist"),
        ("sort", "out.parquet.gz", r"\.gz or \.zst may follow \.csv"),
        ("maxpool", "out/*.csv", "only a table"),
        ("maxpool", "out.jsonl", "this job writes"),
    ],
)
def test_names_that_are_refused(job, output, message):
    Path("in.txt").write_text("0,0,1\n")
    with pytest.raises(mr.UsageError, match=message):
        compute(job, "in.txt", output=output)


@pytest.mark.parametrize("ending", [".h5", ".npy", ".csv.gz", ".tsv", ".txt.zst"])
def test_slices_and_bands_of_a_matrix(ending, monkeypatch):
    monkeypatch.setattr("mpimr._api.result.BAND", 100)
    np.save("in.npy", matrix := np.random.default_rng(0).random((23, 4)))
    result = mr.run("convert", "in.npy", output="out" + ending, quiet=True)
    s = np.s_
    for key in s[3:9], s[-1], s[5:5], s[20:2:-3], s[2:99:4, 1:3], s[4, 2], s[..., 1], s[[1, 7]]:
        assert_same(result[key], matrix[key])
    bands = [*result.batches()]
    assert len(bands) == 8
    assert_same(np.concatenate(bands), matrix)
    assert_same(compute("convert", result, output="again.h5"), matrix)
    with pytest.raises(IndexError):
        result[23]


def test_slices_of_a_stack():
    np.save("in.npy", stack := np.arange(60).reshape(3, 5, 4))
    result = mr.run("convert", "in.npy", output="out.h5", quiet=True)
    for key in 1, np.s_[1:, 2:4], np.s_[0, -2, ::2]:
        assert_same(result[key], stack[key])


@pytest.mark.parametrize("ending", [".h5", ".parquet", ".jsonl"])
@pytest.mark.parametrize("value", ["", 0, math.nan])
def test_diff_tells_a_missing_value_from_any_other(ending, value, capsys):
    table = [(n, n, value) for n in range(3000)]
    write(table, "a.parquet", [*"abc"])
    write([*table[:-1], (2999, 2999, None)], "b" + ending, [*"abc"])
    assert dispatch(["diff", "a.parquet", "b" + ending, "--memory-per-rank", "64K"]) == 1
    assert "B: 2999\t2999\t(missing)" in capsys.readouterr().out


def test_diff_gives_times_no_tolerance_and_knows_the_headers_of_parts():
    for name, micros in ("a.h5", 1), ("b.h5", 2):
        write([(1, datetime(2020, 1, 1, 0, 0, 30, micros))], name, [*"ab"])
    assert dispatch(["diff", "a.h5", "b.h5", "--rtol", "0.1"]) == 1
    for name in "whole.csv", "parts/*.csv", "whole.jsonl":
        write(random_table(""), name, **TIGHT)
    assert (
        dispatch(["diff", "whole.csv", "parts"]) == dispatch(["diff", "whole.jsonl", "parts"]) == 0
    )


@pytest.mark.parametrize("output", ["out.h5", "out/*.parquet", "out.tsv.gz"])
def test_cat_and_the_report(output, capfd):
    table = [(date(2024, 2, 29), None, [1.5]), (None, math.nan, [])]
    result = write(table, output, [*"abc"], sort=False, report="report.html")
    assert dispatch(["cat", str(result.path)]) == 0
    assert capfd.readouterr().out == "2024-02-29\t\t[1.5]\n\tnan\t[]\n"
    assert "<td>2024-02-29</td><td></td><td>[1.5]</td>" in Path("report.html").read_text()


def test_check():
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(200)))
    Path("job.py").write_text(
        "import datetime, mpimr as mr\n@mr.job()\ndef job(line):\n"
        "    yield datetime.date.fromordinal((n := int(line)) + 1), (n % 3 or None, [n] * (n % 2))"
    )
    assert "the same answer every time" in cli("check", "job.py", "in.txt").stdout


@pytest.mark.parametrize("output", ["out.h5", "out.csv.gz", "out/*.parquet"])
def test_what_is_not_needed_is_not_imported(output):
    Path("in.txt").write_text("a b\n")
    unwanted = {"pandas"} | (set() if "parquet" in output else {"numpy.ma", "pyarrow"})
    script = f"import sys, mpimr; mpimr.run('wordcount', 'in.txt', output={output!r}).read()"
    python("-c", f"{script}; assert not sys.modules.keys() & {unwanted}")


@pytest.mark.parametrize("output", ["out.csv.gz", "out.jsonl", "out/*.tsv", "out/*.parquet"])
def test_a_sparse_matrix(output):
    np.save("in.npy", matrix := np.eye(400, dtype=int))
    result = compute("convert", "in.npy", output=output, sparse=True, report="report.html", **TIGHT)
    assert rows(result) == [(n, n, 1) for n in range(len(matrix))]
    assert "cannot be shown" not in Path("report.html").read_text()


@pytest.mark.parametrize("output", ["out.h5", "out.parquet", "out.csv"])
def test_the_report_draws_no_matrix_of_missing_cells(output):
    write([(0, 0, None), (1, 1, 5)], output, ["row", "col", "value"], report="report.html")
    assert "Result" in Path("report.html").read_text()
