"""Wherever the compiled parser reads a chunk of a table, Python's reading of it is the same."""

import random
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

import mpimr as mr
from mpimr._base.types import as_list
from mpimr._ext.parse import PADDING
from mpimr._io.tables.declared import Declared
from mpimr._io.text.chunks import Chunk
from mpimr._io.text.columns import Columns
from mpimr._io.text.csv_table import CsvTable
from mpimr._io.text.dialect import MISSING, Dialect

USUAL = {
    int: ["0", "-7", "+12", "9223372036854775807", "-9223372036854775808"],
    float: ["0", "-0", "1.5", ".5", "5.", "-1e-320", "0.1234567890123456789012", "1E22", "-inf"],
    str: [
        "a",
        "b c",
        "\u00e9",
        "a long field, of over 16 bytes",
        'a"b',
        '"',
        "x\ny",
        "x\r\n",
        "#a",
    ],
    date: ["2024-02-29", "1969-12-31"],
}
ODD = ["", " ", "\t", "NA", " NA", "-7", "007", "17.0", "1.000", "1,5", "9007199254740993", "1e999"]
ODD += ["9223372036854775808", "nan", " 1 ", "1 2", "0x1", "1e", "-", "\udcff", "\0", "%", "\x0c"]


def random_table(rng):
    kinds = rng.choices([*USUAL], k=rng.randrange(1, 5))
    guessed, optional = rng.random() < 0.3, rng.random() < 0.5
    places = rng.sample(range(len(kinds)), rng.randrange(len(kinds)) + 1)
    types = {f"c{n}": Declared(kinds[n], optional, guessed or rng.random() < 0.3) for n in places}
    na = rng.choice([(), (), ("-7", "a")])
    dialect = Dialect(
        separator=rng.choice([",", ",", ";", "\t", " ", "::"]),
        quoted=rng.random() < 0.8,
        decimal=rng.choice(["", "", ".", ","]),
        missing=MISSING + na,
        na=na,
        numbered=kinds[0] in (int, float),
        width=len(kinds),
        nullable=optional,
        sparse=optional and not guessed,
        comment=rng.choice(["", "", "#"]),
    )

    def field(kind):
        text = rng.choice(ODD if rng.random() < 0.1 else USUAL[kind])
        if kind in (int, float) and rng.random() < 0.3:
            text = rng.choice(["", "-"]) + "".join(
                rng.choices("0123456789.", k=rng.randrange(1, 11))
            )
        text = text.replace(".", dialect.decimal or ".")
        needs_quotes = any(mark in text for mark in (dialect.separator, "\n", '"'))
        in_quotes = rng.random() < (0.9 if needs_quotes else 0.1)
        return '"' + text.replace('"', '""') + '"' if in_quotes else text

    def line():
        own = kinds if rng.random() < 0.95 else kinds[: rng.randrange(len(kinds))]
        return dialect.separator.join(map(field, own)) + rng.choice(["\n", "\n", "\r\n", "\r"])

    table = CsvTable([], types, SimpleNamespace(notes=[], honoured=set(), corrections={}), True)
    table._tables, table._correction = [Columns(None, dialect, types, places)], "guess" * guessed
    return table, "".join(line() for _ in range(3)).encode(errors="surrogateescape")


@pytest.mark.parametrize("seed", range(4))
def test_random_chunks(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(2500):
        table, text = random_table(rng)
        chunk = Chunk(None, 0, bytearray(text + bytes(PADDING)), 0, len(text))
        if columns := table._read_quickly(chunk, 0):
            expected = [table._values(record, 0) for _, record in table._records(chunk, 0)]
            found = [[*row] for row in zip(*map(as_list, columns), strict=True)]
            assert repr(found) == repr(expected), (text, table._tables[0])
            compared += 1
    assert compared > 500


def test_mr_csv_takes_hexadecimal():
    Path("in.csv").write_text("n\n1\n0xFF\n")
    job = mr.job(input=mr.csv(n=int))(lambda n: [(n, None)])
    assert mr.run(job, "in.csv", output="o.h5", quiet=True).read()["key"].tolist() == [1, 255]
