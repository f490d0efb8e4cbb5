"""`aggregate`, `blockwise` and the views, against xarray."""

import re
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray as xr
from corpora import run, run_in_pieces
from rasterio.transform import Affine
from scipy import ndimage, sparse

import mpimr as mr
from harness import cli, compute, on_two_ranks_in_ci, stops
from records import rows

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


def raster(path, values, nodata=None, left=0, crs="EPSG:32633"):
    place = {"crs": crs, "transform": Affine(10, 0, left, 0, -10, 0), "nodata": nodata}
    sides = {"count": len(values), "height": values.shape[1], "width": values.shape[2]}
    with rasterio.open(
        path, "w", dtype=values.dtype, tiled=True, blockxsize=16, blockysize=16, **place, **sides
    ) as file:
        file.write(values)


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


@mr.blockwise(whole="time")
def anomalies(tas):
    return tas.groupby("time.month") - tas.groupby("time.month").mean()


@pytest.mark.parametrize(
    ("seed", "ranks", "output"), [(0, None, "a.nc"), (1, 3, "a.zarr"), (2, None, "a.zarr")]
)
def test_blocks_across_the_chunks(seed, ranks, output):
    tas = cube(seed, chunks=(1, 6, 8) if seed < 2 else (800, 2, 2))
    done = run(anomalies, "tas.nc", output=output, memory_per_rank="256K", ranks=ranks)
    assert bool(done.counters["shuffled_records"]) == (seed < 2)  # Zarr takes blocks as they are
    assert_alike(xr.load_dataarray(output), anomalies(tas))


def test_blocks_resume():
    tas = cube(chunks=(1, 6, 8), steps=200)
    assert run_in_pieces(anomalies, "tas.nc", output="a.nc", memory_per_rank="64K")[1] > 2
    assert_alike(xr.load_dataarray("a.nc"), anomalies(tas))


@pytest.mark.parametrize(
    "function",
    [
        lambda tas: tas.resample(time="MS").max(),
        lambda tas: tas.astype(float).quantile([0.1, 0.9], "time"),
        lambda tas: tas.groupby("time.season").mean().transpose("lon", "season", "lat"),
        lambda tas: tas.isel(time=3),
        lambda tas: (tas > 280).sum("time") * tas.lat,
    ],
)
def test_whole_axes_may_change(function):
    tas = cube(1, steps=200)
    assert_alike(
        result(mr.blockwise(whole="time")(function), "tas.nc", memory_per_rank="64K"), function(tas)
    )


def test_inputs_are_cut_alike():
    tas = cube(steps=200)
    (mean := tas.mean("time").T).to_netcdf("mean.nc")
    less = mr.blockwise(setup={"factor": lambda: 2})(
        lambda tas, mean, *, factor: tas - factor * mean
    )
    assert_alike(result(less, "tas.nc", "mean.nc", memory_per_rank="16K"), tas - 2 * mean)
    mean.assign_coords(lat=-mean.lat).to_netcdf("flipped.nc")
    with stops("their values of lat differ"):
        result(less, "tas.nc", "flipped.nc")


@on_two_ranks_in_ci
def test_a_halo_and_blocks_for_a_mapper(ranks):
    np.save("v.npy", volume := np.random.default_rng(0).random((30, 40, 50)))
    options = {"memory_per_rank": "512K", "ranks": ranks}
    smooth = mr.blockwise(halo=4, align={"row": 5})(
        lambda v: ndimage.gaussian_filter(v.values, 1) + v.row.values[:, None]
    )
    assert np.array_equal(
        compute(smooth, "v.npy", **options),
        ndimage.gaussian_filter(volume, 1) + np.arange(40)[:, None],
    )
    np.save("x.npy", x := volume.reshape(-1, 5))
    gram = mr.job(input=mr.blocks(whole="col"), reduce=mr.sum)(
        lambda x: [(None, x.values.T @ x.values)]
    )
    np.testing.assert_allclose(compute(gram, "x.npy", **options)["value"][0], x.T @ x)
    np.testing.assert_allclose(
        compute("matmul", "x.npy", "x.npy", transpose_left=True, **options), x.T @ x
    )
    sparse.save_npz("s.npz", s := sparse.random_array((9, 5), density=0.4, rng=0))
    np.testing.assert_allclose(compute("matmul", "x.npy", "s.npz", transpose_right=True), x @ s.T)


