"""GeoTIFF and GDAL's other rasters, against rasterio."""

from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr

import mpimr as mr
from harness import assert_same, compute, stops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}
HIDDEN = np.array([[0, 255], [255, 255]], np.uint8)


def save(name, bands, mask=None, traits=(), **settings):
    count, height, width = bands.shape
    with rasterio.open(
        name, "w", count=count, height=height, width=width, dtype=bands.dtype, **PLACE | settings
    ) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
        for trait, value in dict(traits).items():
            setattr(file, trait, value)
    return name


def test_masks_alpha_and_lerc_are_no_data():
    hundreds = np.where(HIDDEN, 100, 0).astype(np.uint8)[None]
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        save("beside.tif", hundreds, HIDDEN)
    save("mask.tif", hundreds, HIDDEN)
    save("lerc.tif", np.where(hundreds, np.float32(100), np.nan), compress="lerc_zstd")
    save("alpha.tif", np.array([hundreds[0], HIDDEN]), alpha="yes")
    save("alpha.png", np.array([hundreds[0], HIDDEN]))
    for name in ("beside.tif", "mask.tif", "lerc.tif", "alpha.tif", "alpha.png"):
        assert compute("avgpool", name).flat[0] == 100, name


def test_an_opaque_picture_keeps_its_type():
    bands = np.full((4, 2, 2), 255, np.uint8)
    assert_same(
        compute("maxpool", save("in.tif", bands, photometric="rgb", alpha="yes")), bands[:, :1, :1]
    )


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", ["tif", "vrt", "img"])
def test_gdal_opens_the_result_in_its_place(suffix, compress):
    bands = np.random.default_rng(0).integers(1, 999, (2, 600, 540)).astype(np.int16)
    bands[:, :5, :4] = -32768
    traits = {"scales": (0.1, 0.2), "offsets": (5, 0), "descriptions": ("red & <b>", "nir")}
    save("in.tif", bands, traits=traits, nodata=-32768, tiled=True, compress="deflate")
    if suffix != "tif":
        rasterio.shutil.copy("in.tif", f"in.{suffix}", driver={"vrt": "VRT", "img": "HFA"}[suffix])
    compute(
        "maxpool",
        f"in.{suffix}",
        output="o.tif",
        dtype="int16",
        compress=compress,
        memory_per_rank="16M",
    )
    with rasterio.open("o.tif") as file, rasterio.open(f"in.{suffix}") as given:
        assert_same(file.read(), bands.reshape(2, 300, 2, 270, 2).max(axis=(2, 4)))
        assert (file.crs, file.bounds, file.nodata) == (given.crs, given.bounds, -32768)
        assert all(getattr(file, trait) == getattr(given, trait) for trait in traits)
        assert (file.block_shapes[0] == (256, 256)) == compress


@pytest.mark.parametrize("output", ["o.tif", "o.npy", "o.nc"])
@pytest.mark.parametrize("scale", [0.5, -0.5])
@pytest.mark.parametrize("job", ["sumpool", "maxpool", "avgpool", "conv2d"])
def test_a_scale_is_honoured(job, scale, output):
    counts = np.int16([[[1, 2], [3, 8]]])
    save("in.tif", counts, traits={"scales": (scale,), "offsets": (5,)})
    found = compute(
        job, "in.tif", output=output, **{"kernel": np.ones((2, 2))} if job == "conv2d" else {}
    )
    if output == "o.tif":
        with rasterio.open(output) as file:
            found = file.read(1) * file.scales[0] + file.offsets[0]
    reduce = {"maxpool": np.max, "avgpool": np.mean}.get(job, np.sum)
    assert found.item() == reduce(counts * scale + 5)


def test_a_function_is_told_whether_it_gets_counts():
    scaling = {"traits": {"scales": (1e-4,), "offsets": (-0.1,)}}
    red, nir = (save(f"{n}.tif", np.full((1, 2, 2), n, np.uint16), **scaling) for n in (1500, 4000))
    ndvi = mr.stencil(window=1)(lambda red, nir: (nir - red) / (nir + red))
    largest = mr.job(reduce=mr.max)(lambda row, col, value: [(None, value)])
    cells = mr.job(input=mr.cells(), reduce=mr.max)(lambda row, col, value: [(None, value)])
    for job, inputs in [(ndvi, (red, nir)), (cells, [red]), (largest, [red])]:
        with stops("1500.tif has a scale", "--scale apply", "--scale raw"):
            compute(job, *inputs)
    for scale, index, value in [("apply", 0.714, 0.05), ("raw", 0.455, 1500)]:
        assert compute(ndvi, red, nir, scale=scale)[0, 0].round(3) == index
        assert compute(cells, red, scale=scale)["value"] == pytest.approx(value)
        assert compute(largest, red, scale=scale)["value"] == pytest.approx(value)


