"""One file, one reading: by matrix jobs, mr.csv, mr.table and `mpimr info`."""

from pathlib import Path

import pytest

import mpimr as mr
import reading
from mpimr._cli.commands import info
from mpimr._engine.context import Context
from mpimr._inputs.files import find_files

ROWS = [(1, 2), (1, 30), (25, 3)] * 6


def read(reader, text, name="t.txt", **settings):
    """The records, and the notes for the summary."""
    Path(name).write_bytes(text.encode())
    context = Context.alone(mr.Engine(**settings))
    rows = [
        row
        for source in reader.open(find_files(name), context)
        for split in source.splits(context)
        for batch in source.batches(split, context)
        for row in zip(*(column.tolist() for column in batch.columns), strict=True)
    ]
    return rows, context.notes


@pytest.mark.parametrize(
    "top",
    [
        "",
        "a{0}b\n",
        "Yearly means\n\na{0}b\n",
        "Yearly means{0}\n{0}\na{0}b\n",
        "Means by town\nand year\na{0}b\n",
        "Means of 2024\n",
        "# by a logger, v2\n# units: none\na{0}b\n",
        "# by a logger, v2\n% units: none\n",
        "#a{0}b\n",
        "# licence\n" * 500 + '"a"{0}"b"\n',
    ],
    ids=lambda top: top[:40],
)
@pytest.mark.parametrize(
    ("separator", "form"),
    [
        ("comma", "{},{}\n"),
        ("comma", "{}, {}\n"),
        ("semicolon", "{};{}\r\n"),
        ("tab", "{}\t{}\n"),
        ("|", "{}|{}\n# a note\n"),
        ("blanks", "{} {}\n"),
        ("blanks", "{:4}{:6} \r\n"),
        ("blanks", "{:<4}{}\n#a note\n"),
    ],
)
@pytest.mark.parametrize("name", ["t.txt", "t.csv"])
def test_every_reader_agrees(top, separator, form, name, capsys):
    if top.startswith("Means") and (separator, name) == ("blanks", "t.csv"):
        pytest.skip("that line names the one column of a .csv")
    top = top.format(" " if separator == "blanks" else form.split("{}")[1])
    text = top + "".join(form.format(*row) for row in ROWS)
    cells = [(r, c, value) for r, row in enumerate(ROWS) for c, value in enumerate(row)]
    for size in (None, 5):
        assert read(mr.cells(), text, name, split_size=size)[0] == cells
        assert read(mr.csv(a=int, b=int), text, name, split_size=size)[0] == ROWS
        assert read(mr.table(), text, name, split_size=size)[0] == ROWS
    info.main([name])
    said = " ".join(capsys.readouterr().out.split())
    assert f"separator: {separator} " in said
    assert f"data starts: line {len(top.splitlines()) + 1} " in said


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Yearly means,,\na,b,c\n1,2,3\n", [(1, 2, 3)]),
        ("# by a logger, v2\n# units: none\na,b\n1,2\n", [(1, 2)]),
        ("Means, by town\na,b\n1,2\n", [(1, 2)]),
        ("1 2\n1 3\n2  3\n", [(1, 2), (1, 3), (2, 3)]),
        ("Station:,Oslo,,\nYear:,2024,,\na,b,c,d\nx,1,2,3\n", [("x", 1, 2, 3)]),
        ('a          b\n"New York" 1\nRome       2\n', [("New York", 1), ("Rome", 2)]),
        ("a b c\n1.5 2 3\n", [(1.5, 2, 3)]),
        ("a,b\n1,x\n# a note, in passing\n2,y\n", [(1, "x"), (2, "y")]),
    ],
)
def test_tables_under_titles_and_comments(text, rows):
    assert read(mr.table(), text)[0] == rows
    types = dict(zip("abcd", map(type, rows[0]), strict=False))
    assert read(mr.csv(**types), text)[0] == rows
    assert read(mr.csv(b=types["b"]), text if "a" in text else "a b\n" + text)[0] == [
        row[1:2] for row in rows
    ]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("#\t1\n#tag\t2\n% up\t3\n7\t4\n", [("#", 1), ("#tag", 2), ("% up", 3), ("7", 4)]),
        ("# a comment\ntag,n\n#a,1\n# of b,2\n", [("#a", 1), ("# of b", 2)]),
        ("#a\t1\n#b\t2\n7\t4\n", [("#a", 1), ("#b", 2), ("7", 4)]),
        ("name,score\nann,absent\nbob,1\n", [("ann", "absent"), ("bob", "1")]),
        ("phone\n555 0100\n555 0199\n", [("555 0100",), ("555 0199",)]),
        ("555 0100,1\n555 0199,2\n", [("555 0100", 1), ("555 0199", 2)]),
        ("day,n\n2020 1 5,1\n2020 1 6,2\n", [("2020 1 5", 1), ("2020 1 6", 2)]),
        ("0,1\t5\n0,2\t6\n", [("0,1", 5), ("0,2", 6)]),
    ],
)
def test_text_that_only_resembles_a_layout_is_data(text, rows):
    assert read(mr.table(), text, "t.tsv" if "\t" in text else "t.csv")[0] == rows


def test_one_column_of_text_keeps_its_blanks():
    assert read(mr.csv(line=str), "1 2\n3 4\n")[0] == [("1 2",), ("3 4",)]
    assert read(mr.table(), "Apollo 11\nApollo 13\n")[0] == [("Apollo 11",), ("Apollo 13",)]


def test_a_first_record_of_many_lines():
    poem = "la\n" * 1000
    assert read(mr.table(), f'n,text\n1,"{poem}"\n', "t.csv")[0] == [(1, poem)]


def test_names_in_a_comment():
    assert read(mr.csv(b=int, a=int), "# of a and b\n# a b\n1 2\n")[0] == [(2, 1)]


@pytest.mark.parametrize("top", ["", "# a note\n", "Heights\n\n"])
def test_a_table_of_numbers_between_blanks_is_a_matrix(top):
    cells = [(0, c, value) for c, value in enumerate([5, 6, 7, 8.5])]
    assert (
        reading.read(mr.table(), reading.save(top + "  5  6  7  8.5\n", "t.txt"), mapper="r c v")
        == cells
    )
    reading.save(top + "5 6 7 8,5\n5 6 7 8,5\n", "t.txt")
    assert reading.read(mr.table(), "t.txt", mapper="r c v")[:4] == cells
    assert reading.read(mr.table(), "t.txt", mapper="a b c d") == [(5, 6, 7, 8.5)] * 2
    with pytest.raises(mr.Error, match=r"mr\.cells\(\), or .* --separator space"):
        reading.read(mr.table(), "t.txt")
    assert reading.read(mr.cells(), "t.txt")[:4] == cells
    assert reading.read(mr.table(), "t.txt", separator="space", decimal=",") == [(5, 6, 7, 8.5)] * 2


def test_a_missing_field_between_blanks_is_an_error():
    with pytest.raises(mr.Error, match=r"t\.txt:3: 2 fields, where the table has 3"):
        read(mr.csv(a=float, b=float, c=float), "1 2 3\n4 5 6\n7   9\n")


def test_a_record_that_may_be_a_title_stops():
    input, text = mr.csv(town=str, n=float | None), "Yearly means,\nOslo,1\n"
    with pytest.raises(mr.Error, match="--header, --no-header or --skip-lines 1"):
        read(input, text)
    assert read(input, text, skip_lines=1)[0] == read(input, text, header=True)[0] == [("Oslo", 1)]
    assert read(input, text, header=False)[0] == [("Yearly means", None), ("Oslo", 1)]
