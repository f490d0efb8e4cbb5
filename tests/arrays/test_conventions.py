"""What netCDF and Zarr files say of their values, and how several of them are joined."""

from pathlib import Path

import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
import zarr

import mpimr as mr
from harness import assert_same, cli, compute, stops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GRID = {"lat": ("lat", [10.0, 20.0], {"units": "degrees_north"}), "lon": [0.0, 5.0]}
DAYS = {"units": "days since 2000-01-01"}


def pooled(*inputs, job="avgpool", output="o.nc", **options):
    compute(job, *inputs, output=output, **options)
    with xr.open_dataset(output, decode_times=False, decode_coords="all") as file:
        (result,) = file.load().data_vars.values()
        return result


def series(name, days, attributes=DAYS, variable="t", **coordinates):
    """Maps whose every value is their day."""
    values = np.array(days, float)[..., None, None] * np.ones((2, 2))
    axes = ("time", "lat", "lon")[-values.ndim :]
    coordinates = GRID | {"time": (axes[:-2], days, attributes)} | coordinates
    xr.Dataset({variable: (axes, values)}, coordinates).to_netcdf(name)
    return name


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("ranks", [None, 2])
def test_unwritten_integers_and_a_valid_range(format, ranks):
    with netCDF4.Dataset("in.nc", "w", format=format) as file:
        file.createDimension("y", 2), file.createDimension("x", 2)
        half, whole, ranged, packed = (file.createVariable(n, "i2", ("y", "x")) for n in "hwrp")
        half[0], whole[:] = [4, 6], [[1, 2], [3, 4]]
        ranged[:] = packed[:] = [[10, 20], [30, 254]]
        ranged.valid_range = np.int16([0, 100])
        packed.setncatts({"scale_factor": 0.5, "valid_max": 15.0})  # which is of the values
    means = [compute("avgpool", f"in.nc:/{name}", ranks=ranks).item() for name in "hrp"]
    assert means == [5, 20, 10]
    assert_same(compute("maxpool", "in.nc:/w"), np.int16([[4]]))


def test_a_doubt_about_the_variable():
    cube = xr.Dataset({"t": (("time", "y", "x"), np.ones((2, 2, 2)))})
    cube["names"] = ("y", "x"), [["a", "b"], ["c", "d"]]
    cube.to_netcdf("one.nc", format="NETCDF3_CLASSIC"), cube.to_zarr("one.zarr")
    assert compute("maxpool", "one.nc").shape == compute("maxpool", "one.zarr").shape == (2, 1, 1)
    cube.assign(mask=(("y", "x"), np.ones((2, 2)))).to_netcdf("two.nc")
    with stops("name one as two.nc:/path", "/mask .y=2", "/t .time=2"):
        compute("maxpool", "two.nc")
    assert compute("maxpool", "two.nc:/t").shape == (2, 1, 1)


@pytest.mark.parametrize("shape", [(), (1,)], ids=["scalar", "one step"])
def test_files_go_by_their_time(shape):
    for name, day in {"oct": 1, "nov": 2, "dec": 3}.items():
        series(f"{name}.nc", np.full(shape, day))
    found = pooled("???.nc", job="convert", ranks=2)
    assert found.dims == ("time", "lat", "lon")
    assert found.time.values.tolist() == found.values[:, 0, 0].tolist() == [1, 2, 3]
    assert pooled("???.nc", window=("time" if shape else "file") + "=all").shape == (1, 2, 2)


def test_files_that_overlap_or_leave_a_gap():
    with stops("a.nc and b.nc overlap in time"):
        compute("convert", series("a.nc", [0, 1]), series("b.nc", [1, 2, 3]))
    with stops("a.nc and b.nc overlap in time"):
        compute("convert", series("a.nc", [0, 1]), series("b.nc", [0, 1]))
    months = series("jan.nc", range(31)), series("mar.nc", range(60, 91))
    with stops("missing between jan.nc and mar.nc", "first convert"):
        compute("avgpool", *months, window="time=7")
    with stops("missing between jan.nc and mar.nc"):
        compute("pipeline", *months, layer=["avgpool --window time=31", "avgpool --window time=2"])
    assert compute("avgpool", *months, window="time=31")[:, 0, 0].tolist() == [15, 75]
    assert compute("avgpool", *months, window="time=all")[0, 0, 0] == 45
    compute("convert", *months, output="both.nc")
    assert len(compute("avgpool", "both.nc", window="time=7")) == 8


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        ({"attributes": DAYS | {"calendar": "360_day"}}, "calendars: standard and 360_day"),
        ({"attributes": {"units": "s"}}, "units of time"),
        ({"lat": ("lat", [10.0, 20.0], {"units": "km"})}, "units of lat"),
        ({"variable": "p"}, "variables: t and p"),
        ({"depth": (("lat", "lon"), [[1, 2], [3, 5.0]])}, "values of depth differ"),
        ({"height": 10}, "differ in their height"),
    ],
)
def test_files_that_differ(other, fault):
    own = {"depth": (("lat", "lon"), [[1, 2], [3, 4.0]]), "height": 2}
    with stops("a.nc and b.nc", fault):
        compute("convert", series("a.nc", [0], **own), series("b.nc", [1], **own | other))


