"""One declaration reads CSV, JSON lines, Parquet and results, and converts exactly."""

import gzip
import json
import random
import time
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpimr as mr
from harness import compute, python
from mpimr._formats.csv.table import CsvTable
from mpimr._formats.jsonl.table import JsonTable
from reading import parquet, read, save

WORDS = ["", "a", "NA", 'say "hi"', "x,y", "two\nlines", "é", " 1", '""', "[{"]
DRAWS = {
    str: lambda draw: draw.choice(WORDS),
    int: lambda draw: draw.choice([0, -7, 2**53 + 1, -(2**63), 2**63 - 1]),
    float: lambda draw: draw.uniform(-1, 1) * 10 ** draw.randrange(-9, 9),
    bool: lambda draw: draw.random() < 0.5,
    date: lambda draw: date.fromordinal(draw.randrange(1, 3_000_000)),
    datetime: lambda draw: datetime(1900, 1, 1) + timedelta(microseconds=draw.randrange(10**16)),
    list[int]: lambda draw: [2**60 + 1] * draw.randrange(3),
    list[float]: lambda draw: [draw.random() for _ in range(draw.randrange(3))],
}


def as_csv(names, rows):
    def field(value):
        text = "" if value is None else str(value)
        quoted = value == "" or {*text} & {*'",\n '}
        return '"' + text.replace('"', '""') + '"' if quoted else text

    return save("".join(",".join(map(field, row)) + "\n" for row in [names, *rows]))


def as_json(names, rows):
    lines = (json.dumps(dict(zip(names, row, strict=True)), default=str) for row in rows)
    return save("\n".join(lines), "t.jsonl")


def as_gzip(names, rows):
    with open(as_json(names, rows), "rb") as file:
        return save(gzip.compress(file.read()), "t.gz")


def as_parquet(names, rows):
    return parquet(**dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


FORMATS = [as_csv, as_json, as_parquet]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("write", [*FORMATS, as_gzip])
def test_random_tables(write, seed, monkeypatch):
    draw = random.Random(seed)
    kinds, gaps = draw.sample([*DRAWS], draw.randrange(2, 9)), 0.3 * (seed % 2)
    rows = [
        tuple(None if draw.random() < gaps else DRAWS[kind](draw) for kind in kinds)
        for _ in range(80)
    ]
    types = {f"c{n}": kind | None if gaps else kind for n, kind in enumerate(kinds)}
    path = write([*types], rows)
    assert read(mr.table(**types), path) == rows
    assert read(mr.table(**types), path, split_size=150) == rows
    for reader in (CsvTable, JsonTable):
        monkeypatch.setattr(reader, "_parser", lambda *_: None)
    assert read(mr.table(**types), path) == rows


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize(
    ("good", "bad", "kind", "fault"),
    [
        (1, None, int, "has a missing value; declare it `int | None`"),
        (1.0, 1.5, int, "is not a 64-bit integer"),
        (1, 2**53 + 1, float, "is an integer that a float would round"),
        ("1", "0xFFFFFFFFFFFFFFFF", int, "is not a 64-bit integer"),
        (1, 2, bool, "is not true or false"),
        ("2024-02-29", "2023-02-29", date, "is not a date"),
        ("2024-02-29", "0000-01-01", date, "is not a date"),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, 5), date, "has a time of day"),
        ("2024-01-01", "2024-01-01 00:00:00.0000001", datetime, "is not a time"),
        ([1.0], [1.5], list[int], "is not a list of 64-bit integers"),
        ([1], [1, None], list[int], "is not a list of 64-bit integers"),
    ],
)
def test_a_value_that_does_not_convert(write, good, bad, kind, fault):
    path, input = write("nv", [(0, good), (1, bad), (2, good)]), mr.table(n=int, v=kind)
    with pytest.raises(mr.Error) as error:
        read(input, path)
    where = {as_csv: ":3", as_json: ":2", as_parquet: ", row 1"}[write]
    assert str(error.value).startswith(f"{path}{where}: v {fault}")
    assert [row[0] for row in read(input, path, max_bad_records=1)] == [0, 2]


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize("kind", [int, float, str, str | None])
def test_a_column_that_a_file_lacks(write, kind):
    path, input = write(["a", "b"], [("x", "y"), ("z", "w")]), mr.table(c=kind)
    with pytest.raises(mr.Error, match=f"{path} has no column 'c'; it has a, b"):
        read(input, path)
    assert read(input, path, max_bad_records=2) == []


