"""HDF5 results that a release wrote can still be printed, described, compared and read."""

import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mpimr as mr
import reference
from harness import assert_same, compute
from released.archives import RELEASES, unpack
from released.commands import outputs
from released.results import COORDINATES, MATRICES, STACK, TABLES, TYPED, printed
from released.samples import rows

NAMES = [*MATRICES, *TABLES]
INFO = {
    "dense": {"shape": "6x5", "type": "int64", "job": "maxpool", "inputs": "in.npy"},
    "stack": {"shape": "3x4x3", "type": "float32", "job": "maxpool"},
    "nodata": {"shape": "6x5", "type": "float64", "no data": "nan"},
    "sparse": {"shape": "6x5", "columns": "row, col, value", "job": "sumpool"},
} | {
    name: {"rows": str(len(table)), "columns": "key, value", "options": f"table={name}"}
    for name, table in TABLES.items()
}


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


def as_text(lines, separator):
    def show(field):
        return field if isinstance(field, bytes) else str(field).encode()

    return b"".join(separator.join(map(show, line)) + b"\n" for line in lines)


def write_twins(name):
    """The right answer and a wrong one, written without mpimr. Returns their names."""
    if name in MATRICES:
        right, wrong = MATRICES[name][-1], MATRICES[name][-1].copy()
        wrong.flat[0] = 1000
        np.save(f"{name}-right.npy", right)
        np.save(f"{name}-wrong.npy", wrong)
        return f"{name}-right.npy", f"{name}-wrong.npy"
    lines = printed(name)
    wrong = [*lines[:-1], (*lines[-1][:-1], 1000)] if lines else [("a", 1)]
    Path(f"{name}-right.tsv").write_bytes(as_text(lines, b"\t"))
    Path(f"{name}-wrong.tsv").write_bytes(as_text(wrong, b"\t"))
    return f"{name}-right.tsv", f"{name}-wrong.tsv"


@pytest.fixture(scope="module")
def said(release, tmp_path_factory):
    """The status and output of each command on each result."""
    with chdir(tmp_path_factory.mktemp("results")):
        unpack(release, "results")
        commands = {}
        for name in NAMES:
            path, (right, wrong) = f"{name}.h5", write_twins(name)
            commands[name, "cat"] = ["cat", path]
            commands[name, "info"] = ["info", path]
            commands[name, "right"] = ["diff", path, right]
            commands[name, "wrong"] = ["diff", path, wrong]
        return outputs(commands)


@pytest.mark.parametrize("name", NAMES)
def test_cat(said, name):
    assert said[name, "cat"] == (0, as_text(printed(name), b"," if name in MATRICES else b"\t"))


@pytest.mark.parametrize("name", NAMES)
def test_info(said, name):
    facts = dict(re.findall(r"(?m)^  ([^:]+): +(.*)$", said[name, "info"][1].decode()))
    expected = INFO[name] | {"format": "hdf5", "version": "0.1.0"}
    assert {key: facts.get(key) for key in expected} == expected


@pytest.mark.parametrize("name", NAMES)
def test_diff(said, name):
    assert said[name, "right"][0] == 0
    status, text = said[name, "wrong"]
    assert status == 1
    assert text.startswith(b"A: ")  # a verdict, and not an error


@pytest.mark.parametrize("name", MATRICES)
def test_a_matrix_is_an_input(release, name):
    unpack(release, "results")
    assert_same(compute("convert", f"{name}.h5", output="out.npy"), MATRICES[name][-1])


def test_no_data_is_still_marked(release):
    unpack(release, "results")
    stored = MATRICES["nodata"][-1]
    assert np.isnan(stored).any()
    expected = reference.pool(stored, "max", 2, valid=~np.isnan(stored))
    assert_same(compute("maxpool", "nodata.h5"), expected)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_an_input(release, name):
    @mr.job(input=mr.table(), sort=False)
    def copy(key, value):
        yield key, value

    unpack(release, "results")
    assert rows(compute(copy, f"{name}.h5")) == TABLES[name]


@pytest.mark.parametrize("name", TYPED)
def test_the_types_of_format_2(name):
    unpack("53ff3af", "results")
    copy = mr.job(sort=False)(lambda key, *values: [(key, values)])
    assert rows(compute(copy, f"{name}.h5")) == TYPED[name]


def test_axes_and_coordinates_are_kept():
    unpack("53ff3af", "results")
    compute("convert", "labelled.h5", output="out.nc")
    expected = xr.DataArray(STACK, COORDINATES, name="result", attrs={"units": "K"})
    xr.testing.assert_identical(xr.load_dataarray("out.nc"), expected)