def test_a_raster_keeps_its_place():
    raster("a.tif", values := np.random.default_rng(0).random((3, 40, 50), "f4"), left=70)
    run(
        mr.blockwise(whole="band")(lambda a: a.median("band")),
        "a.tif",
        output="b.tif",
        select="x=100:300",
        memory_per_rank="64K",
    )
    with rasterio.open("b.tif") as file:
        assert (file.transform.c, file.crs) == (100, "EPSG:32633")
        assert np.array_equal(file.read(1), np.median(values, 0)[:, 3:23])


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


def test_a_stencil_takes_side_data():
    job = mr.stencil(window=1, side={"table": lambda *, top=0: np.arange(9) + top})(
        lambda tile, *, table: table[tile]
    )
    assert compute(job, np.array([[1, 2], [3, 4]]), top=10).tolist() == [[11, 12], [13, 14]]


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


def test_what_blockwise_refuses():
    cube(steps=200, chunks=(200, 1, 8))
    for function, fault in [
        (lambda tas: tas.mean("lat"), "Only the axes that `whole` names may change"),
        (lambda tas: tas.values.ravel(), "gave a ndarray of"),
        (lambda tas: tas.isel(lon=slice(None, None, -1)), "changed the coordinate lon"),
        (lambda tas: tas[: int(tas.lat[0] > 0) + 1], "for some blocks than for others"),
    ]:
        with stops(fault):
            run(
                mr.blockwise(whole="time")(function), "tas.nc", output="a.nc", memory_per_rank="64K"
            )
    np.save("large.npy", np.zeros((400_000, 2)))
    with stops("the least block, of row=400000, col=1", "needs --memory-per-rank 13M"):
        run(mr.blockwise(whole="row")(abs), "large.npy", output="a.npy", memory_per_rank="1M")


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


def test_a_function_may_crop_and_flip_a_map():
    raster("a.tif", values := np.arange(48, dtype="f4").reshape(1, 6, 8), left=70)
    crop = mr.blockwise(whole="y,x")(lambda a: a.isel(y=slice(3, 0, -1), x=slice(2, 5)))
    run("convert", run(crop, "a.tif", output="b.nc"), output="c.tif")
    for path in run(crop, "a.tif", output="b.tif").path, "c.tif":
        with rasterio.open(path) as file:
            assert (file.crs, file.bounds.left) == ("EPSG:32633", 90)
            assert next(file.sample([(95, -15)])) == values[0, 1, 2]


def test_a_product_checks_its_inner_coordinate():
    (left := xr.DataArray(np.eye(3), {"s": [1, 2, 3], "p": [1, 2, 4]})).to_netcdf("a.nc")
    left[::-1].to_netcdf("b.nc")
    with stops("differ in their values of s"):
        compute("matmul", "a.nc", "b.nc", transpose_left=True)


def test_a_sum_of_integers_is_exact_or_refused():
    np.save("a.npy", [[2**52 + 1] * 3 + [-(2**52)] * 3])
    with stops("2..53"):
        compute("aggregate", "a.npy", over="col", stat="sum")
    np.save("a.npy", [[2**52 + 1, 2**51, -7], [2**50, -(2**50), 1]])
    assert compute("aggregate", "a.npy", over="col", stat="sum").tolist() == [3 * 2**51 - 6, 1]


def test_a_mask_in_another_system_is_refused():
    raster("bands.tif", np.ones((2, 4, 6), "f4"))
    masked = mr.blockwise()(lambda bands, mask: bands * mask)
    raster("mask.tif", np.full((1, 4, 6), 3, "f4"))
    assert (compute(masked, "bands.tif", "mask.tif") == 3).all()
    raster("mask.tif", np.ones((1, 4, 6), "f4"), crs="EPSG:32634")
    with stops("differ in their coordinate systems"):
        compute(masked, "bands.tif", "mask.tif")
    with stops("differ in their coordinate systems"):
        compute("aggregate", "bands.tif", over="x", weights="mask.tif")