def test_an_integer_may_be_spelled_as_a_float():
    for text in ("n,v\n1,17.00\n2,%s\n", '{"n":1,"v":17.00}\n{"n":2,"v":%s}\n'):
        input = mr.table(n=int, v=int)
        assert read(input, save(text % "9007199254740993.0")) == [(1, 17), (2, 2**53 + 1)]
        assert read(input, save(text % "-3.0")) == [(1, 17), (2, -3)]
        for fraction in ("1.00000000000000000001", "1e-400", "4503599627370497.5"):
            assert read(input, save(text % fraction), max_bad_records=1) == [(1, 17)]


@pytest.mark.parametrize("write", FORMATS)
def test_a_time_with_a_zone_is_in_utc(write):
    moment = datetime.fromisoformat("2024-01-01T01:30:00+02:00")
    path = write(["names", "columns"], [(1, moment)])
    expected = moment.astimezone(UTC).replace(tzinfo=None)
    assert read(mr.table(names=int, columns=datetime), path) == [(1, expected)]


@pytest.mark.parametrize("write", [as_json, as_parquet])
def test_nested_fields(write):
    users = [{"id": 1, "home": {"city": "Oslo"}}, None, {"id": 3, "home": None}]
    path = write(["user", "a.b"], [(user, 5) for user in users])
    types = {"user.home.city": str | None, "user.id": int | None}
    expected = [("Oslo", 1), (None, None), (None, 3)]
    assert read(mr.table(**types), path) == expected
    assert read(mr.table(**types, **{"a.b": int}), path) == [(*row, 5) for row in expected]


@pytest.mark.parametrize("write", FORMATS)
def test_hive_folders(write):
    for folder, value in (
        ("year=2020/to=a%2Fb", 1),
        ("year=2021/to=__HIVE_DEFAULT_PARTITION__", 2),
    ):
        with open(path := write(["x", "y"], [(value, 0)]), "rb") as file:
            save(file.read(), f"in/{folder}/{path}")
    assert read(mr.table(year=int, x=int), "in") == [(2020, 1), (2021, 2)]
    assert read(mr.table(to=str | None), "in") == [("a/b",), (None,)]
    assert read(mr.table(), "in", mapper="x y") == [(1, 0), (2, 0)]
    assert read(mr.table(), "in", mapper="a year b") == [(1, 2020, 0), (2, 2021, 0)]
    assert read(mr.table(), "in", mapper="year") == [(2020,), (2021,)]
    with pytest.raises(mr.Error, match="the folder's to has a missing value"):
        read(mr.table(to=str), "in")
    if write is not as_csv:
        assert read(mr.table("x", "year"), "in") == [(1, 2020), (2, 2021)]


def test_a_rare_key_need_not_be_in_every_folder():
    save('{"x": 1}', "in/year=2020/t.jsonl")
    save('{"x": 2, "rare": 3}', "in/year=2021/t.jsonl")
    assert read(mr.table(year=int, rare=int | None), "in") == [(2020, None), (2021, 3)]


def test_a_result_and_a_folder_of_several_formats():
    compute("wordcount", save("b a b", "words"), output=save("", "in/1.h5"))
    save("value,key\n3,c\n", "in/2.csv")
    save('{"key": "d", "value": 4}', "in/3.jsonl")
    save("", "in/4.jsonl")
    rows = read(mr.table(value=float, key=bytes), "in")
    assert rows == [(1.0, b"a"), (2.0, b"b"), (3.0, b"c"), (4.0, b"d")]


@pytest.mark.parametrize("kind", [list, list[bool], int | str, None, "int", np.complex64])
def test_a_type_that_cannot_be_declared(kind):
    with pytest.raises(mr.UsageError, match="the column x takes one of"):
        mr.table(x=kind)


