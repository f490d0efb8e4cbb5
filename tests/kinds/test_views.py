"""Selections, variables and joined files, against xarray."""

import h5py
import numpy as np
import pytest
import xarray as xr
from corpora import run
from cubes import cube, result

from harness import compute, stops


@pytest.mark.parametrize("output", ["a.nc", "a.zarr"])
@pytest.mark.parametrize("job", ["convert", "maxpool"])
def test_views_and_chunks(job, output):
    tas = cube(1, chunks=(1, 6, 8))
    options = {
        "select": ["lat=-45:45", "time=2003-03:2004"],
        "transpose": "lon,time,lat",
        "chunks": "lon=3,lat=2",
    }
    found = result(
        job,
        "tas.nc",
        output=output,
        memory_per_rank="256K",
        **options,
        **{"window": 1} if job != "convert" else {},
    )
    expected = tas.sel(lat=slice(45, -45), time=slice("2003-03", "2004")).transpose(
        "lon", "time", "lat"
    )
    xr.testing.assert_identical(found, expected)
    assert tuple(found.encoding.get("chunks") or found.encoding["chunksizes"]) == (
        3,
        found.sizes["time"],
        2,
    )


@pytest.mark.parametrize("output", ["a.nc", "a.zarr"])
def test_several_variables(output):
    tas = cube(steps=200)
    (
        both := xr.Dataset({"tas": tas, "pr": (tas.isel(lon=0, drop=True) - 280).drop_encoding()})
    ).to_netcdf("both.nc")
    for variables in "all", ["pr", "tas"]:
        run("aggregate", "both.nc", output=output, by="time.month", stat="max", variables=variables)
        xr.testing.assert_equal(xr.load_dataset(output), both.groupby("time.month").max())
    assert result("convert", "both.nc", variables="pr").name == "pr"


def test_a_product_checks_its_inner_coordinate():
    (left := xr.DataArray(np.eye(3), {"s": [1, 2, 3], "p": [1, 2, 4]})).to_netcdf("a.nc")
    left[::-1].to_netcdf("b.nc")
    with stops("differ in their values of s"):
        compute("matmul", "a.nc", "b.nc", transpose_left=True)


def test_a_coordinate_can_be_one_of_several_variables():
    lat = ("y", "x"), np.arange(6.0).reshape(2, 3), {"standard_name": "latitude"}
    xr.Dataset({"tas": (("y", "x"), np.ones((2, 3))), "lat": lat}).to_netcdf("a.nc")
    run("convert", "a.nc", output="b.nc", variables="tas,lat")
    assert xr.load_dataset("b.nc").lat.values.tolist() == lat[1].tolist()


def test_joined_files_have_all_their_bounds():
    halves = {"north": [[0, 10], [10, 90]], "south": [[-90, -60], [-60, 0]]}
    for name, edges in halves.items():
        lat = "lat", np.mean(edges, 1), {"bounds": "edges"}
        ones = xr.DataArray(
            np.full((2, 2), 100, "i2"), {"lat": lat, "lon": [90.0, 270]}, ("lat", "lon")
        )
        xr.Dataset({"v": ones, "edges": (("lat", "two"), edges)}).to_netcdf(f"{name}.nc")
    options = {"over": "lat,lon", "weights": "area", "stat": "sum"}
    whole = 100 * 4 * np.pi * 6_371_000**2  # which is over 2**53, but no sum of integers
    assert compute("aggregate", "*.nc", **options) == pytest.approx(whole)
    share = np.sin(np.radians(60)) / 2
    assert compute("aggregate", "*.nc", select="lat=-30", **options) == pytest.approx(whole * share)


@pytest.mark.parametrize("output", ["a.nc", "a.zarr"])
def test_variables_with_no_axes_keep_their_names(output):
    with h5py.File("in.h5", "w") as file:
        file.update(a=np.eye(4), b=np.full((4, 4), 7.0), longer=np.ones((6, 4)))
    run("maxpool", "in.h5", output=output, variables="a,b")
    found = xr.load_dataset(output)
    assert {name: found[name].values.tolist() for name in found} == {
        "a": [[1, 0], [0, 1]],
        "b": [[7, 7], [7, 7]],
    }
    with stops("the axis y has the length 3 for longer, and 2 for a"):
        run("maxpool", "in.h5", output=output, variables="longer,a")
