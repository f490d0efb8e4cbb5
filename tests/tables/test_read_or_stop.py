"""Ordinary tables that invite a plausible wrong answer. Each is read right, or the job stops.

Every way out that an error names is followed here.
"""

import gzip
import lzma
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest
import scipy.io

import harness
import mpimr as mr
from harness import cli, on_one_rank_and_two, refusal, stops
from reading import parquet, read, save
from standing_ranks import standing_ranks

pytestmark = on_one_rank_and_two


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    with standing_ranks(2, tmp_path_factory.mktemp("ranks")) as compute:
        yield compute


@pytest.fixture
def compute(ranks, request):
    return request.getfixturevalue("on_two_ranks") if ranks else harness.compute


@pytest.fixture
def rows(compute):
    """What a job's mapper gets, in order. Text keeps each value's type on its way back."""

    def run(input, *paths, **flags):
        job = mr.job(input=input)(lambda *row: [(None, repr(row))])
        return compute(job, *paths, **flags).get("value", np.array([])).tolist()

    return run


def shown(*rows):
    return [*map(repr, rows)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_row_of_totals(compute, pack):
    job = mr.job(input=mr.table(), reduce=mr.sum)(lambda amount: [(None, amount)])
    path = save(pack(b"shop,amount\na,1\nb,2\nTotal,3\n"))
    with stops("--skip-footer 1", "--skip-footer 0", "Total,3"):
        compute(job, path)
    assert not Path("out.h5").exists()
    assert [compute(job, path, skip_footer=n)["value"][0] for n in (1, 0)] == [3, 6]


def test_a_matrix_with_a_row_of_totals(compute):
    path = save(",a,b\nx,1,2\ny,3,4\nTotal,4,6\n")
    with stops("--skip-footer 1", "--skip-footer 0"):
        compute("convert", path)
    assert compute("convert", path, skip_footer=1).tolist() == [[1, 2], [3, 4]]
    assert compute("convert", path, skip_footer=0).shape == (3, 2)


def test_a_missing_float(compute):
    def mean(input):
        job = mr.job(input=input, reduce=mr.mean)(lambda k, x: [(k, x)])
        return compute(job, save("k,x\na,1\na,\na,3\n"))["value"].tolist()

    with stops("t.csv:3", r"float \| None"):
        mean(mr.csv(k=str, x=float))
    assert mean(mr.table(k=str, x=float | None)) == mean(mr.table()) == [2.0]


def test_one_field_more_than_the_header(rows):
    input, path = mr.table(price=float), save("id,price,qty\n1,2.5,10,7\n2,3.5,20,8\n")
    with stops("--row-labels", "--no-row-labels"):
        rows(input, path)
    assert rows(input, path, row_labels=False) == shown((2.5,), (3.5,))
    assert rows(input, path, row_labels=True) == shown((10.0,), (20.0,))


def test_short_records_are_not_titles(rows):
    path = save("town,sky\nA,rain\nB,fog\nC,sun,1\nD,sun,2\nE,sun,3\nF,sun,4\n")
    with stops("t.csv:1", "--short-rows", "--skip-lines"):
        rows(mr.table(), path)
    assert len(rows(mr.table(), path, skip_lines=3)) == 4
    assert len(rows(mr.table(), path, short_rows=True, header=True)) == 6


def test_a_year_as_the_name_of_a_column(rows):
    path = save("state,2022\nA,-12.1\nB,-26.5\nC,-9.7\n")
    with stops("--header", "--no-header"):
        rows(mr.table(), path)
    assert rows(mr.table(), path, header=True) == shown(("A", -12.1), ("B", -26.5), ("C", -9.7))
    assert len(rows(mr.table(), path, header=False)) == 4


@pytest.mark.parametrize("input", [mr.table(), mr.csv(id=int, title=str)], ids=["table", "csv"])
def test_quotes_between_tabs(rows, input):
    path = save('id\ttitle\n1\t"Big\n2\tplain\n3\tend"\n4\tlast\n', "t.tsv")
    with stops("--quote none", "--quote double"):
        rows(input, path)
    lines = shown((1, '"Big'), (2, "plain"), (3, 'end"'), (4, "last"))
    assert rows(input, path, quote="none") == lines
    assert rows(input, path, quote="double") == shown((1, "Big\n2\tplain\n3\tend"), (4, "last"))
    with stops("--quote none"):
        rows(input, save('id\ttitle\n1\t"Big" Day\n', path))
    assert rows(input, path, quote="none") == shown((1, '"Big" Day'))


def test_dates_and_numbers_as_people_write_them(rows):
    days = "25.02.2024", "25 Feb 2024", "25/02/2024", "02/25/2024", '"Feb 25, 2024"'
    paths = [save(f'day,x\n{day},"1,230.25"\n', f"{n}.csv") for n, day in enumerate(days)]
    assert rows(mr.table(day=date, x=float), *paths) == shown((date(2024, 2, 25), 1230.25)) * 5


def test_dates_in_doubt(rows):
    input, path = mr.table(day=date), save("day,x\n01/02/2024,1\n")
    with stops("--date-format %d/%m/%Y or %m/%d/%Y"):
        rows(input, path)
    assert rows(input, path, date_format="%d/%m/%Y") == shown((date(2024, 2, 1),))
    assert rows(input, path, date_format="%m/%d/%Y") == shown((date(2024, 1, 2),))
    with stops("day or the month first"):
        rows(input, save("day,code\n01/02/2024,10-45-2024\n"))
    save("day,x\n" + "01/02/2024,1\n" * 9000 + "13/02/2024,1\n")
    assert rows(input, path, split_size=9000)[0] == repr((date(2024, 2, 1),))


def test_a_late_key(rows):
    path = save('{"a":1}\n' * 250 + '{"a":1,"b":2}\n', "t.jsonl")
    assert rows(mr.table(), path, split_size=500) == shown((1, None)) * 250 + shown((1, 2))


def test_keys_that_look_like_the_fields_of_others(rows):
    assert rows(mr.table(), save('{"ip":"x","ip.port":1}')) == shown(("x", 1))
    assert rows(mr.table(), save('{"u":5}\n{"u":{"id":3}}')) == shown((5,), ({"id": 3},))


def test_half_of_a_character(rows):
    input, path = mr.table(text=str), save(r'{"text":"cut \ud83d"}')
    with stops("--encoding-errors replace"):
        rows(input, path)
    assert rows(input, path, encoding_errors="replace") == shown(("cut \ufffd",))


def test_a_parameter_that_would_get_another_column(compute):
    path = parquet(price=[2.5], qty=[10])
    with stops(r"takes \(qty, cost\)", r"\(price, qty\)"):
        compute(mr.job()(lambda qty, cost: [(qty, cost)]), path)
    found = compute(mr.job()(lambda qty, price: [(qty, price)]), path)
    assert (found["key"][0], found["value"][0]) == (10, 2.5)


def test_files_with_other_columns(rows):
    paths = parquet("1.parquet", a=[1], b=[2]), parquet("2.parquet", c=[3], d=[4])
    with stops("2.parquet has the columns c, d", "1.parquet has a, b", r"\| None"):
        rows(mr.table(), *paths)
    assert rows(mr.table(a=int | None, c=int | None), *paths) == shown((1, None), (None, 3))


def test_a_column_that_a_later_file_adds(rows):
    paths = save("a\n1\n", "1.csv"), save("a,b\n2,3\n", "2.csv")
    with stops("1.csv has no column 'b'", r"int \| None"):
        rows(mr.table(a=int, b=int), *paths)
    assert rows(mr.table(a=int, b=int | None), *paths) == shown((1, None), (2, 3))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log(rows, log, kind):
    save("{}", f"lake/{log}")
    parquet("lake/data/day=1/old.parquet", a=[1])
    for name in "lake", "lake/data", "lake/**/*.parquet":
        with stops(kind):
            rows(mr.table(), name)


def test_times_at_the_ends_of_their_range(rows):
    far = datetime(9999, 12, 31)
    pq.write_table(pa.table({"t": [far]}), "t.parquet", use_deprecated_int96_timestamps=True)
    assert rows(mr.table(), "t.parquet") == shown((far,))
    assert rows(mr.table(), parquet(t=[timedelta(seconds=5)])) == shown((timedelta(seconds=5),))
    for kind in "date", "timestamp":
        duckdb.sql(f"select 'infinity'::{kind} t").write_parquet("t.parquet")
        with stops("t.parquet, row 0: t is not a"):
            rows(mr.table(), "t.parquet")
        assert rows(mr.table(), "t.parquet", max_bad_records=1) == []


@pytest.mark.parametrize("kind", [pa.int64(), pa.decimal128(9)], ids=str)
def test_a_page_that_fails_its_checksum(rows, kind):
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    table = pa.table({"n": pa.array([2000], kind)})
    pq.write_table(table, "t.parquet", write_page_checksum=True, **plain)
    assert rows(mr.table(n=int), "t.parquet") == shown((2000,))
    data = bytearray(Path("t.parquet").read_bytes())
    data[data.index(0xD0)] ^= 1
    with stops("t.parquet", "(CRC|checksum)"):
        rows(mr.table(n=int), save(bytes(data), "t.parquet"))


class KeyStore(encryption.KmsClient):
    def wrap_key(self, key, master):
        return key.hex()


@pytest.mark.parametrize("plain_footer", [True, False])
def test_encrypted_columns(compute, plain_footer):
    table = pa.table({"a": [1], "secret": [2]})
    keys = {"footer_key": "f", "column_keys": {"c": ["secret"]}, "double_wrapping": False}
    properties = encryption.CryptoFactory(lambda _: KeyStore()).file_encryption_properties(
        encryption.KmsConnectionConfig(),
        encryption.EncryptionConfiguration(**keys, plaintext_footer=plain_footer),
    )
    with pq.ParquetWriter("t.parquet", table.schema, encryption_properties=properties) as writer:
        writer.write_table(table)
    save("import mpimr as mr\n@mr.job()\ndef copy(a, secret):\n    yield a, secret\n", "job.py")
    assert "encrypted" in refusal("run", "job.py", "t.parquet")
    assert "encrypted" in refusal("info", "t.parquet")


def test_nan_in_the_statistics_of_a_result(compute):
    job = mr.job(input=mr.table(x=float), columns=["x"])(lambda x: [(None, x)])
    compute(job, save("x\n1\nnan\n1\n"), output="o.parquet")
    assert duckdb.sql("select count(*) from 'o.parquet' where x = 1").fetchall() == [(2,)]
    assert duckdb.sql("select count(*) from 'o.parquet' where x > 1").fetchall() == [(1,)]


def test_the_members_of_an_xz_file(rows):
    first, last = lzma.compress(b"a\n"), lzma.compress(b"b\n")
    assert rows(mr.lines(), save(first + bytes(4) + last + bytes(8))) == shown(("a",), ("b",))
    for damaged in last[:-3], b"\xfe" + last[1:], last[:30] + b"?" + last[31:]:
        with stops("t.xz"):
            rows(mr.lines(), save(first + damaged, "t.xz"))


def test_formats_that_are_not_read(compute):
    pyarrow.orc.write_table(table := pa.table({"a": [1]}), "ORC")
    with pa.ipc.new_stream("Arrow", table.schema) as stream:
        stream.write_table(table)
    scipy.io.savemat("MATLAB", {"a": np.eye(2)}, appendmat=False)
    save(b"SIMPLE  =                    T".ljust(2880), "FITS")
    save((348).to_bytes(4, "little").ljust(344, b"\0") + b"n+1\0" + bytes(99), "NIfTI")
    job = mr.job()(lambda *row: [(1, 1)])
    for name in "ORC", "Arrow", "MATLAB", "FITS", "NIfTI":
        Path(name).rename("data")
        for each in job, "maxpool":
            with stops(name):
                compute(each, "data")


def test_every_format_gives_the_same_values(compute):
    job = mr.job(input=mr.table(day=date, x=float | None, ok=bool), columns=["day", "x", "ok"])
    job = job(lambda day, x, ok: [(day, (x, ok))])
    path = save("day,x,ok\n2024-01-01,,true\n2024-01-02,1.5,false\n")
    expected = [(date(2024, 1, 1), None, True), (date(2024, 1, 2), 1.5, False)]
    for output in "o.h5", "o.parquet":
        compute(job, path, output=output)
        assert repr(read(mr.table(), output)) == repr(expected)
        assert cli("cat", output).stdout == "2024-01-01\t\ttrue\n2024-01-02\t1.5\tfalse\n"
        cli("diff", output, path)


def test_a_space_after_each_separator_but_before_a_quote(rows):
    path = save('n, town\n1, Oslo\n2,"Lima, Peru"\n3, Bonn\n')
    assert rows(mr.table(), path) == shown((1, "Oslo"), (2, "Lima, Peru"), (3, "Bonn"))


def test_json_lines_under_a_remark(rows):
    Path("t.jsonl").write_text('// exported today\n{"a":1,"b":2}\n{"a":3,"b":4}\n')
    with stops("t.jsonl:1", "broken JSON", "--max-bad-records"):
        rows(mr.table(), "t.jsonl")
    assert rows(mr.table(), "t.jsonl", max_bad_records=1) == shown((1, 2), (3, 4))


def test_another_separator_in_the_lines_of_a_quoted_field(rows):
    path = save('id,text\n1,"a\nb;c\nd;e\nf;g\nh"\n')
    assert rows(mr.table(), path) == shown((1, "a\nb;c\nd;e\nf;g\nh"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,city\nann,x\n\nbob,y\ncy,z\n", [("ann", "x"), ("bob", "y"), ("cy", "z")]),
        ("name,city\r\r\nann,x\r\r\nbob,y\r\r\n", [("ann", "x"), ("bob", "y")]),
        ("k,v\na,x\n,\nb,y\nc,z\n", [("a", "x"), ("b", "y"), ("c", "z")]),
        ("k,v\na,1\n\nk,v\nc,3\n", [("a", 1), ("c", 3)]),
        ("name\nann\n\nbob\ncy\n", [("ann",), ("bob",), ("cy",)]),
        ("Rain by town\n\ntown,mm\nOslo,2\n", [("Oslo", 2)]),
        (",0\na,5\nc,6\n", [("a", 5), ("c", 6)]),
        (",0,1\n0,5,6\n1,7,8\n", [(0, 5, 6), (1, 7, 8)]),
    ],
)
def test_no_record_is_taken_for_a_title_and_no_header_for_a_record(rows, text, expected):
    assert rows(mr.table(), save(text)) == shown(*expected)


@pytest.mark.parametrize(
    ("text", "way", "flags", "count"),
    [
        ("k,v\na,1\nb,2\n\nSource,me\n", "is not a number", {"skip_footer": 1}, 2),
        ("k,v\na,1\nb,2\n\nc,n.d.\nd,4\ne,5\n", "--na", {"na": ["n.d."]}, 5),
        (
            "genres\nDrama\nAction|War\nDrama|War\nCrime|Drama\n",
            "--separator",
            {"separator": ","},
            4,
        ),
        ("tags\na;b\nc;d\n", "--separator", {"separator": ","}, 2),
        ("k,1,2,3\na,1,1,0\nb,0,0,1\n", "--header", {"header": True}, 2),
        ("0,1\na,5\nc,6\n", "--header", {"header": True}, 2),
        ("k,v\na,1\nb,2\nTotal,3\nSource: me,\n", "--skip-footer 2", {"skip_footer": 2}, 2),
        ("k,v\na,1\nb,2\nTotal,3\n# end\n", "--skip-footer 2", {"skip_footer": 2}, 2),
        ("k,x,All\na,1,1\nb,2,2\nAll,3,3\n", "--skip-footer 1", {"skip_footer": 1}, 2),
        ("k;lat;price\na;52.520;1,50\nb;48.137;2,50\n", "--decimal", {"decimal": ","}, 2),
    ],
)
def test_a_doubt_and_its_way_out(rows, text, way, flags, count):
    with stops(way):
        rows(mr.table(), save(text))
    assert len(rows(mr.table(), save(text), **flags)) == count


def test_one_declared_column_may_have_marks_in_it(rows):
    assert rows(mr.table(tags=str), save("tags\na;b\nc;d\n")) == shown(("a;b",), ("c;d",))


def test_an_open_quote_is_never_skipped_with_the_lines_that_it_takes_in(rows):
    with stops("t.csv:3", "1,001 lines"):
        rows(mr.table(), save('k,x\nz,0\na,"1\n' + "b,2\n" * 1000), max_bad_records=1)


def test_numbers_as_other_programs_spell_them(rows):
    path = save("n,x\n1e+05,-999.0\n2,2.5\n")
    assert rows(mr.table(n=int, x=float | None), path, na=["-999"]) == shown(
        (10**5, None), (2, 2.5)
    )


def test_files_that_go_by_position_have_one_header(rows):
    Path("a.csv").write_text("a,b\n1,2\n"), Path("b.csv").write_text("b,a\n3,4\n")
    with stops("a.csv and b.csv have different headers"):
        rows(mr.csv(x=int, y=int), "a.csv", "b.csv")


def test_a_parameter_names_a_late_key(compute):
    path = save('{"a":1}\n' * 300 + '{"a":1,"b":2}\n')
    job = mr.job(reduce=mr.sum)(lambda a, b: [(a, b)])
    assert compute(job, path)["value"].tolist() == [2]


def test_intervals_are_not_read_as_bytes(rows):
    duckdb.sql("copy (select 1 as n, interval 5 day as gap) to 't.parquet'")
    with stops("gap holds periods or intervals"):
        rows(mr.table(), "t.parquet")
    assert rows(mr.table("n"), "t.parquet") == shown((1,))


def test_files_with_one_header_are_still_read_each_by_its_own_marks(rows):
    Path("many").mkdir()
    lines = [f"25/02/2024,{n}" for n in range(20)] + ['02/25/2024,"1,5"', "02/26/2024,2.5"]
    for n, line in enumerate(lines):
        Path(f"many/{n:02}.csv").write_text(f"day,x\n{line}\n")
    days = [date(2024, 2, 25)] * 21 + [date(2024, 2, 26)]
    expected = zip(days, [*map(float, range(20)), 1.5, 2.5], strict=True)
    assert rows(mr.table(day=date, x=float), "many") == shown(*expected)
    Path("many/99.csv").write_text("day,x\n25/02/2024,1\nTotal,1\n")
    with stops("99.csv", "--skip-footer 1"):
        rows(mr.table(x=float), "many")