def test_an_esri_grid_goes_to_netcdf_and_back():
    head = "ncols 4\nnrows 4\nxllcorner 10\nyllcorner 20\ncellsize 5\nNODATA_value -9999\n"
    Path("in.asc").write_text(head + "-9999 2 3 3\n" + "2 2 3 3\n" * 3)
    assert compute("avgpool", "in.asc", output="o.nc").tolist() == [[2, 3], [2, 3]]
    with xr.open_dataset("o.nc") as file:
        assert (file.x.values.tolist(), file.y.values.tolist()) == ([15, 25], [35, 25])
    compute("convert", "o.nc", output="o.tif")
    with rasterio.open("o.tif") as file:
        assert tuple(file.bounds) == (10, 20, 30, 40)


def test_a_vrt_is_followed_to_local_files_only():
    rasterio.shutil.copy(save("in.tif", np.ones((1, 2, 2))), "in.vrt", driver="VRT")
    Path("inner.vrt").write_text(Path("in.vrt").read_text().replace("in.tif", "/vsimem/in.tif"))
    Path("outer.vrt").write_text(Path("in.vrt").read_text().replace("in.tif", "inner.vrt"))
    with pytest.raises(mr.Error, match=r"inner.vrt refers to /vsimem/in.tif, which is not a local"):
        compute("maxpool", "outer.vrt")


