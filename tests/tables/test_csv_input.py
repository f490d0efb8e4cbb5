"""Tables as input: CSV as people save it, Parquet, and earlier results."""

import csv
import gzip
import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpimr as mr
from harness import assert_same, cli, compute
from mpimr._engine.context import Context
from mpimr._inputs.files import find_files
from reading import save

STATIONS = mr.csv(station=str, celsius=float)
ROWS = [("Oslo", -3.5), ("São Paulo", 21.0), ("Lima", 18.25)]


def records(reader, *paths, **settings):
    context = Context.alone(mr.Engine(**settings))
    return [
        row
        for source in reader.open(find_files(*map(str, paths)), context)
        for split in source.splits(context)
        for batch in source.batches(split, context)
        for row in zip(*(column.tolist() for column in batch.columns), strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "station,celsius\nOslo,-3.5\nSão Paulo,21\nLima,18.25\n",
        "Oslo,-3.5\nSão Paulo,21\nLima,18.25",
        "Oslo;-3.5\nSão Paulo;21\nLima;18.25",
        "Oslo\t-3.5\nSão Paulo\t21\nLima\t18.25\n",
        "name,temperature\nOslo,-3.5\nSão Paulo,21\nLima,18.25\n",
        "\ufeffCelsius,id,Station\r\n-3.5,1,Oslo\r\n\r\n,,\r\n21,2,São Paulo\r\n18.25,3,Lima\r\n",
        "Weather, 2024\n\nstation;celsius\nOslo;-3,5\nSão Paulo;21\nLima;18,25\n",
        '"","station","celsius"\n"1","Oslo",-3.5\n"2","São Paulo",21\n"3","Lima",18.25\n',
        '"station","celsius"\n"1","Oslo",-3.5\n"2","São Paulo",21\n"3","Lima",18.25\n',
        "station, celsius\nOslo, -3.5\nSão Paulo, 21\nLima, 18.25\n",
        'celsius, station\n-3.5, "Oslo"\n21, "São Paulo"\n18.25, "Lima"\n',
        "station,celsius\rOslo,-3.5\rSão Paulo,21\rLima,18.25\r",
        "station,celsius\nOslo,-3.5,\nSão Paulo,21,\nLima,18.25,\n",
    ],
)
@pytest.mark.parametrize("split_size", [None, 1, 17])
def test_spellings(text, split_size):
    assert records(STATIONS, save(text), split_size=split_size) == ROWS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_quoted_newlines_never_make_rows(pack):
    draw = random.Random(1)
    parts = ["a", "b,9\n", "\n", '"', ",", "é", "\r\n", '""']
    rows = [("x" + "".join(draw.choices(parts, k=draw.randrange(6))), n) for n in range(60)]
    csv.writer(text := io.StringIO()).writerows([("text", "n"), *rows])
    save(pack((text.getvalue() + '5" disk,60\n6" disk,61\n').encode()))
    rows += [('5" disk', 60), ('6" disk', 61)]
    for size in (1, 7, 23, 64, 300, None):
        assert records(mr.csv(text=str, n=int), "t.csv", split_size=size) == rows
    assert records(mr.csv(text=str, n=int), *["t.csv"] * 9, memory_per_rank="1K") == rows * 9


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b"Rome,warm", "celsius is not a number"),
        (b"Rome", "1 fields"),
        (b"Rome,1,2", "3 fields"),
        (b'"Rome"x,1', "quoted field"),
        (b"R\xf4me,1", "--encoding"),
    ],
)
def test_bad_records(line, fault):
    save(b'station,celsius\n"Os\nlo",1\nRiga,3\n' + line + b"\nLima,2\n")
    with pytest.raises(mr.Error, match=f"t.csv:5: .*{fault}"):
        records(STATIONS, "t.csv", split_size=9)
    kept = [("Os\nlo", 1), ("Riga", 3), ("Lima", 2)]
    assert records(STATIONS, "t.csv", max_bad_records=1) == kept


@pytest.mark.parametrize("header", ["celsius,town", "id,town,degrees"])
def test_columns_that_cannot_be_placed(header):
    ones = ",".join("1" for _ in header.split(","))
    with pytest.raises(mr.Error, match="has no column 'station'; it has"):
        records(STATIONS, save(f"{header}\n{ones}\n"))


def test_a_header_of_other_names_is_noted():
    STATIONS.open(find_files(save("Oslo,warm\nRome,2\n")), context := Context.alone())
    assert context.notes == ["took the columns Oslo, warm of t.csv by position"]


def test_a_header_that_another_file_lacks():
    paths = save("b,a\n1,2\n", "1.csv"), save("3,4\n", "2.csv")
    with pytest.raises(mr.Error, match=r"1\.csv has the header b,a; give 2\.csv one"):
        records(mr.csv(a=int, b=int), *paths)


def test_a_point_between_semicolons_may_mark_thousands():
    with pytest.raises(mr.Error, match="either --decimal or --thousands"):
        records(input := mr.csv(text=str, n=int), save("text;n\nx;1.000\n"))
    assert records(input, "t.csv", thousands=".") == [("x", 1000)]
    assert records(input, "t.csv", decimal=".") == [("x", 1)]


