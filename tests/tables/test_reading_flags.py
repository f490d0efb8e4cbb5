"""The flags that say how a table in text is read."""

import pytest

import mpimr as mr
from harness import cli, compute
from mpimr._cli.commands import info
from reading import parquet, read, save

PAIRS, WORDS, MASSES = mr.csv(a=int, b=int), mr.csv(n=int, s=str), mr.csv(s=str, mass=float)


@pytest.mark.parametrize(
    ("text", "input", "flags", "rows"),
    [
        ("1::2\n3::4\n", PAIRS, {"separator": "::"}, [(1, 2), (3, 4)]),
        ('1,"say \\"hi\\", then go"\n', WORDS, {"escape": "\\"}, [(1, 'say "hi", then go')]),
        ('x,"1,234"\n', MASSES, {"thousands": ","}, [("x", 1234)]),
        ("x;1.234\ny;2.000\n", MASSES, {"thousands": "."}, [("x", 1234), ("y", 2000)]),
        ("x\t1,234\n", MASSES, {"decimal": ","}, [("x", 1.234)]),
        ("a,b\n1,2\n3\n", mr.csv(a=int, b=int | None), {"short_rows": True}, [(1, 2), (3, None)]),
        ("s,x\nx,1\ny,-\n", mr.csv(s=str, x=int | None), {"na": "-"}, [("x", 1), ("y", None)]),
        ("a,b\n1,2\n// x\n3,4\n", PAIRS, {"comment": "//"}, [(1, 2), (3, 4)]),
    ],
)
def test_an_error_names_the_flag(text, input, flags, rows):
    with pytest.raises(mr.Error, match="--" + min(flags).replace("_", "-")):
        read(input, save(text))
    assert read(input, "t.csv", **flags) == rows


@pytest.mark.parametrize(
    ("text", "flags", "rows"),
    [
        ("Yearly means,,\na,b,c\n1,2,3\n", {}, [(1, 2, 3)]),
        ("# by a logger, v2\n# units: none\na,b\n1,2\n", {}, [(1, 2)]),
        ("9,9\n1,2\n", {"skip_lines": 1}, [(1, 2)]),
        ("9,9\n1,2\n", {"skip_lines": 5}, []),
        ("2020,2021\n1,2\n", {"header": True}, [(1, 2)]),
        ("a,b\nx,2\n", {"header": False}, [("a", "b"), ("x", "2")]),
        ("a;b\n1.000;2,5\n", {"thousands": "."}, [(1000, 2.5)]),
        ("a;b\n1 000;2,5\n", {"thousands": "space", "decimal": ","}, [(1000, 2.5)]),
        ("a,b,c\n1,?,x\n2,3,?\n", {"na": ["?"]}, [(1, None, "x"), (2, 3, None)]),
        (
            "a,b,c\n1\n2\n3,4,x\n",
            {"short_rows": True},
            [(1, None, None), (2, None, None), (3, 4, "x")],
        ),
        ("a,b\n#x,1\n# y,2\n;z,3\n", {"comment": ";"}, [("#x", 1), ("# y", 2)]),
        ("a§b\nx§1\n", {"separator": "§"}, [("x", 1)]),
        ("a,b\nC:\\data\\,x,1\n", {"escape": "\\"}, [("C:\\data,x", 1)]),
    ],
)
def test_inferred_tables(text, flags, rows):
    assert repr(read(mr.table(), save(text), **flags)) == repr(rows)


@pytest.mark.parametrize("split_size", [1, 7, 40, None])
def test_a_record_spans_lines_under_any_flags(split_size):
    save('n::s\n1::"a::\n2::b"\n3::"x\\"\n4::y"\n5::c\\\nd\n' + "6::e\n" * 20)
    rows = read(WORDS, "t.csv", separator="::", escape="\\", split_size=split_size)
    assert rows == [(1, "a::\n2::b"), (3, 'x"\n4::y'), (5, "c\nd"), *[(6, "e")] * 20]


