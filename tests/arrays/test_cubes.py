"""netCDF, Zarr and sparse archives, against xarray and SciPy."""

import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

import mpimr as mr
from harness import assert_same, cli, compute, write_cells
from mpimr._formats import zarr as zarr_format

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def cube():
    random = np.random.default_rng(0)
    values = random.random((12, 3, 10, 14), np.float32)
    values[..., :3, :5] = values[0, 0, 7, 7] = np.nan
    coordinates = {
        "time": xr.date_range("2000-01-01", periods=12, freq="MS", calendar="noleap"),
        "level": [850, 500, 200],
        "lat": ("lat", np.linspace(-45, 45, 10), {"units": "degrees_north"}),
        "lon": ("lon", 2.5 * np.arange(14), {"units": "degrees_east"}),
        "area": (("lat", "lon"), random.random((10, 14))),
        "height": 2.0,
    }
    sst = ("time", "level", "lat", "lon"), values, {"units": "K"}
    return xr.Dataset({"sst": sst}, coordinates, {"title": "a cube"})


SAVERS = {
    "plain.nc": lambda it, name: it.to_netcdf(name),
    "classic.nc": lambda it, name: it.to_netcdf(name, format="NETCDF3_CLASSIC"),
    "zlib.nc": lambda it, name: it.to_netcdf(
        name, encoding={"sst": {"zlib": True, "chunksizes": (12, 1, 3, 3)}}
    ),
    "zstd.nc": lambda it, name: it.to_netcdf(name, encoding={"sst": {"compression": "zstd"}}),
    "2.zarr": lambda it, name: it.to_zarr(
        name, zarr_format=2, encoding={"sst": {"chunks": (5, 2, 4, 14)}}
    ),
    "3.zarr": lambda it, name: it.to_zarr(name, zarr_format=3),
}


def opened(name):
    with xr.open_dataset(name) as file:
        return file.load()


@pytest.mark.parametrize(
    ("output", "compress"), [("o.nc", False), ("o.nc", True), ("o.zarr", False), ("o.zarr", True)]
)
@pytest.mark.parametrize("name", SAVERS)
def test_xarray_opens_what_it_would_have_computed(cube, name, output, compress):
    SAVERS[name](cube, name)
    options = {"window": "time=5,lat=2,lon=4", "ceil": True, "compress": compress}
    values = compute("avgpool", name, output=output, memory_per_rank="16K", **options)
    cube["time"] = range(12)  # xarray cannot pad this calendar
    expected, found = cube.coarsen(time=5, lat=2, lon=4, boundary="pad").mean(), opened(output)
    xr.testing.assert_allclose(
        found.drop_vars(["time", "area"]), expected.drop_vars(["time", "area"])
    )
    np.testing.assert_allclose(found.area, expected.area)
    assert found.time.dt.calendar == "noleap" and found.time.dt.dayofyear.values.tolist() == [
        61,
        213,
        320,
    ]
    assert (found.sst.attrs, found.attrs) == (cube.sst.attrs, cube.attrs)
    assert_same(values, found.sst.values)


@pytest.mark.parametrize("output", ["o.nc", "o.zarr", "o.tif"])
@pytest.mark.parametrize("source", ["in.npy", "in.csv"])
def test_ranks_compress_their_own_chunks(source, output):
    values = np.random.default_rng(0).integers(0, 99, (600, 330))
    np.save("in.npy", values)
    write_cells("in.csv", values)
    cli("run", "convert", source, "--compress", "--memory-per-rank=8M", "-o", output, ranks=3)
    assert_same(compute("convert", output, output="back.npy"), values)
    assert sorted(os.listdir()) == ["back.npy", "in.csv", "in.npy", output]


def test_a_filter_keeps_the_coordinates(cube):
    cube["lat"] = cube.lat**3
    cube.to_netcdf("in.nc")
    compute("conv2d", "in.nc", kernel="box:3", padding="same", output="between.h5")
    compute("maxpool", "between.h5", window="time=all", output="o.nc")
    found = opened("o.nc")
    assert_same(found.lat.values, cube.lat.values)
    assert found.sizes["time"] == 1 and found.result.attrs["units"] == "K"


def test_files_are_joined_in_order_of_time(cube):
    Path("days").mkdir()
    for day in range(12):
        cube.isel(time=[day]).to_netcdf(f"days/{day}.nc")  # each counts from its own date
    compute("convert", "days/*.nc:/sst", output="o.zarr")
    xr.testing.assert_equal(opened("o.zarr"), cube)
    cube.assign_coords(lon=cube.lon + 1).to_netcdf("days/other.nc")
    with pytest.raises(mr.Error, match=r"other.nc lie on different grids: their values of lon"):
        compute("convert", "days/*.nc:/sst")