def test_a_mapper_takes_the_columns_that_there_are():
    def total(row, col, value):
        yield row, value

    save("col,row,value\n0,1,5\n")
    assert compute(mr.job(input=mr.cells())(total), "t.csv")["key"].tolist() == [1]
    assert compute(mr.job()(total), "t.csv")["key"].tolist() == [1]
    np.save("stack.npy", np.ones((2, 2, 2)))
    with pytest.raises(mr.Error, match=r"are \(channel, row, col, value\)"):
        compute(mr.job(input=mr.cells())(lambda r, c, v: [(r, v)]), "stack.npy")


def test_cells_take_the_options_of_a_layout():
    reader = mr.cells(separator=":", columns="value,row,col", index_base=1)
    assert records(reader, save("5:1:2\n")) == [(0, 1, 5)]
    with pytest.raises(mr.Error, match="not nodata"):
        mr.cells(nodata=0)


@mr.job(input=mr.words(), reduce=mr.sum)
def count(word):
    yield word, 1


@mr.job(input=mr.table())
def copy(key, value):
    yield key, value


@pytest.mark.parametrize("suffix", ["h5", "parquet", "csv", "tsv", "txt"])
def test_every_result_is_an_input(suffix):
    """The head has only keys that look like integers."""
    words = [*map(str, range(1000, 9000)), "a,b", "a,b", 'x"y', "é"]
    expected = compute(count, save(" ".join(words), "words"), output=f"first.{suffix}")
    again = compute(copy, f"first.{suffix}")
    assert {k: v.tolist() for k, v in again.items()} == {k: v.tolist() for k, v in expected.items()}


def test_parquet_types():
    columns = {
        "name": pa.array(["a", "b", "a"]).dictionary_encode(),
        "x": pa.array([1.5, None, 3], pa.float32()),
        "n": pa.array([1, 2, 3], pa.uint8()),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
    }
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=2)
    expected = [("a", 1.5, 1, [1, 2]), ("b", None, 2, [3, 4]), ("a", 3, 3, [5, 6])]
    np.testing.assert_equal(records(mr.table(), "t.parquet"), expected)
    pq.write_table(pa.table({"n": [1, None]}), "t.parquet")
    assert records(mr.table(), "t.parquet") == [(1,), (None,)]


def test_on_three_ranks():
    save(gzip.compress(("station,celsius\n" + '"a\nb,1",2\nc,0.5\n' * 500).encode()), "t.csv.gz")
    job = "@mr.job(input=mr.csv(station=str, celsius=float), reduce=mr.sum)\n"
    save(f"import mpimr as mr\n{job}def total(s, c):\n    yield s, c\n", "job.py")
    cli("run", "job.py", "t.csv.gz", "-o", "out.parquet", "--split-size", 100, ranks=3)
    assert records(mr.table(), "out.parquet") == [("a\nb,1", 1000), ("c", 250)]


@pytest.mark.parametrize("value", [1, "text"])
@pytest.mark.parametrize("keys", [[f'"{n}a' for n in range(300)], ['"Yes"', "no"]])
def test_quotes_in_a_tsv_result_are_text(keys, value):
    path = save("".join(f"{key}\t{value}\n" for key in keys), "t.tsv")
    assert records(mr.table(), path) == [(key, value) for key in keys]


@pytest.mark.parametrize("other", ["94110", "1.5"])
def test_a_leading_zero_after_the_head_is_kept(other):
    save("key,value\n" + f"{other},1\n" * 300 + "02134,2\n2134,3\n")
    assert compute(copy, "t.csv")["key"].tolist().count("02134") == 1


@pytest.mark.parametrize("missing", ["NA", ""])
@pytest.mark.parametrize("lead", [0, 300])
@pytest.mark.parametrize("step", [1, -1])
def test_an_integer_never_loses_digits(missing, lead, step):
    odd = [missing, *["5"] * lead, str(2**53 + 1), str(2**53)][::step]
    save("key,value\n" + "".join(f"{key},1\n" for key in ["5"] * lead + odd))
    assert {*compute(copy, "t.csv", split_size=500)["key"].tolist()} >= {
        None if key == missing else int(key) for key in odd
    }


def test_a_declared_float_may_be_typeset():
    found = records(mr.csv(s=str, c=float | None), save("x,n/a\ny,\N{MINUS SIGN}1.5\n"))
    assert found == [("x", None), ("y", -1.5)]
    assert records(STATIONS, save("y,\N{MINUS SIGN}1.5\n")) == [("y", -1.5)]


def test_a_corrected_type_outlasts_a_stop():
    values = [*range(900), 0.5, *range(300)]
    save("key,value\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values)))
    stops, found = 0, None
    while found is None and stops < 100:
        try:
            found = compute(copy, "t.csv", split_size=1500, checkpoint="saved", time_limit=0)
        except mr.Error as error:
            assert error.status == 75
            stops += 1
    assert stops > 2
    assert_same(found["value"], np.array(values))


@pytest.mark.parametrize(("first", "rest"), [("ann,bob", "bob,cy"), ("land,2020", "x,1")])
def test_a_first_line_in_doubt_stops(first, rest):
    with pytest.raises(mr.Error, match=f"t.csv:1: .*--header, --no-header .*{first}"):
        records(mr.table(), save(f"{first}\n{rest}\n"))
    assert len(records(mr.table(), "t.csv", header=True)) == 1
    assert len(records(mr.table(), "t.csv", header=False)) == 2
