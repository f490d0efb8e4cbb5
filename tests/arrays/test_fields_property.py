"""Files of random conventions, pooled into every format, against the libraries that wrote them."""

import json
import random
from pathlib import Path

import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr

import mpimr as mr
from fuzzing import SEED
from harness import python

pytestmark = pytest.mark.filterwarnings("ignore")
CASES = 12
SYSTEMS = (
    *("EPSG:32633", "EPSG:3035", "EPSG:2263", "EPSG:32633+5773"),
    "+proj=lcc +lat_1=33 +lat_2=45 +lat_0=40 +lon_0=-97 +ellps=GRS80",
)
OUTPUTS = "nc", "zarr", "tif", "h5", "npy"
STATISTICS = {"avgpool": "mean", "maxpool": "max", "minpool": "min", "sumpool": "sum"}

# One start of the ranks runs every case.
RUN = """
import json, mpimr as mr
for job, inputs, options in json.load(open("jobs.json")):
    mr.run(job, *inputs, **options, quiet=True)
"""


def field(draw, shape):
    numbers = np.random.default_rng(draw.getrandbits(32))
    holes = numbers.random(shape) < draw.choice([0, 0.1, 0.7])
    return np.where(holes, np.nan, numbers.integers(0, 800, shape) / 4 + 100)


def grid(draw, height, width):
    """The coordinates of a map, and its coordinate system if they give it a place."""
    rows, cols = np.arange(height), np.arange(width)
    north, east = {"units": "degrees_north"}, {"units": "degrees_east"}
    longitudes = (draw.choice([10, 171]) + 1.5 * cols + 180) % 360 - 180
    kind = draw.choice(["geographic", "curved", "projected"])
    if kind == "geographic":
        latitudes = 40 + draw.choice([2, -2]) * rows
        return {"y": ("y", latitudes, north), "x": ("x", longitudes, east)}, "EPSG:4326"
    if kind == "curved":
        latitudes = field(draw, (height, width)) / 4
        longitudes = (longitudes + rows[:, None] / 4 + 180) % 360 - 180
        return {"lat": (("y", "x"), latitudes, north), "lon": (("y", "x"), longitudes, east)}, None
    system = pyproj.CRS(draw.choice(SYSTEMS))
    units = {"units": next(it["units"] for it in system.cs_to_cf() if it["axis"] == "X")}
    coordinates = {"y": ("y", 9e5 - 500 * rows, units), "x": ("x", 4e5 + 500 * cols, units)}
    return coordinates | {"crs": ((), 0, system.to_cf())}, system


def cubes(draw, folder, shape):
    """Has xarray write a series in pieces, under names in no order. Returns what is to be read."""
    coordinates, system = grid(draw, *shape[1:])
    calendar = draw.choice(["standard", "noleap", "360_day"])
    times = xr.date_range("1999-12-20", periods=shape[0], calendar=calendar, use_cftime=True)
    whole = xr.DataArray(field(draw, shape), coordinates | {"time": times}, ("time", "y", "x"), "v")
    whole.attrs = {"units": "K"} | ({"grid_mapping": "crs"} if "crs" in coordinates else {})
    step, store = draw.choice([1, 2, shape[0]]), draw.choice(["NETCDF4", "NETCDF3_64BIT", 2, 3])
    starts, names = range(0, shape[0], step), draw.sample(range(99), shape[0])
    for start, name in zip(starts, names, strict=False):
        packed = {"dtype": "i2", "scale_factor": draw.choice([0.25, -0.125]), "add_offset": 200.0}
        encodings = [{}, {"dtype": "f4", "_FillValue": 1e20}, packed | {"_FillValue": -32767}]
        encoding = {"v": draw.choice(encodings), "time": {"dtype": "f8"}}
        encoding["time"]["units"] = f"{draw.choice(['days', 'hours'])} since 19{name:02}-01-01"
        if "lat" in coordinates and store == "NETCDF4":
            encoding["lat"] = {"_FillValue": -999.0}
        piece = whole[start : start + step].to_dataset()
        if isinstance(store, int):
            piece.to_zarr(folder / f"{name}.zarr", zarr_format=store, encoding=encoding)
        else:
            piece.to_netcdf(folder / f"{name}.nc", format=store, encoding=encoding)
    return whole, system


def ranged(draw, folder, shape):
    """Has netCDF4 write integers with a valid range and unwritten rows, and read them back."""
    with netCDF4.Dataset(
        folder / "v.nc", "w", format=draw.choice(["NETCDF4", "NETCDF3_CLASSIC"])
    ) as file:
        for axis, size in zip(("time", "y", "x"), shape, strict=True):
            file.createDimension(axis, size)
        stored = file.createVariable("v", draw.choice(["i2", "i4"]), ("time", "y", "x"))
        stored[:, draw.randrange(2) :] = np.nan_to_num(field(draw, shape)[:, :1]).astype(int)
        said = {"valid_range": np.array([120, 280], stored.dtype), "scale_factor": 0.5}
        stored.setncatts(dict(draw.sample([*said.items()], draw.randrange(3))))
        return xr.DataArray(stored[:].astype(float).filled(np.nan), dims=stored.dimensions), None