def test_zones_of_latitude_need_weights():
    (tas := cube(steps=101).isel(time=0, drop=True)).to_netcdf("map.nc")
    xr.ones_like(tas, int).drop_encoding().to_netcdf("zones.nc")
    with stops("needs --weights"):
        compute("aggregate", "map.nc", zones="zones.nc")
    expected = tas.weighted(np.cos(np.radians(tas.lat))).mean().item()
    assert compute("aggregate", "map.nc", zones="zones.nc", weights="area") == pytest.approx(
        expected
    )


def test_a_changed_longitude_of_two_axes_is_refused():
    lon = xr.Variable(("y", "x"), np.arange(-12.0, 12).reshape(4, 6))
    xr.DataArray(lon.values + 1, {"lon": lon}, ("y", "x"), "v").to_netcdf("a.nc")
    with stops("changed the coordinate lon", "name y and x in `whole`"):
        compute(mr.blockwise()(lambda a: a.assign_coords(lon=a.lon % 360)), "a.nc")
    assert result(mr.blockwise()(lambda a: a.T), "a.nc").lon.variable.broadcast_equals(lon)


def test_a_new_coordinate_is_kept_or_refused():
    xr.DataArray(np.ones((4, 6)), {"y": np.arange(4)}, ("y", "x"), "v").to_netcdf("a.nc")

    def banded(a):
        return a.assign_coords(band=a.y // 2)

    with stops("added the coordinate band", "name y in `whole`", r"drop_vars\('band'\)"):
        compute(mr.blockwise()(banded), "a.nc")
    assert result(mr.blockwise(whole="y")(banded), "a.nc").band.values.tolist() == [0, 0, 1, 1]


def test_a_functions_own_gaps_are_no_data():
    raster("a.tif", np.array([[[-1, 2], [4, 6]]], "f4"))
    positive = run(mr.blockwise()(lambda a: a.where(a > 0)), "a.tif", output="b.tif")
    assert compute("avgpool", positive).tolist() == [[4]]


def test_a_stencils_masked_cells_are_nan():
    job = mr.stencil(window=1)(lambda tile: np.ma.masked_less(tile, 0))
    found = compute(job, np.array([[-5.0, 2], [4, 6]]))
    np.testing.assert_array_equal(found, [[np.nan, 2], [4, 6]])


def test_a_coordinate_can_be_one_of_several_variables():
    lat = ("y", "x"), np.arange(6.0).reshape(2, 3), {"standard_name": "latitude"}
    xr.Dataset({"tas": (("y", "x"), np.ones((2, 3))), "lat": lat}).to_netcdf("a.nc")
    run("convert", "a.nc", output="b.nc", variables="tas,lat")
    assert xr.load_dataset("b.nc").lat.values.tolist() == lat[1].tolist()


def test_a_track_needs_no_weights_by_date():
    time = np.datetime64("2020-01-01", "ns") + np.arange(4) * np.timedelta64(12, "h")
    lat = "time", [10.0, 20, 30, 40], {"units": "degrees_north"}
    xr.DataArray([1.0, 3, 5, 7], {"time": time, "lat": lat}, "time", "sst").to_netcdf("track.nc")
    assert compute("aggregate", "track.nc", per="day").tolist() == [2, 6]


def test_large_integers_with_a_marker_are_exact_or_refused():
    ids = xr.DataArray([[2**53 + 1, -1], [5, 6]], dims=("y", "x"), name="id")
    ids.to_netcdf("a.nc", encoding={"id": {"_FillValue": -1}})
    run("convert", "a.nc", output="b.nc", chunks="y=1")
    found = xr.load_dataarray("b.nc", mask_and_scale=False)
    assert (found.values.tolist(), found.attrs["_FillValue"]) == (ids.values.tolist(), -1)
    for job, options in [
        ("convert", {}),
        ("convert", {"chunks": "y=1", "output_nodata": -2}),
        (mr.blockwise()(abs), {}),
    ]:
        with stops(str(2**53 + 1)):
            run(job, "a.nc", output="b.nc", dtype="int64", **options)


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
