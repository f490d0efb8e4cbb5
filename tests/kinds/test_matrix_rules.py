"""What a matrix means: types, shapes, unlisted cells, no-data, duplicates and overflow."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

import mpimr as mr
import reference
from harness import assert_same, cli, compute, read_matrix, sample, write_cells

MATRIX = np.random.default_rng(1).integers(0, 100, (23, 31))
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
MAX = 2**63 - 1
NAN = np.nan


def text(content):
    Path("in.csv").write_text(content.replace(" ", "\n") + "\n")
    return "in.csv"


def array(values, dtype=None):
    np.save("in.npy", np.array(values, dtype))
    return "in.npy"


def read(content, **options):
    return compute("maxpool", text(content), window=1, **options)


def equal(actual, expected, dtype=None):
    assert_same(actual, np.array(expected, dtype))


# Types


def test_text_is_int64_when_every_value_is_written_as_an_integer():
    equal(read(f"0,0,{MAX} 0,1,{-MAX - 1} 0,2,+7 0,3,007"), [[MAX, -MAX - 1, 7, 7]])
    equal(read("0,0,1 0,1,2.0"), [[1.0, 2.0]])
    equal(read("0,0,1 0,1,1e2"), [[1.0, 100.0]])


def test_each_float_is_what_python_reads():
    drawn = np.random.default_rng(0).integers(0, 0x7FF << 52, 300).view(float).tolist()
    spellings = [*map(repr, drawn), *(f"{x:.25e}" for x in drawn), "9007199254740993", "1e400"]
    spellings += ["4.9e-324", "2.2250738585072011e-308", ".5", "5.", "-0.0", "-inf", "1" * 30]
    found = read(" ".join(f"0,{i},{value}" for i, value in enumerate(spellings)))
    assert found.tobytes() == np.array([*map(float, spellings)]).tobytes()


def test_an_integer_past_64_bits_is_refused_rather_than_rounded():
    with pytest.raises(mr.Error, match=rf"in.csv:2.*{MAX + 1}"):
        read(f"0,0,1 0,1,{MAX + 1}")


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_the_type_of_each_result(dtype):
    matrix = MATRIX.astype(dtype)
    for job, how in {
        "maxpool": "max",
        "minpool": "min",
        "sumpool": "sum",
        "avgpool": "mean",
    }.items():
        assert_same(compute(job, array(matrix), window=3), reference.pool(matrix, how, 3))
    for kernel in (np.array([[1, -2]]), np.array([[0.5, -2]], np.float32)):
        promoted = np.result_type(matrix, kernel)
        exact = dtype in INTEGERS and kernel.dtype.kind == "i"
        expected = reference.conv2d(matrix, kernel).astype(np.int64 if exact else promoted)
        assert_same(compute("conv2d", "in.npy", kernel=kernel), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_extremes_at_the_ends_of_a_type(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    path = array([[least, least, most, most]] * 2, dtype)
    equal(compute("maxpool", path, padding=1), [[least, most, most]] * 2, dtype)
    equal(compute("minpool", path, padding=1), [[least, least, most]] * 2, dtype)


@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (5, 7), "compression": "gzip"}, {"dtype": ">i8"}]
)
def test_hdf5_input(storage):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("group/heights", data=MATRIX, **storage)
    for name in ("in.h5", "in.h5:/group/heights"):
        assert_same(compute("maxpool", name), reference.pool(MATRIX, "max", 2))


@pytest.mark.parametrize("save", [array, lambda rows: write_cells("in.csv", np.array(rows))])
class TestIntegersAreExact:
    def test_up_to_the_limit(self, save):
        equal(compute("sumpool", save([[MAX, MAX], [-MAX, -1]])), [[MAX - 1]])
        equal(compute("conv2d", save([[2**61 + 1, 1]]), kernel=[[3, -1]]), [[3 * 2**61 + 2]])
        equal(compute("sumpool", save([[2**31 - 1] * 2] * 2)), [[2**33 - 4]])

    @pytest.mark.parametrize("sign", [1, -1])
    def test_and_past_it_is_an_error(self, save, sign):
        matrix = np.ones((30, 30), int)
        matrix[17, 12] = sign * MAX
        matrix[17, 13] = sign * 9
        for job, options in [("sumpool", {}), ("conv2d", {"kernel": [[2]]})]:
            with pytest.raises(mr.Error, match="overflow"):
                compute(job, save(matrix), **options)
        assert not Path("out.h5").exists()

    def test_but_a_mean_does_not_overflow(self, save):
        equal(compute("avgpool", save([[MAX] * 2] * 2)), [[float(MAX)]])


def test_dtype_sets_the_type_and_refuses_what_does_not_fit():
    equal(read("0,0,255 0,1,0", dtype="uint8"), [[255, 0]], "uint8")
    equal(read("0,0,2.0", dtype="int16"), [[2]], "int16")
    equal(read("0,0,0.1", dtype="float32"), [[0.1]], "float32")
    unfit = {"256": "uint8", "-1": "uint64", "0.5": "int32", "nan": "int64", "1e39": "float32"}
    for value, dtype in (unfit | {"9223372036854775808.0": "int64"}).items():
        with pytest.raises(mr.Error, match=f"does not fit {dtype}"):
            read(f"0,0,{value}", dtype=dtype)


# Shapes and cells


def test_index_base_and_shape():
    equal(read("1,2,5", index_base=0), [[0, 0, 0], [0, 0, 5]])
    equal(read("1,2,5", index_base=1), [[0, 5]])
    equal(read("1,2,5", index_base=1, shape="2x3"), [[0, 5, 0], [0, 0, 0]])
    with pytest.raises(mr.Error, match=r"in.csv:2.*index-base"):
        read("1,1,1 0,2,5", index_base=1)
    with pytest.raises(mr.Error, match=r"in.csv:2.*2x2"):
        read("1,1,1 1,2,5", shape=(2, 2))


def test_an_empty_input_needs_a_shape():
    Path("in.csv").touch()
    equal(compute("maxpool", "in.csv", shape="2x4"), [[0, 0]])
    with pytest.raises(mr.Error, match="--shape"):
        compute("maxpool", "in.csv")


def test_unlisted_cells():
    path = text("0,0,-3 0,1,-5 1,0,-7 1,5,-1")
    equal(compute("maxpool", path), [[0, 0, 0]])
    equal(compute("maxpool", path, missing="skip"), [[-3, NAN, -1]])
    equal(compute("avgpool", path, missing="skip"), [[-5, NAN, -1]])
    with pytest.raises(mr.Error, match="--missing"):
        compute("maxpool", path, missing="error")


@pytest.mark.parametrize("order", ["rows", "columns", "shuffled"])
def test_one_cell_missing_or_repeated_anywhere_is_named(order):
    options = {"window": 3, "stride": 5, "split_size": 2000}  # most cells are in no window
    whole = compute("minpool", write_cells("in.csv", MATRIX, order), missing="error", **options)
    assert_same(whole, reference.pool(MATRIX, "min", 3, 5))
    for row, col in [(0, 0), (11, 16), (9, 14), (22, 7), (4, 30)]:
        keep = np.ones(MATRIX.shape, bool)
        keep[row, col] = False
        write_cells("most.csv", MATRIX, order, keep)
        with pytest.raises(mr.Error, match=f"{row},{col} is not listed"):
            compute("minpool", "most.csv", missing="error", **options)
        write_cells("again.csv", MATRIX, order, ~keep)
        with pytest.raises(mr.Error, match=f"{row},{col} is listed twice.*--duplicates sum"):
            compute("minpool", "in.csv", "again.csv", **options)


def test_the_same_sorted_file_twice_is_refused_or_summed():
    paths = write_cells("a.csv", MATRIX), write_cells("b.csv", MATRIX)
    with pytest.raises(mr.Error, match="listed twice"):
        compute("maxpool", *paths)
    assert_same(compute("maxpool", *paths, duplicates="sum"), reference.pool(2 * MATRIX, "max", 2))
    with pytest.raises(mr.Error, match="overflow"):
        read(f"0,0,{MAX} 0,0,1", duplicates="sum")


@pytest.mark.parametrize("marker", [-9999, NAN])
def test_no_data(marker):
    path = array([[1, 2, marker, marker, 5, 6], [3, marker, marker, marker, 7, 8]])
    equal(compute("avgpool", path, nodata=marker), [[2, NAN, 6.5]])
    equal(compute("minpool", path, nodata=marker), [[1, NAN, 5]])
    equal(compute("conv2d", path, nodata=marker, kernel=[[1, 0]] * 2, stride=2), [[NAN, NAN, 12]])
    equal(compute("sumpool", path, nodata=marker, output="sums.h5"), [[6, NAN, 26]])
    with h5py.File("sums.h5") as file:
        assert np.isnan(file["result"].attrs["_FillValue"])
    equal(compute("avgpool", "sums.h5", window=(1, 3)), [[16.0]])  # by the file's own marker


def test_one_stray_index_does_not_fill_the_disk():
    with pytest.raises(mr.Error, match=r"1999999999.*--sparse"):
        compute("maxpool", text("0,0,1 1999999999,1999999999,1"))


@pytest.mark.parametrize(
    "options",
    [
        {"window": 0},
        {"window": "2x"},
        {"window": 2.5},
        {"stride": -1},
        {"padding": 2},
        {"dtype": "x"},
    ],
    ids=str,
)
def test_senseless_options_are_refused(options):
    with pytest.raises(mr.UsageError, match=f"--{next(iter(options))}"):
        compute("maxpool", array(MATRIX), **options)


# Filters and stencils


def test_kernels_in_every_form():
    kernel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    np.save("k.npy", kernel)
    np.savetxt("k.txt", kernel, "%d")
    expected = signal.correlate2d(MATRIX, kernel, "valid")
    for form in ("sobel-x", "k.npy", "k.txt", write_cells("k.csv", kernel), kernel):
        assert_same(compute("conv2d", array(MATRIX), kernel=form), expected)
    flipped = compute("conv2d", "in.npy", kernel="k.npy", flip=True, padding="same")
    assert_same(flipped, signal.convolve2d(MATRIX, kernel, "same"))


def test_a_stencil_with_options_and_padding():
    @mr.stencil(window=3, padding="same")
    def ranked(tile, *, rank: int = 4):
        windows = sliding_window_view(tile, (3, 3))
        return np.sort(windows.reshape(*windows.shape[:2], 9))[..., rank]

    expected = ndimage.rank_filter(MATRIX, 7, 3, mode="constant")
    for path in (array(MATRIX), write_cells("in.csv", MATRIX)):
        assert_same(compute(ranked, path, rank=7, memory_per_rank="16K"), expected)


def test_a_stencil_may_change_its_tile():
    @mr.stencil(window=2)
    def doubled(tile):
        tile *= 2
        return tile[1:, 1:]

    assert_same(compute(doubled, write_cells("in.csv", MATRIX), split_size=999), 2 * MATRIX[1:, 1:])


def test_a_stencil_sees_no_data_as_nan():
    job = mr.stencil(window=1)(lambda tile: np.where(np.isnan(tile), -1, tile))
    equal(compute(job, array([[5, 9]]), nodata=9), [[5.0, -1.0]])


def test_a_faulty_stencil():
    with pytest.raises(mr.Error, match="a number for each"):
        compute(mr.stencil(window=3)(lambda tile: tile), array(MATRIX))
    with pytest.raises(mr.Error, match=r"(?s)test_matrix_rules.py.*ZeroDivisionError"):
        compute(mr.stencil(window=3)(lambda tile: 1 // 0), "in.npy")


def test_world_relief_on_six_ranks():
    path = sample("etopo20_cells.csv")
    row, col, value = np.loadtxt(path, delimiter=",", unpack=True)
    relief = np.zeros((int(row.max()) + 1, int(col.max()) + 1))
    relief[row.astype(int), col.astype(int)] = value

    cli("run", "maxpool", path, "--window", 5, "--stride", 3, ranks=6)
    pooled = sliding_window_view(relief, (5, 5))[::3, ::3].max(axis=(2, 3))
    np.testing.assert_array_equal(read_matrix("maxpool.h5"), pooled)
    cli("run", "conv2d", path, "--kernel", "sobel-x", ranks=6)
    np.testing.assert_array_equal(read_matrix("conv2d.h5"), ndimage.sobel(relief)[1:-1, 1:-1])