def test_maps_with_coordinates_of_two_axes_make_a_stack():
    for n in range(3):
        latitudes = {"lat": (("j", "i"), [[1, 2], [3, 4.0]])}
        xr.DataArray(np.full((2, 2), n), latitudes, ("j", "i"), "v").to_netcdf(f"{n}.nc")
    found = pooled("?.nc", job="convert", output="stack.nc")
    assert found.dims == ("file", "j", "i") and found.values[:, 0, 0].tolist() == [0, 1, 2]


def test_times_of_numpy_and_in_nanoseconds():
    start = 1_600_000_000_000_000_001
    series("a.nc", [start, start + 10**9], {"units": "nanoseconds since 1970-01-01"})
    series("b.nc", [start - 86398 * 10**9], {"units": "nanoseconds since 1970-01-02"})
    assert pooled("[ab].nc", job="convert").time.values.tolist() == [
        start + n * 10**9 for n in range(3)
    ]
    group, times = (
        zarr.create_group("in.zarr", zarr_format=2),
        np.arange(4).astype("M8[D]").astype("M8[s]"),
    )
    group.create_array("time", data=times, attributes={"_ARRAY_DIMENSIONS": ["time"]})
    group.create_array("v", data=np.ones((4, 2)), attributes={"_ARRAY_DIMENSIONS": ["time", "x"]})
    compute("avgpool", "in.zarr", output="o.nc")
    assert (xr.load_dataset("o.nc").time == times[::2] + np.timedelta64(12, "h")).all()


@pytest.mark.parametrize("marker", [np.nan, 1e20, -99.0])
def test_a_hole_in_a_coordinate(marker):
    latitudes = 40 + np.random.default_rng(0).random((4, 6))
    latitudes[0, 0] = np.nan
    array = xr.DataArray(np.ones((4, 6)), {"lat": (("j", "i"), latitudes)}, ("j", "i"), "v")
    stored = array.assign_coords(lat=array.lat.fillna(1e20)) if marker == 1e20 else array
    stored.to_netcdf("in.nc", encoding={"lat": {"_FillValue": marker if marker < 0 else None}})
    np.testing.assert_allclose(pooled("in.nc").lat, array.coarsen(j=2, i=2).mean().lat)
    assert not np.isnan(pooled("in.nc", window=3, stride=1).lat).any()


@pytest.mark.parametrize(
    ("longitudes", "window", "stride", "expected"),
    [
        ([177.5, 179.5, -178.5, -176.5], 4, 4, [-179.5]),
        ([177.5, 179.5, -178.5, -176.5], 2, 1, [178.5, -179.5, -177.5]),
        ([356, 358, 0, 2, 4, 6], 3, 3, [358, 4]),
        ([0, 90, 180, 270], 4, 4, [135]),
        ([-10, -5, 0, 5], 2, 2, [-7.5, 2.5]),
    ],
)
def test_longitudes_that_wrap(longitudes, window, stride, expected):
    plane = np.array([longitudes] * 2, float)
    coordinates = {"lon": longitudes, "x2": (("j", "lon"), plane, {"units": "degrees_east"})}
    xr.DataArray(plane, coordinates, ("j", "lon"), "v").to_netcdf("in.nc")
    found = pooled("in.nc", window=(2, window), stride=(2, stride))
    assert found.lon.values.tolist() == found.x2.values[0].tolist() == expected


def test_past_the_edge_of_a_series_is_no_data():
    xr.DataArray(np.full((40, 2, 2), 300.0), {"time": range(40)}, ("time", "y", "x")).to_netcdf(
        "in.nc"
    )
    running = {"window": "time=31", "stride": 1, "padding": 15}
    assert (compute("avgpool", "in.nc", **running) == 300).all()
    assert compute("avgpool", "in.nc", padding_mode="zeros", **running).min() == 300 * 16 / 31
    bare = np.full((4, 4), 9)
    assert compute("avgpool", bare, window=3, padding=1)[0, 0] == 4
    assert (compute("avgpool", bare, window=3, padding=1, padding_mode="nodata") == 9).all()


def test_a_result_keeps_only_what_holds():
    said = {"units": "K", "standard_name": "t", "cell_methods": "area: mean", "flag_values": [1, 2]}
    array = xr.DataArray(np.ones((4, 2, 2), int), {"time": range(4)}, ("time", "y", "x"), "v", said)
    array.to_dataset().assign_attrs(title="A", frequency="mon").to_netcdf("in.nc")
    by_time = {"window": "time=2"}
    assert pooled("in.nc", job="convert").attrs.keys() == said.keys()
    assert pooled("in.nc", job="maxpool", **by_time).attrs.keys() == said.keys()
    assert pooled("in.nc", job="sumpool", **by_time).attrs == {
        "units": "K",
        "cell_methods": "area: mean time: sum",
    }
    assert pooled("in.nc", **by_time).attrs == {
        "units": "K",
        "standard_name": "t",
        "cell_methods": "area: mean time: mean",
    }
    assert xr.load_dataset("o.nc").attrs == {"title": "A"}
    trend = mr.stencil(window="time=2")(lambda tile: tile[1:] - tile[:-1])
    assert pooled("in.nc", job=trend).attrs == {}
    assert pooled("in.nc", job="conv2d", kernel="sobel-x", padding=1).attrs == {}


