"""Random window jobs against the reference, with budgets and splits that cross every seam."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
import reference
from harness import assert_same, compute, write_cells

JOBS = {"max": "maxpool", "min": "minpool", "mean": "avgpool", "sum": "sumpool"}


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def cases(draw):
    """Saves a matrix, and returns it with its mask, its file and the options that read it."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = rng.integers(1, 48, 2)
    matrix = {
        "bytes": lambda: rng.integers(0, 256, shape),
        "negative": lambda: rng.integers(-40000, -1, shape),
        "large": lambda: rng.integers(-(2**44), 2**44, shape),
        "floats": lambda: rng.normal(size=shape),
        "nan": lambda: rng.choice([np.nan, np.inf, -np.inf, *range(200)], shape),
    }[draw(st.sampled_from(["bytes", "negative", "large", "floats", "nan"]))]()
    options = {
        "memory_per_rank": draw(st.sampled_from(["4K", "64K", "200K", "64M"])),
        "split_size": draw(st.sampled_from([97, 3000, None])),
    }
    valid = keep = None
    if draw(st.booleans()) and draw(st.booleans()):
        valid = rng.random(shape) < 0.6
        matrix[~valid], options["nodata"] = -99999, -99999

    form = draw(st.sampled_from(["rows", "rows", "columns", "shuffled", "npy", "fortran"]))
    if form in ("npy", "fortran"):
        np.save("in.npy", np.asfortranarray(matrix) if form == "fortran" else matrix)
        return matrix, valid, "in.npy", options
    if draw(st.booleans()) and draw(st.booleans()):
        keep = rng.random(shape) < draw(st.sampled_from([0.1, 0.995]))
        keep[-1, -1] = True
        matrix[~keep] = 0
        if valid is not None:
            valid |= ~keep
        if draw(st.booleans()):
            valid, options["missing"] = keep if valid is None else valid & keep, "skip"
    write_cells("in.csv", matrix, form, keep)
    return matrix, valid, "in.csv", options


def check(expected, job, path, **options):
    if expected.size:
        assert_same(compute(job, path, **options), expected)
    else:
        with pytest.raises(mr.Error, match="does not fit"):
            compute(job, path, **options)


@settings(max_examples=250)
@given(cases(), st.sampled_from(list(JOBS)), pairs(1, 9), pairs(1, 11), pairs(0, 4), st.booleans())
def test_pooling(case, how, window, stride, padding, ceil):
    matrix, valid, path, options = case
    padding = tuple(min(p, k // 2) for p, k in zip(padding, window, strict=True))
    shape = {"window": window, "stride": stride, "padding": padding, "ceil": ceil}
    check(reference.pool(matrix, how, **shape, valid=valid), JOBS[how], path, **shape, **options)


@settings(max_examples=150)
@given(
    cases(), pairs(1, 6), st.booleans(), pairs(1, 7), pairs(0, 7) | st.just("same"), st.booleans()
)
def test_filtering(case, size, real, stride, padding, ceil):
    matrix, valid, path, options = case
    rng = np.random.default_rng(size)
    kernel = rng.normal(size=size) if real else rng.integers(-9, 10, size)
    shape = {"stride": 1 if padding == "same" else stride, "padding": padding, "ceil": ceil}
    expected = reference.conv2d(matrix, kernel, **shape, valid=valid)
    check(expected, "conv2d", path, kernel=kernel, **shape, **options)
