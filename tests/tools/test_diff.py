import random
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
from harness import cell_lines, cli, write_cells
from mpimr._cli.main import dispatch

TINY = ("--memory-per-rank", "64K", "--split-size", "700")
MATRIX = np.random.default_rng(0).integers(1, 1000, (30, 40))


@pytest.fixture
def diff(capsys):
    def call(*words, status):
        capsys.readouterr()
        found = dispatch(["diff", *map(str, words)])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return out + err

    return call


def text(name, content):
    Path(name).write_bytes(content.encode())
    return name


def npy(name, matrix):
    np.save(name, matrix)
    return name


def parts(name, lines, pattern="part-r-{:05}"):
    """A folder as Hadoop leaves it; the last part is empty."""
    lines = random.Random(0).sample(lines, len(lines))
    Path(name).mkdir()
    for number, some in enumerate([lines[::2], lines[1::2], []]):
        text(f"{name}/{pattern.format(number)}", "".join(some))
        text(f"{name}/.{pattern.format(number)}.crc", "crc\0")
    text(f"{name}/_SUCCESS", "")
    return name


def hadoop_cells(matrix):
    return [f"{r},{c}\t{float(matrix[r, c])}\n" for r, c in np.ndindex(matrix.shape)]


def h5(name, matrix):
    mr.run("maxpool", npy(name + ".npy", matrix), output=name + ".h5", window=1, quiet=True)
    return name + ".h5"


FORMS = {
    "h5": h5,
    "npy": lambda name, matrix: npy(name + ".npy", matrix.astype(np.float32)),
    "shuffled": lambda name, matrix: write_cells(name + ".csv", matrix, "shuffled"),
    "hadoop": lambda name, matrix: parts(name, hadoop_cells(matrix)),
    "spark": lambda name, matrix: parts(name, cell_lines(matrix), "part-{:05}-c000.csv"),
}


@pytest.mark.parametrize(
    "left, right", [*(("h5", form) for form in FORMS), ("shuffled", "npy"), ("shuffled", "hadoop")]
)
def test_a_matrix_in_any_form(diff, left, right):
    a = FORMS[left]("a", MATRIX)
    assert diff(a, FORMS[right]("b", MATRIX), *TINY, status=0).count("30x40") == 2
    changed = MATRIX.copy()
    changed[12, 17] = 5000
    out = diff(a, FORMS[right]("c", changed), *TINY, status=1)
    assert "1 of 1,200 cells differs" in out
    assert f"12,17: {MATRIX[12, 17]} in A, 5000" in out
    assert "not confined to the edges" in out


@pytest.mark.parametrize("form", ["npy", "hadoop"])
def test_edges(diff, form):
    a = npy("a.npy", MATRIX)
    out = diff(a, FORMS[form]("b", np.pad(MATRIX, (0, 1), "edge")), status=1)
    assert "31x41" in out and "Only the edges differ" in out
    changed = MATRIX.copy()
    changed[:, -2:] += 1
    out = diff(a, FORMS[form]("c", changed), *TINY, status=1)
    assert "60 of" in out and "Only the edges differ, to a depth of 2" in out
    assert [line.split(":")[0].strip() for line in out.splitlines()[3:6]] == [
        "0,38",
        "0,39",
        "1,38",
    ]
    assert "edges" not in diff(a, FORMS[form]("d", MATRIX[:9]), status=1)


def test_unlisted_and_repeated_cells(diff):
    a = npy("a.npy", [[0, 2], [3, 4]])
    diff(a, text("b.csv", "0,1,2\n1,0,3\n1,1,4\n"), status=0)
    assert "3 in A, not listed in B" in diff(a, text("b.csv", "0,1,2\n1,1,4\n"), status=1)
    twice = text("c.csv", "0,1,2\n1,0,3\n1,1,4\n1,0,3\n")
    assert "1,0 more than once" in diff(a, twice, status=1)
    assert "table of 4 rows" in diff(twice, twice, status=0)


@pytest.mark.parametrize(
    "a, b, flags, status",
    [
        ("123", "1.23E2", "", 0),
        ("0", "-0.0", "", 0),
        ("nan", "NaN", "", 0),
        ("inf", "Infinity", "", 0),
        ("nan", "1", "--rtol 9", 1),
        ("inf", "1", "--rtol 9", 1),
        ("9007199254740993", "9007199254740992", "", 1),
        ("9007199254740993", "9007199254740992.0", "", 1),
        ("1.0", "1.0000001", "", 1),
        ("1.0", "1.0000001", "--rtol 1e-6", 0),
        ("1.0", "1.00001", "--rtol 1e-6", 1),
        ("0", "1e-12", "--rtol 1e-6", 1),
        ("0", "1e-12", "--atol 1e-9", 0),
    ],
)
@pytest.mark.parametrize("key, kind", [("0,0,", "matrix"), ("word\t", "table")])
def test_numbers(diff, key, kind, a, b, flags, status):
    files = text("a", f"{key}{a}\n"), text("b", f"{key}{b}\n")
    assert kind in diff(*files, *flags.split(), status=status)


@pytest.mark.parametrize("suffix", ["h5", "tsv", "csv", "parquet"])
def test_word_counts(diff, suffix):
    words = [f"w{i % 300}" for i in range(1000)] + ["1", "1.0", "1.0", "=x", 'a,"b', "é", "007"]
    ours = mr.run("wordcount", text("in", " ".join(words)), output=f"a.{suffix}", quiet=True).path
    counts = Counter(words)
    theirs = parts("b", [f"{w}\t{n}.0\n" for w, n in counts.items()], "part-{:05}.csv")
    assert diff(ours, theirs, *TINY, status=0).count("306 rows") == 2
    counts.update(["w7", "new"])
    out = diff(ours, parts("c", [f"{w}\t{n}\n" for w, n in counts.items()]), status=1)
    assert "1 row of A and 2 rows of B" in out
    assert out.endswith("  B: new\t1\n  A: w7\t4\n  B: w7\t5\n")


