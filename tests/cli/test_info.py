"""What `mpimr info` says of each kind of input."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from harness import compute
from mpimr._cli.commands import info


@pytest.fixture
def facts(capsys):
    def of(*words):
        info.main([*words])
        pairs = (line.split(":", 1) for line in capsys.readouterr().out.splitlines()[1:])
        return {name.strip(): value.strip() for name, value in pairs}

    return of


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (
            "Title\n\nCol;Row;Value\n4;1;2,5\n",
            "",
            {"format": "cells", "separator": "semicolon", "decimal": ",", "shape": "about 2x5"}
            | {"data starts": "line 4", "columns": "col,row,value", "type": "float64"},
        ),
        ("0,1,2\n3,4,5\n", "--input-format dense --no-header", {"shape": "about 2x3"}),
        (
            "town,a,b\nOslo,1,2\nRome,3,4\n",
            "",
            {"row labels": "yes", "shape": "about 2x2", "as a table": "town=str, a=int, b=int"},
        ),
        ("A,0,1\t5\nB,1,0\t2\n", "", {"tags": "A, B", "separator": "comma and tab"}),
        (
            "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n",
            "",
            {"format": "Matrix Market, coordinate pattern symmetric", "shape": "3x3"},
        ),
        ("n,town\n1,Oslo\n2,Rome\n", "", {"format": "table", "columns": "n=int, town=str"}),
        ("the 2 cats\nsat on 3 mats\nin 1990\n", "", {"format": "lines of text"}),
        ("", "", {"format": "empty"}),
    ],
)
def test_text(facts, text, flags, expected):
    Path("in").write_text(text)
    found = facts("in", *flags.split())
    assert {name: found.get(name) for name in expected} == expected


def test_why_text_is_no_matrix(facts):
    Path("in").write_bytes(gzip.compress(b"1 2 3 4\n1 2 3 4\n5 6 7\n"))
    found = facts("in")
    assert found["compression"] == "gzip"
    assert found["as a matrix"].startswith("in:3: a ragged row")


def test_a_store_is_as_large_as_its_files(capsys):
    zarr.create_array("m.zarr", data=np.ones((512, 512)), chunks=(128, 128), compressors=None)
    info.main(["m.zarr"])
    assert capsys.readouterr().out.startswith("m.zarr (2.0 MiB)")


def test_binary_files(facts):
    np.save("m.npy", np.ones((2, 3), ">i2"))
    assert facts("m.npy") == {"format": "npy", "shape": "2x3", "type": "int16"}
    tifffile.imwrite("m.tif", np.ones((2, 5), "u1"), extratags=[(42113, "s", 0, "255", True)])
    assert facts("m.tif") == {
        "format": "tiff",
        "shape": "2x5",
        "axes": "y, x",
        "type": "uint8",
        "no data": "255",
    }
    compute("convert", "m.npy", output="m.parquet", sparse=True)
    assert facts("m.parquet")["columns"] == "row, col, value"
    compute("convert", "m.npy")
    assert facts("out.h5").items() >= {"job": "convert", "inputs": "m.npy", "shape": "2x3"}.items()
