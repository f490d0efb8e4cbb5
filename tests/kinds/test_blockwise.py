"""Users' functions of blocks, against xarray."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from corpora import run, run_in_pieces
from cubes import assert_alike, cube, raster, result
from scipy import ndimage, sparse

import mpimr as mr
from harness import compute, on_two_ranks_in_ci, stops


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


def test_a_stencil_takes_side_data():
    job = mr.stencil(window=1, side={"table": lambda *, top=0: np.arange(9) + top})(
        lambda tile, *, table: table[tile]
    )
    assert compute(job, np.array([[1, 2], [3, 4]]), top=10).tolist() == [[11, 12], [13, 14]]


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


def test_a_function_may_crop_and_flip_a_map():
    raster("a.tif", values := np.arange(48, dtype="f4").reshape(1, 6, 8), left=70)
    crop = mr.blockwise(whole="y,x")(lambda a: a.isel(y=slice(3, 0, -1), x=slice(2, 5)))
    run("convert", run(crop, "a.tif", output="b.nc"), output="c.tif")
    for path in run(crop, "a.tif", output="b.tif").path, "c.tif":
        with rasterio.open(path) as file:
            assert (file.crs, file.bounds.left) == ("EPSG:32633", 90)
            assert next(file.sample([(95, -15)])) == values[0, 1, 2]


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
