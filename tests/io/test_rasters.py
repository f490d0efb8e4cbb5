"""GeoTIFF and GDAL's other rasters, against rasterio."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr

import mpimr as mr
from harness import assert_same, compute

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


def test_a_scale_that_no_longer_holds_is_dropped(capfd):
    save("in.tif", np.ones((1, 4, 4), np.int16), traits={"scales": (0.1,), "offsets": (5,)})
    mr.run("sumpool", "in.tif", output="o.tif")
    assert "scale and offset do not hold" in capfd.readouterr().err
    with rasterio.open("o.tif") as file:
        assert (file.scales, file.offsets) == ((1,), (0,))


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
def test_a_hyperstack_keeps_its_axes_if_the_window_asks(kind, compression):
    values = np.random.default_rng(0).integers(0, 999, (5, 2, 6, 8)).astype(np.uint16)
    tifffile.imwrite(
        "in.tif", values, metadata={"axes": "TCYX"}, compression=compression, **{kind: True}
    )
    assert compute("maxpool", "in.tif").shape == (10, 3, 4)
    assert_same(compute("maxpool", "in.tif", window="time=all"), values.max(axis=0, keepdims=True))
