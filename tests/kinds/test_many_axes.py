"""Windows over any number of axes, padding modes, and stencils of several inputs and bands."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate2d

import mpimr as mr
from harness import assert_same, cli, compute, read_matrix, write_cells
from mpimr._kinds.windows import segments

MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pooled(values, how, window, stride, padding, ceil=False):
    """Window by window. NaN is no data, and padding counts as 0 in a mean."""
    starts = []
    for n, k, s, p in zip(values.shape, window, stride, padding, strict=True):
        count = (n + 2 * p - k + (s - 1) * ceil) // s + 1
        starts.append([i * s - p for i in range(count) if i * s - p < n])
    out = np.full([*map(len, starts)], np.nan)
    for index in np.ndindex(out.shape):
        corner = np.array([each[i] for each, i in zip(starts, index, strict=True)])
        cells = values[tuple(map(slice, np.maximum(corner, 0), corner + window))]
        area = np.prod(np.minimum(corner + window, np.add(values.shape, padding)) - corner)
        if (known := cells[~np.isnan(cells)]).size:
            mean = known.sum() / (area - (cells.size - known.size))
            out[index] = {"max": known.max(), "min": known.min(), "sum": known.sum(), "avg": mean}[
                how
            ]
    return out


@pytest.mark.parametrize("seed", range(60))
def test_random_shapes_chunks_and_windows(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(segments, "MOST_CELLS", int(random.choice([4, 30, 1 << 16])))
    monkeypatch.setattr(segments, "LEAST_GROUP", 2)
    shape = random.integers(1, 9, axes := int(random.integers(2, 5)))
    values = random.integers(-50, 50, shape).astype(random.choice(["i2", "f4", "f8"]))
    values[random.random(shape) < random.choice([0, 0.3])] = -99
    with h5py.File("in.h5", "w") as file:
        file.create_dataset(
            "a", data=values, chunks=(*random.integers(1, shape + 1),), compression=1
        )
    is_all = random.random(axes) < 0.3
    window = np.where(is_all, shape, random.integers(1, shape + 1))
    stride = np.where(is_all | (random.random(axes) < 0.5), window, random.integers(1, 4, axes))
    padding = random.integers(0, window // 2 + 1) * ~is_all
    how, ceil = random.choice(["max", "min", "sum", "avg"]), bool(seed % 2)
    sizes = "x".join("all" if whole else str(n) for whole, n in zip(is_all, window, strict=True))
    options = {"stride": stride.tolist(), "padding": padding.tolist(), "ceil": ceil, "nodata": -99}
    budget = str(random.choice(["2K", "64K", "64M"]))
    result = compute(f"{how}pool", "in.h5", window=sizes, memory_per_rank=budget, **options)
    given = np.where(values == -99, np.nan, values.astype(float))
    np.testing.assert_allclose(result, pooled(given, how, window, stride, padding, ceil), 1e-6)


def test_a_long_window_has_the_same_bits_on_any_ranks_and_after_any_stop():
    values = np.random.default_rng(0).standard_normal((150, 200, 300))
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=values, chunks=(1, 200, 300))
    alone = mr.run("avgpool", "in.h5", window="allx1x1", output="alone.h5", quiet=True)
    assert alone.counters["shuffled_records"] > 1
    np.testing.assert_allclose(alone.read(), values.mean(axis=0, keepdims=True), atol=1e-14)
    cli(
        "run", "avgpool", "in.h5", "--window=allx1x1", "--memory-per-rank=4M", "-o", "3.h5", ranks=3
    )
    assert_same(read_matrix("3.h5"), alone.read())
    stops = 0
    while not Path("resumed.h5").exists():
        try:
            mr.run(
                "avgpool",
                "in.h5",
                window="allx1x1",
                output="resumed.h5",
                checkpoint="c",
                time_limit=0,
            )
        except mr.Error as error:
            stops += 1
            assert error.status == 75
    assert stops > 1
    assert_same(read_matrix("resumed.h5"), alone.read())


def test_all_of_a_matrix_in_little_memory():
    values = np.random.default_rng(0).integers(0, 99, (900, 1000))
    assert_same(
        compute("sumpool", values, window="all", memory_per_rank="1M"), values.sum(keepdims=True)
    )


def test_sums_of_large_integers_are_exact():
    values = np.array([2**62, 2**62, -(2**62), 7]).reshape(4, 1, 1)
    assert compute("sumpool", values, window="4x1x1").tolist() == [[[2**62 + 7]]]
    with pytest.raises(mr.Error, match="overflows int64"):
        compute("sumpool", values, window="2x1x1")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["in.npy", "in.csv"])
def test_padding_modes(mode, source):
    random = np.random.default_rng(0)
    values, kernel = random.integers(-9, 9, (70, 90)), random.integers(-3, 3, (5, 4))
    np.save("in.npy", values)
    write_cells("in.csv", values, "shuffled")
    options = {"kernel": kernel, "padding": "same", "padding_mode": mode, "memory_per_rank": "16K"}
    expected = correlate2d(np.pad(values, [(2, 2), (1, 2)], MODES[mode]), kernel, "valid")
    assert_same(compute("conv2d", source, **options), expected)


def test_a_pipeline_of_layers_that_cannot_be_fused():
    values = np.random.default_rng(0).integers(-9, 9, (6, 20, 30))
    layers = [
        "relu",
        "maxpool --window 3 --stride 1 --padding 1 --padding-mode circular",
        "sumpool --window allx1x1",
    ]
    padded = np.pad(np.maximum(values, 0), [(0, 0), (1, 1), (1, 1)], "wrap")
    expected = sliding_window_view(padded, (3, 3), (1, 2)).max(axis=(3, 4)).sum(0, keepdims=True)
    assert_same(compute("pipeline", values, layer=layers), expected)


def test_one_kernel_filters_each_matrix_and_a_bank_each_stack():
    random = np.random.default_rng(0)
    values, bank = (
        random.random((2, 5, 12, 40), np.float32),
        random.random((6, 5, 3, 3), np.float32),
    )
    windows = sliding_window_view(values, (3, 3), (2, 3))
    np.testing.assert_allclose(
        compute("conv2d", values, kernel=bank), np.einsum("ncyxij,fcij->nfyx", windows, bank), 1e-5
    )
    np.testing.assert_allclose(
        compute("conv2d", values, kernel=bank[0, 0]),
        np.einsum("ncyxij,ij->ncyx", windows, bank[0, 0]),
        1e-5,
    )
    # A bank's own loop adds in the order of that for one filter.
    assert_same(
        compute("conv2d", values, kernel=bank)[:, 5:], compute("conv2d", values, kernel=bank[5:])
    )


@pytest.mark.parametrize("stride", [1, (2, 3)])
def test_a_separable_kernel_gives_the_same_bits_by_every_algorithm(stride):
    random = np.random.default_rng(0)
    values = random.standard_normal((30, 40)) * (random.random((30, 40)) < 0.5)
    write_cells("in.csv", values, "shuffled", keep=(values != 0) | (np.arange(40) == 39))
    kernel = np.outer(random.random(9), random.random(11))
    assert mr.Conv2d(kernel)._factors and not mr.Conv2d(kernel + np.eye(9, 11) * 1e-9)._factors
    options, (down, across) = (
        {"kernel": kernel, "stride": stride, "padding": 2},
        np.broadcast_to(stride, 2),
    )
    result = compute("conv2d", values, **options)
    np.testing.assert_allclose(
        result, correlate2d(np.pad(values, 2), kernel, "valid")[::down, ::across], atol=1e-13
    )
    assert_same(compute("conv2d", "in.csv", algorithm="quotient", **options), result)
    whole, weights = (10 * values).astype(int), np.outer(np.arange(-4, 5), np.arange(9) * 3)
    assert_same(compute("conv2d", whole, kernel=weights), correlate2d(whole, weights, "valid"))


def test_a_stencil_in_three_axes():
    @mr.stencil(window="3x3x3", padding="same", padding_mode="replicate")
    def median(tile):
        return np.median(sliding_window_view(tile, (3, 3, 3)), axis=(3, 4, 5))

    values = np.random.default_rng(0).random((2, 9, 10, 11))
    expected = [median(np.pad(each, 1, "edge")) for each in values]
    assert_same(compute(median, values, memory_per_rank="32K"), np.array(expected))


def test_a_stencil_of_several_inputs():
    @mr.stencil(window=1)
    def ndvi(red, nir):
        return (nir - red) / (nir + red)

    red, nir = np.random.default_rng(0).integers(1, 99, (2, 30, 20))
    write_cells("red.csv", red)
    assert_same(
        compute(ndvi, "red.csv", np.ma.masked_equal(nir, 5)),
        np.where(nir == 5, np.nan, ndvi(red, nir)),
    )
    with pytest.raises(mr.Error, match="differ in shape: 30x20 and 29x20"):
        compute(ndvi, "red.csv", nir[1:])
    with pytest.raises(mr.Error, match="takes 2 inputs, not 1"):
        compute(ndvi, red)


@pytest.mark.parametrize(
    "function", [lambda bands: bands[3] - bands[0], lambda bands: bands[:0:-1]]
)
def test_a_stencil_of_all_bands(function):
    values = np.random.default_rng(0).random((4, 90, 80))
    job = mr.stencil(window=1, stack=True)(function)
    assert_same(compute(job, values, memory_per_rank="64K"), function(values))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "2x2x2"}, "more axes than the input has"),
        ({"window": "lat=2"}, "have no names"),
        ({"window": "lat=2,lat=3"}, "or names such as"),
        ({"window": "lat=0"}, "is from 1"),
        ({"stride": "all"}, "takes a whole number"),
    ],
)
def test_windows_that_mean_nothing(options, message):
    with pytest.raises(mr.Error, match=message):
        compute("maxpool", np.ones((4, 4)), **options)


@pytest.mark.parametrize("copies_windows", [False, True])
def test_a_large_stencil_gets_large_tiles_unless_it_copies_every_window(copies_windows):
    from numpy.lib.stride_tricks import sliding_window_view
    from scipy import ndimage

    seen, shape = [], (40, 60, 60) if copies_windows else (64, 128, 128)
    volume = np.random.default_rng(0).integers(99, size=shape, dtype=np.int16)

    @mr.stencil(window="13x13x13")
    def largest(tile):
        seen.append(tile.shape)
        if copies_windows:
            return sliding_window_view(tile, (13,) * 3).copy().max(axis=(3, 4, 5))
        return ndimage.maximum_filter(tile, 13)[6:-6, 6:-6, 6:-6]

    expected = ndimage.maximum_filter(volume, 13)[6:-6, 6:-6, 6:-6]
    assert np.array_equal(compute(largest, volume), expected)
    windows = np.prod(np.subtract(seen, 12), axis=1)
    if copies_windows:
        assert 2 * 13**3 * windows.max() < 40 << 20
    else:
        assert np.prod(seen, axis=1).sum() < 3 * volume.size