def rasters(draw, folder, shape):
    """Has rasterio write numbered maps, with their gaps and place in sidecars, masks or tags."""
    system, values = pyproj.CRS(draw.choice(SYSTEMS)), field(draw, shape)
    place = {"crs": system.to_wkt(), "transform": rasterio.Affine(30, 0, 4e5, 0, -30, 9e5)}
    layouts = [{}, {"compress": "lzw", "tiled": True}, {"profile": "baseline", "tfw": "yes"}]
    layout, gaps = draw.choice(layouts), draw.choice(["marker", "mask", "mask beside"])
    scale, offset = draw.choice([(0.25, 0), (-0.25, 400)])
    for number, plane in enumerate(values, 8):
        counts = np.nan_to_num((plane - offset) / scale, nan=-1).astype(np.int16)
        form = {"height": shape[1], "width": shape[2], "count": 1, "dtype": "int16"}
        form["nodata"] = -1 if gaps == "marker" else None
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=gaps == "mask"),
            rasterio.open(folder / f"map{number}.tif", "w", **form, **place, **layout) as file,
        ):
            file.scales, file.offsets = [scale], [offset]
            file.write(counts, 1)
            if gaps != "marker":
                file.write_mask(counts != -1)
        with rasterio.open(file.name) as file:
            counts = file.read(1, masked=True).astype(float).filled(np.nan)
            plane[:] = counts * file.scales[0] + file.offsets[0]
    centres = {"y": 9e5 - 30 * np.arange(0.5, shape[1]), "x": 4e5 + 30 * np.arange(0.5, shape[2])}
    return xr.DataArray(values, centres, ("file", "y", "x")), system


def coarsened(whole, job, window):
    """By xarray. Longitudes are unwrapped for it, and a sum of no values is no value."""
    whole = whole.assign_coords(
        {n: c % 360 for n, c in whole.coords.items() if c.attrs.get("units") == "degrees_east"}
    )
    windows = whole.coarsen(window, boundary="trim")
    return getattr(windows, STATISTICS[job])().where(windows.count() > 0)


def check_cube(path, expected, system):
    (found,) = xr.load_dataset(path, decode_coords="all", use_cftime=True).data_vars.values()
    np.testing.assert_allclose(found, expected, 1e-6)
    for name in expected.coords.keys() - {"crs", "time"}:
        turn = 360 if found[name].attrs.get("units") == "degrees_east" else np.inf
        np.testing.assert_allclose(found[name] % turn, expected[name], 1e-9)
    if "time" in expected.coords:
        assert found.time.values.tolist() == expected.time.values.tolist()
    if system and system != "EPSG:4326":
        assert pyproj.CRS.from_cf(found.crs.attrs).equals(system, ignore_axis_order=True)


def check_raster(path, expected, system):
    with rasterio.open(path) as file:
        values = file.read(masked=True).astype(float) * file.scales[0] + file.offsets[0]
        np.testing.assert_allclose(values.filled(np.nan), expected, 1e-6)
        if not system:
            assert file.crs is None and file.transform.is_identity
            return
        corners = np.array([file.xy(0, 0), file.xy(file.height - 1, file.width - 1)])
        there = pyproj.Transformer.from_crs(file.crs.to_wkt(), system, always_xy=True)
    x, y = there.transform(*corners.T)
    np.testing.assert_allclose(x % 360 if system == "EPSG:4326" else x, expected.x[[0, -1]])
    np.testing.assert_allclose(y, expected.y[[0, -1]])


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_libraries_read_back_their_own_computation(ranks):
    jobs, answers = [], {}
    for number in range(CASES):
        draw, folder = random.Random(f"{SEED} {ranks} {number}"), Path(f"in{number}")
        folder.mkdir()
        shape = draw.randint(2, 6), draw.randint(3, 12), draw.randint(3, 12)
        whole, system = draw.choice([cubes, cubes, rasters, ranged])(draw, folder, shape)
        job = draw.choice([*STATISTICS])
        window = {axis: draw.randint(1, min(size, 3)) for axis, size in whole.sizes.items()}
        for suffix in OUTPUTS:
            options = {"output": f"{number}.{suffix}", "window": window, "memory_per_rank": "64K"}
            options["compress"] = suffix in OUTPUTS[:3] and draw.random() < 0.5
            jobs.append((job, [str(folder)], options))
        answers[number] = coarsened(whole, job, window), system
    Path("jobs.json").write_text(json.dumps(jobs))
    python("-c", RUN, ranks=ranks)

    for number, (expected, system) in answers.items():
        mr.run("convert", f"{number}.h5", output=f"{number}.h5.nc", quiet=True)
        for suffix in ("nc", "zarr", "h5.nc"):
            check_cube(f"{number}.{suffix}", expected, system)
        check_raster(f"{number}.tif", expected, system)
        np.testing.assert_allclose(np.load(f"{number}.npy"), expected, 1e-6)