def test_pandas_is_never_imported():
    rows = [[DRAWS[kind](random.Random(1)) for kind in DRAWS], [None] * len(DRAWS)]
    paths = [write([*"abcdefgh"], rows) for write in FORMATS]
    save("raise SystemExit('pandas was imported')", "pandas/__init__.py")
    types = "a=str, b=int, c=float, d=bool, e=date, f=datetime, g=list[int], h=list[float],"
    script = f"""import mpimr as mr
from datetime import *
job = mr.job(input=mr.table({types.replace(",", " | None,")}))(lambda *row: [(1, 1)])
mr.run(job, *{paths}, output="out.tsv")"""
    python("-c", script)


# Parquet


def test_files_are_matched_by_name():
    parquet("in/1.parquet", b=[2], a=[1])
    parquet("in/2.parquet", a=[3], b=[4])
    assert read(mr.table(), "in", mapper="a b") == [(1, 2), (3, 4)]
    assert read(mr.table(), save("a,b\n1,2\n"), save("b,a\n4,3\n", "u.csv")) == [(1, 2), (3, 4)]


def test_files_of_several_formats_are_matched_by_name():
    paths = save("x,y\n1,2\n"), save('{"y":20,"x":10}', "t.jsonl"), parquet(y=[200], x=[100])
    assert read(mr.table(), *paths) == [(1, 2), (10, 20), (100, 200)]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_duration_keeps_its_unit(unit):
    path = parquet(t=pa.array([timedelta(seconds=5)], pa.duration(unit)))
    assert read(mr.table(t=str), path) == [("0:00:05",)]
    with pytest.raises(mr.Error, match="not a 64-bit integer"):
        read(mr.table(t=int), path)


def test_an_open_quote_says_how_many_lines_it_takes():
    with pytest.raises(mr.Error, match=r":3: .*takes in 3 lines"):
        read(mr.table(a=str, b=int), save('a,b\nx,1\n"y,2\nz,3\n"w",4\nv,5\n'))


def test_an_arrow_file_is_named():
    with pa.ipc.new_file("t.arrow", pa.schema({"a": pa.int64()})):
        pass
    with pytest.raises(mr.Error, match="Feather"):
        read(mr.table(a=int), "t.arrow")


def test_decimals():
    long = [Decimal("12345678901234567.01"), Decimal("12345678901234567.02")]
    parquet(k=long, price=[Decimal("0.10"), None], count=[Decimal("17.00")] * 2)
    with pytest.raises(mr.Error, match=r"row 0: .*digits.*mr.table\(k=str\)"):
        read(mr.table(), "t.parquet")
    assert read(mr.table(k=str), "t.parquet") == [(str(k),) for k in long]
    rows = read(mr.table(k=float, price=float | None, count=int), "t.parquet")
    assert rows == [(float(long[0]), 0.1, 17), (float(long[1]), None, 17)]
    assert read(mr.table("price"), "t.parquet") == [(0.1,), (None,)]


def test_types_that_are_not_declared():
    key = uuid.uuid4()
    parquet(
        view=pa.array(["a", None], pa.string_view()),
        key=pa.array([key.bytes, None], pa.uuid()),
        day=[date(2024, 1, 31), None],
        flag=[True, None],
        tags=[["x"], None],
        numbers=[[1, 2], None],
        user=[{"id": 1}, None],
        nothing=[None, None],
    )
    first = ("a", str(key), date(2024, 1, 31), True, ["x"], [1, 2], {"id": 1}, None)
    assert read(mr.table(), "t.parquet") == [first, (None,) * 8]
    assert read(mr.table(), "t.parquet", mapper="flag view") == [(1, "a"), (None, None)]
    assert read(mr.table(key=bytes | None), "t.parquet") == [(key.bytes,), (None,)]


def test_times_of_other_units():
    parquet(t=pa.array([1000, 1001], pa.timestamp("ns")))
    with pytest.raises(mr.Error, match="row 1: t is not a time"):
        read(mr.table(t=datetime), "t.parquet")
    far = datetime(9999, 12, 31)
    pq.write_table(pa.table({"t": [far]}), "t.parquet", use_deprecated_int96_timestamps=True)
    assert read(mr.table(t=datetime), "t.parquet") == [(far,)]


