"""Window jobs give the reference's bits on any ranks, at any split size, in any order of lines."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mpimr as mr
import reference
from harness import assert_same, cell_lines, compute, write_cells

pytestmark = pytest.mark.mpi

RNG = np.random.default_rng(2)
BYTES = RNG.integers(0, 256, (61, 47))
NEGATIVE = RNG.integers(-(2**40), -1, (37, 53))
FLOATS = RNG.normal(size=(43, 59)) * 10.0 ** RNG.integers(-8, 8, (43, 59))  # order shows in a sum
HOLES = np.where(RNG.random(FLOATS.shape) < 0.01, np.nan, FLOATS)
KERNEL = RNG.normal(size=(5, 4))
SMALL = {"memory_per_rank": "32K"}  # tiles of 256 cells, and everything spills

CASES = {
    "the main job": (BYTES, "max", {"window": 5, "stride": 3}, {}),
    "windows wider than a tile": (BYTES, "sum", {"window": (19, 33), "stride": 4}, SMALL),
    "strides wider than the window": (BYTES, "min", {"window": 2, "stride": (7, 19)}, SMALL),
    "all negative": (NEGATIVE, "max", {"window": 4, "stride": 3, "padding": 2, "ceil": True}, {}),
    "sums of floats": (FLOATS, "mean", {"window": 5, "stride": 2, "padding": 1}, SMALL),
    "NaN": (HOLES, "max", {"window": 3, "stride": 2}, {}),
    "a filter": (HOLES, "conv2d", {"kernel": KERNEL, "padding": "same"}, {}),
}


def window_job(how, path, **options):
    return compute({"mean": "avgpool", "conv2d": how}.get(how, f"{how}pool"), path, **options)


@pytest.mark.parametrize("name", CASES)
def test_any_order_and_split_size(name, once):
    matrix, how, shape, engine = CASES[name]
    expected = once(
        lambda: (
            reference.conv2d(matrix, **shape)
            if how == "conv2d"
            else reference.pool(matrix, how, **shape)
        )
    )
    sizes = np.roll([None, 331, 6000], list(CASES).index(name))
    for order, size in zip(["rows", "columns", "shuffled"], sizes, strict=True):
        once(write_cells, "in.csv", matrix, order)
        assert_same(window_job(how, "in.csv", **shape, **engine, split_size=size), expected)
    once(np.save, "in.npy", matrix)
    assert_same(window_job(how, "in.npy", **shape, **engine), expected)


@pytest.mark.parametrize("split_size", [1, None])
def test_more_ranks_than_lines(once, split_size):
    once(Path("in.csv").write_text, "1,1,-7\n0,1,5")
    assert_same(
        compute("sumpool", "in.csv", window=(1, 2), split_size=split_size), np.array([[5], [-7]])
    )


@pytest.mark.parametrize("split_size", [2000, None])
class TestTheLastLineOfASortedFile:
    LINES = cell_lines(BYTES)

    def pool(self, once, lines, **options):
        once(Path("in.csv").write_text, "".join(lines))
        return compute("sumpool", "in.csv", window=4, stride=3, **options)

    def test_is_a_float(self, once, split_size):
        matrix = BYTES.astype(float)
        matrix[-1, -1] = 0.1
        found = self.pool(once, [*self.LINES[:-1], "60,46,0.1\n"], split_size=split_size)
        assert_same(found, reference.pool(matrix, "sum", 4, 3))

    def test_is_a_duplicate(self, once, split_size):
        with pytest.raises(mr.Error, match="cell 31,22 is listed twice"):
            self.pool(once, [*self.LINES, "31,22,1\n"], split_size=split_size)

    def test_is_a_larger_index(self, once, split_size):
        matrix = np.pad(BYTES, ((0, 9), (0, 86)))
        matrix[-1, -1] = 1000
        found = self.pool(once, [*self.LINES, "69,132,1000\n"], split_size=split_size)
        assert_same(found, reference.pool(matrix, "sum", 4, 3))


def test_a_float_that_no_sample_sees(once):
    matrix = np.tile(BYTES, (3, 2))
    lines = cell_lines(matrix)
    lines[1300] = "13,78,0.5\n"
    matrix = matrix.astype(float)
    matrix[13, 78] = 0.5
    once(Path("in.csv").write_text, "".join(lines))
    assert_same(compute("minpool", "in.csv", window=9), reference.pool(matrix, "min", 9))


def test_a_stencil(once):
    @mr.stencil(window=(3, 5), stride=(2, 1))
    def median(tile):
        return np.median(sliding_window_view(tile, (3, 5))[::2], axis=(2, 3))

    once(write_cells, "in.csv", FLOATS)
    assert_same(compute(median, "in.csv", split_size=9000), median(FLOATS))


@pytest.mark.parametrize("output", ["out.npy", "out.csv", "out.txt"])
def test_other_outputs(once, output):
    once(write_cells, "in.csv", FLOATS, "shuffled")
    found = compute("maxpool", "in.csv", output=output, **SMALL)
    assert_same(found, reference.pool(FLOATS, "max", 2))
