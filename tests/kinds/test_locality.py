"""A function of blocks that looks along a cut axis stops the job, and no other does."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import mpimr as mr
from harness import compute, stops

# Blocks of one map each, and of several; the first maps are all alike, and tell nothing.
each_cut = pytest.mark.parametrize("budget", ["200K", "2M"])
VALUES = (280 + np.random.default_rng(0).normal(size=(40, 50, 50))).astype(np.float32)
VALUES[:12] = 0


@pytest.fixture(autouse=True)
def _cube():
    cube = xr.DataArray(VALUES, dims=("time", "lat", "lon"), name="tas")
    cube.to_netcdf("tas.nc", encoding={"tas": {"chunksizes": (1, 50, 50)}})


@each_cut
@pytest.mark.parametrize(
    "function, rules, axes",
    [
        (lambda x: x - x.mean("time"), {}, "time"),
        (lambda x: x.cumsum("time"), {"whole": "lat,lon"}, "time"),
        (lambda x: x.shift(time=-1), {}, "time"),
        (lambda x: x > x.median(), {}, "lat and lon"),
        (lambda x: x - x.mean("lon"), {"whole": "time"}, "lon"),
        (lambda x: ndimage.maximum_filter(x, 5), {"halo": 1}, ""),
    ],
)
def test_a_look_along_a_cut_axis_stops_the_job(function, rules, axes, budget):
    with stops("looks along", axes, "Name that in `whole`"):
        compute(mr.blockwise(**rules)(function), "tas.nc", memory_per_rank=budget)


def in_place(x):
    x -= 273
    mr.increment("seen", x.size)
    return x


@each_cut
@pytest.mark.parametrize(
    "function, rules",
    [
        (in_place, {}),
        (lambda x: x - x.mean("time"), {"whole": "time"}),
        (lambda x: ndimage.uniform_filter(x, 3), {"halo": 1}),
        (lambda x: np.fft.irfft(np.fft.rfft(x.values)), {"whole": "lon"}),
        (
            lambda x: x.values.reshape(-1, 2, *x.shape[1:]).max(1).repeat(2, 0),
            {"align": {"time": 2}},
        ),
    ],
)
def test_a_local_function_passes(function, rules, budget):
    job = mr.blockwise(**rules)(function)
    result = mr.run(job, "tas.nc", memory_per_rank=budget, quiet=True)
    expected = function(xr.load_dataarray("tas.nc")) if function is not in_place else VALUES - 273
    np.testing.assert_allclose(result.read(), expected, atol=1e-3)
    assert result.counters.get("seen", VALUES.size) == VALUES.size


def test_noise_and_blocks_that_stand_alone_pass():
    noisy = mr.blockwise()(lambda x: x + np.random.default_rng().random(x.shape))
    assert 0.4 < (compute(noisy, "tas.nc", memory_per_rank="2M") - VALUES).mean() < 0.6
    centred = mr.blockwise(local=False)(lambda x: x - x.mean())
    assert abs(compute(centred, "tas.nc", memory_per_rank="2M").mean()) < 1e-3