def test_batches_stay_small_under_a_dictionary():
    parquet(text=["x" * 20_000] * 2000)
    job = mr.job(input=mr.table(text=str), batch=True, reduce=mr.max)
    sizes = compute(job(lambda text: [(np.zeros(1, int), np.array([len(text)]))]), "t.parquet")
    assert sizes["value"][0] * 20_000 <= 8 << 20


def test_a_matrix_has_no_missing_cell():
    with pytest.raises(mr.Error, match="row 1: a cell has a missing value"):
        compute("convert", parquet(row=[0, 1], col=[0, 1], value=[1, None]))


# JSON lines


def test_json_is_recognised():
    assert read(mr.table(), save('{"id":1,"text":"a,b"}\n')) == [(1, "a,b")]
    assert read(mr.table(), save('\ufeff\n{"a":1}\r\n\r\n {"b":2.5} ')) == [(1, None), (None, 2.5)]
    assert read(mr.table(), save('{"a":1}\t5\n', "t.tsv")) == [('{"a":1}', 5)]
    assert read(mr.table(), save('{"a":1,"b":2,"c":3}'), mapper="c a") == [(3, 1)]
    with pytest.raises(mr.Error, match="not with one object on each line"):
        read(mr.table(), save('[\n {"a": 1},\n {"a": 2}\n]'))


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (1, 2.5, [1.0, 2.5]),
        (1, "2", [1, "2"]),
        (1, 2**64 + 1, [1, 2**64 + 1]),
        (0.5, 2**53 + 1, [0.5, 2**53 + 1]),
        (2**53 + 1, 0.5, [2**53 + 1, 0.5]),
        (None, 7, [None, 7]),
        ([], [0.5], [[], [0.5]]),
    ],
)
def test_a_late_value_widens_its_column(early, late, expected):
    seen = []
    job = mr.job(input=mr.table())(lambda v: seen.append(v) or [(1, 1)])
    compute(job, as_json("v", [[early]] * 300 + [[late]]))
    assert repr(seen[-2:]) == repr(expected)


@pytest.mark.parametrize("lead", [3, 300])
def test_a_word_among_numbers_is_a_bad_record(lead):
    """As text, 9 would be more than 10."""
    path = as_csv(["station", "celsius"], [["Oslo", 10]] * lead + [["Oslo", "cold"], ["Oslo", 9]])
    with pytest.raises(mr.Error, match=f":{lead + 2}: celsius is not a number.*`str`.*--na"):
        read(mr.table(), path)
    assert read(mr.table(), path, na="cold")[-2:] == [("Oslo", None), ("Oslo", 9)]
    assert read(mr.table(celsius=str), path)[-2:] == [("cold",), ("9",)]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b'{"n": 1', "broken JSON"),
        (b'{"n": 1}{"n": 2}', "broken JSON"),
        (b"null", "not a JSON object"),
        (b'{"n": 1, "s": "\xff"}', "not UTF-8"),
        (b'{"n": 1e999999999}', "n is not a 64-bit integer"),
        (b'{"n": 1, "x": %b}' % (b"[" * 100 + b"]" * 100), "nested over 100 deep"),
        (b'{"n": 1, "x": %b}' % (b"[" * 10**6 + b"]" * 10**6), "nested over 100 deep"),
        (b'{"n": 1, "v": [%b1]}' % (b"1," * 2**20), "v is a list of over 1,048,576"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json(line, fault):
    save(b'{"n": 0, "v": []}\n' + line + b'\n{"n": 2}\n')
    input, started = mr.table(n=int, v=list[int] | None), time.monotonic()
    with pytest.raises(mr.Error, match=f"t.csv:2: .*{fault}"):
        read(input, "t.csv")
    assert time.monotonic() - started < 10
    assert read(input, "t.csv", max_bad_records=1) == [(0, []), (2, None)]


def test_on_three_ranks():
    as_json("kv", [(n % 3, n if n % 5 else None) for n in range(3000)])
    job = mr.job(input=mr.table(k=int, v=int | None), reduce=mr.sum)(lambda k, v: [(k, v)])
    found = compute(job, "t.jsonl", ranks=3, split_size=1000)["value"].tolist()
    assert found == [sum(n for n in range(k, 3000, 3) if n % 5) for k in range(3)]
