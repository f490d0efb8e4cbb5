"""Results, as other programs and later jobs read them."""

import csv
import json
import os
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest

import mpimr as mr
from harness import assert_same, cell_lines, compute
from records import rows

FLOATS = np.array([[0.1, -0.0, 1e300, np.nan], [3.0, -np.inf, 5e-324, 1 / 3]])
AWKWARD = ["", " a ", 'say "hi"', "a,b", "line\nend", "tab\t", "\u00e9\U0001f600"]
FORMULAS = ["\t=1", "+A1", "-2+3", "=1+1", "@SUM(A1)"]


def table(pairs, output, *, columns=None, **engine):
    Path("in.txt").write_text("once\n")
    job = mr.job(columns=columns)(lambda line: pairs)
    return mr.run(job, "in.txt", output=output, quiet=True, **engine)


def copy(matrix, output):
    np.save("in.npy", matrix)
    return mr.run("maxpool", "in.npy", output=output, window=1, quiet=True)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [tuple(row) for row in csv.reader(file)]


def test_a_matrix_is_one_plain_dataset_with_its_provenance():
    copy(FLOATS, "out.h5")
    assert sorted(os.listdir()) == ["in.npy", "out.h5"]
    with h5py.File("out.h5") as file:
        assert file["result"][...].tobytes() == FLOATS.tobytes()
        assert not file["result"].is_virtual and not file["result"].external
        made = dict(file.attrs)
    assert (made["mpimr_format"], made["job"], made["version"]) == (1, "maxpool", mr.__version__)
    assert json.loads(made["inputs"]) == ["in.npy"]
    assert json.loads(made["options"])["window"] == 1
    assert json.loads(made["counters"])["cells"] == 8


def test_a_matrix_as_text_has_the_shortest_exact_numbers():
    assert Path(copy(FLOATS, "out.csv")).read_text() == "".join(cell_lines(FLOATS))
    assert np.loadtxt(copy(FLOATS, "out.txt").path).tobytes() == FLOATS.tobytes()


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv", ".tsv", ".txt"])
@pytest.mark.parametrize(
    "matrix",
    [FLOATS, np.ones((4, 1)), np.arange(-5, 7).reshape(4, 3), np.arange(10).reshape(2, 5)],
    ids=lambda matrix: str(matrix.shape),
)
def test_a_matrix_result_is_an_input(matrix, suffix):
    result = copy(matrix, "first" + suffix)
    assert_same(result.read(), matrix)
    assert_same(compute("minpool", result, window=1), matrix)


@pytest.mark.parametrize("longest", [1, 3_000_000], ids=["padded", "of variable length"])
def test_a_table_is_a_group_of_columns(longest):
    keys = sorted([*AWKWARD, "x" * longest])
    table([(key, np.full(2, len(key))) for key in keys], "out.h5")
    assert os.path.getsize("out.h5") < 100_000 + 2 * longest
    with h5py.File("out.h5") as file:
        assert file["result/key"].asstr()[:].tolist() == keys
        assert file["result/value"][:].tolist() == [[len(key)] * 2 for key in keys]


@pytest.mark.parametrize("suffix", [".h5", ".parquet"])
@pytest.mark.parametrize("extra", ["", "nul\0", "x" * 2_000_000], ids=len)
def test_a_table_result_is_an_input(suffix, extra):
    texts = sorted({*AWKWARD, *FORMULAS, extra})
    pairs = [((text, -n), (b"\xff\0" * n, n / 3, np.eye(2) * n)) for n, text in enumerate(texts)]
    expected = [(*key, raw, real, array.tolist()) for key, (raw, real, array) in pairs]
    result = table(pairs, "first" + suffix)
    assert rows(result.read()) == expected
    again = mr.job()(lambda text, n, raw, real, array: [((text, n), (raw, real, array))])
    assert rows(compute(again, result, split_size=1)) == expected


def test_parquet():
    table([(text, 0.1) for text in AWKWARD], "out.parquet", columns=["text", "real"])
    found = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert found == {"text": sorted(AWKWARD), "real": [0.1] * len(AWKWARD)}