def test_maps_on_one_grid_make_a_stack_and_others_are_refused():
    bands = np.random.default_rng(0).random((3, 4, 4))
    names = [save(f"{n}.tif", band[None]) for n, band in enumerate(bands)]
    assert_same(compute("maxpool", *names, window="file=all"), bands.max(axis=0, keepdims=True))
    save("moved.tif", bands[:1], transform=rasterio.Affine(30, 0, 500_015, 0, -30, 4_000_000))
    with pytest.raises(mr.Error, match=r"0.tif and moved.tif lie on different grids"):
        compute(mr.stencil(window=1)(lambda a, b: a - b), "0.tif", "moved.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_hyperstack_keeps_its_axes(kind, compression):
    values = np.random.default_rng(0).integers(0, 999, (5, 2, 6, 8)).astype(np.uint16)
    tifffile.imwrite(
        "in.tif", values, metadata={"axes": "TCYX"}, compression=compression, **{kind: True}
    )
    assert compute("maxpool", "in.tif").shape == (5, 2, 3, 4)
    assert_same(compute("maxpool", "in.tif", window="time=all"), values.max(axis=0, keepdims=True))


def with_sidecars(folder):
    Path(folder).mkdir()
    tifffile.imwrite(f"{folder}/in.tif", np.int16([[-9999, 2], [4, 6]]))
    Path(f"{folder}/in.tfw").write_text("10\n0\n0\n-10\n105\n195\n")
    band = '<PAMRasterBand band="1"><NoDataValue>-9999</NoDataValue></PAMRasterBand>'
    Path(f"{folder}/in.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


@pytest.mark.parametrize("name", ["maps", "maps/*", "maps/in.tif"])
def test_sidecars_are_read_and_are_no_inputs(name):
    with_sidecars("maps")
    assert compute("avgpool", name, output="o.tif").tolist() == [[4]]
    with rasterio.open("o.tif") as file:
        assert tuple(file.bounds) == (100, 180, 120, 200)


def test_an_older_results_sidecar_is_not_left_to_describe_the_new_one():
    with_sidecars("maps")
    with stops("in.tif.aux.xml to describe the new"):
        compute("convert", np.eye(2), output="maps/in.tif")


def test_frames_and_scenes_make_a_stack():
    for n in (1, 2, 10):
        tifffile.imwrite(f"f{n}.tif", np.full((2, 2), n))
    assert compute("convert", "f*.tif")[:, 0, 0].tolist() == [1, 2, 10]
    scenes = [save(f"s{n}.tif", np.full((3, 2, 2), n)) for n in range(12)]
    found = compute("avgpool", *scenes, window="file=all")
    assert found.shape == (1, 3, 2, 2) and (found == 5.5).all()


def test_systems_with_no_code_are_compared():
    for name, meridian in {"a": 10, "b": 10, "c": 11}.items():
        save(f"{name}.tif", np.ones((1, 2, 2)), crs=f"+proj=tmerc +lon_0={meridian} +ellps=GRS80")
    assert compute("convert", "[ab].tif").shape == (2, 2, 2)
    with stops("a.tif and c.tif differ in their coordinate systems"):
        compute("convert", "?.tif")


@pytest.mark.parametrize(
    "system", ["EPSG:32633", "EPSG:4326", "+proj=tmerc +lon_0=10 +units=us-ft"]
)
@pytest.mark.parametrize("suffix", ["nc", "zarr", "h5"])
def test_a_raster_keeps_its_place_in_a_cube(system, suffix):
    transform = rasterio.Affine(0.5, 0, 10, 0, -0.5, 50)
    values = np.arange(24).reshape(1, 4, 6)
    save("in.tif", values, crs=system, transform=transform)
    expected = compute("maxpool", "in.tif", output=f"o.{suffix}")
    compute("convert", f"o.{suffix}", output="o.tif")
    seen = {"nc": ["o.nc"], "zarr": ['ZARR:"o.zarr":/result'], "h5": []}[suffix]
    for name in ["o.tif", *seen]:
        with rasterio.open(name) as file:
            assert pyproj.CRS(file.crs.to_wkt()).equals(system, ignore_axis_order=True)
            assert file.transform == transform * rasterio.Affine.scale(2)
            assert (file.read(1) == expected).all()


def test_control_points_move_with_the_windows():
    points = [rasterio.control.GroundControlPoint(n // 15, n % 15, n, n * n) for n in range(210)]
    names = [save(f"{n}.tif", np.ones((1, 14, 16)), gcps=points, transform=None) for n in "ab"]
    compute("avgpool", *names, output="o.tif")
    with rasterio.open("o.tif") as file:
        found, system = file.gcps
    assert system == PLACE["crs"]
    assert [(p.row, p.col, p.y) for p in found] == [(p.row / 2, p.col / 2, p.y) for p in points]


def test_the_edge_of_a_map_has_no_slope():
    save("dem.tif", np.full((1, 4, 5), 800, np.int16))
    slope = mr.stencil(window=3, padding="same")(lambda tile: tile[1:-1, 2:] - tile[1:-1, :-2])
    assert (
        np.isnan(found := compute(slope, "dem.tif"))[:, [0, -1]].all() and not found[:, 1:-1].any()
    )
    edges = compute("conv2d", "dem.tif", kernel="sobel-x", padding="same", ranks=2)
    assert np.isnan(edges).sum() == 14 and not edges[1:-1, 1:-1].any()


def test_a_cell_with_no_data_is_no_record():
    save("dem.tif", np.int16([[[-1, 2], [4, 6]]]), nodata=-1)
    job = mr.job(input=mr.cells(), reduce=(mr.mean, mr.count))(lambda row, col, z: [(None, z)])
    assert [column.item() for column in compute(job, "dem.tif").values()] == [4, 3]


def grib(name, hours=0, width=5):
    """As GDAL's own writer encodes a temperature at 2 m."""
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 2, 0, -1, 30)}
    save("grib.tif", np.full((1, 4, width), 280.0 + hours), **place)
    product = f"0 0 2 0 96 0 0 1 {hours} 103 0 2 255 0 0"
    settings = {"PDS_PDTN": 0, "PDS_TEMPLATE_ASSEMBLED_VALUES": product, "INPUT_UNIT": "K"}
    settings |= {"DISCIPLINE": 0, "IDS": "REF_TIME=2020-01-02T00:00:00Z"}
    rasterio.shutil.copy("grib.tif", name, driver="GRIB", **settings)
    return Path(name).read_bytes()


def test_grib_keeps_its_units_name_and_time():
    Path("both.grb2").write_bytes(grib("b.grb2", 0) + grib("a.grb2", 6))
    for name in ("both.grb2", "?.grb2"):
        compute("maxpool", name, output="o.nc", ranks=2)
        found = xr.load_dataset("o.nc").TMP
        assert found.units == "K" and found.values[:, 0, 0].tolist() == [280, 286]
        assert found.time.dt.strftime("%d %H").values.tolist() == ["02 00", "02 06"]
    Path("two.grb2").write_bytes(grib("b.grb2") + grib("a.grb2", width=6))
    with stops("two.grb2 has messages on different grids"):
        compute("maxpool", "two.grb2")


@pytest.mark.parametrize("compress", [False, True])
def test_colours_are_kept_where_they_hold(compress):
    def colours(job, name):
        compute(job, name, output="o.tif", compress=compress)
        with rasterio.open("o.tif") as file:
            is_paletted = file.colorinterp[0].name == "palette"
            return file.colormap(1)[1] if is_paletted else [it.name for it in file.colorinterp]

    save("rgb.tif", np.full((4, 4, 4), 255, np.uint8), photometric="rgb", alpha="yes")
    assert colours("avgpool", "rgb.tif") == ["red", "green", "blue", "alpha"]
    assert "red" not in colours("sumpool", "rgb.tif")
    with rasterio.open(save("classes.tif", np.ones((1, 4, 4), np.uint8)), "r+") as file:
        file.write_colormap(1, {0: (0, 0, 0), 1: (10, 200, 30)})
    assert colours("maxpool", "classes.tif") == (10, 200, 30, 255)
    assert colours("avgpool", "classes.tif") == ["gray"]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("job", ["maxpool", "avgpool"])
@pytest.mark.parametrize("kind", ["imagej", "ome", "plain"])
def test_a_volume_keeps_its_pages_and_its_voxel(kind, job, compress):
    values = np.random.default_rng(0).integers(0, 999, (6, 2, 300, 8)).astype(np.uint16)
    settings = {
        "imagej": {
            "resolution": (4, 4),
            "metadata": {"axes": "ZCYX", "spacing": 1.5, "unit": "um"},
        },
        "ome": {"metadata": {"axes": "ZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeZ": 1.5}},
        "plain": {"metadata": {"axes": "ZCYX"}},
    }[kind]
    tifffile.imwrite("in.tif", values, imagej=kind == "imagej", ome=kind == "ome", **settings)
    compute(job, "in.tif", window="z=3,x=2", output="o.tif", compress=compress)
    reduce = np.max if job == "maxpool" else np.mean
    with tifffile.TiffFile("o.tif") as file:
        assert_same(file.asarray(), reduce(values.reshape(2, 3, 2, 300, 4, 2), axis=(1, 5)))
        assert (file.series[0].axes, len(file.pages)) == ("ZCYX", 4)
        if kind == "imagej":
            assert (file.imagej_metadata["spacing"], file.pages[0].resolution) == (4.5, (2, 4))
        if kind == "ome":
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert (pixels["PhysicalSizeZ"], pixels["PhysicalSizeX"]) == (4.5, 0.5)


def test_a_tiff_of_64_bit_integers_goes_to_zarr():
    tifffile.imwrite("in.tif", values := np.array([[2**62 + 1, -1]]))
    assert_same(compute("convert", "in.tif", output="o.zarr"), values)


def test_stacks_of_several_volumes():
    volumes = np.arange(2, dtype=np.uint16).reshape(2, 1, 1, 1) * np.ones((5, 2, 2), np.uint16)
    tifffile.imwrite("in.tif", volumes, photometric="minisblack")
    assert compute("maxpool", "in.tif", window="2x2x2").ravel().tolist() == [0, 0, 1, 1]
    with tifffile.TiffWriter("two.ome.tif") as file:
        for volume in volumes:
            file.write(volume, photometric="minisblack", metadata={"axes": "ZYX"})
    with stops("two.ome.tif has 2 images"):
        compute("convert", "two.ome.tif")


def test_imagej_calibrates_values_and_pixels():
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0, "unit": "um"}
    for n in (2, 4):
        counts = np.uint16([[0, 2], [4, 6]]) + 32768
        tifffile.imwrite(f"{n}.tif", counts, imagej=True, resolution=(n, n), metadata=line)
    assert compute("avgpool", "2.tif", output="o.tif").item() == 3
    with stops("2.tif and 4.tif differ in the size of a pixel"):
        compute("convert", "2.tif", "4.tif")


def test_a_chain_keeps_how_a_picture_is_shown():
    @mr.steps
    def twice(source, *, output):
        mr.run("maxpool", mr.run("maxpool", source), output=output)

    said = {"axes": "TZYX", "unit": "um", "spacing": 3}
    tifffile.imwrite("in.tif", np.ones((2, 5, 8, 8), "u1"), imagej=True, metadata=said)
    tifffile.imwrite("scan.tif", np.ones((8, 8), "u1"), photometric="miniswhite")
    compute(twice, "in.tif", output="o.tif"), compute(twice, "scan.tif", output="p.tif")
    with tifffile.TiffFile("o.tif") as stack, tifffile.TiffFile("p.tif") as scan:
        assert (stack.series[0].axes, stack.pages[0].resolution) == ("TZYX", (0.25, 0.25))
        assert scan.pages[0].photometric.name == "MINISWHITE"
