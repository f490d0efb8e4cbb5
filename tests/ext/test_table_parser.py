"""Wherever a compiled parser reads a chunk of a table, Python's reading of it is the same."""

import json
import random
from datetime import date, datetime

import pytest

from fuzzing import SEED, builds, level_of
from mpimr._base.types import as_list
from mpimr._ext.parse import PADDING
from mpimr._formats.csv import table as csv_table
from mpimr._formats.csv.layout import CsvFile
from mpimr._formats.jsonl import table as json_table
from mpimr._storage.streams import TextFile
from mpimr._tables.declared import declare
from mpimr._tables.spelling import Spelling
from mpimr._text.chunks import Chunk
from mpimr._text.dialect import MISSING, Dialect

DAYS = ["2024-02-29", "1969-12-31", "0001-01-01", "9999-12-31", "2000-02-29", "1900-03-01 00:00"]
TIMES = ["T23:59:59.000001", " 07", "T07:08Z", "T07:08:09.5+01:30", " 07:08:09.1234560-0830", ""]
USUAL = {
    int: ["0", "-7", "+12", "9223372036854775807", "-9223372036854775808"],
    float: ["0", "-0", "1.5", ".5", "5.", "-1e-320", "0.1234567890123456789012", "1E22", "-inf"],
    str: ["a", "b c", "\u00e9", "long, " * 14, 'a"b', '"', "x\ny", "x\r\n", "a#", "\U0001f600"],
    bool: ["true", "False", "1", "0", "YES", "f"],
    date: DAYS,
    datetime: [DAYS[0] + time for time in TIMES],
}
ODD = ["", " ", "\t", "NA", " NA", "-7", "007", "17.0", "1.000", "1,5", "9007199254740993", "1e999"]
ODD += ["9223372036854775808", "nan", " 1 ", "1 2", "0x1", "1e", "-", "\udcff", "\0", "%", "\x0c"]
ODD += ["#a", ".", "-.", "1.2.3", "1.234567.89", "2023-02-29", "1900-02-29", "0001-01-01T00+01"]
FILE = TextFile("text", 0)


@pytest.fixture(autouse=True, params=builds("tables"), ids=level_of)
def _build(request, monkeypatch):
    monkeypatch.setattr(csv_table, "CsvParser", request.param.CsvParser)
    monkeypatch.setattr(json_table, "JsonParser", request.param.JsonParser)