def test_csv_has_a_header_and_quotes():
    result = table([(text, (-1, 0.1)) for text in AWKWARD], "out.csv", columns=["a,b", "n", "x"])
    expected = [(text, "-1", "0.1") for text in sorted(AWKWARD)]
    assert read_csv("out.csv") == [("a,b", "n", "x"), *expected]
    assert result.read()["a,b"].tolist() == sorted(AWKWARD)


def test_formulas_in_a_csv_stay_text_unless_asked(capfd):
    pairs = [(text, -1) for text in FORMULAS]
    result = table(pairs, "guarded.csv")
    assert read_csv("guarded.csv")[1:] == [("'" + text, "-1") for text in FORMULAS]
    assert result.counters["guarded_formulas"] == len(FORMULAS)
    table(pairs, "kept.csv", keep_formulas=True)
    assert read_csv("kept.csv")[1:] == [(text, "-1") for text in FORMULAS]
    table(pairs[1:], "exact.tsv")
    assert Path("exact.tsv").read_text() == "".join(f"{text}\t-1\n" for text in FORMULAS[1:])

    Path("in.txt").write_text("=1 =2 three")
    mr.run("wordcount", "in.txt", output="words.csv")
    assert "2 fields" in (err := capfd.readouterr().err) and "--keep-formulas" in err


@pytest.mark.parametrize("text", ["a\tb", "a\nb"])
def test_a_tsv_refuses_what_it_cannot_hold(text):
    with pytest.raises(mr.Error, match=r"write \.csv"):
        table([(text, 1)], "out.tsv")
    assert os.listdir() == ["in.txt"]


def test_an_output_is_written_through_a_link_and_never_over_an_input():
    os.mkdir("elsewhere")
    os.symlink("elsewhere/out.h5", "out.h5")
    copy(FLOATS, "out.h5")
    assert os.path.islink("out.h5") and os.listdir("elsewhere") == ["out.h5"]
    with pytest.raises(mr.UsageError, match="is an input"):
        compute("maxpool", "elsewhere", output="out.h5")


class TestFormatOne:
    """Files laid out as the first release wrote them. Do not update these; add a new format's."""

    @pytest.fixture
    def file(self):
        with h5py.File("old.h5", "w") as file:
            file.attrs.update(mpimr_format=1, job="old", version="0.1.0")
            file.attrs.update(options='{"window": 2}', inputs='["a.csv"]', counters='{"cells": 4}')
            yield file

    def test_a_matrix(self, file):
        file["result"] = [[1.0, np.nan], [2.0, 6.0]]
        file["result"].attrs["_FillValue"] = np.nan
        file.close()
        assert compute("avgpool", "old.h5").tolist() == [[3.0]]

    def test_a_table(self, file):
        result = file.create_group("result")
        result.attrs.update(columns=["key", "long", "raw", "value"], rows=2)
        result["key"] = np.array([b"a", b"\xc3\xa9"], h5py.string_dtype("utf-8", 2))
        result["long"] = np.array(["", "long"], h5py.string_dtype())
        result["raw/data"], result["raw/offsets"] = np.array([255, 0, 1], np.uint8), [0, 2, 3]
        result["raw"].attrs["utf8"] = False
        result["value"] = [5, -6]
        file.close()
        found = compute(mr.job()(lambda key, *values: [(key, values)]), "old.h5")
        assert rows(found) == [("a", "", b"\xff\0", 5), ("\u00e9", "long", b"\1", -6)]

    def test_a_later_format_is_refused(self, file):
        file["result"], file.attrs["mpimr_format"] = np.ones((2, 2)), 99
        file.close()
        with pytest.raises(mr.Error, match="upgrade"):
            compute("maxpool", "old.h5")


def test_a_csv_is_read_back_without_its_guards():
    words = sorted(["@bob", "'@bob", "''=1", "'tis", "-"])
    Path("in.txt").write_text(" ".join(words))
    assert compute("wordcount", "in.txt", output="o.csv")["key"].tolist() == words


@pytest.mark.parametrize("role", ["output", "stats"])
def test_a_file_that_an_option_names_is_never_replaced(role):
    np.save("kernel.npy", np.ones((1, 1)))
    np.save("in.npy", np.ones((2, 2)))
    with pytest.raises(mr.UsageError, match=r"kernel\.npy is an input too"):
        compute("conv2d", "in.npy", kernel="kernel.npy", **{role: "kernel.npy"})