LAMBERT = pyproj.CRS("+proj=lcc +lat_1=33 +lat_2=45 +lat_0=40 +lon_0=-97 +x_0=2000 +ellps=GRS80")
COMPOUND = pyproj.CRS("EPSG:32633+5773")
ALONE = {name: value for name, value in LAMBERT.to_cf().items() if name != "crs_wkt"}


@pytest.mark.parametrize(
    ("system", "mapping", "name", "metres", "encoding"),
    [
        (LAMBERT, {"crs_wkt": LAMBERT.to_wkt("WKT1_GDAL")}, "crs", 1, {}),
        (COMPOUND, {"spatial_ref": COMPOUND.to_wkt()}, "crs", 1, {}),
        (LAMBERT, ALONE, "crs", 1, {}),
        (LAMBERT, ALONE, "crs: x y", 1, {}),
        (LAMBERT, ALONE, "crs", 1, {"dtype": "i2", "scale_factor": 100.0}),
        (LAMBERT, ALONE | {"false_easting": 2}, "crs", 1000, {}),
        (LAMBERT, LAMBERT.to_cf(), "crs", 1000, {}),
    ],
)
def test_a_cube_finds_its_place_in_a_tiff(system, mapping, name, metres, encoding):
    units = {"units": "km" if metres > 1 else "m"}
    x, y = (500_000 + 1000 * np.arange(5)) / metres, (900_000 - 1000 * np.arange(2)) / metres
    variables = {
        "v": (("y", "x"), np.ones((2, 5)), {"grid_mapping": name}),
        "crs": ((), 0, mapping),
    }
    cube = xr.Dataset(variables, {"x": ("x", x, units), "y": ("y", y, units)})
    cube.to_netcdf("in.nc", encoding={"x": dict(encoding), "y": dict(encoding)})
    compute("avgpool", "in.nc", output="o.tif", ceil=True)
    with rasterio.open("o.tif") as file:
        assert file.transform == rasterio.Affine(2000, 0, 499_500, 0, -2000, 900_500)
        there = pyproj.Transformer.from_crs(file.crs.to_wkt(), system, always_xy=True)
    np.testing.assert_allclose(there.transform(5e5, 9e5), (5e5, 9e5), atol=1e-3)


def test_a_system_that_a_tiff_cannot_hold():
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    variables = {"v": (("rlat", "rlon"), np.ones((2, 2)), {"grid_mapping": "crs"})}
    variables["crs"] = (), 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole}
    xr.Dataset(variables, {"rlat": [0, 1.0], "rlon": [0, 1.0]}).to_netcdf("in.nc")
    with stops("cannot hold the input's coordinate system", "write .nc"):
        compute("convert", "in.nc", output="o.tif")
    assert not Path("o.tif").exists()
    assert pooled("in.nc").crs.attrs["grid_north_pole_latitude"] == 39.25


def test_longitude_before_latitude():
    xr.DataArray(np.eye(3, 2), {"lon": [10.0, 20, 30], "lat": [-5.0, 5]}).to_netcdf("in.nc")
    compute("convert", "in.nc", output="o.tif")
    with rasterio.open("o.tif") as file:
        assert file.xy(2, 0) == (30, -5) and file.crs == "EPSG:4326"


def test_what_xarray_encodes():
    xr.DataArray([[True, False], [False, False]], dims=("y", "x")).to_netcdf("mask.nc")
    assert pooled("mask.nc").item() == 0.25
    days = np.array([[1, 2], [3, "NaT"]], "m8[D]").astype("m8[ns]")
    xr.DataArray(days, dims=("y", "x")).to_netcdf("days.nc")
    assert compute("avgpool", "days.nc").item() == 2
    for n in range(3):  # each gets units of xarray's choosing
        step = np.timedelta64(18 * n, "h").astype("m8[ns]")
        xr.DataArray(np.full((2, 2), n), GRID | {"step": step}, ("lat", "lon")).to_netcdf(
            f"s{9 - n}.nc"
        )
    assert compute("convert", "s?.nc")[:, 0, 0].tolist() == [0, 1, 2]


def test_diff_compares_grids_and_units():
    ones = xr.DataArray(np.ones((2, 2)), GRID, attrs={"units": "K"})
    ones.to_netcdf("a.nc")
    ones.assign_coords(lon=[1.0, 6.0]).assign_attrs(units="degC").to_netcdf("b.nc")
    said = cli("diff", "a.nc", "b.nc", status=1).stdout
    assert "their values of lon differ" in said and "K and degC" in said