def test_one_column_may_have_blanks_in_it():
    assert read(mr.table(name=str), save("name\nAnn Lee\nBo Ray\n")) == [("Ann Lee",), ("Bo Ray",)]


def test_a_point_may_mark_thousands_where_the_decimal_mark_is_a_comma():
    assert read(PAIRS, save("1\t1.000\n"), decimal=",") == [(1, 1000)]
    assert read(MASSES, save("x;1.234,5\ny;2.000\n")) == [("x", 1234.5), ("y", 2000)]


def test_an_edge_list():
    assert read(PAIRS, save("1 2\n1 3\n2  3\n")) == [(1, 2), (1, 3), (2, 3)]


def test_declared_columns_go_by_position_only_with_no_header():
    assert read(mr.table(k=str, n=int), save("x\t1\n", "t.tsv")) == [("x", 1)]
    with pytest.raises(mr.Error, match="no header, so declare them all, or pass --no-header"):
        read(mr.table(k=str, n=int), save("x\t1\t2\n", "t.tsv"))
    assert read(mr.table(k=str, n=int), "t.tsv", header=False) == [("x", 1)]


def test_a_flag_that_applies_to_no_input():
    said = cli("run", "wordcount", save("a"), "-o", "o.tsv", "--no-header").stderr
    assert "ignored --no-header" in said
    for flag in ({"skip_lines": 1}, {"na": "a"}, {"comment": "a"}, {"header": True}):
        with pytest.raises(mr.UsageError, match="this job reads none; leave it out"):
            compute("wordcount", "t.csv", **flag)


def test_cells_take_the_flags():
    assert read(mr.cells(), save("9\n0:1:5\n"), separator=":", skip_lines=1) == [(0, 1, 5)]


def test_flags_are_not_for_the_results_of_a_chain():
    copy = mr.job(input=PAIRS, columns=["a", "b"], suffix=".csv")(lambda a, b: [(a, b)])

    @mr.steps
    def twice(*inputs, output):
        mr.run(copy, mr.run(copy, *inputs), output=output)

    assert compute(twice, save("1::2\n"), separator="::")["b"].tolist() == [2]


def test_check_and_a_checkpoint_keep_the_flags():
    job = "@mr.job(input=mr.csv(a=int, b=int), reduce=mr.sum)\ndef total(a, b):\n    yield a, b\n"
    words = save(f"import mpimr as mr\n{job}", "job.py"), save("1::2\n" * 999), "--separator", "::"
    cli("check", *words)
    words += "--checkpoint", "saved", "--split-size", 100
    cli("run", *words, "--time-limit", 0, status=75)
    assert "another --na" in cli("run", *words, "--na", "?", status=2).stderr


def test_info_gives_a_declaration(capsys):
    def said(*words):
        info.main([*words])
        return capsys.readouterr().out

    text = "day::n::town\n2024-01-31::1::Oslo\n2024-02-01::::Rome\n"
    shown = said(save(text), "--separator", "::")
    assert "day=str, n=int, town=str" in shown
    assert "mr.table(day=date, n=int | None, town=str)" in shown
    shown = said(save('{"user": {"id": 1}, "v": [0.5]}'))
    assert "mr.table(user=dict, v=list[float])" in shown and "user.id" in shown
    shown = said(parquet(ok=[True, False], s=["a", None]))
    assert "ok=bool, s=str | None" in shown and "mr.table(ok=bool, s=str | None)" in shown


def test_the_format_of_a_table_can_be_stated():
    save('log\n{"a": 1}\n', "t.log")
    assert read(mr.table(a=int), "t.log", input_format="jsonl", max_bad_records=1) == [(1,)]
    assert read(mr.table(), save('{"a": 1}\n', "t.txt"), input_format="csv", header=False) == [
        ('{"a": 1}',)
    ]
    with pytest.raises(mr.UsageError, match="--input-format takes one of"):
        read(mr.table(a=int), "t.log", input_format="bogus")
