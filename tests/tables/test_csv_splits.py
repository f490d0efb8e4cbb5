"""CSV files are split by bytes, and a quoted newline never makes a row. `csv` is the reference."""

import csv
import io
import random
from collections import Counter

import pytest

import mpimr as mr
from harness import cli, compute
from mpimr._formats.csv import quoted
from mpimr._text import chunks
from reading import read, save

PARTS = ["a", "b,9\n", "\n", "\n\n", '"', '""', ",", "é", "\r\n", '",7\n"']
# Far from its quotes, nothing tells this field's lines from records.
DECOY = "x\n" + "phantom,%s\n" * 900


def write(rows, name="t.csv", **settings):
    csv.writer(text := io.StringIO(), **settings).writerows([("text", "n"), *rows])
    return save(text.getvalue(), name)


def random_rows(draw, count):
    texts = ("".join(draw.choices(PARTS, k=draw.randrange(1, 7))) for _ in range(count))
    return [("plain", n) for n in range(5)] + [(text, n) for n, text in enumerate(texts)]


def with_decoy(value):
    plain = [("real", n) for n in range(300)]
    return [*plain, (DECOY.replace("%s", value), 0), *plain]


def pairs(result):
    return [*zip(*(column.tolist() for column in result.values()), strict=True)]


def copy(text, n):
    if text == "phantom" and n == 13:
        raise ValueError("unlucky")
    yield text, n


COPY = mr.job(input=mr.csv(text=str, n=int), sort=False)(copy)


@pytest.fixture
def scans(monkeypatch):
    calls, scan = [], chunks.scan
    monkeypatch.setattr(chunks, "scan", lambda *given: calls.append(1) or scan(*given))
    return calls


@pytest.fixture
def _backwards(monkeypatch):
    """A split is then read before the one that would disprove its start, as among many ranks."""
    splits = quoted.QuotedFiles.splits
    monkeypatch.setattr(quoted.QuotedFiles, "splits", lambda *given: [*splits(*given)][::-1])


@pytest.mark.parametrize("seed", range(6))
def test_random_files(seed):
    draw = random.Random(seed)
    rows = random_rows(draw, 80)
    write(rows, quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    for size in (3, 41, 300):
        assert pairs(compute(COPY, "t.csv", split_size=size)) == rows


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("lines", [3, 700])
def test_prose_is_guessed_rightly(separator, lines, scans):
    draw, prose = random.Random(0), ['He said, "no", twice.', "", "Yes", "One, two; and, three"]
    rows = [("\n".join(draw.choices(prose, k=lines)), n) for n in range(3000 // lines)]
    write(rows := [("plain", 0)] * 9 + rows, delimiter=separator)
    assert pairs(compute(COPY, "t.csv", split_size=211)) == rows
    assert not scans


def test_quotes_that_are_text_need_no_scan(scans):
    rows = [(['5" disk', 'size 5"', "plain"][n % 3], n) for n in range(300)]
    save("text,n\n" + "".join(f"{text},{n}\n" for text, n in rows))
    assert pairs(compute(COPY, "t.csv", split_size=50)) == rows
    assert not scans


def test_a_space_before_the_quotes():
    save("n, text\n" + '1, "a"\n' * 9 + '2, "b\n3, c"\n' * 50)
    assert pairs(compute(COPY, "t.csv", split_size=5)) == [("a", 1)] * 9 + [("b\n3, c", 2)] * 50


@pytest.mark.usefixtures("_backwards")
@pytest.mark.parametrize("settings", [{}, {"max_bad_records": 3}])
@pytest.mark.parametrize("value", ["1", "13", "0.5", "no number"])
@pytest.mark.parametrize("input", [mr.csv(text=str, n=int), mr.table()], ids=["typed", "guessed"])
def test_a_phantom_row_leaves_no_trace(input, value, settings, scans):
    job = mr.job(input=input, sort=False)(copy)
    write(rows := with_decoy(value))
    result = mr.run(job, "t.csv", output="o.h5", quiet=True, split_size=1000, **settings)
    assert repr(pairs(result.read())) == repr(rows)
    assert scans
    assert not result.counters.get("bad_records")


@pytest.mark.usefixtures("_backwards")
@pytest.mark.parametrize(("rows", "line"), [(with_decoy("x"), 1504), ([("a\nb", 1)] * 500, 1002)])
def test_a_real_fault_names_its_line(rows, line):
    write([*rows, ("real", "bad"), ("real", 1)])
    with pytest.raises(mr.Error, match=f"t.csv:{line}: n is not"):
        compute(COPY, "t.csv", split_size=1000)


def resumed(between=lambda: None, **settings):
    for runs in range(200):
        try:
            return pairs(compute(COPY, "t.csv", checkpoint="saved", time_limit=0, **settings)), runs
        except mr.Error as error:
            if error.status != 75:
                raise
        between()
    pytest.fail("the job makes no headway")


@pytest.mark.usefixtures("_backwards")
@pytest.mark.parametrize("rows", [with_decoy("1"), random_rows(random.Random(0), 900)])
def test_across_stops(rows):
    write(rows)
    found, stops = resumed(split_size=2500)
    assert found == rows
    assert stops > 3


def test_a_split_that_is_cut_into_portions(scans):
    write(rows := [("a, b, c\n" * 99, n) for n in range(400)])
    found, stops = resumed(split_size=10**6)
    assert found == rows
    assert stops > 3
    assert not scans


def test_a_resumed_run_that_guesses_otherwise(monkeypatch, scans):
    write(rows := [("real", n) for n in range(900)])
    guess = quoted._guess_start

    def a_line_later(file, dialect, offset):
        return guess(file, dialect, guess(file, dialect, offset) + 1)

    change = lambda: monkeypatch.setattr(quoted, "_guess_start", a_line_later)  # noqa: E731
    assert resumed(change, split_size=2500)[0] == rows
    assert scans


@pytest.mark.parametrize("decoy", [[], with_decoy("no number")], ids=["random", "decoy"])
def test_on_three_ranks(decoy):
    files = [random_rows(random.Random(0), 300), [("plain", 1)], [("plain", 2), *decoy]]
    paths = [write(rows, f"{number}.csv") for number, rows in enumerate(files)]
    job = "@mr.job(input=mr.csv(text=str, n=int), reduce=mr.count)\n"
    save(f"import mpimr as mr\n{job}def rows(text, n):\n    yield (text, n), 1\n", "job.py")
    cli("run", "job.py", *paths, "-o", "o.parquet", "--split-size", 97, ranks=3)
    found = {(text, n): count for text, n, count in read(mr.table(), "o.parquet")}
    assert found == Counter(row for rows in files for row in rows)
