"""`aggregate`, against xarray."""

import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from corpora import run, run_in_pieces
from cubes import assert_alike, cube, raster, result, slow

from harness import cli, compute, on_two_ranks_in_ci, stops
from records import rows


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("stat", ["mean", *map(slow, ["sum", "min", "max", "std"])])
def test_statistics_are_xarrays(stat, seed):
    tas = cube(seed, chunks=[(1, 6, 8), (800, 2, 3), (7, 3, 8), (50, 6, 1)][seed % 4])
    asked, grouped = [
        ({"by": "time.month"}, tas.groupby("time.month")),
        ({"by": "time.season"}, tas.groupby("time.season")),
        ({"per": "month"}, tas.resample(time="MS")),
        ({"by": "time.dayofyear"}, tas.groupby("time.dayofyear")),
        ({"per": "year"}, tas.resample(time="YS")),
        ({"by": "time.hour"}, tas.groupby("time.hour")),
        ({"by": "time.year"}, tas.groupby("time.year")),
        ({"per": "day"}, tas.resample(time="1D")),
    ][seed]
    found = result(
        "aggregate", "tas.nc", stat=stat, memory_per_rank=["64K", "1G"][seed % 2], **asked
    )
    assert_alike(found, getattr(grouped, stat)())


@pytest.mark.parametrize("over", ["lat,lon", *map(slow, ["time", "lat", "time,lon", "lon"])])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_whole_axes(over, dtype):
    tas, axes = cube(len(over), dtype=dtype, steps=200), over.split(",")
    for stat in "mean", "sum", "max", "count":
        found = result(
            "aggregate", "tas.nc", over=over, stat=stat, weights="none", memory_per_rank="256K"
        )
        assert_alike(found, getattr(tas, stat)(axes))
    weights = np.cos(np.radians(tas.lat))
    weights.rename("w").to_netcdf("w.nc")
    for stat, given in ("mean", "area"), ("std", "area"), ("sum", "w.nc"):
        found = result(
            "aggregate", "tas.nc", over=over, stat=stat, weights=given, output="out.zarr"
        )
        assert_alike(found, getattr(tas.weighted(weights), stat)(axes))


@pytest.mark.slow
def test_the_same_bits_on_any_ranks_and_after_stops():
    cube(chunks=(5, 3, 8), dtype="f8")
    options = {
        "by": "time.month",
        "over": "lon",
        "stat": "mean,std,count",
        "memory_per_rank": "32K",
    }
    plain = compute("aggregate", "tas.nc", **options)
    assert plain.shape == (3, 12, 6)
    assert np.array_equal(plain, compute("aggregate", "tas.nc", ranks=3, **options))
    found, runs = run_in_pieces("aggregate", "tas.nc", output="again.h5", **options)
    assert runs > 2
    assert np.array_equal(plain, found.read())


@on_two_ranks_in_ci
def test_one_axis_and_tables(ranks):
    tas = cube(steps=150)
    expected, options = tas.max(["lat", "lon"]), {"over": "lat,lon", "stat": "max", "ranks": ranks}
    for output in "a.npy", "a.h5", "a.nc", "a.zarr":
        assert np.array_equal(compute("aggregate", "tas.nc", output=output, **options), expected)
    table = compute("aggregate", "tas.nc", output="a.csv", **options)
    assert np.array_equal(table["time"], expected.time)
    assert np.array_equal(table["tas"], expected)
    assert re.search("shape: +150", cli("info", "a.nc").stdout)
    run("convert", "tas.nc", output="a.parquet", memory_per_rank="16K", ranks=ranks)
    found = pq.read_table("a.parquet").to_pandas().set_index(["time", "lat", "lon"])["tas"]
    assert np.array_equal(found, tas.to_series(), equal_nan=True)
    assert found.index.tolist() == tas.to_series().index.tolist()
    assert rows(
        compute("aggregate", "tas.nc", over="time,lat,lon", stat="count", output="n.csv")
    ) == [(tas.count(),)]


