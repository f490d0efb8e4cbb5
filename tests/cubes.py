"""Labelled arrays as other programs write them, and results as xarray reads them."""

from functools import partial

import numpy as np
import pytest
import rasterio
import xarray as xr
from corpora import run
from rasterio.transform import Affine

slow = partial(pytest.param, marks=pytest.mark.slow)


CALENDARS = "standard", "360_day", "noleap", "all_leap"


def cube(seed=0, path="tas.nc", chunks=None, steps=800, dtype="f4"):
    """Days from 2003 on, so with a leap year, but for two months; and with gaps."""
    draw = np.random.default_rng(seed)
    days = np.delete(np.arange(steps + 70), np.s_[100:170]) + 0.5 * draw.integers(2, size=steps)
    values = (280 + 9 * draw.normal(size=(steps, 6, 8))).astype(dtype)
    if dtype == "f4":
        values[draw.random(values.shape) < 0.1] = values[:, 0, 0] = np.nan
    time = {"units": "days since 2003-02-10", "calendar": CALENDARS[seed % 4]}
    coordinates = {
        "time": ("time", days, time),
        "lat": ("lat", np.arange(75.0, -90, -30), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(0.0, 360, 45), {"units": "degrees_east"}),
    }
    chunks = chunks or [int(draw.choice([1, 3, n // 2, n])) for n in values.shape]
    array = xr.DataArray(values, coordinates, [*coordinates], "tas", {"units": "K"})
    array.to_netcdf(path, encoding={"tas": {"chunksizes": chunks, "zlib": True}})
    return xr.load_dataarray(path)


def result(job, *inputs, output="out.nc", **options):
    run(job, *inputs, output=output, **options)
    return xr.load_dataarray(output)


def assert_alike(found, expected):
    xr.testing.assert_allclose(found, expected.drop_encoding(), rtol=3e-5, atol=2e-4)
    assert (found.dims, found.dtype) == (expected.dims, expected.dtype)


def raster(path, values, nodata=None, left=0, crs="EPSG:32633"):
    place = {"crs": crs, "transform": Affine(10, 0, left, 0, -10, 0), "nodata": nodata}
    sides = {"count": len(values), "height": values.shape[1], "width": values.shape[2]}
    with rasterio.open(
        path, "w", dtype=values.dtype, tiled=True, blockxsize=16, blockysize=16, **place, **sides
    ) as file:
        file.write(values)