def test_the_choice_of_a_variable(cube):
    cube["mask"] = ("lat", "lon"), np.ones((10, 14))
    cube.to_netcdf("in.nc")
    assert compute("maxpool", "in.nc", window="time=all").shape == (1, 3, 10, 14)
    assert compute("maxpool", "in.nc", window="3x2x2").shape == (12, 1, 5, 7)
    with pytest.raises(mr.Error, match=r"2 datasets with the axes lat.*/mask \(lat=10, lon=14\)"):
        compute("maxpool", "in.nc", window="lat=2")
    with pytest.raises(mr.Error, match=r"in.nc: .* no axis depth; its axes are time=12, level=3"):
        compute("maxpool", "in.nc:/sst", window="depth=2")


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_unwritten_and_unsigned_cells(format):
    with netCDF4.Dataset("in.nc", "w", format=format) as file:
        file.createDimension("y", 2), file.createDimension("x", 2)
        (floats := file.createVariable("f", "f4", ("y", "x"))).missing_value = np.float32(-1)
        floats[0] = [4, -1]
        (small := file.createVariable("b", "i1", ("y", "x")))[:] = -56
        small._Unsigned = "True"
    assert compute("avgpool", "in.nc:/f").tolist() == [[4]]
    assert compute("avgpool", "in.nc:/b").tolist() == [[200]]


def test_damaged_and_huge_chunks(cube):
    SAVERS["classic.nc"](cube, "cut.nc")
    os.truncate("cut.nc", os.path.getsize("cut.nc") - 200)
    with pytest.raises(mr.Error, match=r"cut.nc is cut short"):
        compute("maxpool", "cut.nc")
    SAVERS["2.zarr"](cube, "in.zarr")
    Path("in.zarr/sst/0.0.0.0").write_bytes(b"torn" * 9)
    with pytest.raises(mr.Error, match=r"in.zarr cannot be read as Zarr"):
        compute("maxpool", "in.zarr")
    zarr.create_array("huge.zarr", shape=(9000, 9000), chunks=(9000, 9000), dtype="f8")
    with pytest.raises(mr.Error, match="chunks of 9000x9000"):
        compute("maxpool", "huge.zarr", memory_per_rank="256M")


def test_a_store_of_pickles_is_not_loaded():
    zarr.create_array("in.zarr", data=np.ones((2, 2)), zarr_format=2, compressors={"id": "pickle"})
    with pytest.raises(mr.Error, match="pickle"):
        compute("maxpool", "in.zarr")


@pytest.mark.parametrize("chunks", [(1, 60, 60), (60, 5, 5), (16, 16, 16)])
@pytest.mark.parametrize("window", ["4", "3x3x3", "allx1x1"])
def test_each_chunk_is_decoded_about_once(chunks, window, monkeypatch):
    stored = zarr.create_array("in.zarr", data=np.ones((60, 60, 60)), chunks=chunks)
    decoded, decode = [], zarr_format._ZarrArray.decode
    monkeypatch.setattr(
        zarr_format._ZarrArray, "decode", lambda *it: decoded.append(0) or decode(*it)
    )
    assert compute("maxpool", "in.zarr", window=window, memory_per_rank="8M").all()
    assert len(decoded) <= 1.3 * stored.nchunks


def test_only_a_store_is_replaced():
    compute("convert", np.ones((2, 2)), output="o.zarr")
    assert_same(compute("convert", np.eye(3), output="o.zarr/"), np.eye(3))
    Path("mine.zarr").mkdir(), Path("mine.zarr/notes").touch()
    with pytest.raises(mr.Error, match="holds notes"):
        compute("convert", np.eye(3), output="mine.zarr")
    Path("mine.zarr/zarr.json").write_text("{")
    with pytest.raises(mr.Error, match="holds metadata that cannot be read"):
        compute("convert", np.eye(3), output="mine.zarr")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_archives(layout):
    matrix = scipy.sparse.random(30, 20, 0.2, layout, random_state=0)
    scipy.sparse.save_npz("in.npz", matrix)
    assert_same(compute("convert", "in.npz", split_size=500), matrix.toarray())
    if layout != "coo":
        with h5py.File("in.h5ad", "w") as file:
            file["obsm/X_pca"], file["obs"], file["var"] = np.ones((30, 2)), [], []
            file["X/data"], file["X/indices"], file["X/indptr"] = (
                matrix.data,
                matrix.indices,
                matrix.indptr,
            )
            file["X"].attrs.update({"shape": matrix.shape, "encoding-type": f"{layout}_matrix"})
        assert_same(compute("convert", "in.h5ad"), matrix.toarray())


def test_a_cool_file_is_one_triangle():
    with h5py.File("in.cool", "w") as file:
        file["bins/start"], file["pixels/count"] = [0, 5, 10], [7, 8]
        file["pixels/bin1_id"], file["pixels/bin2_id"] = [0, 1], [2, 1]
    assert compute("convert", "in.cool").tolist() == [[0, 0, 7], [0, 8, 0], [7, 0, 0]]


@pytest.mark.parametrize("order", "CF")
def test_a_dense_archive(order):
    values = np.random.default_rng(0).random((500, 3, 200)).copy(order)
    np.savez_compressed("in.npz", values=values, weights=np.ones(3))
    assert_same(compute("convert", "in.npz"), values)


def test_hdf5_with_a_user_block_and_open_in_the_caller(capfd):
    with h5py.File("in.h5", "w", userblock_size=4096) as file:
        file["a"] = np.eye(3)
        file.flush()
        assert_same(mr.run("convert", "in.h5", output="o.npy", separator=";").read(), np.eye(3))
        assert file["a"][0, 0] == 1
    assert "ignored --separator" in capfd.readouterr().err


def test_an_unknown_binary_format():
    Path("in.mat").write_bytes(b"MATLAB 5.0" + bytes(300))
    with pytest.raises(mr.Error, match=r"in.mat is binary"):
        compute("maxpool", "in.mat")
