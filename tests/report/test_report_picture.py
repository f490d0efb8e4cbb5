"""mpimr cat --png."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import cli, refusal, write_cells
from mpimr._report import picture
from watching import decode_png

MATRIX = np.random.default_rng(0).integers(0, 1000, (60, 90))


def values(drawn):
    """What a reader takes each pixel to mean."""
    pixels, palette = decode_png(drawn.png)
    shown = drawn.low + pixels / 254 * (drawn.high - drawn.low)
    return np.where(palette[pixels, 3], shown, np.nan)


def assert_shows(drawn, expected):
    step = (drawn.high - drawn.low) / 254
    np.testing.assert_allclose(values(drawn), expected.clip(drawn.low, drawn.high), atol=step)


def means(matrix, side):
    return matrix.reshape(len(matrix) // side, side, -1, side).mean(axis=(1, 3))


@pytest.mark.parametrize("name", ["m.h5", "m.npy", "m.csv", "m.tsv"])
@pytest.mark.parametrize("block", [7, 1000])
def test_a_pixel_is_the_mean_of_its_cells(name, block, monkeypatch):
    monkeypatch.setattr(picture, "BLOCK", block)
    monkeypatch.setattr(picture, "THINNEST", 1)
    np.save("in.npy", MATRIX)
    mr.run("maxpool", "in.npy", output=name, window=1, quiet=True)
    assert_shows(picture.draw([name], 30), means(MATRIX, 3))


def test_the_command_enlarges_a_small_matrix():
    np.save("m.npy", np.array([[[0, 0]], [[1.0, np.nan]]]))
    assert "2x1x2" in cli("cat", "m.npy", "--png", "m.png", "--size", 100, "--channel", 1).stderr
    pixels, palette = decode_png(Path("m.png").read_bytes())
    assert palette[pixels, 3].tolist() == [[255] * 50 + [0] * 50] * 50
    assert "--overwrite" in refusal("cat", "m.npy", "--png", "m.png", status=2)
    assert "channel 2" in refusal("cat", "m.npy", "--png", "n.png", "--channel", 2, status=2)


LAT, LON = np.array([60.0, 20, 10]), np.array([340.0, 350, 0, 30])  # as a map has them
MAP = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("down", "across"), [(-1, 1), (1, -1)])
@pytest.mark.parametrize("grid", ["axes", "curved", "raster"])
def test_north_is_up_however_it_is_stored(grid, down, across, is_transposed, monkeypatch):
    def stored(plane):
        return plane[::down, ::across].T if is_transposed else plane[::down, ::across]

    if grid == "raster":
        import rasterio

        a, e = 10 * across, -10 * down
        steps = (0, a, 500, e, 0, 900) if is_transposed else (a, 0, 500, 0, e, 900)
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(*steps), "dtype": "float64"}
        with rasterio.open("m", "w", "GTiff", *stored(MAP).shape[::-1], 1, **place) as file:
            file.write(stored(MAP), 1)
    else:
        import xarray as xr

        axes = ["lat", "lon"] if grid == "axes" else ["j", "i"]
        axes = axes[:: -1 if is_transposed else 1]
        lons, lats = ((axes, stored(each)) for each in np.meshgrid(LON, LAT))
        said = (LAT[::down], LON[::across]) if grid == "axes" else (lats, lons)
        xr.DataArray(stored(MAP), {"lat": said[0], "lon": said[1]}, axes, "v").to_netcdf("m")
    monkeypatch.setattr(picture, "THINNEST", 1)
    assert_shows(picture.draw(["m"], 4), MAP)


def test_axes_that_are_not_of_a_map_stay_as_they_are(monkeypatch):
    import xarray as xr

    monkeypatch.setattr(picture, "THINNEST", 1)
    xr.DataArray(MAP, {"month": [1, 2, 3], "band": [4, 3, 2, 1]}, name="v").to_netcdf("m.nc")
    assert_shows(picture.draw(["m.nc"], 4), MAP)


def test_a_table_is_not_drawn():
    Path("in.txt").write_text("a b")
    with pytest.raises(mr.Error):
        picture.draw([str(mr.run("wordcount", "in.txt", quiet=True).path)], 10)


def test_unlisted_cells_are_zero_and_a_late_float_counts(monkeypatch):
    monkeypatch.setattr(picture, "THINNEST", 1)
    matrix = np.kron(MATRIX, np.ones((4, 4), int))
    keep = matrix > 300
    keep[200, 7] = keep[-1, -1] = True
    path = Path(write_cells("m.csv", matrix, keep=keep))
    path.write_text(path.read_text().replace(f"\n200,7,{matrix[200, 7]}\n", "\n200,7,9000.5\n"))
    expected = (matrix * keep).astype(float)
    expected[200, 7] = 9000.5
    assert_shows(picture.draw(["m.csv"], 45), means(expected, 8))


def test_a_vast_sparse_matrix_takes_no_more_than_its_cells():
    Path("m.csv").write_text("0,0,5\n1999999999,1999999999,7\n")
    pixels, _ = decode_png(picture.draw(["m.csv"], 100).png)
    assert np.argwhere(pixels).tolist() == [[0, 0], [99, 99]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cells", [[np.nan], [3, 3], [-1.7e308, 1.7e308], [np.inf, 1], [True]])
def test_odd_values_are_drawn(cells):
    np.save("m.npy", matrix := np.tile(cells, (300, 300)))
    shown = values(picture.draw(["m.npy"], 40))
    assert np.isfinite(shown).all() == np.isfinite(matrix).any()


def test_values_of_both_signs_are_coloured_about_zero():
    np.save("m.npy", np.array([[-2, 0, 4]]))
    drawn = picture.draw(["m.npy"], 3)
    assert (drawn.low, drawn.high, drawn.colours) == (-4, 4, picture.AROUND_ZERO)


@pytest.mark.parametrize("name", ["m.npy", "m.csv"])
def test_a_sample_of_rows_shows_the_whole(name):
    slope = np.add.outer(np.arange(1200), np.arange(200))
    np.save(name, slope) if name == "m.npy" else write_cells(name, slope)
    drawn = picture.draw([name], 150, shape=slope.shape, budget=200_000)
    assert drawn.sampled
    np.testing.assert_allclose(values(drawn), means(slope, 8).clip(drawn.low, drawn.high), atol=60)


@pytest.mark.parametrize("shape", [(4000, 4000), (1, 16_000_000), (16_000_000, 1)])
def test_memory_does_not_grow_with_the_matrix(shape):
    np.lib.format.open_memmap("m.npy", "w+", np.int16, shape)
    tracemalloc.start()
    try:
        picture.draw(["m.npy"], 100)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
