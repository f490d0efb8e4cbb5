"""scan, quotient and --sparse: against the reference, and against what tiles give."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from test_windows_property import JOBS, cases, check, pairs

import mpimr as mr
import reference
from harness import assert_same, cell_lines, cli, compute, finish, read_matrix, start, write_cells

ways = st.fixed_dictionaries(
    {"algorithm": st.sampled_from(["scan", "quotient"]), "no_combine": st.booleans()}
)
SIDE = 3_000_000
HUGE = {"shape": SIDE, "sparse": True}


def roomy(options):
    return options | {"memory_per_rank": options["memory_per_rank"].replace("4K", "256K")}


def as_cells(table):
    """A sparse result's rows, which must be in order and not 0."""
    cells = list(zip(*(table[name].tolist() for name in ("row", "col", "value")), strict=True))
    assert cells == sorted(cells)
    assert all(value for _, _, value in cells)
    return {(row, col): value for row, col, value in cells}


def non_zeros(matrix):
    return {(r, c): matrix[r, c].item() for r, c in np.argwhere(matrix).tolist()}


def write_entries(path, entries):
    with open(path, "w") as file:
        file.writelines(f"{row},{col},{value}\n" for (row, col), value in entries.items())
    return path


def scattered(seed=0):
    """A small matrix that is mostly zeros, and its cells at three places in a huge one."""
    rng = np.random.default_rng(seed)
    patch = np.pad(rng.integers(-9, 10, (24, 24)) * (rng.random((24, 24)) < 0.3), 12)
    corners = [(0, 0), (1_200_000, 600_000), (SIDE - 48, SIDE - 48)]

    def placed(matrix, shrink=1):
        return {
            (row + top // shrink, col + left // shrink): value
            for top, left in corners
            for (row, col), value in non_zeros(matrix).items()
        }

    write_entries("huge.csv", placed(patch))
    return patch, placed


@settings(max_examples=50)
@given(
    cases(), ways, st.sampled_from([*JOBS]), pairs(1, 5), pairs(1, 7), pairs(0, 2), st.booleans()
)
def test_pooling(case, way, how, window, stride, padding, ceil):
    matrix, valid, path, options = case
    padding = tuple(min(p, k // 2) for p, k in zip(padding, window, strict=True))
    shape = {"window": window, "stride": stride, "padding": padding, "ceil": ceil}
    expected = reference.pool(matrix, how, **shape, valid=valid)
    check(expected, JOBS[how], path, **shape, **way, **roomy(options))


@settings(max_examples=40)
@given(cases(), ways, pairs(1, 4), st.booleans(), pairs(1, 5), pairs(0, 5), st.booleans())
def test_filtering(case, way, size, real, stride, padding, mapper):
    matrix, valid, path, options = case
    rng = np.random.default_rng(size)
    kernel = rng.normal(size=size) if real else rng.integers(-9, 10, size)
    shape = {"stride": stride, "padding": padding, "ceil": real}
    expected = reference.conv2d(matrix, kernel, **shape, valid=valid)
    way["kernel_via"] = "mapper" if mapper else "broadcast"
    check(expected, "conv2d", path, kernel=kernel, **shape, **way, **roomy(options))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "float16", "float32"])
def test_every_type_gives_the_bits_of_tiles(dtype):
    rng = np.random.default_rng(0)
    np.save("in.npy", (rng.random((13, 17)) * 100 - 2).clip(0).astype(dtype))
    bank = {"kernel": rng.normal(size=(3, 2, 3)).astype("f4"), "bias": [0.5, 0, -1], "padding": 3}
    for job, options in [("maxpool", {}), ("avgpool", {"window": 3}), ("conv2d", bank)]:
        expected = compute(job, "in.npy", **options)
        assert_same(compute(job, "in.npy", **options, algorithm="quotient"), expected)


def test_counters_show_the_cost():
    write_cells("in.csv", np.arange(40 * 40).reshape(40, 40))
    windows, strays = 12 * 12, 40 * 40 - 38 * 38

    def counters(**options):
        options |= {"kernel": "box:5", "stride": 3, "overwrite": True, "quiet": True}
        return mr.run("conv2d", "in.csv", **options).counters

    for algorithm in ("scan", "quotient"):
        plain = counters(algorithm=algorithm, no_combine=True)
        assert (plain["cells"], plain["mapped_records"]) == (40 * 40, 25 * windows)
        assert 0 <= plain["shuffled_records"] - 25 * windows - strays <= 12
    assert counters(algorithm="quotient")["shuffled_bytes"] < plain["shuffled_bytes"] / 5
    assert counters(kernel_via="mapper")["kernel_records"] == windows


@pytest.mark.parametrize("cell", ["4,4", "0,0", "3,1", "10,10"], ids=["in", "first", "gap", "past"])
@pytest.mark.parametrize("split_size", [None, 200])
def test_a_cell_listed_twice(cell, split_size):
    matrix = np.arange(121).reshape(11, 11)
    with open("in.csv", "w") as file:
        file.writelines([*cell_lines(matrix)[:-2], "10,10,120\n", f"{cell},1000\n"])
    options = {
        "window": (3, 4),
        "stride": (4, 2),
        "algorithm": "quotient",
        "split_size": split_size,
    }
    with pytest.raises(mr.Error, match=f"the cell {cell} is listed twice"):
        compute("sumpool", "in.csv", **options, memory_per_rank=split_size and "4K")
    matrix[tuple(map(int, cell.split(",")))] += 1000
    matrix[10, 9] = 0
    result = mr.run("sumpool", "in.csv", **options, duplicates="sum", quiet=True)
    assert_same(result.read(), reference.pool(matrix, "sum", (3, 4), (4, 2)))
    assert result.counters["unlisted_cells"] == 1


def test_a_finished_window_that_is_listed_again():
    write_cells("in.csv", np.ones((16, 16), int))
    write_cells("again.csv", np.ones((16, 16), int))
    with pytest.raises(mr.Error, match="listed twice"):
        compute("maxpool", "in.csv", "again.csv", algorithm="scan", memory_per_rank="4K")


@pytest.mark.parametrize(
    "options",
    [
        ["--algorithm", "scan", "--no-combine"],
        ["--algorithm", "quotient", "--kernel-via", "mapper"],
    ],
)
def test_on_ranks(options):
    matrix = np.random.default_rng(0).integers(-99, 99, (60, 50))
    write_cells("in.csv", matrix, "shuffled")
    words = ["conv2d", "in.csv", "--kernel", "sobel-x", "--stride", 2, "--split-size", "2K"]
    cli("run", *words, *options, "--memory-per-rank", "256K", "-o", "out.h5", ranks=3)
    expected = reference.conv2d(matrix, np.outer([1, 2, 1], [-1, 0, 1]), 2)
    assert_same(read_matrix("out.h5"), expected)


def test_a_long_scan_says_so_first():
    write_entries("in.csv", {(SIDE, SIDE - col): 1 for col in range(100)})
    process = start("-m", "mpimr", "run", "maxpool", "in.csv", "--algorithm", "scan", "--sparse")
    warning = next(line for line in process.stderr if "warning" in line)
    process.terminate()
    finish(process, 130)
    assert "hours" in warning


@pytest.mark.parametrize("how", [*JOBS])
def test_sparse_pooling(how):
    patch, placed = scattered()
    shape = {"window": 5, "stride": 3, "padding": 1}
    table = compute(JOBS[how], "huge.csv", **shape, **HUGE, memory_per_rank="256K")
    assert as_cells(table) == placed(reference.pool(patch, how, **shape), 3)


def test_a_sparse_pipeline_and_stencil():
    patch, placed = scattered()
    filtered = reference.conv2d(patch, np.outer([1, 2, 1], [-1, 0, 1]), padding=1)
    layers = ["conv2d --kernel sobel-x --padding same", "relu", "sumpool"]
    table = compute("pipeline", "huge.csv", layer=layers, **HUGE)
    assert as_cells(table) == placed(reference.pool(filtered.clip(0), "sum", 2), 2)

    @mr.stencil(window=3, stride=2)
    def spread(tile):
        return np.ptp(sliding_window_view(tile, (3, 3))[::2, ::2], axis=(2, 3))

    assert as_cells(compute(spread, "huge.csv", **HUGE)) == placed(spread(patch), 2)


@pytest.mark.parametrize("output", ["first.h5", "first.csv", "first.parquet"])
def test_a_sparse_result_is_an_input_that_keeps_its_shape(output):
    patch, placed = scattered()
    mr.run("sumpool", "huge.csv", output=output, **HUGE, quiet=True)
    assert as_cells(compute("sumpool", output, window=3, sparse=True)) == placed(
        reference.pool(patch, "sum", 6), 6
    )
    with h5py.File("out.h5") as file:
        assert file["result"].attrs["shape"].tolist() == [SIDE // 6] * 2


def test_a_small_dense_result_of_a_huge_sparse_matrix():
    patch, _ = scattered()
    words = ["sumpool", "huge.csv", "--window", 10_000, "--shape", SIDE, "-o", "out.h5"]
    cli("run", *words, ranks=2, timeout=40)
    expected = np.zeros((300, 300), int)
    expected[[0, 120, 299], [0, 60, 299]] = patch.sum()
    assert_same(read_matrix("out.h5"), expected)


def test_a_stray_index_that_samples_miss():
    lines = cell_lines(np.ones((150, 150), int))
    lines.insert(1500, f"{SIDE - 1},{SIDE - 1},7\n")
    with open("in.csv", "w") as file:
        file.writelines(lines)
    expected = non_zeros(np.full((75, 75), 4)) | {(SIDE // 2 - 1,) * 2: 7}
    assert as_cells(compute("sumpool", "in.csv", sparse=True)) == expected
    with pytest.raises(mr.Error, match=f"row {SIDE - 1}.*--sparse"):
        compute("sumpool", "in.csv")


@pytest.mark.parametrize("path", ["in.npy", "in.csv"])
def test_a_sparse_result_of_tiles_is_in_order(path):
    rng = np.random.default_rng(0)
    matrix = rng.integers(1, 9, (90, 200)) * (rng.random((90, 200)) < 0.05)
    np.save("in.npy", matrix)
    write_cells("in.csv", matrix)
    table = compute("maxpool", path, sparse=True, memory_per_rank="256K")
    assert as_cells(table) == non_zeros(reference.pool(matrix, "max", 2))


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("conv2d", {"kernel": "box:3", "bias": 1}),
        ("conv2d", {"kernel": [[1, np.inf]]}),
        ("conv2d", {"kernel": np.ones((2, 3, 3))}),
        ("pipeline", {"layer": ["relu", "conv2d --kernel box:3 --bias 0.5"]}),
        ("maxpool", {"missing": "skip"}),
        (mr.stencil(window=1)(lambda tile: np.exp(tile)), {}),
    ],
)
def test_sparse_is_refused(job, options):
    scattered()
    with pytest.raises(mr.UsageError, match="--sparse"):
        compute(job, "huge.csv", sparse=True, **options)


@pytest.mark.parametrize("algorithm", ["tiled", "quotient", "scan"])
def test_unlisted_cells_have_no_data_if_0_is_the_marker(algorithm):
    matrix = np.array([[4, 0, 0, 0], [0, 8, 0, 0]])
    write_cells("in.csv", matrix, keep=matrix != 0)
    result = compute("avgpool", "in.csv", shape="2x4", nodata=0, algorithm=algorithm)
    assert_same(result, np.array([[6.0, np.nan]]))


def test_a_stencil_sees_skipped_cells_however_sparse_the_matrix():
    @mr.stencil(window=2, stride=64)
    def gaps(tile):
        return np.isnan(sliding_window_view(tile, (2, 2))[::64, ::64]).sum(axis=(2, 3))

    write_cells("in.csv", np.eye(2), keep=np.eye(2) > 0)
    expected = np.full((65, 65), 4.0)
    expected[0, 0] = 2
    assert_same(compute(gaps, "in.csv", shape="4100x4100", missing="skip"), expected)
    with pytest.raises(mr.UsageError, match="only --algorithm tiled takes a stencil"):
        compute(gaps, "in.csv", missing="skip", algorithm="quotient")
