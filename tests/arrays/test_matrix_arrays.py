"""Matrices in binary files: .npy, HDF5, netCDF-4, TIFF and sparse results."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import tifffile

import mpimr as mr
import reference
from harness import assert_same, compute, python, sample

SCALE, TIE_POINTS, TRANSFORM, KEYS, NODATA = 33550, 33922, 34264, 34735, 42113  # tags of GeoTIFF
M = np.random.default_rng(0).integers(-999, 999, (37, 45)).astype(np.int16)
HOLES = np.random.default_rng(1).random(M.shape) < 0.2
SMALL = {"memory_per_rank": "64K", "split_size": 500}


def hdf5(name, values, attributes=(), **storage):
    with h5py.File(name, "w") as file:
        file.create_dataset("grid/z", data=values, **storage).attrs.update(attributes)
    return name


def tiff(name, values, tags=(), **storage):
    tifffile.imwrite(name, values, photometric="minisblack", extratags=tags, **storage)
    return name


def npy(name, values):
    np.save(name, values)
    return name


STORES = {
    "big.npy": lambda name, m: npy(name, m.astype(m.dtype.newbyteorder(">"))),
    "fortran.npy": lambda name, m: npy(name, np.asfortranarray(m)),
    "plain.h5": hdf5,
    "chunked.h5": lambda name, m: hdf5(
        name, m.astype(m.dtype.newbyteorder(">")), chunks=True, compression="gzip", shuffle=True
    ),
    "plain.tif": lambda name, m: tiff(name, m, byteorder=">"),
    "strips.tif": lambda name, m: tiff(name, m, compression="lzw", rowsperstrip=5, predictor=True),
    "tiles.tif": lambda name, m: tiff(name, m, tile=(16, 32), bigtiff=True, byteorder=">"),
    "packed-tiles.tif": lambda name, m: tiff(name, m, tile=(16, 16), compression="zlib"),
}


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize("values", [M, np.stack([M, -M]).astype("f") / 8], ids=["matrix", "stack"])
def test_every_store_converts(name, values):
    assert_same(compute("convert", STORES[name](name, values), **SMALL), values)


def test_every_store_on_three_ranks():
    names = [store(name, M) for name, store in STORES.items()]
    Path("each.py").write_text(
        "import sys, mpimr as mr\n"
        "for name in sys.argv[1:]:\n"
        f"    mr.run('sumpool', name, output=name + '.tif', window=5, stride=3, **{SMALL})\n"
    )
    python("each.py", *names, ranks=3)
    for name in names:
        assert_same(tifffile.imread(name + ".tif"), reference.pool(M, "sum", 5, 3))


@pytest.mark.parametrize("storage", [{}, {"compression": "zlib", "tile": (16, 16)}])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_bands_are_channels(storage, planes):
    bands = np.stack([M, M + 1, M + 2]).astype(np.uint8)
    stored = np.moveaxis(bands, 0, -1) if planes == "contig" else bands
    tifffile.imwrite("rgb.tif", stored, photometric="rgb", planarconfig=planes, **storage)
    assert_same(compute("convert", "rgb.tif", **SMALL), bands)


def test_a_tiff_of_one_bit_and_one_with_overviews():
    np.testing.assert_array_equal(compute("convert", tiff("mask.tif", HOLES)), HOLES)
    with tifffile.TiffWriter("pyramid.tif") as file:
        file.write(M, tile=(16, 16), metadata=None)
        file.write(M[::2, ::2], tile=(16, 16), metadata=None, subfiletype=1)
    assert_same(compute("convert", "pyramid.tif"), M)


def test_pages_that_were_written_one_by_one():
    for page in (M, M + 1):
        tiff("pages.tif", page, append=True)
    assert_same(compute("convert", "pages.tif"), np.stack([M, M + 1]))
    tiff("pages.tif", M[:9], append=True)
    with pytest.raises(mr.Error, match="images that differ"):
        compute("convert", "pages.tif")


def marked(marker, dtype=np.int16):
    return np.where(HOLES, marker, M).astype(dtype)


def tagged(text):
    return [(NODATA, "s", 0, text, True)]


LOWEST = np.finfo("f").min
MARKED = {
    "fill": lambda: hdf5("m.nc", marked(-32768), {"_FillValue": np.int16([-32768])}),
    "missing": lambda: hdf5("m.nc", marked(-9999.9, "f"), {"missing_value": -9999.9}),
    "both": lambda: hdf5("m.nc", marked(1e20, "f"), {"_FillValue": np.nan, "missing_value": 1e20}),
    "default fill": lambda: hdf5("m.nc", marked(9.96921e36, "f"), fillvalue=np.float32(9.96921e36)),
    "tag": lambda: tiff("m.tif", marked(-32768), tagged("-32768")),
    "nan tag": lambda: tiff("m.tif", marked(np.nan, "f"), tagged("nan")),
    "rounded tag": lambda: tiff("m.tif", marked(LOWEST, "f"), tagged("-3.40282e+38")),
    "overflowing tag": lambda: tiff("m.tif", marked(LOWEST, "f"), tagged("-3.402823466385289e+38")),
}


@pytest.mark.parametrize("name", MARKED)
def test_no_data_is_never_averaged(name):
    windows = np.ma.array(M, mask=HOLES)[:36].reshape(12, 3, 15, 3)
    found = compute("avgpool", MARKED[name](), window=3, output="out.tif")
    np.testing.assert_allclose(found, windows.mean((1, 3)), rtol=1e-6)
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].tags[NODATA].value == "nan"


def test_packed_netcdf():
    attributes = {"_FillValue": np.int16(-32768), "scale_factor": [0.01], "add_offset": [273.15]}
    with h5py.File(hdf5("t.nc", marked(-32768), attributes, chunks=(8, 8)), "a") as file:
        file["lat"], file["lat_bnds"] = np.arange(37), np.zeros((37, 2))
    expected = np.where(HOLES, np.nan, M * 0.01 + 273.15)
    assert_same(compute("convert", "t.nc", **SMALL), expected)
    overridden = compute("convert", "t.nc", nodata=M[0, 0])
    assert_same(np.isnan(overridden), marked(-32768) == M[0, 0])


def test_choosing_a_dataset():
    with h5py.File(hdf5("two.h5", M), "a") as file:
        file["other"] = M.T
    assert_same(compute("convert", "two.h5:/other"), M.T)
    for name in ("two.h5", "two.h5:/absent", "two.h5:/grid"):
        with pytest.raises(
            mr.Error, match=r"name one as two\.h5:/path, from /grid/z \(37x45\), /other"
        ):
            compute("convert", name)


@pytest.mark.parametrize("name", STORES)
def test_a_file_that_is_cut_short(name):
    path = Path(STORES[name](name, M))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(mr.Error, match=f"^{name} (is cut short|cannot be read)"):
        compute("convert", name)


@pytest.mark.parametrize(
    ("values", "fault"), [(M * 1j, "holds complex"), (M.astype(object), "object"), (M[0], "shape")]
)
def test_arrays_that_are_no_matrix(values, fault):
    with pytest.raises(mr.Error, match=fault):
        compute("convert", npy("m.npy", values))


def centre(path, row, col):
    """Of a pixel, on the map."""
    with rasterio.open(path) as file:
        return file.transform * (col + 0.5, row + 0.5)


@pytest.mark.parametrize("pixel_is", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize(
    "place",
    [
        {SCALE: (30, 20, 0), TIE_POINTS: (2, 1, 0, 5000, 9000, 0)},
        {TRANSFORM: (30, 4, 0, 5000, 3, -20, 0, 9000, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
)
def test_a_geotiff_keeps_its_place(place, pixel_is):
    tags = [(code, "d", len(value), value, True) for code, value in place.items()]
    tiff("in.tif", M, [*tags, (KEYS, "H", 8, (1, 1, 0, 1, 1025, 0, 1, pixel_is), True)])
    layers = ["conv2d --kernel box:3", "maxpool --window 2"]
    for job, options, middle in [  # in the input, of the window that gives the pixel 1,2
        ("avgpool", {"window": "5x4", "stride": "3x2", "padding": 1}, (4, 4.5)),
        ("conv2d", {"kernel": "sobel-x", "padding": "same"}, (1, 2)),
        ("pipeline", {"layer": layers}, (3.5, 5.5)),
    ]:
        compute(job, "in.tif", output="out.tif", **options)
        np.testing.assert_allclose(centre("out.tif", 1, 2), centre("in.tif", *middle))


def test_the_elevation_sample():
    path = sample("olinda_dem_utm25s.tif")
    assert_same(compute("convert", path), tifffile.imread(path))
    compute("avgpool", path, window=3, output="out.tif")
    with rasterio.open(path) as old, rasterio.open("out.tif") as new:
        assert (new.crs, new.transform) == (old.crs, old.transform * rasterio.Affine.scale(3))


@pytest.mark.parametrize("suffix", ["h5", "parquet", "csv", "tsv", "txt"])
def test_a_sparse_result_is_an_input(suffix):
    values = np.pad(M * HOLES / 4, (1, 2))
    compute("convert", npy("m.npy", values), output=f"sparse.{suffix}", sparse=True)
    assert_same(compute("convert", f"sparse.{suffix}", index_base=1, **SMALL), values)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt"])
@pytest.mark.parametrize("width", [1, 3, 4, 5])
def test_a_result_in_text_is_an_input(suffix, width):
    for values in (np.arange(6 * width).reshape(6, width), M[:6, :width] / 1):
        compute("convert", npy("m.npy", values), output=f"m.{suffix}")
        assert_same(compute("convert", f"m.{suffix}"), values)


def test_a_tiff_is_read_without_the_files_that_it_names():
    planes = "".join(
        f'<TiffData FirstC="{n}" IFD="0" PlaneCount="1"><UUID FileName="c{n}.tif">urn:uuid:{n}'
        "</UUID></TiffData>"
        for n in range(2)
    )
    for n in range(2):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image><Pixels DimensionOrder="XYCZT" '
            f'Type="uint8" SizeX="4" SizeY="3" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels>'
            "</Image></OME>"
        )
        plane = np.full((3, 4), n + 1, np.uint8)
        tifffile.imwrite(f"c{n}.tif", plane, description=description, metadata=None)
    assert_same(compute("convert", "c1.tif"), plane)