def test_stored_text_is_not_a_number(diff):
    mr.run("wordcount", text("in", "1 1.0 1.0"), output="a.h5", quiet=True)
    diff("a.h5", text("b", "1\t2\n1.0\t1\n"), status=1)
    diff(text("a", "007\t1\n"), text("b", "7\t1\n"), status=1)
    diff(text("a", "1000\t1\n"), text("b", "1001\t1\n"), "--rtol", "0.1", status=1)
    assert "cannot agree" in diff("a.h5", npy("m.npy", MATRIX), status=1)


def test_text_with_newlines_and_arrays(diff):
    @mr.job(columns=["name", "point"])
    def points(line):
        yield f"{line}\nend", np.array([len(line), 0.5])

    for output in ("a.h5", "a.csv"):
        mr.run(points, text("in", "x\nyy\n"), output=output, quiet=True)
    assert diff("a.h5", "a.csv", status=0).count("2 rows") == 2


def test_a_key_larger_than_memory(diff):
    a = text("a", "k\t1\n" * 2000 + "".join(f"j\t{i}\n" for i in range(2000)))
    lines = "k\t1.0\n" * 2000 + "".join(f"j\t{i * (1 + 1e-12)}\n" for i in range(2000))
    diff(a, text("b", lines), "--rtol", "1e-9", "--memory-per-rank", "256K", status=0)
    out = diff(
        a, text("b", lines + "k\t1\n"), "--rtol", "1e-9", "--memory-per-rank", "256K", status=1
    )
    assert "0 rows of A and 1 row of B" in out


ROWS = st.lists(st.tuples(st.sampled_from("ab"), st.integers(-2, 2), st.integers(0, 1)), max_size=6)


@settings(max_examples=40)
@given(ROWS, ROWS, ROWS)
def test_tables_are_multisets(diff, both, left, right):
    text("a", "".join(f"{k}\t{x}\t{y}\n" for k, x, y in both + left))
    text("b", "".join(f"{k}\t{x:e}\t{y}\n" for k, x, y in right + both))
    extra = (Counter(left) - Counter(right)).total()
    out = diff("a", "b", status=int(Counter(left) != Counter(right)))
    assert "agree" in out or f"\n{extra} row" in out


def test_bad_usage(diff):
    assert "no such file" in diff(text("a", ""), "b", status=1)
    assert "--rtol takes" in diff("a", "a", "--rtol", "-1", status=2)
    diff("a", "a", status=0)
    diff("a", npy("m.npy", MATRIX), status=1)


def test_on_several_ranks(diff):
    lines = cell_lines(MATRIX)
    a, b = text("a", "".join(lines)), parts("b", hadoop_cells(MATRIX + np.eye(30, 40)))
    assert cli("diff", a, b, *TINY, ranks=3, status=1).stdout == diff(a, b, status=1)
    c = text("c", "".join(lines) + "not a cell\n")
    assert "B: not a cell" in cli("diff", a, c, *TINY, ranks=3, status=1).stdout


@pytest.mark.parametrize("width", [3, 5])
def test_the_rows_of_dense_text_have_an_order(diff, width):
    for name, matrix in {"a": MATRIX[:5, :width], "b": MATRIX[4::-1, :width]}.items():
        mr.run("convert", npy("m.npy", matrix), output=f"{name}.txt", quiet=True)
    assert f"a 5x{width} matrix" in diff("a.txt", "b.txt", status=1)


def test_a_sparse_result_in_any_format(diff):
    npy("m.npy", MATRIX * (MATRIX > 900))
    for suffix in ("h5", "csv", "tsv"):
        mr.run("convert", "m.npy", output=f"s.{suffix}", sparse=True, quiet=True)
        assert diff("s.h5", f"s.{suffix}", status=0).count("30x40") == 2


@pytest.mark.parametrize("suffix", ["h5", "csv"])
def test_no_data_agrees_with_nan(diff, suffix):
    with h5py.File("dem.h5", "w") as file:
        file["height"] = np.where(MATRIX > 900, -1, MATRIX).astype(np.int16)
        file["height"].attrs["_FillValue"] = np.int16(-1)
    mr.run("convert", "dem.h5", output=f"copy.{suffix}", quiet=True)
    assert "They agree" in diff("dem.h5", f"copy.{suffix}", status=0)


def test_a_first_row_with_a_number_is_no_header(diff):
    a, b = (text(f"{n}.tsv", f"ALL\tALL\t{n}\n2020\t1\t5\n2020\t2\t7\n") for n in (500, 999))
    assert "ALL\tALL\t999" in diff(a, b, status=1)


def test_json_lines_are_compared_as_objects(diff):
    a = text("a.jsonl", '{"id":1000000001,"n":5,"in":{"x":"é","y":1}}\n')
    same = text("b.jsonl", '{"in": {"y": 1, "x": "\\u00e9"}, "n": 5.0, "id": 1000000001}\n')
    other = text("c.jsonl", '{"id":1000000002,"n":5,"in":{"x":"é","y":1}}\n')
    diff(a, same, status=0)
    diff(a, other, "--rtol", "1e-6", status=1)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [("csv", '"id",name\n1,x\n'), ("tsv", "a\t1\nb\t2\n"), ("txt", "0,0,5\n0,1,6\n")],
)
def test_a_byte_order_mark_is_no_difference(diff, suffix, content):
    diff(text(f"a.{suffix}", "\ufeff" + content), text(f"b.{suffix}", content), status=0)