def is_read(table, text):
    """Whether the parser takes the text. If it does, Python must agree, and find no fault."""
    data = text.encode(errors="surrogateescape")
    chunk = Chunk(None, 0, bytearray(data + b'1",\n' * (PADDING // 4)), 0, len(data))
    types, kinds = table.types, dict(table._guessed)
    if columns := table._read_quickly(table._parser(0, types), chunk, 0, types):
        expected = [table._values(it, 0, types, kinds) for _, it in table._records(chunk, 0)]
        assert kinds == table._guessed, text
        found = [[*row] for row in zip(*map(as_list, columns), strict=True)]
        assert repr(found) == repr(expected), text
    assert chunk.buffer.startswith(data)
    return bool(columns)


def check_many(make, lines, rounds):
    rng = random.Random(lines + 10**4 * SEED)
    read = sum(is_read(*make(rng, lines)) for _ in range(rounds))
    assert read > rounds / 3 or SEED  # another seed may fall short by chance


def damaged(rng, text, noise):
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice(["", *noise]) + text[at + rng.randrange(2) :]


def decimal(rng, kind):
    digits = str(rng.randrange(10 ** rng.choice([1, 3, 7, 8, 9, 14, 15])))
    at = rng.randrange(1, len(digits) + 1)
    fraction = "." + digits[at:] if kind is float and digits[at:] else digits[at:]
    return rng.choice(["", "-"]) + digits[:at] + fraction


def wanted_and_guessed(types, guessed):
    kinds = {name: type.kind for name, type in types.items()}
    kinds |= {name: "json" for name, kind in kinds.items() if kind in ("dict", "texts")}
    return (dict.fromkeys(types), kinds) if guessed else (types, {})


def random_csv(rng, lines):
    """About one thing in it is odd."""
    kinds = rng.choices([*USUAL], [3, 3, 4, 1, 1, 1], k=rng.choice([1, 2, 2, 3, 4, 9]))
    guessed, optional = rng.random() < 0.3, rng.random() < 0.5
    guessed &= {*kinds} <= {int, float, str}
    places = rng.sample(range(len(kinds)), rng.randrange(len(kinds)) + 1)
    optional |= guessed
    types = declare({f"c{n}": kinds[n] | None if optional else kinds[n] for n in places})
    spelling = Spelling(rng.choice(["", "", ".", ","]))
    na = rng.choice([(), (), ("-7", "a")]) if optional else ()
    dialect = Dialect(
        separator=rng.choice([",", ",", ";", "\t", " ", "::"]),
        quoted=rng.random() < 0.8,
        missing=MISSING + na,
        na=na,
        numbered=kinds[0] in (int, float),
        width=len(kinds),
        nullable=optional,
        sparse=optional and not guessed,
        comment=rng.choice(["", "", "#"]),
    )
    odds, quotes = 0.5 / lines / len(kinds), rng.choice([0, 0.1, 1]) * dialect.spans_lines
    ends = rng.choice([["\n"], ["\r\n"], ["\n"] * lines + ["\r\n", "\r", "\n\n"]])

    def field(kind):
        text = rng.choice(ODD if rng.random() < odds else USUAL[kind])
        if kind in (int, float) and text not in ODD and rng.random() < 0.8:
            text = decimal(rng, kind)
        text = text.replace(".", spelling.decimal or ".") if kind is float else text
        needs_quotes = any(mark in text for mark in (dialect.separator, "\n")) or text[:1] == '"'
        if needs_quotes and not quotes:
            return field(kind)
        in_quotes = needs_quotes or rng.random() < quotes
        return '"' + text.replace('"', '""') + '"' if in_quotes else text

    rows = (dialect.separator.join(map(field, kinds)) + rng.choice(ends) for _ in range(lines))
    text, noise = "".join(rows), [*'"\r\n 0.-', dialect.separator]
    file = CsvFile(FILE, dialect, places, spelling, takes_commas=True)
    table = csv_table.CsvTable([file], *wanted_and_guessed(types, guessed), None)
    return table, (damaged(rng, text, noise) if rng.random() < 0.4 else text) + "\n"


@pytest.mark.parametrize(("lines", "rounds"), [(3, 1000), (20, 500), (1500, 8)])
def test_random_csv(lines, rounds):
    check_many(random_csv, lines, rounds)


JSON = {
    int: ["0", "-0", "-7", "9223372036854775807", "-9223372036854775808"],
    float: [
        "-0",
        "-0.0",
        "1.5",
        "-1e-320",
        "0.1234567890123456789012",
        "1E+22",
        "NaN",
        "-Infinity",
    ],
    str: [json.dumps(text, ensure_ascii=ascii) for text in USUAL[str] for ascii in (True, False)],
    bool: ["true", "false"],
    date: [*map(json.dumps, USUAL[date])],
    datetime: [*map(json.dumps, USUAL[datetime])],
    list[int]: ["[]", "[1]", "[ -1 , 2,3 ]"],
    list[float]: ["[ ]", "[1,2.5e3]", "[Infinity, -0.0]"],
    list[str]: ["[]", r'["a", "\u00e9\"]"]'],
    dict: ["{}", '{"a": [1.5, {"b": null}], "c": 1e400}'],
}
JSON[str] += ['""', r'"\/\b\f\t\\\u0000\u07FF\u0800\uffff"']
ODD_JSON = [
    "null",
    "17.0",
    "1e3",
    "1.5e1",
    "120e-1",
    "0e9999",
    "1e999",
    "1e" + "9" * 30,
    "01",
    "1.",
]
ODD_JSON += ["9007199254740993", "9223372036854775808", "1" * 5000, "+1", "-", "nan", "tru", '"1"']
ODD_JSON += [r'"\ud800"', r'"\udc00\ud800"', r'"\ud800\u0041"', r'"\x"', r'"\u12g4"', '"\t"', "'a'"]
ODD_JSON += [
    '"\udcff"',
    '"\udced\udca0\udc80"',
    "[1,]",
    "[null]",
    "[[1]]",
    "{}",
    '{"a":1,}',
    "{1:2}",
]
ODD_JSON += ['[{"a": [{}]}, "]"]', "[" * 101 + "]" * 101, '{"a":' * 100 + "1" + "}" * 100]
NAMES = ["a", "b", "\u00e9", "a long key, " * 4, "u.id", "u.v.w", "u.a", 'q"']


def random_json(rng, lines):
    kinds = {name: rng.choice([*JSON]) for name in rng.sample(NAMES, rng.randrange(1, 7))}
    guessed, optional, odds = rng.random() < 0.3, rng.random() < 0.5, 0.7 / lines / len(kinds)
    guessed &= not {*kinds.values()} & {date, datetime}
    names = rng.sample([*kinds], rng.randrange(len(kinds)) + 1)
    types = declare({n: kinds[n] | None if optional or guessed else kinds[n] for n in names})
    comma, colon = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " :  ")])
    nesting, ascii = rng.choice([0, 0.5, 1, 1]), rng.random() < 0.5

    def value(kind):
        if rng.random() < odds:
            return rng.choice(ODD_JSON)
        is_drawn = kind in (int, float) and rng.random() < 0.5
        return decimal(rng, kind) if is_drawn else rng.choice(JSON[kind])

    def spelled(pairs):
        members, inner = [], {}
        for name, text in pairs:
            outer, dot, rest = name.partition(".")
            if dot and rng.random() < nesting:
                inner.setdefault(outer, []).append((rest, text))
            else:
                members.append((name, text))
        members += [(outer, spelled(own)) for outer, own in inner.items()]
        members += [(rng.choice([*kinds, "u"]), rng.choice(["{}", "1"]))] * (rng.random() < odds)
        if rng.random() < 0.2:
            rng.shuffle(members)
        texts = (json.dumps(name, ensure_ascii=ascii) + colon + text for name, text in members)
        return "{" + comma.join(texts) + "}"

    def line():
        kept = [name for name in kinds if not optional or rng.random() < 0.9]
        end = rng.choice(["\n"] * 9 + ["\r\n", " \n\n "])
        return spelled([(name, value(kinds[name])) for name in kept]) + end

    text = "".join(line() for _ in range(lines))
    keys = {name: name for name in names}
    table = json_table.JsonTable(
        json_table.parse, [FILE], *wanted_and_guessed(types, guessed), None, keys
    )
    return table, (damaged(rng, text, '"\\{}[],:\n 0e') if rng.random() < 0.4 else text) + "\n"


@pytest.mark.parametrize(("lines", "rounds"), [(3, 1500), (40, 60)])
def test_random_json(lines, rounds):
    check_many(random_json, lines, rounds)


def test_days_across_the_years():
    days = [date.fromordinal(n) for n in range(1, date.max.toordinal(), 997)]
    table = json_table.JsonTable(json_table.parse, [FILE], declare({"day": date}), {}, None)
    assert is_read(table, "".join(f'{{"day": "{day}"}}\n' for day in days))