@on_two_ranks_in_ci
def test_zones(ranks):
    draw = np.random.default_rng(0)
    zones = (draw.integers(-3, 40, (1, 10, 9)) * 1001).repeat(7, 1).repeat(5, 2).astype("i4")
    raster("zones.tif", zones, 0)
    raster("dem.tif", heights := draw.integers(100, size=zones.shape, dtype="i2"), 7)
    options = {"zones": "zones.tif", "stat": "mean,count", "memory_per_rank": "64K", "ranks": ranks}
    found = compute("aggregate", "dem.tif", output="a.csv", **options)
    own = {zone: heights[(zones == zone) & (heights != 7)] for zone in np.unique(zones) if zone}
    assert [*found] == ["zone", "mean", "count"]
    assert rows(found) == [(zone, values.mean(), len(values)) for zone, values in own.items()]
    raster("zones.tif", zones, left=5)
    with stops("different grids"):
        compute("aggregate", "dem.tif", output="a.csv", **options)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"over": "level"}, "--over names the axis level, but the array has time, lat, lon"),
        ({"by": "lat.month"}, "lat, in 'degrees_north', cannot be decoded as dates"),
        ({"by": "time.week"}, "one of year, season"),
        ({"over": "lat"}, "needs --weights"),
        ({"per": "year", "select": "time=1999"}, "selects nothing; time goes from 2003-02-10"),
        ({"per": "year", "select": "lon=-50:50"}, "keep within the file's longitudes"),
        ({"per": "year", "select": "lat=50:-50"}, "the lesser end comes first"),
        ({}, "takes one of --by"),
    ],
)
def test_what_aggregate_refuses(options, fault):
    cube(steps=200)
    with stops(fault):
        run("aggregate", "tas.nc", output="a.nc", **options)
    assert not Path("a.nc").exists()


def test_areas_follow_the_bounds_and_the_whole_axis():
    ones = xr.ones_like(cube(steps=101).isel(time=0, drop=True))
    ones.to_netcdf("ones.nc")
    options, sphere = (
        {"over": "lat,lon", "weights": "area", "stat": "sum"},
        4 * np.pi * 6_371_000**2,
    )
    assert compute("aggregate", "ones.nc", select="lat=15,lon=45", **options) == pytest.approx(
        sphere / 32
    )
    ones.lat.attrs["bounds"] = "edges"
    edges = [[90, 80], [80, 70], [70, 0], [0, -20], [-20, -50], [-50, -90]]
    ones.to_dataset().assign(edges=(("lat", "two"), edges)).to_netcdf("ones.nc")
    share = np.sin(np.radians(70)) / 2
    assert compute("aggregate", "ones.nc", select="lat=15", **options) == pytest.approx(
        sphere * share
    )


def test_a_sum_of_integers_is_exact_or_refused():
    np.save("a.npy", [[2**52 + 1] * 3 + [-(2**52)] * 3])
    with stops("2..53"):
        compute("aggregate", "a.npy", over="col", stat="sum")
    np.save("a.npy", [[2**52 + 1, 2**51, -7], [2**50, -(2**50), 1]])
    assert compute("aggregate", "a.npy", over="col", stat="sum").tolist() == [3 * 2**51 - 6, 1]


def test_zones_of_latitude_need_weights():
    (tas := cube(steps=101).isel(time=0, drop=True)).to_netcdf("map.nc")
    xr.ones_like(tas, int).drop_encoding().to_netcdf("zones.nc")
    with stops("needs --weights"):
        compute("aggregate", "map.nc", zones="zones.nc")
    expected = tas.weighted(np.cos(np.radians(tas.lat))).mean().item()
    assert compute("aggregate", "map.nc", zones="zones.nc", weights="area") == pytest.approx(
        expected
    )


def test_a_track_needs_no_weights_by_date():
    time = np.datetime64("2020-01-01", "ns") + np.arange(4) * np.timedelta64(12, "h")
    lat = "time", [10.0, 20, 30, 40], {"units": "degrees_north"}
    xr.DataArray([1.0, 3, 5, 7], {"time": time, "lat": lat}, "time", "sst").to_netcdf("track.nc")
    assert compute("aggregate", "track.nc", per="day").tolist() == [2, 6]
